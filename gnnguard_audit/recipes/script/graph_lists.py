"""The splits of a script that trains on many graphs, from its loaders."""

from collections import defaultdict
from collections.abc import Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.recipes.script.handover import Handover, TrainingData
from gnnguard_audit.recipes.script.loaders import Site
from gnnguard_audit.recipes.script.variables import split_named, stores_by_type
from gnnguard_audit.recipes.script.watch import Loader
from gnnguard_audit.tasks.labelled import SPLITS, is_graph
from gnnguard_audit.usercode.generators import generators_at


def from_loaders(feeding: Sequence[Loader], loaders: Sequence[Loader]) -> TrainingData:
    """A loader's split is told by its graphs, then by the code that makes it, and then by its order."""
    contents: dict[tuple[int, int], tuple[list[Any], list[str]]] = {}

    def content(loader: Loader) -> tuple[list[Any], list[str]]:
        rows = getattr(loader.sampler, "indices", None)
        if (key := (id(loader.dataset), id(rows))) not in contents:
            graphs = read_graphs(loader.dataset, rows)
            contents[key] = graphs, [digest(graph) for graph in graphs]
        return contents[key]

    train, trained, members = feeding[0], list[Any](), set[str]()
    for loader in feeding:
        trained += [graph for graph, key in zip(*content(loader), strict=True) if key not in members]
        members.update(content(loader)[1])
    others: dict[frozenset[str], list[Loader]] = defaultdict(list)
    splits: dict[Loader, str] = {}
    for loader in (each for each in loaders if lists_graphs(each.dataset)):
        if (own := frozenset(content(loader)[1])) == members:
            splits[loader] = "train"
        elif not own <= members:
            others[own].append(loader)
    source, free = {"train": trained}, ["val", "test"]
    named = {own: next(filter(None, map(split_named, group[0].code)), None) for own, group in others.items()}
    latest_first = list(reversed(others))
    for own in sorted(latest_first, key=lambda own: (named[own] is None, members < own)):
        if not free or (named[own] not in free and named[own] is not None):
            continue
        free.remove(name := named[own] or free[-1])
        graphs = zip(*content(others[own][0]), strict=True)
        source[name] = [graph for graph, key in graphs if not (members < own and key in members)]
        splits |= dict.fromkeys(others[own], name) if not members < own else {}
    by_site: dict[Site, list[str | None]] = defaultdict(list)
    for loader in loaders:
        by_site[loader.site].append(splits.get(loader))
    sites = tuple(
        (site, tuple(names if len(set(names)) > 1 else names[:1])) for site, names in by_site.items()
    )
    few = range(min(8, len(train.dataset)))
    if any(splits.get(loader) != "train" for loader in feeding):
        obstacle = "it trains on several loaders, with other graphs in each"
    elif digest(read_graphs(train.dataset, few)) != digest(read_graphs(train.dataset, few, seed=1)):
        obstacle = "its data set changes each graph at random as it is read"
    elif train.sampler is not None and not hasattr(train.sampler, "indices"):
        obstacle = f"its loader draws by a {type(train.sampler).__name__}, which is made for one training set"
    else:
        obstacle = ""
    ordered = {name: source[name] for name in SPLITS if name in source}
    return TrainingData(ordered, Handover(loaders=sites), obstacle)


def lists_graphs(dataset: Any) -> bool:
    """Or pairs of graphs, each with its score."""
    unindexed = isinstance(dataset, torch.utils.data.IterableDataset | torch.utils.data.DataLoader)
    if unindexed or not isinstance(dataset, Sized) or not len(dataset):
        return False
    first = next(iter(read_graphs(dataset, [0])))
    return is_graph(first[0] if isinstance(first, tuple | list) and first else first)


def read_graphs(dataset: Any, rows: Any = None, seed: int = 0) -> list[Any]:
    with generators_at(seed):
        return [plain_copy(dataset[int(row)]) for row in (range(len(dataset)) if rows is None else rows)]


def plain_copy(item: Any) -> Any:
    """On the CPU, apart from any larger tensor, and without any class of the script's own."""
    if isinstance(item, tuple | list):
        return tuple(map(plain_copy, item))
    if not is_graph(item):
        return item
    plain = HeteroData() if isinstance(item, HeteroData) else Data()
    for kind, store in stores_by_type(item).items():
        for name, value in store.items():
            if isinstance(value, Tensor) or type(value).__module__ in ("builtins", "numpy"):
                own = value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value
                (plain if kind is None else plain[kind])[name] = own
    return plain
