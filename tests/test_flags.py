"""The flags in each form that people type them."""

import pytest

from gnnguard_audit.cli import main
from gnnguard_audit.plugin.options import FLAGS
from tests.projects import run_pytest

TEST = """
from pathlib import Path
from gnnguard_audit.plugin import options

def test_settings(pytestconfig):
    assert pytestconfig.rootpath == Path.cwd()
    assert pytestconfig.getini("gnnguard_device") == "from-the-ini"
    assert pytestconfig.getoption("own") == "from-addopts"
    assert Path(pytestconfig.getoption("FLAG")).read_text() == "given"
"""
CONFTEST = """
import helper_on_the_pythonpath

def pytest_addoption(parser):
    parser.addoption("--own")
"""
INI = "[pytest]\ngnnguard_device = from-the-ini\npythonpath = lib\naddopts = --own=from-addopts\n"


@pytest.mark.parametrize("name", ["key", "reports", "cache", "evidence"])
@pytest.mark.parametrize("way", ["arguments", "variable"])
def test_a_path_after_a_space_keeps_the_projects_settings(tmp_path, monkeypatch, name, way):
    project, flag, path = tmp_path / "project", f"--gnnguard-{name}", tmp_path / "my home/given"
    files = {
        path: "given",
        path.with_name("pytest.ini"): "[pytest]\naddopts = --of-another-project\n",
        project / "pytest.ini": INI,
        project / "conftest.py": CONFTEST,
        project / "lib/helper_on_the_pythonpath.py": "",
        project / f"test_{name}_{way}.py": TEST.replace("FLAG", flag),
    }
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    if way == "variable":
        monkeypatch.setenv("PYTEST_ADDOPTS", f"{flag} '{path}'")
    ran = run_pytest(project, *([flag, path] if way == "arguments" else []))
    assert (ran.status, ran.outcomes()) == (0, {"test_settings": "passed"}), ran.output


@pytest.mark.parametrize("flag", sorted(FLAGS))
def test_an_empty_value_is_an_error(tmp_path, flag):
    key = flag[2:].replace("-", "_")
    (tmp_path / "pytest.ini").write_text(f"[pytest]\n{key} = 1\n")
    for arguments in ([f"{flag}="], [flag, ""], [flag, " "]):
        ran = run_pytest(tmp_path, *arguments)
        assert (ran.status, f"{flag} is empty" in ran.output) == (pytest.ExitCode.USAGE_ERROR, True)


def test_an_empty_ini_key_is_an_error(tmp_path):
    assert "gnnguard_key is empty" in run_pytest(tmp_path, "-o", "gnnguard_key=").output


@pytest.mark.parametrize(
    "command", ["init", "keygen", "cache clear", "verify", "verify --bundle", "verify --key"]
)
def test_an_empty_path_is_not_the_current_folder(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), ""])
    assert "it is empty" in capsys.readouterr().err
