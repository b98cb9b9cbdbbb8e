"""Whole audits of scripts, and the commands that lead to them."""

import pytest

from benchmarks.scripts.projects import PROJECTS
from gnnguard_audit.cli import main
from gnnguard_audit.settings.secrets_file import NAME
from tests.projects import TINY, report_of, run_pytest, verdicts_of
from tests.scripts.support import SECRET, audit_of, files, with_target, write


@pytest.mark.parametrize("name", ["early_stopping", "link_split"])
def test_a_copy_and_a_student_are_derived_a_rerun_is_cleared_and_privacy_runs(tmp_path, name):
    settings = f"models = 8\nkernels = false{TINY.replace('alpha = 0.1', 'alpha = 0.05')}"
    PROJECTS[name].prepare(tmp_path, SECRET, settings)
    before = files(tmp_path)
    ran = run_pytest(tmp_path, "case.audit.toml")
    assert verdicts_of(tmp_path, "case") == {"copy": "derived", "student": "derived", "rerun": "no-evidence"}
    checks = {check["name"]: check["passed"] for check in report_of(tmp_path, "case")["privacy_checks"]}
    assert checks["recipe"] is checks["memorization"] is checks["membership"] is True, ran.output
    assert ran.output.index("runs of the recipe") < ran.output.index("Ownership")
    assert before.items() <= files(tmp_path).items()
    assert not [file for file in files(tmp_path / "reports") if str(SECRET).encode() in file.read_bytes()]


def test_no_hash_in_a_report_follows_from_the_seed(tmp_path):
    reports = []
    for seed in (SECRET, SECRET + 7777):
        write(
            tmp_path, args=("--seed", seed, "--also", seed + 1), model=f"model = GCN(30, 16, 2, 5)  # {seed}"
        )
        (audit := with_target(tmp_path)).open()
        reports.append(audit.report)
    assert [name for name, value in reports[0].hashes.items() if value != reports[1].hashes[name]] == [
        "target"
    ]


def test_init_writes_the_spec_keeps_the_seed_out_of_it_and_gives_the_cost(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PROJECTS["link_split"].run(tmp_path, SECRET)
    assert main(["init", "link_split.py", "--seed", str(SECRET)]) == 0
    assert "runs of the recipe" in capsys.readouterr().out
    assert str(SECRET) in (tmp_path / NAME).read_text()
    spec = audit_of(tmp_path, "link_split").request.settings
    assert (spec.task, spec.target.file, spec.target.seed) == ("link-prediction", "links.pt", SECRET)
    assert spec.target.args == ("--seed", "{seed}")
    assert main(["init", "link_split.py"]) == 1
    assert "exists already" in capsys.readouterr().err


def test_check_names_all_the_problems_at_once(tmp_path, capsys):
    suspects = "".join(f'[[suspects]]\nname = "{name}"\nfile = "{name}"\n' for name in ("lost", "train.py"))
    write(tmp_path, args=("--seed", 42), more=suspects)
    with_target(tmp_path)
    assert main(["check", str(tmp_path / "s.audit.toml"), "--cache", str(tmp_path / ".cache")]) == 1
    said = capsys.readouterr().out
    for words in ("lost: there is no such file", "train.py: it is no ONNX", "No suspect can be `derived`"):
        assert words in said


def test_register_trains_a_script_from_a_seed_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(
        tmp_path,
        args=("--seed", "{seed}"),
        seed="import torch_geometric as g; g.seed_everything(int(sys.argv[2]))",
    )
    assert main(["register", "s.audit.toml", "--train", "--cache", ".cache"]) == 0
    case = audit_of(tmp_path).open()
    [replay] = case.pool.results([case.twins.replay])
    assert case.target.registered
    assert all(tensor.equal(case.target.existing.weights[name]) for name, tensor in replay.items())
