"""How much a suspect resembles each member of the line-up."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.evidence.format1.spaces import Space, Tensors

RIDGE, WHITENED = 0.6, 48
# Probes that are scored together, with their weights.
GROUPS = (
    {"graph": 3.0, "grid": 1.0},
    {"thinned": 1.0, "fragments": 1.0},
    {"synthetic": 1.0},
    {"linear": 1.0},
)
Form = Callable[[Tensor], Tensor]


def _forms(members: Tensor, space: Space) -> list[Form]:
    scale = space.centred(members).square().mean().sqrt()

    def scaled(logits: Tensor) -> Tensor:
        logits = space.centred(logits)
        return logits * (scale / logits.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12))

    forms: list[Form] = [lambda a: space.stabilised(scaled(a)), lambda a: F.normalize(scaled(a), dim=-1)]
    return forms if space.width > 2 else forms[:1]


class _View:
    """One probe in one form: how each model departs from the members' mean."""

    def __init__(self, probe: str, members: Tensor, background: Tensor, form: Form, floor: float) -> None:
        self.probe, self.outlying = probe, 0.5 if members.shape[2] > 2 else 6.0
        self.formed = lambda logits: form(logits).unflatten(1, (-1, 8 if probe == "grid" else 1)).flatten(2)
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
            level = torch.maximum(strengths[WHITENED], 0.01 * strengths[0])
            self.damping = (1 - level / strengths[:WHITENED].clamp(min=1e-12)).clamp(min=0)[:, None]
        self.known = self._whitened(torch.cat([known, (self.mean * self.weight)[None]]))

    def products(self, answers: Tensors) -> Tensor:
        return (self.known @ self._whitened(self._weighted(answers[self.probe])).T).double()

    def _weighted(self, logits: Tensor) -> Tensor:
        deviation = (self.formed(logits) - self.mean) * self.weight
        size = deviation.square().mean(2, keepdim=True)
        deviation = deviation * (size + self.outlying * size.median(1, keepdim=True).values + 1e-30).rsqrt()
        return deviation / deviation.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)

    def _whitened(self, deviation: Tensor) -> Tensor:
        return F.normalize(
            (deviation - self.common @ (self.damping * (self.common.T @ deviation))).flatten(1)
        )


class _Regression:
    """Ridge coefficients of a suspect on all models at once, over their standard errors."""

    def __init__(self, views: list[_View], weights: list[float], members: int) -> None:
        self.views, self.weights = views, F.normalize(torch.tensor(weights, dtype=torch.float64), 1, 0)
        gram = torch.stack([(view.known @ view.known.T).double() for view in views], -1) @ self.weights
        inverse = torch.linalg.inv(gram + RIDGE * torch.eye(len(gram)))[:members]
        variance = inverse.diagonal()
        self.solver = inverse / (variance * (1 - RIDGE * variance)).clamp(min=1e-12).sqrt()[:, None]

    def scores(self, answers: Tensors) -> Tensor:
        products = torch.stack([view.products(answers) for view in self.views], -1) @ self.weights
        return _standardised((self.solver @ products).T)


