"""Example audits as they stand in `audits/`, but for a smaller pool. `make examples` runs the others too."""

import re
import shutil

import pytest

from gnnguard_audit.starter.models import make_models
from tests.evidence_support import verify
from tests.projects import ROOT, run_pytest, verdicts_of

SMALLER = "[ownership]\nalpha = 0.05\npirates = 8\nindependents = 16\nsteps = 3\n"


@pytest.mark.parametrize("example", ["generated", "tasks/molecules", "tasks/fraud", "tasks/recommender"])
def test_an_example_catches_its_student_and_clears_its_rivals(example, tmp_path):
    shutil.copytree(ROOT / "audits", tmp_path / "a", ignore=shutil.ignore_patterns("models", "conftest.py"))
    spec = tmp_path / "a" / f"{example}.audit.toml"
    before, _, after = spec.read_text().partition("[ownership]\n")
    spec.write_text(f"{before}\n{SMALLER}{after}")
    make_models(spec)
    ran = run_pytest(
        spec.parent, spec.name, "-m", "ownership", f"--gnnguard-evidence={tmp_path / 'evidence'}"
    )
    verdicts = verdicts_of(spec.parent, spec.name.split(".")[0])
    assert (verdicts["distilled-student"], verdicts["same-recipe-rival"]) == ("derived", "no-evidence")
    assert ran.status == pytest.ExitCode.OK, ran.output
    bundle = next(tmp_path.glob("evidence/*.bundle"))
    checked = verify(next(spec.parent.glob("reports/*/report.json")).parent, "--bundle", bundle)
    assert re.search(r"student: derived \(p = [\d.e-]+\), recomputed from the bundle", checked.output)
    assert "differs" not in checked.output
