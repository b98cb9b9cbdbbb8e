"""The forms in which PyG data holds the labelled pairs of each split, to read them and to write them back."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnguard_audit.core.conversion import edges_of, store_of
from gnnguard_audit.core.schema import Kind
from gnnguard_audit.tasks.labelled import SPLITS

LISTS = ("edge_label_index", "pos_edge_label_index")  # as `RandomLinkSplit` writes them
# As in `RelLinkPredDataset`, where one graph holds every split.
PREFIXES = {"train": ("train",), "val": ("val", "valid"), "test": ("test",)}


class Pairs(NamedTuple):
    ends: Tensor  # [2, pairs], each end in its own type's numbering
    y: Tensor | None  # None where all are links
    relations: Tensor | None

    def where(self, keep: Tensor) -> Pairs:
        return Pairs(self.ends[:, keep], *(None if v is None else v[keep] for v in self[1:]))

    def links(self) -> Pairs:
        return self if self.y is None else self.where(self.y == 1)


def lists_pairs(store: Any) -> bool:
    return any(name in store for name in (*LISTS, "train_edge_index"))


def masks_edges(store: Any) -> bool:
    """Whether the splits are masks of the edges, as in `WordNet18RR`."""
    mask, edges = store.get("train_mask"), store.get("edge_index")
    if lists_pairs(store) or not isinstance(mask, Tensor) or edges is None:
        return False
    return mask.dtype == torch.bool and mask.shape == edges.shape[1:] != (getattr(store, "num_nodes", None),)


def read_pairs(source: Any, kind: Kind) -> dict[str, Pairs]:
    """`source` is one graph, or a graph for each split."""
    if isinstance(source, Mapping):
        return {name: _own(store_of(part, kind)) for name, part in source.items()}
    store = store_of(source, kind)
    if "train_edge_index" in store:
        return {
            name: Pairs(store[f"{p}_edge_index"], store.get(f"{p}_edge_label"), store.get(f"{p}_edge_type"))
            for name, p in _prefixes(store).items()
        }
    if masks_edges(store):
        return {name: _own(store).where(store[f"{name}_mask"]) for name in SPLITS if f"{name}_mask" in store}
    if _holds_out(store):
        return {"train": Pairs(store.edge_index, None, store.get("edge_type")), "test": _own(store)}
    return {"train": _own(store)}


def with_pairs(source: Any, kind: Kind, train: Pairs, test: Pairs, regraph: Callable[[Any], None]) -> Any:
    """A copy with these training and test pairs. `regraph` changes a graph's edges to go with them."""
    new = {"train": train, "test": test}

    def part(data: Any, name: str) -> Any:
        store = store_of(data := copy.copy(data), kind)
        if lists_pairs(store) or name == "train":
            regraph(data)
        if name in new and (lists_pairs(store) or name == "test"):
            _write(store, new[name])
        return data

    if isinstance(source, Mapping):
        return {**source, **{name: part(source[name], name) for name in SPLITS if source.get(name)}}
    store = store_of(data := copy.copy(source), kind)
    if masks_edges(store):
        _write_masks(store, {**read_pairs(source, kind), "train": train, "test": test.links()})
        return data
    if _holds_out(store):
        regraph(data)
        _write(store, test)
        return data
    if "train_edge_index" not in store:
        return part(source, "train")
    regraph(data)
    for name, prefix in _prefixes(store).items():
        if name in new:
            pairs = new[name] if f"{prefix}_edge_label" in store else new[name].links()
            _set(store, f"{prefix}_edge_index", f"{prefix}_edge_label", f"{prefix}_edge_type", pairs=pairs)
    return data


def _holds_out(store: Any) -> bool:
    """Whether the listed pairs are the test's, as in `AmazonBook`: they have no labels, and are no edges."""
    pairs, edges = store.get("edge_label_index"), store.get("edge_index")
    if "edge_label" in store or not all(
        isinstance(ends, Tensor) and ends.shape[:-1] == (2,) for ends in (pairs, edges)
    ):
        return False
    return not torch.isin(*(ends[0].long() << 32 | ends[1].long() for ends in (pairs, edges))).any()


def _prefixes(store: Any) -> dict[str, str]:
    return {name: p for name, options in PREFIXES.items() for p in options if f"{p}_edge_index" in store}


def _own(store: Any) -> Pairs:
    """In either form of `RandomLinkSplit`. Without any, its edges."""
    if "pos_edge_label_index" in store:
        sides = [(store.pos_edge_label_index, 1), (store.get("neg_edge_label_index"), 0)]
        present = [(pairs, y) for pairs, y in sides if pairs is not None]
        y = torch.cat([torch.full((pairs.shape[1],), y) for pairs, y in present])
        return Pairs(torch.cat([pairs for pairs, _ in present], 1), y, None)
    if "edge_label_index" in store:
        return Pairs(store.edge_label_index, store.get("edge_label"), store.get("edge_label_type"))
    return Pairs(edges_of(store)["edge_index"], store.get("edge_label"), store.get("edge_type"))


def _write(store: Any, pairs: Pairs) -> None:
    assert pairs.y is not None
    if "pos_edge_label_index" in store:
        for prefix, y in (("pos", 1), ("neg", 0)):
            _set(store, f"{prefix}_edge_label_index", f"{prefix}_edge_label", pairs=pairs.where(pairs.y == y))
    else:
        index, types = (
            ("edge_label_index", "edge_label_type") if lists_pairs(store) else ("edge_index", "edge_type")
        )
        _set(store, index, "edge_label", types, pairs=pairs if "edge_label" in store else pairs.links())


def _write_masks(store: Any, splits: Mapping[str, Pairs]) -> None:
    store.edge_index = torch.cat([pairs.ends for pairs in splits.values()], 1)
    relations = [pairs.relations for pairs in splits.values() if pairs.relations is not None]
    if len(relations) == len(splits):
        store.edge_type = torch.cat(relations)
    owner = torch.repeat_interleave(torch.tensor([pairs.ends.shape[1] for pairs in splits.values()]))
    store.update({f"{name}_mask": owner == number for number, name in enumerate(splits)})


def _set(store: Any, *names: str, pairs: Pairs) -> None:
    """Those of the index, the labels and the relations that the store has, in the types that it has."""
    for name, values in zip(names, pairs, strict=False):
        if name in store and values is not None:
            shape = values.shape if name.endswith("index") else (-1, *store[name].shape[1:])
            store[name] = values.to(store[name].dtype).reshape(shape).contiguous()
