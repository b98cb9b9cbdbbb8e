"""What each feature column does to a model's answers, by which one model's columns are told in another's."""

from collections.abc import Callable

import torch
from scipy.optimize import linear_sum_assignment
from torch import Generator, Tensor

from gnnguard_audit.core.query import Query

LEAST_NODES, MOST_NODES, ROWS, ROWS_IN_A_CALL = 8, 128, 8192, 2048
# A column keeps its place unless another place costs less than this share as much.
STAY = 0.7
# Two columns are told apart if they would cost this many times as much in each other's places.
APART = 1.5
MOST_IN_DOUBT = 0.25  # of the cost of an order that counts as recovered

Ask = Callable[[Query], Tensor]


class Nudges:
    """Some nodes, each alone with a loop: as it is, and with each column raised in turn."""

    def __init__(self, query: Query, rng: Generator) -> None:
        self.query, x = query, query.tensors()["x"].float()
        count = max(LEAST_NODES, min(MOST_NODES, ROWS // x.shape[1]))
        self.nodes = torch.randint(query.nodes, (count,), generator=rng)
        self.variances, ranges = x.var(0), x.amax(0) - x.amin(0)
        self.step = ranges[ranges > 0].median() / 4

    def responses(self, ask: Ask, level: bool = False) -> Tensor:
        """[columns, nodes, width]. A `level` node has its mean in every column, so no order changes it."""
        rows = len(self.variances) + 1
        parts = self.nodes.split(max(1, ROWS_IN_A_CALL // rows))
        answers = torch.cat([ask(self._query(part, level)).unflatten(0, (-1, rows)) for part in parts])
        return (answers[:, 1:] - answers[:, :1]).transpose(0, 1).double()

    def costs(self, own: Tensor, usual: Tensor) -> Tensor:
        """[the suspect's columns, the data's], from both sides' responses: about the squared error that the
        one would add to the answers if it stood for the other."""
        if own.shape != usual.shape:  # embeddings
            own = own @ torch.linalg.pinv(own.flatten(0, 1), rtol=1e-3) @ usual.flatten(0, 1)
        own, usual = (each.flatten(1) / each.norm().clamp(min=1e-30) for each in (own, usual))
        return torch.cdist(own, usual).square() * self.variances

    def _query(self, nodes: Tensor, level: bool) -> Query:
        rows = len(self.variances) + 1
        lone = self.query.lone_nodes(nodes.repeat_interleave(rows))
        x = lone.tensors()["x"].unflatten(0, (-1, rows))
        if level:
            x.copy_(x.float().mean(2, keepdim=True))
        x[:, 1:].diagonal(dim1=1, dim2=2).add_(self.step if x.is_floating_point() else 1)
        own = torch.arange(lone.nodes)
        items = torch.stack([own, own - own % rows], 1)[:, : self.query.items.shape[1]]
        return lone.with_edges(own.repeat(2, 1)).asking(items)


def cheapest(costs: Tensor, stay: float = STAY) -> Tensor:
    """The data's column for each of the suspect's."""
    costs = costs.diagonal_scatter(stay * costs.diagonal() - 1e-15)
    return torch.from_numpy(linear_sum_assignment(costs.numpy())[1])


def cheapest_swap(costs: Tensor) -> Tensor:
    order, kept = torch.arange(len(costs)), costs.diagonal()
    pair = torch.stack(torch.unravel_index((costs + costs.T - kept - kept[:, None]).argmin(), costs.shape))
    return order.index_put((pair,), pair.flip(0))


def cheapest_rotation(costs: Tensor) -> Tensor:
    order = torch.arange(len(costs))
    rotations = (order + order[:, None]) % len(order)
    return rotations[costs[order, rotations].sum(1).argmin()]


def told_apart(costs: Tensor) -> bool:
    """Whether nearly all the columns are clearly best where they are."""
    kept = costs.diagonal()
    in_doubt = (costs + costs.T < APART * (kept + kept[:, None])).fill_diagonal_(False).any(1)
    return bool(kept[in_doubt].sum() <= MOST_IN_DOUBT * kept.sum())
