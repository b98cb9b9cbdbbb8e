"""Which layers began in a random order, and which of those the owner's seed is seen to have drawn.

The weight test shows a common start. A checkpoint that the code loads is one too, and a stranger has it.
"""

import math
from collections.abc import Callable, Sequence

import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.ownership.weights.blocks import Block, Counterparts, blocks_of
from gnnguard_audit.ownership.weights.order import log_evidence, table_of
from gnnguard_audit.ownership.weights.units import Units, as_matrices

SAME_ORDER = math.log(1000)  # of the evidence between two runs
SAME_VALUES, CONSTANT = 0.99, 1e-4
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


def drawn_afresh(layers: Sequence[Units], builds: Sequence[Tensors], runs: Sequence[Tensors]) -> list[Units]:
    """Those that two builds do not give alike, and that two runs of the recipe do not have in one order.

    Either pair may be missing.
    """

    def built_alike(name: str) -> bool:
        one, other = (build[name].flatten().float() for build in builds)
        alike = F.cosine_similarity(one - one.mean(), other - other.mean(), 0) > SAME_VALUES
        return bool(alike and one.std() > CONSTANT)

    fresh = [u for u in layers if not (builds and any(built_alike(s.name) for s in u.stretches))]
    if not runs:
        return fresh
    blocks = blocks_of(runs[0], fresh)
    return [
        units
        for layer, units in enumerate(fresh)
        if not _in_one_order([block for block in blocks if block.layer == layer], units, *runs)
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


def _in_one_order(blocks: Sequence[Block], units: Units, one: Tensors, other: Tensors) -> bool:
    return log_evidence([table_of(blocks, units, one, Counterparts(other))]) > SAME_ORDER
