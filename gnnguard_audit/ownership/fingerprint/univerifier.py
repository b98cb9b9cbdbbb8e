"""The Univerifier (section 3.4.1 of the paper), and the paper's measures of it."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

HIDDEN = (128, 64, 32)
CLIP = 1.5  # in standard deviations


class Univerifier(nn.Module):
    """From [models, items, width] logits to [models] log-odds, log(o+ / o-), that each model is a pirate."""

    centre: Tensor
    spread: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        sizes = (inputs, *HIDDEN)
        hidden = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.LeakyReLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(sizes[-1], 2))
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))

    def features(self, logits: Tensor, refit: bool = False) -> Tensor:
        """The concatenated answers. Each model's are put on one scale, so that a temperature is no disguise,
        and each answer is then standardised over the training models: with `refit`, over these."""
        answers = _unit_scale(logits.flatten(1) - logits.mean((1, 2))[:, None])
        centre, spread = answers.mean(0) if refit else self.centre, self.spread
        apart = answers - centre
        if refit:
            variance = (apart * apart).sum(0) / (len(apart) - 1)  # several times as fast as `var`
            spread = (variance + 0.1 * variance.mean() + 1e-8).sqrt()
            self.centre, self.spread = centre.detach(), spread.detach()
        # A model unlike any seen would otherwise get an extreme score, of either sign.
        return _unit_scale((apart * (CLIP * spread).reciprocal()).tanh())

    def odds(self, features: Tensor) -> Tensor:
        return self.layers(features).diff()[..., 0]

    def forward(self, logits: Tensor) -> Tensor:
        return self.odds(self.features(logits))


def _unit_scale(rows: Tensor) -> Tensor:
    return rows * (rows * rows).mean(1, keepdim=True).clamp(min=1e-12).rsqrt()


@dataclass(frozen=True)
class UniverifierMeasures:
    """Section 4.1.4's measures, as exact integrals over the thresholds from 0 to 1."""

    aruc: float  # the area under the lower of the robustness and the uniqueness curve
    accuracy: float

    @staticmethod
    def of(pirates: Tensor, independents: Tensor) -> UniverifierMeasures:
        pirates, independents = pirates.double(), independents.double()
        edges = torch.cat([pirates.new_tensor([0, 1]), pirates, independents]).unique()
        middles, widths = (edges[1:] + edges[:-1]) / 2, edges.diff()
        robust = (pirates[:, None] > middles).sum(0)
        unique = (independents[:, None] <= middles).sum(0)
        lower = torch.minimum(robust / len(pirates), unique / len(independents))
        right = (robust + unique) / (len(pirates) + len(independents))
        return UniverifierMeasures(float(lower.double() @ widths), float(right.double() @ widths))
