"""A claim of differential privacy."""

import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call, grad, vmap

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Epsilon, Guesses
from gnnguard_audit.privacy import gates
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.privacy.epsilon.bound import gaussian_epsilon, lower_bound
from gnnguard_audit.privacy.epsilon.claim import guessed
from gnnguard_audit.settings.privacy import PrivacySettings
from tests.privacy.test_edges import Flat
from tests.privacy_support import case_for, owners
from tests.support import NODE, dataset_for


def guesses(rng, count, shift):
    coins = rng.random(count) < 0.5
    seen = rng.normal(size=count) + shift * (coins - 0.5)
    return ((seen > 0) == coins)[np.argsort(-abs(seen))]


@pytest.mark.parametrize(("shift", "true", "least"), [(2, 9.997, 6.8), (1, 4.377, 3.1), (0.5, 1.993, 1.3)])
def test_the_bound_on_a_gaussian_mechanism_is_near_its_epsilon_and_under_it(shift, true, least):
    rng = np.random.default_rng(0)
    bounds = [
        lower_bound(guesses(rng, 100_000, shift), guesses(rng, 30_000, shift), 1e-5, True) for _ in range(4)
    ]
    assert gaussian_epsilon(shift, 1e-5) == pytest.approx(true, abs=1e-3)
    assert least < np.mean([bound.epsilon for bound in bounds]) < true


@pytest.mark.parametrize("true", [0, 2])
def test_the_bound_on_randomised_response_seldom_passes_its_epsilon(true):
    draws = np.random.default_rng(1).random((60, 2, 1000)) < 1 / (1 + math.exp(-true))
    bounds = np.array([lower_bound(*draw, 0).epsilon for draw in draws])
    assert (bounds > true).sum() <= 5
    assert bounds.mean() >= 0.75 * true


def test_no_guess_depends_on_a_coin_that_counts():
    rng = np.random.default_rng(0)
    coins = rng.random((16, 50)) < 0.5
    coins[1:8:2] = ~coins[:8:2]
    evidence, flipped = coins + rng.normal(size=coins.shape), np.vstack([coins[:8], ~coins[8:]])
    assert (guessed(evidence, coins)[0] != guessed(evidence, flipped)[0]).all()


def private_descent(model, data, sigma):
    """Each label's own gradient is clipped to 1, and so three steps with sigma 7 have an epsilon under 1."""
    x, y = data.x[data.train_mask], data.y[data.train_mask]

    def loss(weights, row, label):
        return F.cross_entropy(functional_call(model, weights, (row, None)), label)

    for _ in range(3):
        weights = {name: value.detach() for name, value in model.named_parameters()}
        own = vmap(grad(loss), (None, 0, 0))(weights, x, y)
        sizes = torch.cat([value.flatten(1) for value in own.values()], 1).norm(dim=1).clamp(min=1)
        for name, value in weights.items():
            value -= 0.3 * (torch.tensordot(1 / sizes, own[name], 1) + sigma * torch.randn_like(value))


@pytest.mark.parametrize("sigma", [7, 0])
def test_a_recipe_keeps_its_claim_until_its_noise_is_switched_off(sigma, tmp_path):
    case = case_for(dataset_for(NODE), tmp_path, owners(partial(private_descent, sigma=sigma), Flat))
    audit = PrivacyAudit(case, PrivacySettings(epsilon=1, models=16))
    assert (audit.check("recipe").passed, audit.check("epsilon").passed) == (True, bool(sigma))
    assert audit.finding().epsilon.refuted is not bool(sigma)


def row_by_row(model, data):
    rows = data.train_mask.nonzero()[:3, 0]
    F.cross_entropy(torch.stack([model(data.x[row], None) for row in rows]), data.y[rows]).backward()


def on_a_perturbed_graph(model, data):
    model(data.x, torch.cat([data.edge_index, torch.randint(300, (2, 50))], 1))


@pytest.mark.parametrize(("train", "edges"), [(row_by_row, True), (on_a_perturbed_graph, False)])
def test_the_ways_of_private_training_count_as_feeding_the_data(train, edges, tmp_path):
    study = PrivacyAudit(case_for(dataset_for(NODE), tmp_path, owners(train, Flat)), PrivacySettings()).study
    assert (study.references.fed_as_asked(), study.references.fed_as_asked(edges=False)) == (edges, True)


@pytest.mark.parametrize(
    ("claim", "flawless", "noise", "trusted", "passed"),
    [
        (4, 0, None, True, False),
        (6, 0, None, True, True),
        (6, 0, None, False, False),
        (6, 900, None, True, False),  # only the kind of noise can decide it
        (6, 900, "other", True, True),
        (8, 0, None, True, None),  # no attack could refute it
    ],
)
def test_what_a_bound_of_5_does_to_a_claim(claim, flawless, noise, trusted, passed):
    row = Guesses(
        protects="member",
        canaries=9000,
        runs=24,
        made=900,
        correct=900,
        flawless=flawless,
        bound=5,
        gaussian_bound=9,
    )
    found = Epsilon(claim=claim, delta=1e-5, lower_bound=5, gaussian=False, highest_bound=7.5, guesses=(row,))
    assert gates.epsilon(found, Check("recipe", trusted, ""), noise).passed is passed
