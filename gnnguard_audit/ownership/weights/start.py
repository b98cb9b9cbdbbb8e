"""Which layers began in a random order, and which of those the owner's seed is seen to have drawn.

The weight test shows a common start. A checkpoint that the code loads is one too, and a stranger has it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.ownership.weights.blocks import Block, Counterparts, blocks_of
from gnnguard_audit.ownership.weights.order import log_evidence, table_of
from gnnguard_audit.ownership.weights.units import Units, as_matrices

SAME_ORDER = math.log(1000)  # of the evidence between two runs
SAME_VALUES, CONSTANT = 0.99, 1e-4
CLONED, CLEARLY = 0.3, 4.0  # a correlation, and a number of standard deviations
WORN = 0.2
FEWEST_WEIGHTS = 64  # a smaller matrix cannot show where it came from


def without_constants(layers: Sequence[Units], weights: Tensors, graph: Query) -> list[Units]:
    """A file may hold the features, or a sorted grid such as that of radial basis functions, as it holds
    weights. The model's answers do not depend on their order, but nothing drew it."""

    def constant(tensor: Tensor, units: Units) -> bool:
        sizes, steps = sorted(as_matrices(tensor).shape[1:]), tensor.flatten().diff()
        if sizes[0] == 1:
            return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))
        return units.count == graph.width and sizes == sorted([graph.nodes, graph.width])

    return [u for u in layers if not any(constant(weights[s.name], u) for s in u.stretches)]


def independent(layers: Sequence[Units], weights: Tensors) -> list[Units]:
    """Without those whose order is tied to another's: by a matrix that began as the identity, or by two
    matrices that began as copies of one."""
    tied = {
        layer
        for block in blocks_of(weights, layers)
        if block.other != block.layer and _has_diagonal(block.of(weights))
        for layer in (block.layer, block.other)
    }
    owners: dict[str, set[tuple[int, int, int]]] = defaultdict(set)
    for layer, units in enumerate(layers):
        for stretch in (s for s in units.stretches if min(as_matrices(weights[s.name]).shape[1:]) > 1):
            owners[stretch.name].add((stretch.axis, stretch.start, layer))
    for one, other in combinations(owners, 2):
        if weights[one].shape == weights[other].shape and (differing := owners[one] ^ owners[other]):
            tied |= {layer for *_, layer in differing} if _alike(weights[one], weights[other]) else set()
    return [units for layer, units in enumerate(layers) if layer not in tied]


def drawn_afresh(layers: Sequence[Units], one: Tensors, other: Tensors) -> list[Units]:
    """Those that two builds, or two runs of the recipe, have in different orders."""
    blocks = blocks_of(one, layers)

    def fixed(name: str) -> bool:
        return bool(one[name].std() > CONSTANT) and _correlation(one[name], other[name]) > SAME_VALUES

    return [
        units
        for layer, units in enumerate(layers)
        if not any(fixed(stretch.name) for stretch in units.stretches)
        and not _in_one_order([block for block in blocks if block.layer == layer], units, one, other)
    ]


def drawn_by_seed(
    layers: Sequence[Units], target: Tensors, run: Tensors | None, in_stream: Callable[[str], bool]
) -> list[Units]:
    """Those of which every matrix has the order of a `run` from the seed, or is found in its random stream.

    One matrix is not enough: a new last layer on a public checkpoint takes on that checkpoint's order.
    """
    blocks = [b for b in blocks_of(target, layers) if target[b.name].numel() >= FEWEST_WEIGHTS]

    def drawn(name: str) -> bool:
        own = (b for b in blocks if b.name == name)
        ordered = run and any(_in_one_order([b], layers[b.layer], target, {name: run[name]}) for b in own)
        return bool(ordered) or in_stream(name)

    shown = {name: drawn(name) for name in {block.name for block in blocks}}
    known = ([shown[s.name] for s in units.stretches if s.name in shown] for units in layers)
    return [units for units, each in zip(layers, known, strict=True) if each and all(each)]


def is_worn(weights: Tensors) -> bool:
    """Whether weight decay has left too little of the first weights for a search to find their seed.

    A random matrix of a usual scale has singular values near 1. Training raises a few, and decay removes the
    rest.
    """
    matrices = (as_matrices(tensor)[0].nan_to_num(0, 0, 0) for tensor in weights.values())
    quartiles = [torch.linalg.svdvals(m[:512]).quantile(0.25) for m in matrices if min(m.shape) >= 8]
    return bool(quartiles) and all(quartile < WORN for quartile in quartiles)


def _in_one_order(blocks: Sequence[Block], units: Units, one: Tensors, other: Tensors) -> bool:
    return log_evidence([table_of(blocks, units, one, Counterparts(other))]) > SAME_ORDER


def _has_diagonal(matrix: Tensor) -> bool:
    signs = (matrix.diagonal() - matrix.median()).sign()
    return bool(signs.sum().abs() > CLEARLY * math.sqrt(len(signs))) or _alike(
        matrix, torch.eye(*matrix.shape)
    )


def _alike(one: Tensor, other: Tensor) -> bool:
    return _correlation(one, other) > max(CLONED, CLEARLY / math.sqrt(one.numel()))


def _correlation(one: Tensor, other: Tensor) -> float:
    first, second = ((t.float() - t.float().mean()).flatten() for t in (one, other))
    return float(F.cosine_similarity(first, second, 0))
