"""Any graph as a plain one with real features, which is all that the audit's own networks read.

Categories and the numbers of nodes become one-hot columns, so that a network's first layer embeds them.
Each type has columns of its own. What lies on the edges, and the distances between atoms, is summed at each
node.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.graph import Graph
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.schema import NODE, Kind
from gnnguard_audit.settings.recipe import Architecture

# An attribute with more columns than this is a bag of words or an embedding, and is taken as it is.
NARROW = 64
MOST_DENSE_CATEGORIES = 256
SHELLS, MOST_ATOM_PAIRS = 8, 20_000_000
_ENCODINGS: WeakKeyDictionary[Graph, dict[bool, Encoding | None]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class SurrogateArchitecture(Architecture):
    """One that the audit chose itself, and that reads the data through an `Encoding`."""


def encoding_for(architecture: Architecture, dataset: Dataset) -> Encoding | None:
    """None where the network reads the graph as it is."""
    graph, surrogate = dataset.graph, isinstance(architecture, SurrogateArchitecture)
    made = _ENCODINGS.setdefault(graph, {})
    if surrogate not in made:
        values = (graph.features, *graph.edge_values().values())
        real = all(value.is_floating_point() or value.shape[1:].numel() > NARROW for value in values)
        if not surrogate:
            made[surrogate] = None if graph.simple else Encoding(graph)
        elif graph.simple and real and not graph.schema.indexed and dataset.level.item != "edge":
            made[surrogate] = None
        else:
            made[surrogate] = _FullEncoding(graph)
    return made[surrogate]


class Encoding:
    """Only `x` and `edge_weight`, as PyG's stock models read a graph."""

    def __init__(self, graph: Query) -> None:
        self._made: WeakKeyDictionary[Query, Query] = WeakKeyDictionary()
        self.width = self.features(graph.asking(graph.items[:1])).shape[1]

    def query(self, query: Query) -> Query:
        """With a batch's nodes in the order of their graphs."""
        if query in self._made:
            return self._made[query]
        x, edges, batch = self.features(query), query.edge_index, query.batch
        if batch is not None and query.schema.typed:
            order = batch.argsort(stable=True)
            x, edges, batch = x.index_select(0, order), order.argsort()[edges], batch[order]
        x, items = x.coalesce() if x.is_sparse else x, self.items(query.items, query)
        made = Query.plain(x, edges, items, batch, edge_weight=query.edge_weight)
        if not x.requires_grad:
            self._made[query] = made
        return made

    def items(self, items: Tensor, query: Query) -> Tensor:
        return items[:, :2]

    def features(self, query: Query, raw: Tensor | None = None) -> Tensor:
        """`raw` stands in for the query's features, and takes a gradient even where they are categories."""
        width = query.attributes(NODE)["x"].shape[1:].numel()
        return (query.features if raw is None else raw)[:, :width].float().contiguous()


class _Columns:
    """One attribute. Whole numbers in a narrow one are categories, and other numbers are standardised."""

    def __init__(self, values: Tensor) -> None:
        rows = _rows(values)
        self.count, narrow = rows.shape[1], rows.shape[1] <= NARROW
        whole = narrow and not values.is_floating_point()
        self.labels = [column.unique() for column in rows.T] if whole else []
        self.labels = self.labels if all(0 < len(own) <= MOST_DENSE_CATEGORIES for own in self.labels) else []
        # Many categories in one column are ids. Timestamps and amounts are not numbered from 0.
        self.ids = 0
        if (
            whole
            and not self.labels
            and self.count == 1
            and len(rows)
            and 0 <= rows.min() <= rows.max() < 2 * len(rows)
        ):
            self.ids = int(rows.max()) + 1
        scaled = narrow and len(rows) > 1 and not ((rows == 0) | (rows == 1)).all()
        self.mean = rows.mean(0) if scaled else torch.zeros(())
        self.spread = rows.std(0).clamp(min=1e-6) if scaled else torch.ones(())
        self.width = 0 if self.ids else sum(map(len, self.labels)) or self.count

    def __call__(self, rows: Tensor) -> Tensor:
        if self.ids:
            return rows[:, :0]
        if not self.labels:
            return (rows - self.mean) / self.spread
        parts = []
        for column, labels in zip(rows.T, self.labels, strict=True):
            hot = (column.detach()[:, None] == labels).float()
            if (
                column.requires_grad
            ):  # a fingerprint's gradient weighs the next category against the one before
                slope = F.pad(hot, (1, -1)) - F.pad(hot, (-1, 1))
                hot = hot + (column - column.detach())[:, None] * slope
            parts.append(hot)
        return torch.cat(parts, 1)


