"""The bound on epsilon, for mechanisms and recipes whose true epsilon is known."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data

from benchmarks.datasets import NODE, citation
from benchmarks.privacy.common import Row, case_for, pool_for, saved, show, spread
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.privacy.epsilon.bound import gaussian_epsilon, lower_bound
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks import get_task
from gnnguard_audit.usercode.memory import MemoryCode

SEED, CANARIES, RUNS, DELTA, STEPS = 5202, 100_000, 400, 1e-5, 16
PUBLISHED = {2.0: 8.16, 1.0: 3.61, 0.5: 1.59}  # by the sensitivity, in standard deviations


def guesses(rng: np.random.Generator, count: int, noise: str, strength: float) -> np.ndarray:
    coins = rng.random(count) < 0.5
    seen = strength * (coins - 0.5) + (
        rng.normal(size=count) if noise == "gaussian" else rng.laplace(size=count)
    )
    return ((seen > 0) == coins)[np.argsort(-abs(seen))]


def ideal(noise: str, strength: float) -> list[Row]:
    """The practice has a third as many coins, as in an audit."""
    gaussian, rng = noise == "gaussian", np.random.default_rng([SEED, int(10 * strength)])
    true, bounds = gaussian_epsilon(strength, DELTA) if gaussian else strength, []
    for _ in range(RUNS):
        right, practice = (guesses(rng, count, noise, strength) for count in (CANARIES, CANARIES // 3))
        bounds.append([lower_bound(right, practice, DELTA, way).epsilon for way in (gaussian, False)])
    own, general = np.transpose(bounds)
    return [
        {
            "Noise": noise,
            "True epsilon": f"{true:.2f}",
            "Published": PUBLISHED[strength] if gaussian else "",
            "Bound": spread(own, 2),
            "Over the true one": f"{(own > true).mean():.1%}",
            "Bound for any noise": spread(general, 2),
        }
    ]


class Linear(nn.Linear):
    def __init__(self) -> None:
        super().__init__(1433, 7, bias=False)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return super().forward(x)


@torch.no_grad()
def noisy_descent(model: nn.Module, data: Data, sigma: float) -> None:
    """Each label's gradient is clipped to 1, so the whole is a Gaussian mechanism of sqrt(STEPS) / sigma."""
    x, y = data.x[data.train_mask], F.one_hot(data.y[data.train_mask], 7)
    for _ in range(STEPS):
        errors = model(x, data.edge_index[:, :0]).softmax(1) - y
        errors /= (errors.norm(dim=1) * x.norm(dim=1)).clamp(min=1)[:, None]
        model.weight -= 0.05 * (errors.T @ x + sigma * torch.randn_like(model.weight))


def randomised_labels(model: nn.Module, data: Data, epsilon: float) -> None:
    """It protects what a label is, and not who was trained on."""
    kept = torch.rand(data.num_nodes) < (math.exp(epsilon) - 1) / (math.exp(epsilon) + 6)
    data.y = data.y.where(kept, torch.randint(7, data.y.shape))
    noisy_descent(model, data, 0)


def audited(name: str, train: object, **claim: object) -> Row:
    recipe = Recipe(Architecture(kind="gcn", hidden=16, dropout=0.5), Training(epochs=200, weight_decay=5e-4))
    if train:
        recipe = Recipe(MemoryCode.of(Linear), MemoryCode.of(train))
    case = case_for(pool_for(get_task(NODE).prepare(citation("Cora"))), recipe, recipe.job(SEED))
    audit = PrivacyAudit(replace(case, seed=SEED), PrivacySettings(**claim))
    passed = audit.check("epsilon").passed
    return {
        "Recipe": name,
        "Claim": ", ".join(f"{key} {value}" for key, value in claim.items()),
        "Bound": f"{audit.finding().epsilon.lower_bound:.2f}",
        "Test": {True: "passes", False: "fails", None: "is skipped"}[passed],
    }


def recipes() -> list[Row]:
    on, off, labels = (
        partial(noisy_descent, sigma=8),
        partial(noisy_descent, sigma=0),
        partial(randomised_labels, epsilon=2),
    )
    return [
        audited("Noisy descent, true epsilon 1.99", on, epsilon=2),
        audited("The same", on, epsilon=2, noise="gaussian"),
        audited(
            "A quarter of that noise, true epsilon 10",
            partial(noisy_descent, sigma=2),
            epsilon=2,
            noise="gaussian",
        ),
        audited("Its noise switched off", off, epsilon=2),
        audited("The same", off, epsilon=8),
        audited("The same", off, epsilon=8, noise="gaussian"),
        audited("Randomised labels, true epsilon 2", labels, epsilon=2),
        audited("The same", labels, epsilon=2, protects="member"),
        audited("A GCN with no noise", None, epsilon=2),
        audited("The same", None, epsilon=2, protects="edge"),
    ]


def main() -> None:
    mechanisms = [*(("gaussian", strength) for strength in PUBLISHED), ("laplace", 1.0), ("laplace", 4.0)]
    show("Epsilon of ideal mechanisms", (saved("epsilon", ideal, *each) for each in mechanisms))
    show("Epsilon of recipes", [saved("epsilon-recipes", recipes)])