class Scorer:
    """Each value of `members` and `background` is [models, items, width]. Scores are [suspects, members]."""

    def __init__(
        self, members: Tensors, background: Tensors, probes: Sequence[str], space: Space, labels: bool
    ) -> None:
        names = sorted({*probes, *({"hidden"} & members.keys() if "linear" in probes else ())})
        keys = [_key(rows) for rows in zip(*(members[name] for name in names), strict=True)]
        distinct = sorted({key for key, ok in zip(keys, _finite(members, probes), strict=True) if ok})
        self.place = torch.tensor([distinct.index(key) if key in distinct else -1 for key in keys])
        order = torch.tensor([keys.index(key) for key in distinct], dtype=torch.long)
        self.count, self.members = len(distinct), {name: members[name][order] for name in names}
        finite, output = _finite(background, probes), "labels" if labels else "logits"
        self.background = {name: space.as_output(background[name][finite], output) for name in probes}
        self.regressions: dict[tuple[str, ...], _Regression] = {}
        for group in GROUPS if self.count > 1 else ():
            asked, views, weights = tuple(name for name in group if name in probes), [], []
            for name in asked:
                own = self.members[name]
                for form in _forms(own, space):
                    views.append(_View(name, own, self.background[name], form, 3.0 if labels else 0.1))
                    weights.append(group[name] * min(own.shape[1], 100))
            if views:
                self.regressions[asked] = _Regression(views, weights, self.count)

    def scores(self, answers: Tensors) -> Tensor:
        if not self.regressions:
            return self._placed(torch.zeros(len(next(iter(answers.values()))), self.count))
        scores = []
        for asked, regression in self.regressions.items():
            score = regression.scores(answers)
            if "linear" in asked and "hidden" in self.members:
                readout = _explained(self.members["hidden"], answers["linear"]).T
                score = _standardised(score + _beyond(readout, self._usual_readout))
            scores.append(score if "graph" in asked else score - 0.75)
        return self._placed((2 * torch.stack(scores)).logsumexp(0) / 2)

    def embedding_scores(self, embeddings: Tensor) -> Tensor:
        logits, bases = self.members["linear"], [_orthonormal(embedding) for embedding in embeddings]
        total, hidden = torch.zeros(len(bases), self.count, dtype=torch.float64), self.members.get("hidden")
        for answers in (logits, logits - logits.mean(0)):
            usual = None if hidden is None else _usual(_explained(hidden[::4], answers))
            total += _beyond(_explained(bases, answers), usual)
        return self._placed(_standardised(total))

    @cached_property
    def _usual_readout(self) -> Tensor:
        return _usual(_explained(self.members["hidden"], self.background["linear"][::2]).T)

    def _placed(self, scores: Tensor) -> Tensor:
        return F.pad(scores.double(), (0, 1), value=torch.nan)[:, self.place]


def _key(tensors: Sequence[Tensor]) -> bytes:
    """Members are sorted by this hash, and the random sketch makes the scores depend on their order."""

    def sha256(*parts: bytes) -> bytes:
        return hashlib.sha256(b"".join(parts)).digest()

    mark = sha256(b"'sequence'")
    hashes = [sha256(f"{t.dtype}{tuple(t.shape)}".encode(), t.numpy().tobytes()) for t in tensors]
    return sha256(mark, sha256(mark, *hashes))


def _orthonormal(values: Tensor) -> Tensor:
    centred = (values - values.mean(0)).nan_to_num(0, 0, 0).double()
    strengths, directions = (t[..., -256:] for t in torch.linalg.eigh(centred.T @ centred))
    scale = torch.where(strengths > 1e-8 * strengths[-1], strengths.clamp(min=1e-300).rsqrt(), 0)
    return (centred @ (directions * scale)).float()


def _explained(bases: Tensor | list[Tensor], logits: Tensor) -> Tensor:
    """[bases, models]: minus the logarithm of the share of the logits that lies outside the basis."""
    folded = logits.reshape(len(logits), len(bases[0]), -1)
    centred = F.normalize((folded - folded.mean(1, keepdim=True)).flatten(1))
    columns = centred.view_as(folded).transpose(0, 1).flatten(1)
    shares = [(basis.T @ columns).square().sum(0).view(len(logits), -1).sum(1) for basis in bases]
    return -(1 - torch.stack(shares).double()).clamp(min=1e-5).log()


def _usual(scores: Tensor) -> Tensor:
    return F.normalize((scores - scores.mean(1, keepdim=True)).median(0).values, dim=0)


def _beyond(scores: Tensor, usual: Tensor | None) -> Tensor:
    scores = scores - scores.mean(1, keepdim=True)
    return _standardised(scores if usual is None else scores - (scores @ usual)[:, None] * usual)


def _finite(answers: Tensors, probes: Sequence[str]) -> Tensor:
    return torch.stack([answers[name].flatten(1).sum(1).isfinite() for name in probes]).all(0)


def _standardised(scores: Tensor) -> Tensor:
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True).clamp(min=1e-12)
