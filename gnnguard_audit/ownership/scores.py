"""How much a suspect resembles each member of the line-up.

Nothing here is told which member is the target. The members are also put in an order that follows from
their answers, so that not even rounding depends on the order in which they were given.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.hashing import digest
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.ownership.probes import HIDDEN, LINEAR, orthonormal
from gnnguard_audit.tasks.spaces import Space

RIDGE = 0.2
SPREAD_FLOOR = 0.1
WHITENED = 48


def _scaled(logits: Tensor, scale: Tensor) -> Tensor:
    """Each model at one temperature."""
    return logits * (scale / logits.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12))


def _direction(logits: Tensor, space: Space) -> Tensor:
    """Which classes an item leans to, apart from how sure the model is."""
    return F.normalize(logits, dim=-1) if logits.shape[-1] > 2 else logits


def _root(logits: Tensor, space: Space) -> Tensor:
    """Square-root probabilities, in which a student's errors are about equally large everywhere."""
    return space.stabilised(logits)


class _Deviations:
    """One probe in one form: how each model departs from the members' mean, with the departures that
    all models share turned down, and the rare ones that mark a single model turned up."""

    def __init__(self, members: Tensor, background: Tensor, form: Callable[[Tensor], Tensor]) -> None:
        self.form, self.scale = form, members.square().mean().sqrt()
        formed = form(_scaled(members, self.scale))
        self.mean = formed.mean(0)
        variance = (formed - self.mean).square().mean((0, 2))
        self.weight = (variance + SPREAD_FLOOR * variance.mean() + 1e-20).rsqrt()[:, None]
        known = self._weighted(torch.cat([members, background]))
        self.common, self.damping = known.new_zeros(known.shape[1], 0), known.new_zeros(0, 1)
        if known.shape[2] > 2 and known.shape[1] > 4 * WHITENED:
            columns = known.transpose(0, 1).flatten(1)
            sketch = torch.randn(columns.shape[1], WHITENED + 8, generator=torch.Generator().manual_seed(0))
            span = torch.linalg.qr(columns @ (columns.T @ torch.linalg.qr(columns @ sketch).Q)).Q
            directions, strengths, _ = torch.linalg.svd(span.T @ columns, full_matrices=False)
            self.common = span @ directions[:, :WHITENED]
            self.damping = (1 - strengths[WHITENED] / strengths[:WHITENED].clamp(min=1e-12))[:, None]
        self.known = self._whitened(torch.cat([known, (self.mean * self.weight)[None]]))
        self.gram = (self.known @ self.known.T).double()

    def products(self, logits: Tensor) -> Tensor:
        """[members + background + 1, suspects]"""
        return (self.known @ self._whitened(self._weighted(logits)).T).double()

    def _weighted(self, logits: Tensor) -> Tensor:
        deviation = (self.form(_scaled(logits, self.scale)) - self.mean) * self.weight
        return deviation / deviation.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)

    def _whitened(self, deviation: Tensor) -> Tensor:
        return F.normalize(
            (deviation - self.common @ (self.damping * (self.common.T @ deviation))).flatten(1)
        )


