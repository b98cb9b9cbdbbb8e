"""The docs' examples, run as they are printed but for a smaller pool."""

import contextlib
import dataclasses
import re
import runpy
import sys
from pathlib import Path

import pytest

from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.sources import DataSource, SuspectSource, TargetSource
from gnnguard_audit.settings.spec import Spec, read_spec
from tests.projects import TINY, report_of, run_pytest, verdicts_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A block that has a title is a file.
FILES = {
    name: text
    for page in PAGES
    for name, text in re.findall(r'(?s)```\w+ title="(.+?)"\n(.*?)```', page.read_text())
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for name, text in FILES.items():
        (folder / name).write_text(text + TINY * ("[[suspects]]" in text and "[ownership]" not in text))
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        for script in ("gcn.py", "gcn_suspect.py", "molecules.py"):
            runpy.run_path(script, run_name="__main__")
    del sys.modules["gcn"]
    return folder


@pytest.mark.parametrize(("name", "suspect"), [("gcn", "vendor"), ("molecules", "rival")])
def test_a_usual_script_is_audited_with_a_short_spec(folder, name, suspect):
    assert len(FILES[f"{name}.audit.toml"].splitlines()) <= 15
    ran = run_pytest(folder, f"{name}.audit.toml")
    assert verdicts_of(folder, name) == {suspect: "derived"}, ran.output
    assert ran.outcomes() == {f"ownership[{suspect}]": "failed"}


def test_the_release_gate_stops_a_model_over_its_limit(folder):
    command = re.search(r"run: pytest (.*)", FILES["release.yml"])[1]
    assert run_pytest(folder, *command.split()).status == pytest.ExitCode.TESTS_FAILED
    report = report_of(folder, "release")
    assert report["privacy"]["memorization"]["rate"] > 0.05
    failed = [check["name"] for check in report["privacy_checks"] if check["passed"] is False]
    assert failed == ["memorization", "membership"]


def test_the_python_api(tmp_path):
    tiny = '"alpha": 0.1, "pirates": 8, "independents": 8, "steps": 5'
    (tmp_path / "test_release.py").write_text(FILES["test_release.py"].replace('"alpha": 0.01', tiny))
    ran = run_pytest(tmp_path, "--strict-markers")
    assert ran.outcomes() == {"test_a_copy_is_caught": "passed", "test_privacy": "passed"}, ran.output
    assert report_of(tmp_path, "release")["complete"]
    assert len(list(tmp_path.glob("reports/release/*.html"))) == 2


def test_the_spec_page_is_valid_and_has_every_key(tmp_path):
    (tmp_path / "full.audit.toml").write_text(FILES["full.audit.toml"])
    assert read_spec(tmp_path / "full.audit.toml").target.architecture.layers == 3
    page = (ROOT / "docs/spec.md").read_text()
    records = (Spec, DataSource, TargetSource, SuspectSource, Architecture, Training)
    records += (OwnershipSettings, PrivacySettings)
    keys = {field.name for record in records for field in dataclasses.fields(record)}
    assert not {key for key in keys if not re.search(rf"`\[*{key}\]*`", page)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert not [target for target in targets if not (page.parent / target).exists()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_anchors_name_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.+)", (page.parent / (target or page.name)).read_text())
        assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".audit.toml")])
def test_every_spec_can_be_copied(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    read_spec(tmp_path / name, needs_tests=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_page_installs_the_package_by_a_name_that_anyone_could_take(page):
    assert not re.search(r"install [\"']?gnnguard", page.read_text())
