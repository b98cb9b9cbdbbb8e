"""What stays the same about a graph through every edit: its types, and what is predicted on it."""

from dataclasses import dataclass
from typing import Any

EdgeType = tuple[str, str, str]
Kind = str | EdgeType
# The types of a plain graph.
NODE = "node"
EDGE = (NODE, "to", NODE)


@dataclass(frozen=True, kw_only=True, eq=False)
class Schema:
    typed: bool = False  # the data is `HeteroData`
    node_types: tuple[str, ...] = (NODE,)
    edge_types: tuple[EdgeType, ...] = (EDGE,)
    asked: Kind = NODE  # the type of the nodes or edges that are predicted
    # A model may have learned a vector for each node, so no node may be dropped or renumbered.
    indexed: bool = False
    numbered: tuple[tuple[str, str], ...] = ()  # each attribute, with its type, that is just 0, 1, 2, ...
    first_target: int = 0  # in a plain recommender's graph: users lie below this number, and items from it on
    relations: int = 0  # of a knowledge graph. An item's third number is then its relation
    on_edges: bool = False  # the items are edges of the graph. An item's third number is then its edge
    per_graph: tuple[str, ...] = ()  # attributes with a row for each graph, which each of its nodes repeats
    constants: tuple[tuple[str, Any], ...] = ()  # single numbers of the one graph as a whole
    sparse: bool = False  # the data has `adj_t` in place of `edge_index`
    absent: tuple[str, ...] = ()  # the data's other attributes, which the target does not read

    @property
    def kinds(self) -> list[Kind]:
        return [*self.node_types, *self.edge_types]

    def name(self, attribute: str, kind: Kind) -> str:
        """What one type's attribute is called among a query's tensors."""
        return (
            "__".join((attribute, *((kind,) if isinstance(kind, str) else kind))) if self.typed else attribute
        )

    def parse(self, name: str) -> tuple[str, Kind | None]:
        """The attribute and the type of such a name."""
        for kind in self.kinds[::-1] if self.typed else ():
            if name.endswith(ending := self.name("", kind)):
                return name.removesuffix(ending), kind
        return name, None