class Scorer:
    """Each value of `members` and `background` is [models, items, width] logits on one probe."""

    def __init__(self, members: Tensors, background: Tensors, probes: Sequence[str], space: Space) -> None:
        names = sorted({*probes, *({HIDDEN} & members.keys() if LINEAR in probes else ())})
        count = len(members[names[0]])
        keys = [digest([members[name][i] for name in names]) for i in range(count)]
        finite = _finite(members, probes)
        distinct = sorted({key for key, ok in zip(keys, finite, strict=True) if ok})
        # Identical members share one score, so they tie. One that gives NaN has none.
        self.place = torch.tensor([distinct.index(key) if key in distinct else -1 for key in keys])
        order = torch.tensor([keys.index(key) for key in distinct], dtype=torch.long)
        self.count, self.space = len(distinct), space
        self.members = {name: members[name][order] for name in names}
        self.background = {name: background[name][_finite(background, probes)] for name in probes}
        self.probes = [name for name in probes if self.count > 1]
        self.forms = [
            {
                name: _Deviations(self.members[name], self.background[name], lambda x, f=form: f(x, space))
                for name in self.probes
            }
            for form in (_direction, _root)
        ]

    def scores(self, answers: Tensors) -> Tensor:
        """[suspects, members] from the suspects' logits."""
        if not self.probes:
            return self._placed(torch.zeros(len(next(iter(answers.values()))), self.count))
        views = [self._regression(form, answers) for form in self.forms]
        behaviour = _standardised(torch.stack(views).mean(0))
        if HIDDEN not in self.members:
            return self._placed(behaviour)
        return self._placed(_either(behaviour, self._readout(answers[LINEAR])))

    def embedding_scores(self, embeddings: Sequence[Tensor]) -> Tensor:
        """[suspects, members] from [rows, any width] embeddings of the linear probe: how much of each
        member's own departure from the mean they explain, which no rotation changes."""
        logits = self.members[LINEAR]
        rows = len(embeddings[0])
        own = F.normalize((logits - logits.mean(0)).reshape(self.count, rows, -1), dim=(1, 2))
        own = own - own.mean(1, keepdim=True)
        explained = torch.stack([(orthonormal(e).T @ own).square().sum((1, 2)) for e in embeddings])
        surprise = -(1 - explained / own.square().sum((1, 2))).clamp(min=1e-5).log()
        return self._placed(_standardised(surprise.double()))

    def _regression(self, form: dict[str, _Deviations], answers: Tensors) -> Tensor:
        """Ridge coefficients of the suspect on all models at once, over their standard errors. The
        background takes up what all students, or all under-trained models, have in common."""
        gram = torch.stack([probe.gram for probe in form.values()]).mean(0)
        products = torch.stack([probe.products(answers[name]) for name, probe in form.items()]).mean(0)
        inverse = torch.linalg.inv(gram + RIDGE * torch.eye(len(gram)))[: self.count]
        errors = ((inverse @ gram) * inverse).sum(1).clamp(min=1e-24).sqrt()
        return _standardised((inverse @ products).T / errors)

    def _readout(self, logits: Tensor) -> Tensor:
        """How nearly the suspect is a linear reading of each member's last hidden layer, as a model with a
        new head is. Some members' layers explain any model better; the background shows which."""
        bases = self.members[HIDDEN]

        def surprise(answers: Tensor) -> Tensor:
            folded = answers.reshape(len(answers), bases.shape[1], -1)
            folded = F.normalize(folded - folded.mean(1, keepdim=True), dim=(1, 2))
            columns = folded.transpose(0, 1).flatten(1)
            parts = [(basis.T @ columns).view(-1, len(answers), folded.shape[2]) for basis in bases]
            unexplained = 1 - torch.stack([part.square().sum((0, 2)) for part in parts], 1).double()
            values = -unexplained.clamp(min=1e-5).log()
            return values - values.mean(1, keepdim=True)

        if not hasattr(self, "_usual"):
            self._usual = F.normalize(surprise(self.background[LINEAR]).median(0).values, dim=0)
        values = surprise(logits)
        return _standardised(values - (values @ self._usual)[:, None] * self._usual)

    def _placed(self, scores: Tensor) -> Tensor:
        return F.pad(scores.double(), (0, 1), value=torch.nan)[:, self.place]


def _finite(answers: Tensors, probes: Sequence[str]) -> Tensor:
    return torch.stack([answers[name].flatten(1).sum(1).isfinite() for name in probes]).all(0)


def _standardised(scores: Tensor) -> Tensor:
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True).clamp(min=1e-12)


def _either(behaviour: Tensor, readout: Tensor) -> Tensor:
    """A soft maximum: a theft may show in either score alone. Few show in the readout only, and those
    strongly."""
    return torch.logaddexp(2 * behaviour, 2 * (readout - 1)) / 2
