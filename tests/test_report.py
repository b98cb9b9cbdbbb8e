"""What the pages and report.json say, and where they go."""

import html
import json
import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.context import Descriptions, Engagement, Origin
from gnnguard_audit.findings.evidence import Registration
from gnnguard_audit.findings.ownership import LineUpResult, OwnershipFinding
from gnnguard_audit.findings.report import Cost, Report
from gnnguard_audit.report.folders import Folders
from gnnguard_audit.report.paths import without_paths
from gnnguard_audit.report.writing import ownership_page, privacy_page, write_index, write_report
from tests import made_up


def words(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", page)).split())


def first_page(report):
    return words(ownership_page(report)).partition("The evidence for each suspect")[0]


@pytest.mark.parametrize(
    ("verdict", "sentences"),
    [
        (
            "derived",
            ["statistical evidence that “vendor” was made from the target", "at most 1 time in 100."],
        ),
        ("suspected", ["There are signs that “vendor” was made from", "no firm evidence"]),
        (
            "no-evidence",
            ["found no evidence", "does not prove independent work", "made 64 copies", "missed 16 of them"],
        ),
        ("inconclusive", ["cannot say whether", "neither an accusation nor a clearance"]),
    ],
)
def test_the_page_opens_with_the_verdict_in_plain_words(verdict, sentences):
    finding = made_up.finding(verdict=verdict, lineup=None, univerifier=None)
    opening = first_page(made_up.report(finding))
    for expected in (*sentences, finding.digest, "a" * 64, "Which of the two came first."):
        assert expected in opening


def test_the_first_page_says_who_audited_what_for_whom_and_can_be_signed(tmp_path):
    source = "/mnt/exhibit 4/vendor.onnx"
    report = made_up.report(
        made_up.finding(),
        engagement=Engagement(auditor="Example Ltd", client="A bank", case="27/14"),
        descriptions=Descriptions(target="A small model.", recipe="A script.", data="One graph."),
        suspect_descriptions={"vendor": "An ONNX file."},
        origins={"vendor": Origin(obtained_from=source, obtained_on="2026-12-03")},
    )
    opening = first_page(written := write_report(report, tmp_path, tmp_path))
    for expected in (
        "Case: 27/14 Client: A bank",
        "Signature of Example Ltd",
        "A small model.",
        "One graph.",
    ):
        assert expected in opening
    assert f"An ONNX file. Obtained from: {source} Obtained on: 2026-12-03" in opening
    assert "Signature of Example Ltd" in words(privacy_page(written))
    stored = json.loads((tmp_path / "report.json").read_text())
    assert (stored["report"]["client"], stored["ownership"][0]["obtained_from"]) == ("A bank", source)


@pytest.mark.parametrize(
    ("changes", "fact"),
    [
        ({"identical_weights": True}, "Its weights are identical"),
        ({"identical_weights": True, "verdict": "inconclusive", "cause": "secret-start"}, "are identical"),
        ({"cause": "unit-order", "test": "weights", "p_value": 1e-30}, "at most 1 time in a trillion"),
        ({"cause": "unit-order", "test": "weights", "p_value": 9e-7}, "at most 1 time in a million"),
        ({"verdict": "suspected", "cause": "budget"}, "Too few twins were trained"),
        ({"distance": 2.9}, "by a narrow margin"),
        ({"distance": 40.0}, "by a very wide margin"),
    ],
)
def test_the_first_page_gives_the_strongest_fact(changes, fact):
    assert fact in first_page(made_up.report(made_up.finding(**changes)))


@pytest.mark.parametrize(("obtained", "early"), [("2026-12-14", True), ("2027-03-01", False), ("May", False)])
def test_a_record_is_not_relied_on_for_a_suspect_that_was_obtained_before_it(obtained, early):
    record = {"statement": {"created": "", "trained": False}, "signature": None}
    report = made_up.report(
        made_up.finding(
            assumptions=("The suspect was not known to the owner before 2027-01-08 02:51:57 UTC.",)
        ),
        registration=Registration(record=record, dated="2027-01-08 02:51:57 UTC", authority="An authority"),
        origins={"vendor": Origin(obtained_on=obtained)},
    )
    opening = first_page(report)
    assert ("not known to the owner" in opening) is not early
    assert ("obtained before the target was put on record" in opening, "was on record by" in opening) == (
        early,
        not early,
    )


@pytest.mark.parametrize(("rank", "said"), [(3, "as close about 1 time in 33"), (40, "as is normal")])
def test_a_near_miss_is_not_called_normal(rank, said):
    finding = made_up.finding(verdict="no-evidence")
    lineup = replace(finding.lineup, rank=rank, p_value=rank / 100)
    assert said in first_page(made_up.report(replace(finding, lineup=lineup)))


def test_a_univerifier_that_disagrees_is_explained_on_a_scale_that_shows_it():
    finding = made_up.finding()
    detector = replace(finding.univerifier, log_odds=15.2, threshold_log_odds=17.5, flagged=False)
    page = words(ownership_page(made_up.report(replace(finding, univerifier=detector))))
    assert "scores it 15.2, and flags a score above 17.5. The verdict does not rest on it." in page
    assert "missed 2 of the audit\N{RIGHT SINGLE QUOTATION MARK}s own 40" in page


def test_what_the_suspects_share_stands_once():
    one, many = (ownership_page(made_up.report(*map(made_up.finding, names))) for names in ("a", "abcdefg"))
    for shared in ("<svg", "The target is like its twins.", "theft of kind 15"):
        assert many.count(shared) == one.count(shared) > 0


def test_many_suspects_fit_in_a_megabyte_with_the_gravest_first():
    honest = [made_up.finding(f"honest {n}", "no-evidence", twins=999) for n in range(299)]
    report = made_up.report(*honest, made_up.finding("thief", twins=9999))
    page = ownership_page(report)
    assert len(page.encode()) < 1e6
    assert "evidence that “thief” was made from" in words(page)
    assert "up to 3 false accusations" in words(page)
    assert "honest 298" in page
    assert json.loads(report.to_json())["expected_false_accusations"] == pytest.approx(3)


def test_a_gap_names_the_suspects_that_it_applies_to():
    report = made_up.report(made_up.finding("a", not_checked=()), made_up.finding("b"))
    assert "Which of the two came first. (For “b”.)" in words(ownership_page(report))


def test_a_services_answers_are_dated():
    page = words(ownership_page(made_up.report(made_up.finding(answered="2026-03-04", fresh_calls=2))))
    assert "The oldest answer is from 2026-03-04. This run made 2 calls to it." in page


@pytest.mark.parametrize(("cause", "said"), [("ranked-twice", True), ("replay-ranked", False)])
def test_without_a_replay_the_headline_says_that_direction_is_not_shown(cause, said):
    page = words(
        ownership_page(
            made_up.report(made_up.finding(verdict="derived", cause=cause, direction_shown=not said))
        )
    )
    assert ("or the target from it. Which came first is not shown" in page) is said


def test_a_key_is_set_as_code_and_stays_text():
    page = ownership_page(made_up.report(made_up.finding(reason="Set `<seed>`.")))
    assert "Set <code>&lt;seed&gt;</code>." in page


def test_the_page_shows_what_was_asked_the_power_and_the_bound():
    page = words(ownership_page(made_up.report(made_up.finding())))
    assert "It gave 9,000 answers in 12 calls" in page
    assert "All kinds 75.0% (48 of 64; 95% interval" in page
    assert "theft of kind 15 3 of 4" in page
    assert "It holds. (bound 3; largest change seen 1; chance of a change under 0.1: 40.0%)" in page


def test_numbers_that_are_not_finite_are_null(tmp_path):
    lineup = LineUpResult(target_score=math.nan, twin_scores=(1.0, math.inf), rank=3, p_value=1.0)
    write_report(made_up.report(made_up.finding(lineup=lineup, p_value=math.nan)), tmp_path, tmp_path)
    (entry,) = json.loads((tmp_path / "report.json").read_text())["ownership"]
    assert (entry["p_value"], entry["lineup"]["twin_scores"]) == (None, [1.0, None])
    assert "nan" not in words((tmp_path / "ownership.html").read_text()).split()


def test_both_pages_say_what_was_not_run():
    report = made_up.report(expected={"skipped": None}, asked_checks=("memorization",))
    for page in (ownership_page(report), privacy_page(report)):
        assert "did not carry out the whole audit. Not run: skipped, memorization." in words(page)
    assert "no evidence" not in words(ownership_page(report))


def test_parts_merge_in_the_order_asked_for():
    first, second = made_up.finding("first"), made_up.finding("second")
    plan = Report(name="case", expected={"first": None, "second": None}, asked_checks=("a", "b"))
    one = replace(plan, ownership=(second,), checks=(Check("b", True, ""),), cost=Cost(1, 2, 3))
    other = replace(plan, ownership=(first,), checks=(Check("a", False, ""),), cost=Cost(10, 20, 30))
    whole = one.merged(other)
    assert (one.complete, whole.complete) == (False, True)
    assert (whole.ownership, [c.name for c in whole.checks]) == ((first, second), ["a", "b"])
    assert whole.cost == Cost(11, 22, 33)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/ann/case/models/a.onnx: it is missing.", "models/a.onnx: it is missing."),
        ("No such file: '/srv/Big Client/x/a.pt'", "No such file: '.../a.pt'"),
        (r"C:\Users\Ann Lee\a.pt: broken", ".../a.pt: broken"),
        ("PosixPath('/home/ann/other.pt')", "PosixPath('.../other.pt')"),
        ("1 / (twins + 1), 3 / 4 and/or models/a/b.pt </script></b>", None),
        ("see https://example.org/a/b", None),
    ],
)
def test_no_path_of_the_machine_is_kept(text, shown):
    report = made_up.report(OwnershipFinding(suspect="a", verdict="inconclusive", reason=text), problem=text)
    kept = without_paths(report, Path("/home/ann/case"))
    assert kept.problem == kept.ownership[0].reason == (shown or text)


