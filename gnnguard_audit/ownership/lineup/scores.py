"""How much a suspect resembles each member of the line-up.

Nothing here is told which member is the target. The members are also put in an order that follows from
their answers, so that not even rounding depends on the order in which they were given.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.answers import as_output
from gnnguard_audit.ownership.lineup.members import HIDDEN, orthonormal
from gnnguard_audit.tasks.probes import ANCHORS, FRAGMENTS, GRID, LINEAR, MAIN, RANKED, SYNTHETIC, THINNED
from gnnguard_audit.tasks.ranking import as_places

RIDGE, NOVELTY_RIDGE = 0.6, 0.1
# Of an item's variance, as a share of the mean. A label says nothing on items where all the members agree.
FLOOR, LABEL_FLOOR = 0.1, 3.0
WHITENED = 48  # directions that are turned down
# An item's departure is held back once its square is this many times the usual one. A single number
# varies far more by chance than the mean over several classes does.
OUTLYING, OUTLYING_ALONE = 0.5, 6.0
# A theft shows where the thief asked, and elsewhere it may be noise. So each group of probes, with their
# weights, is scored on its own.
GROUPS = (
    {MAIN: 3.0, GRID: 1.0},
    {THINNED: 1.0, FRAGMENTS: 1.0},
    {SYNTHETIC: 1.0},
    {LINEAR: 1.0},
    {RANKED: 1.0},
)
# Most thefts show on the real data, so the other groups have to be this much clearer.
HANDICAP = 0.75


Form = Callable[[Tensor], Tensor]


def _forms(members: Tensor, head: Head) -> list[Form]:
    """Ways to read a probe's answers, each with all the models at one temperature."""
    scale = head.centred(members).square().mean().sqrt()

    def scaled(logits: Tensor) -> Tensor:
        logits = head.centred(logits)
        return logits * (scale / logits.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12))

    def direction(logits: Tensor) -> Tensor:
        """Which classes an item leans to, apart from how sure the model is."""
        return F.normalize(scaled(logits), dim=-1)

    return [lambda logits: head.stabilised(scaled(logits)), *[direction] * (head.width > 2)]


class _Deviations:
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


class _Regression:
    """Ridge coefficients of a suspect on all models at once, over their standard errors. The background
    takes up what all students, or all under-trained models, have in common."""

    def __init__(self, views: Sequence[tuple[str, _Deviations, float]], members: int) -> None:
        self.views = [(name, view) for name, view, _ in views]
        self.weights = F.normalize(torch.tensor([weight for *_, weight in views], dtype=torch.float64), 1, 0)
        gram = torch.stack([view.gram for _, view in self.views], -1) @ self.weights
        inverse = torch.linalg.inv(gram + RIDGE * torch.eye(len(gram)))[:members]
        variance = inverse.diagonal()
        # The other models are the noise, so an honest suspect's score varies alike for every member.
        errors = (variance * (1 - RIDGE * variance)).clamp(min=1e-12).sqrt()
        self.solver = inverse / errors[:, None]

    def scores(self, answers: Tensors) -> Tensor:
        products = torch.stack([view.products(answers[name]) for name, view in self.views], -1) @ self.weights
        return _standardised((self.solver @ products).T)

    def novelty(self, models: Tensors, members: int) -> Tensor:
        grams = torch.stack([view.sized_grams(models[name], members) for name, view in self.views], -1)
        inverse = torch.linalg.inv(grams @ self.weights + NOVELTY_RIDGE * torch.eye(grams.shape[1]))
        unexplained = 1 / inverse.diagonal(dim1=1, dim2=2)[:, :members] - NOVELTY_RIDGE
        return _standardised(unexplained.clamp(min=1e-9).log())


