"""The `gnnguard` command, and the package as it is installed."""

import shutil
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch

from gnnguard_audit import starter
from gnnguard_audit.cli import main
from gnnguard_audit.pool.cache import Cache
from gnnguard_audit.settings.spec import read_spec
from tests.projects import TINY, report_of, run_pytest, run_python, verdicts_of
from tests.repository import staged

ROOT = Path(__file__).parents[1]
OWNERS_SEED = 5830917462058813947


def test_init_then_pytest_gives_both_reports_and_a_second_run_trains_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(starter, "new_seed", lambda: OWNERS_SEED)
    assert main(["init", str(tmp_path)]) == 0
    spec = tmp_path / "example.audit.toml"
    assert (read_spec(spec).seed, read_spec(spec).target.seed) == (None, OWNERS_SEED)
    assert not [name for name in staged(tmp_path) if b"%d" % OWNERS_SEED in (tmp_path / name).read_bytes()]
    spec.write_text("seed = 0\n" + spec.read_text() + TINY)
    ran = run_pytest(tmp_path)
    assert ran.status == 0, ran.output
    assert verdicts_of(tmp_path, "example") == {"fine-tuned-copy": "derived", "honest-rival": "no-evidence"}
    assert report_of(tmp_path, "example")["settings"]["target"]["seed_given"]
    assert {"build", "train"} <= report_of(tmp_path, "example")["hashes"].keys()
    assert {page.name for page in tmp_path.glob("reports/example/*.html")} == {
        "ownership.html",
        "privacy.html",
    }

    # In a process of its own, where PyG generates its modules anew.
    first = report_of(tmp_path, "example")
    run_python(tmp_path, "-m", "pytest", "--gnnguard-workers=1")
    second = report_of(tmp_path, "example")
    assert (second["hashes"], second["cost"]["models_trained"]) == (first["hashes"], 0)


def test_init_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "example_recipe.py").write_text("mine")
    assert main(["init", str(tmp_path)]) == 1
    assert "exists already" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_git_ignores_a_new_key_and_not_its_public_half(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert main(["keygen", str(tmp_path / "my [new] key")]) == 0
    assert main(["keygen", str(tmp_path / "thesis.txt")]) == 1
    assert staged(tmp_path) == {".gitignore", "my [new] key.pub", "thesis.txt"}


def test_inspect(tmp_path, capsys):
    safetensors.torch.save_file({"conv.weight": torch.ones(3, 4)}, tmp_path / "a.safetensors")
    assert main(["inspect", str(tmp_path / "a.safetensors")]) == 0
    assert "conv.weight" in capsys.readouterr().out
    assert main(["inspect", str(tmp_path / "absent.onnx")]) == 1
    assert "absent.onnx" in capsys.readouterr().err


def test_cache_clear_removes_results_and_nothing_else(tmp_path, capsys):
    cache = Cache(tmp_path)
    cache.write("a" * 64, bytes(200_000))
    (tmp_path / "thesis.result").write_text("mine")
    assert main(["cache", "list", str(tmp_path)]) == 0
    assert "1 results, 0.2 MB" in capsys.readouterr().out
    assert main(["cache", "clear", str(tmp_path)]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"thesis.result", ".gitignore"}
    assert main(["cache", "list", str(tmp_path / "absent")]) == 1


def test_no_command_is_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "usage: gnnguard" in capsys.readouterr().err


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    shutil.copytree(
        ROOT / "gnnguard_audit", tmp_path / "gnnguard_audit", ignore=shutil.ignore_patterns("__pycache__")
    )
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copyfile(ROOT / name, tmp_path / name)
    ran = run_python(tmp_path, "-m", "build", "--wheel", "--no-isolation")
    assert ran.status == 0, ran.output
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert files <= set(wheel.namelist())
        entry_points = wheel.read(
            next(n for n in wheel.namelist() if n.endswith("entry_points.txt"))
        ).decode()
    assert "gnnguard_audit.plugin = gnnguard_audit.plugin" in entry_points
    assert "gnnguard = gnnguard_audit.cli:main" in entry_points
