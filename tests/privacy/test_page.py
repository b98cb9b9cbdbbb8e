"""What the privacy page says, for figures whose meaning is known."""

import re
from dataclasses import replace

import numpy as np
import pytest

from gnnguard_audit.findings.privacy import PrivacyFinding
from gnnguard_audit.findings.report import Report
from gnnguard_audit.privacy import gates
from gnnguard_audit.privacy.groups import exposures
from gnnguard_audit.report.writing import privacy_page
from gnnguard_audit.settings.privacy import PrivacySettings
from tests.test_privacy_gates import MEMBER, NO_RECIPE, RARE, TRUSTED, WHO, attacked, cohort, flagged, memory

NOISE = np.random.default_rng(3).normal(size=2000)
LOOSE = PrivacySettings(max_auc=1, max_memorization_rate=1)


def report(found, trust=TRUSTED, settings=LOOSE):
    remembered = memory(flagged())
    checks = (
        trust,
        gates.memorization(remembered, WHO, settings, trust, True),
        gates.membership(found, WHO, settings, trust),
    )
    finding = PrivacyFinding(
        population=WHO, membership=found, memorization=remembered, limits=settings.limited()
    )
    return Report(name="a", checks=checks, privacy=finding)


def text_of(page):
    return " ".join(re.sub(r"(?s)<(style|svg).*?</\1>|<[^>]+>", " ", page).split())


@pytest.mark.parametrize(
    ("gap", "level", "green"), [(0, "none found", True), (0.5, "moderate", False), (2, "high", False)]
)
def test_a_page_within_its_limits_is_green_only_where_little_leaks(gap, level, green):
    made = report(attacked(NOISE + gap * MEMBER))
    page = privacy_page(made)
    assert (all(check.passed for check in made.checks), made.severity.level) == (True, level)
    assert ('class="banner good"' in page, 'class="badge good"' in page, "Next step." in page) == (
        green,
        green,
        not green,
    )
    assert f'"level": "{level}"' in made.to_json()


def test_chance_is_not_worded_as_an_ability_and_every_rate_has_its_interval():
    text = text_of(privacy_page(report(attacked(NOISE))))
    assert "not shown to do better than guessing" in text
    assert not re.search("can pick out|picks the training|training nodes", text)
    leaky = text_of(privacy_page(report(attacked(NOISE + MEMBER), settings=PrivacySettings(max_auc=0.55))))
    assert "of the training labels while wrongly naming" in leaky
    for words in (text, leaky):
        bare = re.sub(r"[\d.]+% \([^)]* to [^)]*\)", "", words)
        assert set(re.findall(r"[\d.]+%", bare)) <= {"95%", "1%", "0.1%", "50%"}


def test_a_weak_attack_that_finds_nothing_leaves_the_severity_unknown():
    assert report(attacked(NOISE), NO_RECIPE, PrivacySettings()).severity.level == "unknown"


def test_nodes_of_low_degree_are_shown_to_be_the_exposed_ones():
    who, degree = cohort(RARE), np.arange(2000) // 2 % 8 + 1
    who.traits["degree"] = who.member.new_tensor(degree, dtype=float)
    scores = NOISE + 2 * MEMBER * (degree <= 2)
    groups = exposures(scores, who, rates=True)
    assert [(group.auc.name, group.auc.estimate.low > 0.85) for group in groups] == [
        ("1 to 2", True),
        ("3 to 4", False),
        ("5 to 6", False),
        ("7 to 8", False),
    ]
    assert "degree 1 to 2 250 0.9" in text_of(privacy_page(report(replace(attacked(scores), groups=groups))))


def test_a_limit_on_edges_or_a_claim_alone_makes_no_gate_of_membership():
    found = attacked(NOISE + 2 * MEMBER)
    for alone in ({"max_edge_auc": 0.6}, {"epsilon": 1}, {"erased": "gone.csv"}):
        assert gates.membership(found, WHO, PrivacySettings(**alone), TRUSTED).passed