class Scorer:
    """Each value of `members` and `background` is [models, items, width] logits on one probe.

    `labels` is for suspects that give nothing more. The background then does the same.
    """

    def __init__(
        self, members: Tensors, background: Tensors, probes: Sequence[str], head: Head, labels: bool = False
    ) -> None:
        names = sorted({*probes, *({HIDDEN} & members.keys() if LINEAR in probes else ())})
        count = len(members[names[0]])
        keys = [digest([members[name][i] for name in names]) for i in range(count)]
        finite = _finite(members, probes)
        distinct = sorted({key for key, ok in zip(keys, finite, strict=True) if ok})
        # Identical members share one score, so they tie. One that gives NaN has none.
        self.place = torch.tensor([distinct.index(key) if key in distinct else -1 for key in keys])
        order = torch.tensor([keys.index(key) for key in distinct], dtype=torch.long)
        self.count = len(distinct)
        self.members = {name: members[name][order] for name in names}
        usable = _finite(background, probes)
        self.background = {name: background[name][usable] for name in probes}
        if labels:
            self.background = {name: as_output(a, "labels", head) for name, a in self.background.items()}
        if RANKED in probes:
            self.members[RANKED] = as_places(self.members[RANKED])
            self.background[RANKED] = as_places(self.background[RANKED])
        floor = LABEL_FLOOR if labels else FLOOR
        self.regressions: dict[tuple[str, ...], _Regression] = {}
        for group in GROUPS if self.count > 1 else ():
            asked, views = tuple(name for name in group if name in probes), []
            for name in asked:
                own, others, fold = self.members[name], self.background[name], ANCHORS if name == GRID else 1
                # A probe that a budget has cut short counts for less.
                weight = group[name] * min(own.shape[1], 100)
                views += [(name, _Deviations(own, others, f, fold, floor), weight) for f in _forms(own, head)]
            if views:
                self.regressions[asked] = _Regression(views, self.count)

    def scores(self, answers: Tensors) -> Tensor:
        """[suspects, members] from the suspects' logits.

        The score is a soft maximum over the groups of probes.
        """
        if not self.regressions:
            return self._placed(torch.zeros(len(next(iter(answers.values()))), self.count))
        scores = []
        for asked, regression in self.regressions.items():
            score = regression.scores(answers)
            if LINEAR in asked and HIDDEN in self.members:
                score = _standardised(score + self._readout(answers[LINEAR]))
            scores.append(score if MAIN in asked else score - HANDICAP)
        return self._placed((2 * torch.stack(scores)).logsumexp(0) / 2)

    def novelty(self) -> Tensor:
        """[members]: how much of each one's departure no other model explains, on a logarithmic scale.

        It is this part that a suspect's score rests on. A slip in the recipe adds to it.
        """
        models = {name: torch.cat([self.members[name], others]) for name, others in self.background.items()}
        parts = [regression.novelty(models, self.count) for regression in self.regressions.values()]
        return self._placed(torch.cat(parts or [torch.zeros(1, self.count)]).mean(0, keepdim=True))[0]

    def embedding_scores(self, embeddings: Sequence[Tensor]) -> Tensor:
        """[suspects, members] from [rows, any width] embeddings of the linear probe: how nearly each member's
        logits, and their departure from the mean, are a linear reading of them. No rotation changes that.
        The members' own hidden layers show which members any embedding explains well."""
        logits, bases = self.members[LINEAR], [orthonormal(embedding) for embedding in embeddings]
        total = torch.zeros(len(bases), self.count, dtype=torch.float64)
        for answers in (logits, logits - logits.mean(0)):
            usual = (
                _usual(_explained(list(self.members[HIDDEN][::4]), answers))
                if HIDDEN in self.members
                else None
            )
            total += _beyond(_explained(bases, answers), usual)
        return self._placed(_standardised(total))

    def _readout(self, logits: Tensor) -> Tensor:
        """How nearly the suspect is a linear reading of each member's last hidden layer. Some members'
        layers explain any model better; the background shows which, and that is taken out."""
        return _beyond(_explained(list(self.members[HIDDEN]), logits).T, self._usual_readout)

    @cached_property
    def _usual_readout(self) -> Tensor:
        return _usual(_explained(list(self.members[HIDDEN]), self.background[LINEAR][::2]).T)

    def _placed(self, scores: Tensor) -> Tensor:
        return F.pad(scores.double(), (0, 1), value=torch.nan)[:, self.place]


def with_weights(scores: Tensor, cosines: Tensor) -> Tensor:
    """[members] scores, with the likeness of the suspect's weights to each member's as one more group.

    Long fine-tuning can move the answers further than two runs differ, and leaves the weights alike.
    """
    own = _standardised(cosines[None].double())[0].round(decimals=4)  # so that identical members still tie
    return torch.logaddexp(2 * scores, 2 * (own - HANDICAP)) / 2


def _explained(bases: Sequence[Tensor], logits: Tensor) -> Tensor:
    """[bases, models]: minus the logarithm of the share of each model's logits that lies outside each
    basis."""
    folded = logits.reshape(len(logits), len(bases[0]), -1)
    columns = (
        F.normalize((folded - folded.mean(1, keepdim=True)).flatten(1))
        .view_as(folded)
        .transpose(0, 1)
        .flatten(1)
    )
    shares = [(basis.T @ columns).square().sum(0).view(len(logits), -1).sum(1) for basis in bases]
    return -(1 - torch.stack(shares).double()).clamp(min=1e-5).log()


def _usual(scores: Tensor) -> Tensor:
    """The pattern over the members that [models, members] scores of unrelated models share."""
    return F.normalize((scores - scores.mean(1, keepdim=True)).median(0).values, dim=0)


def _beyond(scores: Tensor, usual: Tensor | None) -> Tensor:
    scores = scores - scores.mean(1, keepdim=True)
    return _standardised(scores if usual is None else scores - (scores @ usual)[:, None] * usual)


def _finite(answers: Tensors, probes: Sequence[str]) -> Tensor:
    return torch.stack([answers[name].flatten(1).sum(1).isfinite() for name in probes]).all(0)


def _standardised(scores: Tensor) -> Tensor:
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True).clamp(min=1e-12)