def test_folders_stay_with_their_specs_from_run_to_run(tmp_path):
    old, new = tmp_path / "old/a.audit.toml", tmp_path / "new/a.audit.toml"
    for spec in (old, new):
        spec.parent.mkdir()
        spec.touch()

    def claim(spec, name="a"):
        return (
            Folders(tmp_path / "reports").claim(spec, name, {}).relative_to(tmp_path / "reports").as_posix()
        )

    assert [claim(old), claim(new), claim(new), claim(old)] == ["a", "a-new", "a-new", "a"]
    old.unlink()
    assert claim(new) == "a"
    assert claim(new, "../../x") == "_.._x"


def test_two_targets_under_one_name_do_not_share_a_report(tmp_path):
    folders, source = Folders(tmp_path), Path(__file__)
    claims = [
        folders.claim(source, "a", hashes).name
        for hashes in ({}, {"target": "1"}, {"target": "2"}, {"target": "1"})
    ]
    assert claims == ["a", "a", "a-tests", "a"]


def test_another_tools_index_is_left_alone(tmp_path):
    (tmp_path / "index.html").write_text("coverage")
    Folders(tmp_path).vacate([Path(__file__)])
    assert write_index({tmp_path / "case": made_up.report()}, tmp_path).name == "gnnguard-index.html"
    assert (tmp_path / "index.html").read_text() == "coverage"
