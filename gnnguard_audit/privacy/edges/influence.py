"""An attacker who changes one node's features, and watches whose answers move (LinkTeller; Wu et al.,
2022)."""

import math

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.query import Query
from gnnguard_audit.core.sampling import within_reach
from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.privacy import Estimate
from gnnguard_audit.privacy.edges.withholding import Asker
from gnnguard_audit.tasks.membership.ties import Ties

PROBES, EDGES = 32, 200_000
ROUNDING = 1e-5  # of the answers' size


def influence(
    ask: Asker, ties: Ties, linked: Tensor, graph: Query, rng: Generator
) -> tuple[Estimate | None, int]:
    """How often a linked node's answer moves more than a stranger's, and of how many tries. A tie is a half.

    The changed node gets the features of a random one, so that they stay valid.
    """
    strangers = ties.strangers(4 * PROBES, rng)[: min(PROBES, len(linked))]
    if graph.schema.indexed or not len(strangers):
        return None, 0
    pairs = linked[: len(strangers)]
    watched = torch.cat([torch.cat([pairs[:, :1], strangers[:, 1:]], 1), strangers])
    query = graph.asking(ties.items(watched))
    before, wins = ask(within_reach(query, EDGES))[: len(watched)], 0.0
    for probe, (node, donor) in enumerate(zip(pairs[:, 1], strangers[:, 1], strict=True)):
        features = graph.features.clone()
        features[node] = graph.features[donor]
        after = ask(within_reach(query.with_features(features), EDGES))[: len(watched)]
        linked, other = (after - before)[probe :: len(pairs)].norm(dim=1)
        wins += 0.5 if abs(linked - other) <= ROUNDING * before.abs().max() else float(linked > other)
    low, high = Rate.of(math.floor(wins), len(pairs)).low, Rate.of(math.ceil(wins), len(pairs)).high
    return Estimate(wins / len(pairs), low, high), len(pairs)
