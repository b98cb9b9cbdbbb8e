"""Whether what a model is called with is a part of a graph."""

import torch
from torch import Tensor

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.recipes.observer import is_edge_index

ROWS_AT_ONCE = 4096


class Contents:
    """A graph's rows and edges by their values, which no batching, sampling or renumbering changes."""

    def __init__(self, graph: Query) -> None:
        self.plain = graph.simple and not graph.schema.indexed
        self.width = graph.width
        kinds = () if self.plain else graph.schema.kinds
        self.attributes = [_keys(v).unique() for kind in kinds for v in graph.attributes(kind).values()]
        nodes = _keys(graph.features)
        self.nodes, self.edges = nodes.unique(), _edge_keys(nodes, graph.edge_index).unique()
        self.values = [_keys(values).unique() for values in graph.edge_values().values()]

    def has_rows(self, x: Tensor) -> bool:
        return _among(_keys(x), self.nodes)

    def has_call(self, tensors: list[Tensor]) -> bool:
        """Each side's features have the next edge index. Any further one lists the pairs that are asked."""
        tensors = [tensor.detach() for tensor in tensors]
        if not tensors:
            return False
        if not self.plain:  # an index cannot be told from a category, so only real numbers are looked up
            real = (_keys(tensor) for tensor in tensors if tensor.is_floating_point() and tensor.numel())
            return all(any(_among(keys, own) for own in self.attributes) for keys in real)
        if is_edge_index(tensors[0]):  # the model makes its own features, and no node can be told by its row
            return not any(tensor.is_floating_point() for tensor in tensors) or bool(self.values)
        if tensors[0].shape == (self.width,) and self.has_rows(tensors[0][None]):  # one node, as in DP-SGD
            return True
        if not self.has_rows(tensors[0]):
            return False
        sides, edges = [], []
        for tensor in tensors:
            if tensor.shape[1:] == tensors[0].shape[1:] and self.has_rows(tensor):
                sides.append(_keys(tensor))
            elif is_edge_index(tensor):
                edges.append(tensor.long())
            elif tensor.is_floating_point() and not any(_among(_keys(tensor), own) for own in self.values):
                return False
        return all(
            (index < len(nodes)).all() and _among(_edge_keys(nodes, index), self.edges)
            for nodes, index in zip(sides, edges, strict=False)
        )


def _keys(values: Tensor) -> Tensor:
    """[rows] hashes. Whole-number sums wrap round, and are the same in any batch."""
    rows = torch.atleast_2d(values[:, None] if values.dim() == 1 else values).flatten(1)
    weights = torch.randint(2**62, rows.shape[1:], generator=generator("rows"))
    bits = ((part.float() + 0.0).contiguous().view(torch.int32).long() for part in rows.split(ROWS_AT_ONCE))
    return torch.cat([(part * weights).sum(1) for part in bits])


def _edge_keys(nodes: Tensor, edge_index: Tensor) -> Tensor:
    return 1_000_003 * nodes[edge_index[0]] + nodes[edge_index[1]]


def _among(keys: Tensor, known: Tensor) -> bool:
    """`known` is sorted, and may be far longer, so `isin` would be slow."""
    return bool((torch.searchsorted(known, keys) < torch.searchsorted(known, keys, right=True)).all())
