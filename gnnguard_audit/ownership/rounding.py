"""The reference side as it is recorded: without what no finding reads, and no more precise than they need.

The audit scores these very values, so `verify` finds what it found. Every member of the line-up is rounded
by one function, which follows from spare twins alone. So the members stay exchangeable.
"""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import permutations

import torch
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.lineup.members import HIDDEN, NORMS
from gnnguard_audit.ownership.record import FINGERPRINT, Group, Recorded, TwinRange
from gnnguard_audit.tasks.probes import TASK, TRAINED

SPARES = 3
# A step, as a share of the spread between twins. Errors average out over many values, so a probe with fewer
# than these has a finer one.
SHARE, MANY_VALUES = 0.5, 16_000
# The traits read single items of this probe.
TRAINED_SHARE = 0.05
# A hidden layer's strongest direction is recorded in steps of this share of its values' spread. Answers lie
# ever less along the later ones, whose steps grow in proportion up to the second share.
FIRST_DIRECTION, LAST_DIRECTION = 1 / 64, 1.0
STEP_BITS = 3  # a step has so few that its multiples are exact, and other hardware finds the same one
MEDIAN_TO_SPREAD = 1.05  # from the median distance of two normal values to their standard deviation

# The target's exact answers on TASK. No score reads them: they give the performance that a report states.
EXACT_TASK = "exact task"
_OUTSIDERS = (Recorded.BACKGROUND, Recorded.TRIALS, Recorded.GUESSES)
_UNREAD: dict[Group, set[str]] = {
    Recorded.BACKGROUND: {TRAINED},
    Recorded.TRIALS: {TRAINED},
    Recorded.GUESSES: {TASK, TRAINED, HIDDEN, NORMS},
    Recorded.UNIVERIFIER: {"learned_independents"},
}


class Rounding:
    def __init__(self, spares: Callable[[], Tensors] | None, own_units: bool = False) -> None:
        """`spares` gives what is recorded of a member for `SPARES` spare twins. Without a recipe there are
        none. With `own_units`, each column of the answers may have a unit of its own."""
        self._spares, self._spread = spares, _finest_spread if own_units else _spread

    def __call__(self, group: Group, made: Tensors) -> Tensors:
        if self._spares is None and group == Recorded.TRIALS:
            return {name: made[name] for name in (TASK, FINGERPRINT) if name in made}
        kept = {name: values for name, values in made.items() if name not in _UNREAD.get(group, ())}
        if self._spares is None:
            return kept
        if group == Recorded.TARGET:
            return self.rounded(kept) | {EXACT_TASK: kept[TASK]}
        if group == Recorded.REPLAY or isinstance(group, TwinRange):
            return self.rounded(kept)
        if group in _OUTSIDERS:
            return {name: self._outsiders(name, values) for name, values in kept.items()}
        return kept

    def rounded(self, members: Tensors) -> Tensors:
        """Each value on its own, so that nothing of one member bears on another."""
        return {
            name: _graded(values) if name == HIDDEN else _to_multiples(values, self._steps.get(name))
            for name, values in members.items()
        }

    def _outsiders(self, name: str, models: Tensor) -> Tensor:
        """Models that are no members. One that lies further from the twins has a coarser step."""
        if (spares := self._runs.get(name)) is None:
            return models
        spreads = (_least(self._spread(model, spare) for spare in spares) for model in models)
        steps = (_few_bits(_share(name, spares) * spread) or self._steps[name] for spread in spreads)
        return torch.stack([_to_multiples(*pair) for pair in zip(models, steps, strict=True)])

    @cached_property
    def _runs(self) -> Tensors:
        assert self._spares is not None
        return {name: runs for name, runs in self._spares().items() if name not in (HIDDEN, NORMS)}

    @cached_property
    def _steps(self) -> dict[str, float]:
        """By the two spare twins that are nearest, so that one poor run makes no step coarser."""
        return {
            name: _few_bits(
                _share(name, runs) * _least(self._spread(*pair) for pair in permutations(runs, 2))
            )
            for name, runs in self._runs.items()
        }


def exact_task(target: Tensors) -> Tensor:
    """[items, width], from the target's group."""
    return target.get(EXACT_TASK, target[TASK])[0]


def _share(name: str, runs: Tensor) -> float:
    most = TRAINED_SHARE if name == TRAINED else SHARE
    return min(most, SHARE * math.sqrt(runs[0].numel() / MANY_VALUES))


def _spread(run: Tensor, other: Tensor) -> float:
    """Of one value between runs like these two, on the scale of the first. Scores see through an offset and
    a temperature, so those do not count."""
    own, theirs = (side.double() - side.double().mean(0) for side in (run, other))
    return MEDIAN_TO_SPREAD * float((own - theirs * (own.norm() / theirs.norm())).abs().median())


def _finest_spread(run: Tensor, other: Tensor) -> float:
    """A step that suits the other columns would erase one in a far smaller unit."""
    if run.dim() < 2:
        return _spread(run, other)
    return _least(map(_spread, run.unbind(-1), other.unbind(-1), strict=True))


def _least(spreads: Iterable[float]) -> float:
    return min((spread for spread in spreads if 0 < spread < math.inf), default=0.0)


def _few_bits(step: float) -> float:
    fraction, exponent = math.frexp(step)
    return math.ldexp(round(fraction * 2**STEP_BITS), exponent - STEP_BITS)


def _to_multiples(values: Tensor, step: float | None) -> Tensor:
    """Where twins do not differ there is no step, and nothing is rounded."""
    # Adding zero turns a minus zero into the zero that a bundle holds.
    return ((values.double() / step).round() * step + 0.0).to(values.dtype) if step else values


def _graded(bases: Tensor) -> Tensor:
    """[models, rows, width] orthonormal bases, strongest direction last, as whole numbers with nearly the
    same span."""
    places = torch.arange(bases.shape[2], 0, -1)
    steps = (FIRST_DIRECTION * places).clamp(max=LAST_DIRECTION) / math.sqrt(bases.shape[1])
    return (bases / steps).round() + 0.0
