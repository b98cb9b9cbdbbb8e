"""A suspect's answers, regressed on those of all the members and the background at once."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.lineup.ranks import standardised

RIDGE, NOVELTY_RIDGE = 0.6, 0.1
WHITENED = 48  # directions that are turned down
# An item's departure is held back once its square is this many times the usual one. A single number
# varies far more by chance than the mean over several classes does.
OUTLYING, OUTLYING_ALONE = 0.5, 6.0
# A member's usual score is taken as known once this many background models have shown it.
PRIOR_MODELS = 8

Form = Callable[[Tensor], Tensor]


def at_one_temperature(members: Tensor, head: Head) -> Form:
    scale = head.centred(members).square().mean().sqrt()

    def scaled(logits: Tensor) -> Tensor:
        logits = head.centred(logits)
        return logits * (scale / logits.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12))

    return scaled


def forms(members: Tensor, head: Head) -> list[Form]:
    """Ways to read a probe's answers."""
    scaled = at_one_temperature(members, head)

    def direction(logits: Tensor) -> Tensor:
        """Which classes an item leans to, apart from how sure the model is."""
        return F.normalize(scaled(logits), dim=-1)

    return [lambda logits: head.stabilised(scaled(logits)), *[direction] * (head.width > 2)]


class Deviations:
    """One probe in one form: how each model departs from the members' mean, with the departures that
    all models share turned down, and the rare ones that mark a single model turned up."""

    def __init__(self, members: Tensor, background: Tensor, form: Form, fold: int, floor: float) -> None:
        self.formed = lambda logits: form(logits).unflatten(1, (-1, fold)).flatten(2)
        self.outlying = OUTLYING if members.shape[2] > 2 else OUTLYING_ALONE
        formed = self.formed(members)
        self.mean = formed.mean(0)
        variance = (formed - self.mean).square().mean((0, 2))
        self.weight = (variance + floor * variance.mean() + 1e-20).rsqrt()[:, None]
        known = self._weighted(torch.cat([members, background]))
        self.common, self.damping = known.new_zeros(known.shape[1], 0), known.new_zeros(0, 1)
        if known.shape[2] > 2 and known.shape[1] > 4 * WHITENED:
            columns = known.transpose(0, 1).flatten(1)
            sketch = torch.randn(columns.shape[1], WHITENED + 8, generator=torch.Generator().manual_seed(0))
            span = torch.linalg.qr(columns @ (columns.T @ torch.linalg.qr(columns @ sketch).Q)).Q
            directions, strengths, _ = torch.linalg.svd(span.T @ columns, full_matrices=False)
            self.common = span @ directions[:, :WHITENED]
            # Few models span fewer directions than that, and the rest is rounding, which must not be turned
            # up.
            level = torch.maximum(strengths[: WHITENED + 1][-1], 0.01 * strengths[0])
            self.damping = (1 - level / strengths[:WHITENED].clamp(min=1e-12)).clamp(min=0)[:, None]
        self.known = self._whitened(torch.cat([known, (self.mean * self.weight)[None]]))
        self.gram = (self.known @ self.known.T).double()

    def products(self, logits: Tensor) -> Tensor:
        """[members + background + 1, suspects]"""
        return (self.known @ self._whitened(self._weighted(logits)).T).double()

    def sized_grams(self, logits: Tensor, members: int) -> Tensor:
        """[2, models, models] products of departures that keep their sizes: as they are, and with single
        items that are far out held back. The first rows are the members'."""
        deviation = (self.formed(logits) - self.mean) * self.weight
        size = deviation.square().mean(2, keepdim=True)
        held = deviation * (1 + size / (4 * self.outlying * size[:members].median() + 1e-30)).rsqrt()
        rows = torch.stack([self._damped(deviation), self._damped(held)])
        grams = (rows @ rows.mT).double()
        usual = grams.diagonal(dim1=1, dim2=2)[:, :members].median(1).values
        return grams / usual.clamp(min=1e-30)[:, None, None]

    def _weighted(self, logits: Tensor) -> Tensor:
        deviation = (self.formed(logits) - self.mean) * self.weight
        # A few items that a model gets quite wrong must not outweigh the many that it copies.
        size = deviation.square().mean(2, keepdim=True)
        deviation = deviation * (size + self.outlying * size.median(1, keepdim=True).values + 1e-30).rsqrt()
        return deviation / deviation.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)

    def _whitened(self, deviation: Tensor) -> Tensor:
        return F.normalize(self._damped(deviation))

    def _damped(self, deviation: Tensor) -> Tensor:
        return (deviation - self.common @ (self.damping * (self.common.T @ deviation))).flatten(1)


class JointRegression:
    """Ridge coefficients of a suspect on all models at once, over their standard errors. The background
    takes up what all students, or all under-trained models, have in common."""

    def __init__(self, views: Sequence[tuple[str, Deviations, float]], members: int) -> None:
        self.views = [(name, view) for name, view, _ in views]
        self.weights = F.normalize(torch.tensor([weight for *_, weight in views], dtype=torch.float64), 1, 0)
        gram = torch.stack([view.gram for _, view in self.views], -1) @ self.weights
        inverse = torch.linalg.inv(gram + RIDGE * torch.eye(len(gram)))[:members]
        variance = inverse.diagonal()
        # The other models are the noise, so an honest suspect's score varies alike for every member.
        errors = (variance * (1 - RIDGE * variance)).clamp(min=1e-12).sqrt()
        self.solver = inverse / errors[:, None]
        # A column of the inverse holds that model's coefficients on all the others, but for a negative
        # factor.
        honest = standardised(-self.solver[:, members:-1].T)
        count = len(honest) + PRIOR_MODELS
        self.usual = honest.sum(0) / count
        self.spread = (((honest - self.usual).square().sum(0) + PRIOR_MODELS) / count).sqrt()
        self.honest = self._beyond_usual(honest)  # [background, members], each left out in turn

    def scores(self, answers: Tensors) -> Tensor:
        products = torch.stack([view.products(answers[name]) for name, view in self.views], -1) @ self.weights
        return self._beyond_usual(standardised((self.solver @ products).T))

    def _beyond_usual(self, scores: Tensor) -> Tensor:
        """A member that honest models tend to resemble has to be resembled that much more."""
        return standardised((scores - self.usual) / self.spread)

    def novelty(self, models: Tensors, members: int) -> Tensor:
        grams = torch.stack([view.sized_grams(models[name], members) for name, view in self.views], -1)
        inverse = torch.linalg.inv(grams @ self.weights + NOVELTY_RIDGE * torch.eye(grams.shape[1]))
        unexplained = 1 / inverse.diagonal(dim1=1, dim2=2)[:, :members] - NOVELTY_RIDGE
        return standardised(unexplained.clamp(min=1e-9).log())
