"""What a model's inputs can mean, and the names that people give them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from gnnguard_audit.core.names import words_of


@dataclass(frozen=True)
class Role:
    kinds: str  # NumPy's letters for the types that it comes in
    ranks: tuple[int, ...]
    names: str  # a pattern for its usual names, in lower case and without separators
    guessed: bool = False  # it may be told by type and shape alone


EDGE_ENDS = ("(edge)?(sources?|src|senders?|rows?|from)", "(edge)?(targets?|dst|receivers?|cols?|to)")
ROLES = {
    "x": Role("fiu", (2, 3), "x|h|nodes|(node|atom)?(feats?|features?|attrs?|attributes|x)", True),
    "edge_index": Role("iuf", (2, 3), "(edges?|adj)(index|idx|indices|list)|edges|ei|connectivity", True),
    "edge_label_index": Role("iu", (2, 3), ".*(label|pair|quer|candidate|link|targetedge).*", True),
    "batch": Role("iu", (1, 2), "batch(index|idx|vector|vec|ids?)?|graph(ids?|index|idx)|segmentids", True),
    "edge_weight": Role("f", (1, 2), "(edge)?weights?|ew", True),
    "edge_attr": Role("fiu", (1, 2, 3), "(edge|bond)(attrs?|attributes|feats?|features?|types?)|ea", True),
    "adjacency": Role("fiub", (2, 3), "a|(dense)?adj(acency)?(matrix|mat)?", True),
    "adjacency_t": Role("fiub", (2, 3), "adjt"),
    "adjacency_gcn": Role("f", (2, 3), "norm(ali[sz]ed)?(a|adj.*)|(a|adj.*)(hat|norm(ali[sz]ed)?)"),
    "edge_source": Role("iu", (1,), EDGE_ENDS[0]),
    "edge_target": Role("iu", (1,), EDGE_ENDS[1]),
    "pair_source": Role("iu", (1,), f"(pairs?|query|link)?({EDGE_ENDS[0]}|u|heads?)(nodes?|ids?)?"),
    "pair_target": Role("iu", (1,), f"(pairs?|query|link)?({EDGE_ENDS[1]}|v|tails?)(nodes?|ids?)?"),
    "node_mask": Role("bfiu", (1, 2), "(node)?mask"),
    "ptr": Role("iu", (1,), "ptr"),
    "num_nodes": Role("iu", (0, 1), "(num|n)nodes"),
    "num_graphs": Role("iu", (0, 1), "(num|n)graphs|batchsize"),
}
PAIRS = ("edge_label_index", "pair_source", "pair_target")
ADJACENCIES = ("adjacency", "adjacency_t", "adjacency_gcn")
EDGE_LISTS = ("edge_index", "edge_source", "edge_target")
SIDES: dict[int, tuple[str, ...]] = {
    1: ("1", "a", "s", "i", "l", "q", "left", "first", "src", "source", "query"),
    2: ("2", "b", "t", "j", "r", "c", "right", "second", "dst", "tgt", "target"),
}


def is_named(name: str, role: str, side: int | None = None, names: Iterable[str] = ()) -> bool:
    """`side` is 0 or 1 for a graph of a pair. All the model's `names` show whether those count from 0."""
    words = words_of(name)
    if side is None:
        return bool(re.fullmatch(f"(input|data)?({ROLES[role].names})\\d*", "".join(words)))
    marks = (str(side),) if any("0" in words_of(other) for other in names) else SIDES[side + 1]
    return any(
        word in marks
        and re.fullmatch(f"(g|graph|data)?({ROLES[role].names})", "".join(words[:i] + words[i + 1 :]))
        for i, word in enumerate(words)
    )
