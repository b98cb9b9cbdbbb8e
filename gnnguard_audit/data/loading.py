"""From a spec's `[data]` table to a checked data set."""

import copy
from pathlib import Path
from typing import Any

from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from gnnguard_audit.data.arrays import graph_from_arrays
from gnnguard_audit.data.checks import checked_graph
from gnnguard_audit.data.named import load_named
from gnnguard_audit.data.saved import read_saved
from gnnguard_audit.data.splits import with_split
from gnnguard_audit.query import EDGE_VALUES
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.base import Dataset
from gnnguard_audit.usercode.files import FileCode


def load_dataset(task_name: str, source: DataSource, folder: Path) -> Dataset:
    task = get_task(task_name)
    if source.load:
        where, loaded = source.load, FileCode.load(source.load, folder).as_script()
        if source.split is None:
            return task.prepare(loaded, where)
    elif source.dataset:
        where, loaded = source.dataset, load_named(source, task, folder)
    elif source.file:
        path = folder / source.file
        numpy = path.suffix.lower() == ".npz"
        where, loaded = str(path), graph_from_arrays(path, source.undirected) if numpy else read_saved(path)
    else:
        from gnnguard_audit.data.tables import load_tables

        where, loaded = str(folder / str(source.nodes)), load_tables(source, task, folder)
    if source.undirected:
        loaded = _undirected(loaded, where, {})
    # A public set with no split is split by us. An owner's file that has none has lost the real one.
    return task.prepare(with_split(loaded, task, source.split, bool(source.dataset), where), where)


def _undirected(loaded: Any, where: str, done: dict[int, Data]) -> Any:
    if isinstance(loaded, dict):
        return {name: _undirected(part, where, done) for name, part in loaded.items()}
    if isinstance(loaded, list | tuple):
        return type(loaded)(_undirected(part, where, done) for part in loaded)
    if not isinstance(loaded, Data):
        return loaded
    if id(loaded) not in done:
        nodes = checked_graph(loaded, where).num_nodes
        graph = done[id(loaded)] = copy.copy(loaded)
        names = [name for name in EDGE_VALUES if name in graph]
        edges = graph.edge_index.long()
        graph.edge_index, values = to_undirected(edges, [graph[name] for name in names], nodes, "mean")
        graph.update(dict(zip(names, values, strict=True)))
    return done[id(loaded)]
