"""The privacy audit's statistics, on numbers whose answer is known."""

from dataclasses import astuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import log_expit, logit, logsumexp
from sklearn.metrics import roc_auc_score

from benchmarks.speed.membership import check as plain_membership
from gnnguard_audit.privacy import attacks, membership, memorization, roc
from gnnguard_audit.privacy.design import WITH_EDGES
from gnnguard_audit.privacy.disagreement import label_disagreement
from gnnguard_audit.privacy.explanations import separation
from gnnguard_audit.privacy.references import Answers
from gnnguard_audit.settings.privacy import PrivacySettings


@pytest.mark.parametrize("shift", [0, 1.5, 4])
def test_the_intervals_cover_the_true_figures(shift):
    rng, member = np.random.default_rng(0), np.arange(800) < 400
    tpr, auc = stats.norm.sf(stats.norm.isf(0.01) - shift), stats.norm.cdf(shift / 2**0.5)
    draws = [rng.normal(size=800) + shift * member for _ in range(200)]
    rates = [roc.true_positive_rate(scores, member, 0.01) for scores in draws]
    assert np.mean([rate.low <= tpr <= rate.high for rate in rates]) >= 0.95
    assert all(rate.low <= rate.value <= rate.high for rate in rates)
    assert np.mean([(a := roc.auc(scores, member)).low <= auc <= a.high for scores in draws]) >= 0.88


def test_ties_and_order_give_nothing_away():
    member = np.arange(2000) < 1000
    attack = roc.measure("", "", np.zeros(2000), member)
    assert attack.auc.value == 0.5
    assert attack.tpr_at_1pct_fpr.value < 0.025
    assert all(fpr == pytest.approx(tpr, abs=1e-5) for fpr, tpr in attack.roc)
    coarse = (np.random.default_rng(0).normal(size=2000) + member).round()
    assert roc.auc(coarse, member).value == pytest.approx(roc_auc_score(member, coarse))


@pytest.mark.parametrize("decimals", [0, 3, 12])
def test_the_positives_caught_are_those_of_a_ranking_with_ties_in_random_order(decimals):
    member = np.arange(900) % 3 == 0
    scores = (np.random.default_rng(1).normal(size=900) + member).round(decimals)
    ranked = member[np.lexsort((np.random.default_rng(0).random(900), -scores))]
    assert roc.caught(scores, member).tolist() == [*ranked.cumsum()[~ranked], 300]


@pytest.mark.parametrize(
    ("others", "given"), [(299, [False, False]), (300, [True, False]), (3000, [True, True])]
)
def test_too_few_non_members_give_no_figure(others, given):
    member = np.arange(others + 100) < 100
    attack = roc.measure("", "", member.astype(float), member)
    assert [attack.tpr_at_1pct_fpr is not None, attack.tpr_at_01pct_fpr is not None] == given


@pytest.mark.parametrize("parts", [2, 4])
def test_a_score_is_the_mean_with_less_the_mean_without(parts):
    rng, gain = np.random.default_rng(0), np.linspace(0, 0.7, 400)
    inside = np.concatenate([rng.permutation(400) % parts == np.arange(parts)[:, None] for _ in range(8)])
    chance = rng.uniform(0.05, 0.25, inside.shape) + gain * inside
    scores = memorization.scores(Answers(inside, {WITH_EDGES: logit(chance)}, inside, np.zeros(2), parts))
    np.testing.assert_allclose(scores.value, chance.mean(0, where=inside) - chance.mean(0, where=~inside))
    assert 0.91 < np.mean((scores.low <= gain) & (gain <= scores.high)) < 0.99


@pytest.mark.parametrize("parts", [2, 4])
def test_the_membership_check_gives_what_a_plain_script_gives(parts):
    rng, member = np.random.default_rng(0), np.arange(1200) % parts == 0
    inside = np.concatenate([rng.permutation(1200) % parts == np.arange(parts)[:, None] for _ in range(8)])
    ease, gain = rng.normal(0, 4, 1200), rng.uniform(0, 2, 1200)
    own, values = (
        (ease + gain * side + rng.normal(size=side.shape)).astype("f") for side in (member, inside)
    )
    pool = Answers(inside, {WITH_EDGES: values}, inside, np.zeros((len(inside), 2)), parts)
    traits = {"class": rng.integers(3, size=1200), "degree": rng.poisson(3 + member).astype(float)}
    cohort = SimpleNamespace(
        member=torch.tensor(member), traits={k: torch.tensor(v) for k, v in traits.items()}
    )
    target, rehearsal = SimpleNamespace(confidence={WITH_EDGES: own}), membership.rehearse(pool)
    expected = plain_membership(target, pool, member, traits)
    found = membership.infer(
        membership.attack_scores(target, pool), cohort, chosen := rehearsal.key, rehearsal
    )
    assert chosen == expected["chosen"] == ("LiRA", WITH_EDGES)
    assert astuple(found.control.auc) == pytest.approx(expected["control"]["auc"], abs=2e-3)
    for attack in found.attacks:
        figures, (false, true) = expected[attack.name, attack.query], np.transpose(attack.roc)
        assert astuple(attack.auc) == pytest.approx(figures["auc"], abs=1e-5)
        assert astuple(attack.tpr_at_1pct_fpr) == pytest.approx(figures[0.01], abs=1e-5)
        assert true[1:] == pytest.approx(np.interp(false, *figures["roc"][:2])[1:], abs=1e-5)


@pytest.mark.parametrize(("leaks", "low", "high"), [(True, 0.7, 1), (False, 0.4, 0.56)])
def test_the_control_finds_a_split_that_follows_a_trait(leaks, low, high):
    degree, rng = torch.arange(2000.0), np.random.default_rng(0)
    member = rng.random(2000) < (degree.numpy() / 2000 if leaks else 0.5)
    cohort = SimpleNamespace(
        member=torch.tensor(member), traits={"degree": degree, "class": degree.long() % 7}
    )
    assert low < roc.auc(attacks.model_free(cohort), member).value < high


def test_base_holds_for_a_candidate_that_every_model_finds_impossible():
    values = np.array([[-2000, 3], [-2001, 5]], dtype="f")
    pool = Answers(values > 0, {WITH_EDGES: values}, values > 0, np.zeros(2), 2)
    expected = log_expit(values[0].astype(float)) - logsumexp(log_expit(values.astype(float)), 0, b=0.5)
    assert attacks.base(values[0], pool, WITH_EDGES) == pytest.approx(expected, abs=1e-6)


def test_label_disagreement_shares_ties_evenly():
    points = torch.tensor([[0.0], [1], [2], [-2], [2], [-2], [9]])
    y = torch.tensor([0, 1, 0, 0, 0, 1, 1])
    # One place goes to the nearest, which disagrees; two are shared by four, of which one does.
    assert label_disagreement(points, y, torch.tensor([0])).item() == pytest.approx((1 + 2 / 4) / 3)
    assert label_disagreement(torch.zeros(7, 2), y, torch.tensor([0])).item() == pytest.approx(3 / 6)


def test_a_separation_names_its_direction_only_when_it_is_clear():
    flags, noise = np.arange(200) < 50, np.random.default_rng(0).normal(size=200)
    directions = [separation("", noise + shift * flags, flags).direction for shift in (1, 0, -1)]
    assert directions == ["higher", "none", "lower"]
    assert separation("", noise, np.arange(200) < 9) is None


@pytest.mark.parametrize("bad", [{"models": 10}, {"scores": "owner.safetensors"}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        PrivacySettings(**bad)
