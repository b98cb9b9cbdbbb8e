"""What passes a privacy gate, on numbers whose answer is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gnnguard_audit.findings.common import Check, Rate
from gnnguard_audit.findings.privacy import (
    Attack,
    Estimate,
    Membership,
    Memorization,
    Population,
    PrivacyFinding,
    Protocol,
)
from gnnguard_audit.findings.report import Report
from gnnguard_audit.privacy import classes, gates, membership
from gnnguard_audit.report.writing import privacy_page
from gnnguard_audit.settings.privacy import PrivacySettings

WHO = Population(kind="label", item="label", meaning="", members=1000, non_members=1000)
TRUSTED, NO_RECIPE, UNTRUSTED = (Check("recipe", state, "") for state in (True, None, False))
MEMBER = np.arange(2000) % 2 == 0
RARE = (np.arange(2000) < 100).astype(int)  # 50 members and 50 non-members are of class 1


def cohort(y, member=MEMBER):
    return SimpleNamespace(member=torch.from_numpy(member), traits={"class": torch.from_numpy(y)})


def memory(flags, y=RARE):
    rate, parts = Rate.of(int(flags[MEMBER].sum()), 1000), classes.classes_of(cohort(y))
    return Memorization(
        rate=rate.rate,
        memorized=rate,
        noise_floor=Rate.of(0, 1000),
        histogram=(1,) * 20,
        classes=classes.memorized(flags, MEMBER, parts),
    )


def flagged(*ranges):
    """The members at these places are memorized."""
    return np.isin(np.arange(2000) // 2, [place for part in ranges for place in part])


def attacked(scores, y=RARE):
    return membership.infer({("LiRA", "with edges"): scores}, cohort(y), ("LiRA", "with edges"))


def on_memory(found, trust=TRUSTED, who=WHO, applies=True, **limits):
    return gates.memorization(found, who, PrivacySettings(**limits), trust, applies)


def on_attacks(*attacks, trust=TRUSTED, **limits):
    found = Membership(chosen=attacks[0] if attacks else None, attacks=attacks)
    return gates.membership(found, WHO, PrivacySettings(**limits), trust)


def attack(auc=(0.51, 0.48, 0.54), tpr=(0.01, 0.0, 0.03), name="LiRA"):
    return Attack(
        name=name,
        query="",
        auc=Estimate(*auc),
        tpr_at_1pct_fpr=tpr and Estimate(*tpr),
        tpr_at_01pct_fpr=None,
        roc=(),
    )


@pytest.mark.parametrize(
    ("limit", "passed"), [(None, True), (0.2, True), (0.11, False), (0.05, False), (0, False)]
)
def test_a_memorization_limit_needs_the_whole_interval(limit, passed):
    found = Memorization(rate=0.1, memorized=Rate.of(50, 500), noise_floor=Rate.of(0, 500))
    assert on_memory(found, max_memorization_rate=limit).passed is passed


@pytest.mark.parametrize(("size", "memorized", "passed"), [(3, 10, False), (3, 2, True), (1, 10, True)])
def test_a_pool_with_more_labels_than_the_target_cannot_pass_a_limit_alone(size, memorized, passed):
    protocol = Protocol(memorized=Rate.of(memorized, 25), noise_floor=Rate.of(0, 400), runs=3)
    found = Memorization(memorized=Rate.of(5, 100), noise_floor=Rate.of(0, 100), protocol=protocol)
    who = replace(WHO, pool_training_size=size * WHO.members)
    assert on_memory(found, who=who, max_memorization_rate=0.2).passed is passed


def test_a_membership_limit_needs_the_whole_interval_of_a_strong_attack():
    strong = attack((0.6, 0.55, 0.65), (0.05, 0.02, 0.08))
    assert on_attacks(strong, max_tpr_at_1pct_fpr=0.1, max_auc=0.7).passed is True
    assert on_attacks(strong, max_tpr_at_1pct_fpr=0.06).passed is False
    assert on_attacks(strong, max_tpr_at_1pct_fpr=0.1, max_auc=0.62).passed is False
    assert on_attacks(attack(tpr=None), max_tpr_at_1pct_fpr=0.9).passed is False
    for trust in (NO_RECIPE, UNTRUSTED):
        assert on_attacks(strong, trust=trust, max_auc=0.7).passed is False
    assert (on_attacks().passed, on_attacks(max_auc=0.9).passed) == (None, False)


@pytest.mark.parametrize("limit", [{"max_auc": 0.7}, {"max_tpr_at_1pct_fpr": 0.1}])
def test_every_attacks_upper_end_must_be_under_the_limit(limit):
    check = on_attacks(attack(), attack((0.66, 0.61, 0.71), (0.06, 0.02, 0.11), "BASE"), **limit)
    assert (check.passed, "BASE" in check.detail) == (False, True)
    assert on_attacks(attack(), attack((0.64, 0.59, 0.69), (0.05, 0.02, 0.09), "BASE"), **limit).passed


@pytest.mark.parametrize(
    ("attacks", "key"),
    [
        ([attack(tpr=(0.25, 0.15, 0.35))], "max_tpr_at_1pct_fpr"),
        ([attack((0.7, 0.55, 0.85), None)], "max_auc"),
        ([attack(), attack((0.7, 0.65, 0.75), name="BASE")], "max_auc"),
        ([attack()], None),
        ([attack((0.54, 0.53, 0.55), (0.02, 0.015, 0.03))], None),
        ([attack((0.62, 0.45, 0.79), None)], None),
    ],
)
def test_a_gate_on_memorization_alone_fails_on_a_real_leak_and_names_the_key(attacks, key):
    check = on_attacks(*attacks, max_memorization_rate=0.05)
    assert check.passed is (key is None)
    assert key is None or f"set `{key}`" in check.detail
    assert on_attacks(*attacks).passed


def test_a_gate_on_membership_alone_fails_on_real_memorization():
    check = on_memory(memory(flagged(range(50, 250))), max_auc=0.9)
    assert (check.passed, "set `max_memorization_rate`" in check.detail) == (False, True)
    assert on_memory(memory(flagged(range(50, 70))), max_auc=0.9).passed


def test_a_gate_fails_on_what_it_could_not_measure():
    assert on_attacks(max_memorization_rate=0.05).passed is False
    assert on_attacks(attack(), trust=NO_RECIPE, max_memorization_rate=0.05).passed is False
    assert on_memory(Memorization(), NO_RECIPE, max_auc=0.9).passed is False
    assert on_memory(Memorization(), applies=False, max_auc=0.9).passed is None


def test_a_rare_class_fails_the_memorization_limit():
    found = memory(flagged(range(13), range(50, 67)))
    for limits in ({"max_memorization_rate": 0.05}, {"max_memorization_rate": 0.2}, {"max_auc": 0.9}):
        check = on_memory(found, **limits)
        assert (check.passed, "class 1 (50 members) 26.0%" in check.detail) == (False, True)
    assert on_memory(found, max_memorization_rate=0.45).passed


def test_classes_too_small_to_show_count_as_one():
    y = np.where(RARE, 1 + np.arange(2000) // 10, 0)
    check = on_memory(memory(flagged(range(25)), y), max_memorization_rate=0.05)
    assert (check.passed, "the smallest classes (50 members)" in check.detail) == (False, True)


def test_a_large_class_over_the_limit_fails_though_it_is_near_the_others():
    found = memory(flagged(range(27), range(200, 273)), (np.arange(2000) < 400).astype(int))
    assert [on_memory(found, max_memorization_rate=limit).passed for limit in (0.13, 0.14)] == [False, True]


def test_a_rare_class_fails_the_membership_limits_and_stands_in_the_headline():
    found = attacked(np.random.default_rng(0).normal(size=2000) + 2 * RARE * MEMBER)
    assert (found.chosen.auc.high < 0.6, found.chosen.tpr_at_1pct_fpr.high < 0.07) == (True, True)
    for limits in ({"max_auc": 0.6}, {"max_tpr_at_1pct_fpr": 0.07}, {"max_memorization_rate": 0.5}):
        check = on_attacks(found.chosen, **limits)
        assert (check.passed, "In class 1 (50 members)" in check.detail) == (False, True)
    finding = PrivacyFinding(
        population=WHO, membership=found, memorization=memory(flagged(range(13), range(50, 67)))
    )
    page = " ".join(privacy_page(Report(name="a", privacy=finding)).split())
    assert "In class 1 they pick out" in page.split('class="risks"')[1].split("</table>")[0]
    assert "labels, and 26.0% (95% interval 14.6% to 40.3%) of those in class 1." in page


def test_many_small_classes_do_not_fail_a_fine_model():
    rng, y, passes = np.random.default_rng(0), np.arange(2000) // 50, []
    for _ in range(20):
        # Classes differ in how easy they are, and membership makes no difference.
        found = attacked(rng.normal(size=2000) + 2 * rng.normal(size=40)[y], y)
        passes += [
            on_memory(memory(rng.random(2000) < 0.02, y), max_memorization_rate=0.05).passed,
            on_attacks(found.chosen, max_auc=0.6, max_tpr_at_1pct_fpr=0.05).passed,
            on_attacks(found.chosen, max_memorization_rate=0.05).passed,
        ]
    assert sum(passes) >= 58