class _FullEncoding(Encoding):
    def __init__(self, graph: Query) -> None:
        schema = self.schema = graph.schema
        self.columns: dict[Kind, dict[str, _Columns]] = {
            kind: {name: _Columns(values) for name, values in graph.attributes(kind).items()}
            for kind in schema.kinds
        }
        self.shells, self.ids = _shells(graph), graph.nodes if schema.indexed else 0
        self.usual_size = graph.nodes / graph.units
        super().__init__(graph)

    def items(self, items: Tensor, query: Query) -> Tensor:
        """A third number becomes that of a lone node, which stands for the relation or the edge."""
        if items.shape[1] < 3:
            return items
        third = torch.arange(len(items))[:, None] if self.schema.on_edges else items[:, 2:]
        return torch.cat([items[:, :2], query.nodes + third], 1)

    def features(self, query: Query, raw: Tensor | None = None) -> Tensor:
        """A row for each node, and then for each relation or asked edge. It is sparse if there are ids."""
        raw, blocks, ids = query.features.float() if raw is None else raw, [], []
        for kind in self.schema.node_types:
            nodes, start, parts = query.nodes_of(kind), 0, []
            for name, columns in self.columns[kind].items():
                rows, start = (
                    raw[nodes.start : nodes.stop, start : start + columns.count],
                    start + columns.count,
                )
                if name != "pos" or self.shells is None:
                    parts.append(columns(rows))
                if columns.ids:
                    ids.append(
                        (nodes.start, rows[:, 0].detach().long().clamp(0, columns.ids - 1), columns.ids)
                    )
            blocks.append(torch.cat([*parts, torch.ones(len(nodes), int(self.schema.typed))], 1))
        around = [self._on_edges(query), *([self._near(query, blocks[0])] if self.shells is not None else [])]
        if query.batch is not None:  # a mean over the nodes would lose the graph's size
            around.append((query.batch.bincount()[query.batch, None] / self.usual_size).log())
        x = torch.cat([torch.block_diag(*blocks) if len(blocks) > 1 else blocks[0], *around], 1)
        if self.schema.on_edges:
            own = self._coded(query, self.schema.asked)[query.items[:, 2] - query.asked_edges.start]
            x = torch.block_diag(x, F.pad(own, (0, 1), value=1))
        if self.schema.relations:
            x = F.pad(x, (0, 0, 0, self.schema.relations))
            ids.append((query.nodes, torch.arange(self.schema.relations), self.schema.relations))
        if self.ids:
            ids.append((0, torch.arange(query.nodes).clamp(max=self.ids - 1), self.ids))
        if not ids:
            return x
        hot = [_one_hot(first, values, (len(x), count)) for first, values, count in ids]
        return (
            torch.cat([x, *(h.to_dense() for h in hot)], 1)
            if x.requires_grad
            else torch.cat([x.to_sparse(), *hot], 1)
        )

    def _coded(self, query: Query, kind: Kind) -> Tensor:
        values, count = query.attributes(kind), query.stores[kind].edge_index.shape[1]
        # A node that has a vector of its own needs no summary of its relations.
        wanted = [name for name in self.columns[kind] if not (name == "edge_type" and self.ids)]
        return torch.cat(
            [torch.zeros(count, 0), *(self.columns[kind][n](_rows(values[n])) for n in wanted)], 1
        )

    def _on_edges(self, query: Query) -> Tensor:
        parts = []
        for kind in self.schema.edge_types:
            own, coded = query.edges_of(kind), self._coded(query, kind)
            coded = F.pad(coded, (0, int(self.schema.typed)), value=1)
            total = torch.zeros(query.nodes, coded.shape[1]).index_add(
                0, query.edge_index[1, own.start : own.stop], coded
            )
            parts.append(total.sign() * total.abs().log1p())
        return torch.cat(parts, 1)

    def _near(self, query: Query, own: Tensor) -> Tensor:
        """How many atoms of its molecule lie at each distance from each atom, in all and by their first
        columns. No rotation changes that."""
        assert self.shells is not None
        first, second, distances = _atom_pairs(query)
        radial = (-((distances[:, None] - self.shells) / (self.shells[1] - self.shells[0])).square()).exp()
        kinds = F.pad(own.detach()[:, :SHELLS], (0, 1), value=1)
        total = torch.cat(
            [
                torch.zeros(query.nodes, SHELLS).index_add(0, first, radial * kind[second, None])
                for kind in kinds.T
            ],
            1,
        )
        return total.sign() * total.abs().log1p()


def _rows(values: Tensor) -> Tensor:
    return values.reshape(len(values), values.shape[1:].numel()).float()


def _one_hot(first_row: int, values: Tensor, size: tuple[int, int]) -> Tensor:
    index = torch.stack([first_row + torch.arange(len(values)), values])
    return torch.sparse_coo_tensor(index, torch.ones(len(values)), size, check_invariants=False)


def _shells(graph: Query) -> Tensor | None:
    """Distances that cover those between near atoms, if the graphs are molecules with positions."""
    if graph.schema.typed or graph.batch is None or "pos" not in graph.attributes(NODE):
        return None
    if not 0 < (graph.batch.bincount() ** 2).sum() - graph.nodes <= MOST_ATOM_PAIRS:
        return None
    return torch.linspace(0, float(_atom_pairs(graph)[2].median()) * 1.5 + 1e-6, SHELLS)


def _atom_pairs(query: Query) -> tuple[Tensor, Tensor, Tensor]:
    """Every two nodes of one graph, and their distance."""
    assert query.batch is not None
    sizes, pos = query.batch.bincount(), _rows(query.attributes(NODE)["pos"])
    counts = sizes[query.batch]
    first = torch.repeat_interleave(counts)
    second = (
        torch.arange(len(first))
        - (counts.cumsum(0) - counts)[first]
        + (sizes.cumsum(0) - sizes)[query.batch[first]]
    )
    first, second = first[first != second], second[first != second]
    return first, second, (pos[first] - pos[second]).norm(dim=1)
