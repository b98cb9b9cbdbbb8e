"""Finding a model's hidden units: the rows and columns of its weights that can change places together.

Nothing is assumed of the architecture. A set of rows and columns counts only if the model is seen to give the
same answers when they are shuffled. That leaves out inputs, outputs and tables that the data indexes, keeps
each unit within its attention head, and joins the layers that a residual link joins. The search runs on
random weights, so it says nothing of the order that the real ones are in.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Tensors

FEWEST, MOST = 4, 8192  # units in a layer
MOST_HEADS = MOST_TILES = 16
GAIN = 1.2
# A shuffle leaves the answers as they are if it changes them by less than these shares: of their size, and
# of the change that new weights in one tensor make.
ROUNDING, OF_NEW_WEIGHTS = 2e-5, 0.01

Run = Callable[[Tensors], Tensor]  # a model's answers with these weights in place of its own


@dataclass(frozen=True)
class Stretch:
    """Where a layer's units lie in one tensor, which is seen as a stack of matrices."""

    name: str
    axis: int  # 1 for rows and 2 for columns
    start: int


@dataclass(frozen=True)
class Units:
    count: int
    head: int  # they change places only within each run of this many
    stretches: tuple[Stretch, ...]

    def order(self, rng: torch.Generator) -> Tensor:
        """A random one of those that leave the model as it is."""
        within = torch.rand(self.count // self.head, self.head, generator=rng).argsort(1)
        return (within + torch.arange(0, self.count, self.head)[:, None]).flatten()


def as_matrices(tensor: Tensor) -> Tensor:
    """[matrices, rows, columns]. A vector is one row, and so is an attention vector of [1, heads, width]."""
    if tensor.dim() < 2 or (tensor.dim() == 3 and len(tensor) == 1):
        return tensor.reshape(1, 1, -1)
    if tensor.dim() > 2 and tensor.shape[-1] == 1:  # a convolution of width one
        return as_matrices(tensor[..., 0])
    return tensor.reshape(-1, *tensor.shape[-2:])


def reordered(weights: Tensors, stretches: Sequence[Stretch], order: Tensor) -> Tensors:
    changed = dict(weights)
    for stretch in stretches:
        matrices = as_matrices(changed[stretch.name])
        places = torch.arange(matrices.shape[stretch.axis])
        places[stretch.start : stretch.start + len(order)] = stretch.start + order
        changed[stretch.name] = matrices.index_select(stretch.axis, places).view_as(weights[stretch.name])
    return changed


def shuffled(weights: Tensors, layers: Sequence[Units], rng: torch.Generator) -> Tensors:
    for units in layers:
        weights = reordered(weights, units.stretches, units.order(rng))
    return weights


def find_units(shapes: Tensors, quick: Run, whole: Run) -> list[Units]:
    """In the order of the weights. `quick` asks a small part of the data, and `whole` confirms the result."""
    rng = generator("units")
    weights = {name: _random(tensor, rng) for name, tensor in shapes.items()}
    axes = [(name, axis, as_matrices(t).shape[axis]) for name, t in weights.items() for axis in (1, 2)]
    found: list[Units] = []
    for name, axis, count in sorted(axes, key=lambda entry: entry[2]):
        first = Stretch(name, axis, 0)
        if FEWEST <= count <= MOST and _is_matrix(weights[name]) and _is_free(first, count, found):
            trials = (
                _grown(weights, first, others, Units(count, head, ()), quick)
                for others in _stretches_of(count, first, axes, found)
                for head in _head_sizes(count)
            )
            found += [units] if (units := next(filter(None, trials), None)) else []
    if not _keeps_answers(weights, found, whole):
        found = [units for units in found if _keeps_answers(weights, [units], whole)]
    names = list(weights)
    return sorted(found, key=lambda units: min((names.index(s.name), s.axis) for s in units.stretches))


def _grown(weights: Tensors, first: Stretch, others: list[Stretch], shape: Units, run: Run) -> Units | None:
    """Units are swapped in pairs, in the first stretch alone. While both of each pair are equal in all the
    other stretches, that changes nothing. Each of those is made unequal in turn, and joins in if it matters.
    One may matter only once another has joined."""
    pairs = shape.order(generator("pairs")).view(-1, shape.head)[:, : shape.head // 2 * 2]
    swap = torch.arange(shape.count).index_put_((pairs.flatten(),), pairs.reshape(-1, 2).flip(1).flatten())
    equal, joined = _averaged(weights, others, swap), [first]
    before = run(equal)
    tolerance = _tolerance(equal, first.name, before, run)
    if not _near(run(reordered(equal, joined, swap)), before, tolerance):
        return None
    while True:
        known, waiting = len(joined), [[other for other in others if other not in joined]]
        while waiting:  # many are tried at once, and halved if they matter
            tried = waiting.pop()
            names, free = {stretch.name for stretch in tried}, {*joined, *tried}
            still = [other for other in others if other.name in names and other not in free]
            trial = equal | _averaged({name: weights[name] for name in names}, still, swap)
            if not tried or _near(run(reordered(trial, joined, swap)), run(trial), tolerance):
                continue
            if len(tried) == 1:
                equal, joined = trial, joined + tried
            else:
                waiting += [tried[len(tried) // 2 :], tried[: len(tried) // 2]]
        if _keeps_answers(weights, [units := Units(shape.count, shape.head, tuple(joined))], run):
            return units
        if len(joined) == known:
            return None


def _keeps_answers(weights: Tensors, layers: Sequence[Units], run: Run) -> bool:
    """Under a random order, and under one that surely moves every unit."""
    if not layers:
        return True
    before, rolled = run(weights), weights
    tolerance = min(_tolerance(weights, units.stretches[0].name, before, run) for units in layers)
    for units in layers:
        step = torch.arange(units.count).view(-1, units.head).roll(1, 1).flatten()
        rolled = reordered(rolled, units.stretches, step)
    orders = (rolled, shuffled(weights, layers, generator("shuffle")))
    return all(_near(run(changed), before, tolerance) for changed in orders)


def _tolerance(weights: Tensors, name: str, before: Tensor, run: Run) -> float:
    """Zero for a tensor that has no say in the answers, so that nothing passes for it."""
    other = run(weights | {name: _random(weights[name], generator("other"))})
    return min(OF_NEW_WEIGHTS * float((other - before).norm()), ROUNDING * float(before.norm()))


def _near(answers: Tensor, before: Tensor, tolerance: float) -> bool:
    return float((answers - before).norm()) < tolerance < torch.inf


def _averaged(weights: Tensors, stretches: Sequence[Stretch], swap: Tensor) -> Tensors:
    for stretch in stretches:
        swapped = reordered(weights, [stretch], swap)[stretch.name]
        weights = weights | {stretch.name: (weights[stretch.name] + swapped) / 2}
    return weights


def _stretches_of(
    count: int, first: Stretch, axes: Sequence[tuple[str, int, int]], found: Sequence[Units]
) -> Iterator[list[Stretch]]:
    """All other places for so many units. A longer axis may join several layers, after or before something
    else."""
    longer = [(name, axis, size) for name, axis, size in axes if count <= size < (MOST_TILES + 1) * count]
    ways = (
        tuple(
            Stretch(name, axis, start)
            for name, axis, size in longer
            for start in range(size % count * at_end, size - count + 1, count)
        )
        for at_end in (False, True)
    )
    for stretches in dict.fromkeys(ways):
        yield [stretch for stretch in stretches if stretch != first and _is_free(stretch, count, found)]


def _head_sizes(count: int) -> list[int]:
    return [count // heads for heads in range(1, min(MOST_HEADS, count // 2) + 1) if not count % heads]


def _is_free(stretch: Stretch, count: int, found: Sequence[Units]) -> bool:
    return not any(
        (taken.name, taken.axis) == (stretch.name, stretch.axis)
        and -units.count < taken.start - stretch.start < count
        for units in found
        for taken in units.stretches
    )


def _is_matrix(tensor: Tensor) -> bool:
    return min(as_matrices(tensor).shape[1:]) > 1


def _random(like: Tensor, rng: torch.Generator) -> Tensor:
    """At a size at which a signal neither dies out nor saturates. Vectors are positive: one may be a
    variance."""
    if like.dim() < 2:
        return 0.3 + 0.3 * torch.rand(like.shape, generator=rng)
    sizes = [size for size in as_matrices(like).shape[1:] if size > 1] or [1]
    return torch.randn(like.shape, generator=rng) * GAIN / (math.prod(sizes) ** (0.5 / len(sizes)))
