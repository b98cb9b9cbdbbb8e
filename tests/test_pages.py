"""The pages in a browser."""

import pytest

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.context import Descriptions, Engagement, Origin
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.report.writing import write_index, write_report
from tests import made_up
from tests.browser import assert_sound, chromium

HOSTILE = ("<script>", '"><img src=x onerror=alert(1)>', "</svg>{{ 7 * 7 }} $x^$ 供应商", "W" * 200)
PRINTED_WIDTH, PRINTED_HEIGHT = 672, 965  # pixels inside the margins: of A4 across, and of US Letter down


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
        engagement=Engagement(auditor=image, client=long, case=script),
        origins={odd: Origin(obtained_from=image, obtained_on=long)},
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


@pytest.mark.parametrize("suspects", [1, 50])
def test_the_summary_and_its_signature_fit_one_printed_page(browser, tmp_path, suspects):
    verdicts = ["derived", "suspected", "inconclusive"] + ["no-evidence"] * 47
    report = made_up.report(
        *(made_up.finding(f"marketplace-model-{n}", verdicts[n]) for n in range(suspects)),
        engagement=Engagement(auditor="Example Forensics Ltd", client="Example Bank", case="27/14"),
        descriptions=Descriptions(target="A model. " * 16, recipe="A script. " * 8, data="A graph. " * 20),
    )
    write_report(report, tmp_path, tmp_path)
    assert_sound(browser, tmp_path / "ownership.html")
    with browser.new_page(viewport={"width": PRINTED_WIDTH, "height": PRINTED_HEIGHT}) as page:
        page.emulate_media(media="print")
        page.goto((tmp_path / "ownership.html").as_uri())
        for part in (".lead", f"text={'a' * 64}", "svg", "text=Which of the two came first", ".signature"):
            box = page.locator(part).first.bounding_box()
            assert box["y"] + box["height"] <= PRINTED_HEIGHT, part
