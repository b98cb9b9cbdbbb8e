"""The pages in a browser."""

import pytest

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.report.writing import write_index, write_report
from tests import made_up
from tests.browser import assert_sound, chromium

HOSTILE = ("<script>", '"><img src=x onerror=alert(1)>', "</svg>{{ 7 * 7 }} $x^$ 供应商", "W" * 200)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def test_users_text_stays_text_on_every_page(browser, tmp_path):
    script, image, odd, long = HOSTILE
    report = made_up.report(
        made_up.finding(script, reason=image),
        made_up.finding(odd, "no-evidence"),
        OwnershipFinding(suspect=long, verdict="inconclusive", reason=long),
        name=script,
        problem=image,
        asked_checks=("memorization",),
        checks=(Check("memorization", False, script),),
        settings={"target": {"build": image, "list": [script]}},
    )
    folder = tmp_path / "a #1"
    folder.mkdir()
    write_report(report, folder, tmp_path)
    shown = assert_sound(browser, folder / "ownership.html")
    assert all(text in shown for text in HOSTILE)
    assert script in assert_sound(browser, folder / "privacy.html")

    index = write_index({folder: report}, tmp_path)
    assert image in assert_sound(browser, index)
    with browser.new_page() as page:
        page.goto(index.as_uri())
        page.click("text=Ownership report")
        assert page.title() == "Ownership audit: <script>"


@pytest.mark.parametrize("suspects", [1, 6])
def test_the_first_screen_holds_the_finding(browser, tmp_path, suspects):
    write_report(made_up.report(*(made_up.finding(f"s{n}") for n in range(suspects))), tmp_path, tmp_path)
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.goto((tmp_path / "ownership.html").as_uri())
        for part in (".lead", f"text={'a' * 64}", "svg", "text=Which of the two came first"):
            box = page.locator(part).first.bounding_box()
            assert box["y"] + box["height"] <= 800, part
