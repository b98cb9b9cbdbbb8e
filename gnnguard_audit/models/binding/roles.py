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
NUMBERS = "(nodes?|ids?|index|idx)?"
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
    "pair_source": Role("iu", (1,), f"(pairs?|query|link)?({EDGE_ENDS[0]}|u|heads?|users?){NUMBERS}"),
    "pair_target": Role("iu", (1,), f"(pairs?|query|link)?({EDGE_ENDS[1]}|v|tails?|items?){NUMBERS}"),
    "edge_label_type": Role(
        "iu", (1,), f"(edgelabel|pair|query|link)?(r|rel(ation)?s?(types?)?|e?types?){NUMBERS}"
    ),
    "triples": Role("iu", (2,), "triple(t)?s?"),
    "node_mask": Role("bfiu", (1, 2), "(node)?mask"),
    "ptr": Role("iu", (1,), "ptr"),
    "num_nodes": Role("iu", (0, 1), "(num|n)nodes"),
    "num_graphs": Role("iu", (0, 1), "(num|n)graphs|batchsize"),
}
PAIRS = ("edge_label_index", "pair_source", "pair_target", "triples")
RELATION = "edge_label_type"
ADJACENCIES = ("adjacency", "adjacency_t", "adjacency_gcn")
EDGE_LISTS = ("edge_index", "edge_source", "edge_target")
SIDES: dict[int, tuple[str, ...]] = {
    1: ("1", "a", "s", "i", "l", "q", "left", "first", "src", "source", "query"),
    2: ("2", "b", "t", "j", "r", "c", "right", "second", "dst", "tgt", "target"),
}
# What an input for an attribute of the data is also called.
ALIASES = {
    "edgetype": "etypes?|types?|(edge)?rel(ation)?(type)?s?(ids?|index|idx)?|r|p|pred(icate)?s?|triple(t)?s?",
    "edgetime": "t|ts|time(stamp)?s?",
    "pos": "positions?|coord(inate)?s?",
    "z": "atomicnum(ber)?s?",
    "nodeid": "nids?",
    "weight": "edgeweights?",
    "weights": "edgeweights?",
    "edgeweights": "edgeweight",
}
SIDE_MARKS = {"0", *SIDES[1], *SIDES[2]}


def plain_words(name: str) -> list[str]:
    """`x_dict` is the `x` of each type."""
    return [word for word in words_of(name) if word != "dict"]


def attribute_for(name: str, attributes: Iterable[str], sides: bool = False) -> str | None:
    """The attribute that an input is named after; with `sides`, for one graph of two."""
    if any(is_named(name, role) for role in ADJACENCIES):  # PyG's layers take `edge_index` there too
        return None
    words = plain_words(name)
    names = {"".join(words), "".join(word for word in words if not (sides and word in SIDE_MARKS))}
    for attribute in attributes:
        own = "".join(words_of(attribute))
        if own and any(re.fullmatch(f"(node)?{own}s?|{ALIASES.get(own, own)}", name) for name in names):
            return attribute
    return None


def is_named(name: str, role: str, side: int | None = None, names: Iterable[str] = ()) -> bool:
    """`side` is 0 or 1 for a graph of a pair. All the model's `names` show whether those count from 0."""
    words, usual = plain_words(name), ROLES[role].names if role in ROLES else "".join(words_of(role))
    if side is None:
        return bool(re.fullmatch(f"(input|data)?({usual})\\d*", "".join(words)))
    marks = (str(side),) if any("0" in words_of(other) for other in names) else SIDES[side + 1]
    return any(
        word in marks and re.fullmatch(f"(g|graph|data)?({usual})", "".join(words[:i] + words[i + 1 :]))
        for i, word in enumerate(words)
    )
