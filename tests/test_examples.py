"""The example audit of each task, as it stands in `audits/` but for a smaller pool."""

import shutil

import pytest

from gnnguard_audit.starter.models import make_models
from tests.projects import ROOT, run_pytest, verdicts_of

SMALLER = "\n[ownership]\nalpha = 0.05\npirates = 8\nindependents = 16\nsteps = 3\n"


@pytest.mark.parametrize(
    "example", ["generated", *(f"tasks/{file.stem}" for file in sorted(ROOT.glob("audits/tasks/*.py")))]
)
def test_an_example_catches_its_student_and_clears_its_rivals(example, tmp_path):
    shutil.copytree(ROOT / "audits", tmp_path / "a", ignore=shutil.ignore_patterns("models", "conftest.py"))
    spec = tmp_path / "a" / f"{example}.audit.toml"
    spec.write_text(spec.read_text() + SMALLER)
    make_models(spec)
    ran = run_pytest(spec.parent, spec.name, "-m", "ownership", "--gnnguard-evidence=none")
    verdicts = verdicts_of(spec.parent, spec.name.split(".")[0])
    assert (verdicts["distilled-student"], verdicts["same-recipe-rival"]) == ("derived", "no-evidence")
    assert ran.status == pytest.ExitCode.OK, ran.output
