"""From a spec's `[data]` table to a checked data set."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import to_undirected

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.graph import EDGE_VALUES
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.core.task import Task
from gnnguard_audit.data.arrays import graph_from_arrays
from gnnguard_audit.data.named import load_named
from gnnguard_audit.data.saved import read_saved
from gnnguard_audit.data.splits import SPLITS, with_split
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.checks import checked_graph
from gnnguard_audit.usercode.files import FileCode
from gnnguard_audit.usercode.generators import TORCH, States, states_of
from gnnguard_audit.usercode.seeding import KeptSeed, SeededRun, Seeding, seeded_run


@dataclass(frozen=True)
class Loaded:
    """What one call of `load` gave, and what it left in the global generators."""

    dataset: Dataset
    moved: States  # of the generators that were seeded or drawn from
    fixed: States  # of those that follow from a seed of the code's own
    torch_seed: KeptSeed | None


def run_load(
    task: Task,
    source: DataSource,
    folder: Path,
    seed: int,
    *,
    secret: int | None = None,
    after_import: Callable[[SeededRun], None] = lambda _: None,
) -> Loaded:
    """Imports the file anew and calls `load`, as a script would whose generators began at `seed`."""
    where = str(source.load)
    code = FileCode.load(where, folder)

    def load_and_check() -> Loaded:
        with code.anew(), seeded_run(seed, Seeding(secret=secret)) as run:
            start = states_of()
            with code.reporting(), code.active() as load:
                after_import(run)
                loaded = load()
            run.settle()
            moved, fixed = tuple(state for state in states_of() if state not in start), states_of(run.kept)
        if source.split is not None:
            loaded = with_split(loaded, task, source.split, False, where)
        return Loaded(task.prepare(loaded, where), moved, fixed, run.kept.get(TORCH))

    # A data set may read its files as it is checked, so that happens while they are there.
    return code.confined(load_and_check, view=True, keep_data=True)


def load_dataset(task_name: str, source: DataSource, folder: Path) -> Dataset:
    task = get_task(task_name, source.node_type, source.edge_type, source.attributes)
    if source.load:
        return run_load(task, source, folder, derive_seed("load")).dataset
    tables: Molecules | Tables | None = None
    public = made_real = False
    if source.dataset and re.match("ogb[nlg][-_]", source.dataset.lower()):
        from gnnguard_audit.data.ogb import load_ogb

        where, loaded = source.dataset, load_ogb(source, task, folder)
    elif source.dataset:
        where, loaded, public = source.dataset, load_named(source, task, folder), True
    elif source.file:
        path = folder / source.file
        made_real = numpy = path.suffix.lower() == ".npz"
        where, loaded = (
            str(path),
            graph_from_arrays(path, source.undirected, task.head.has_classes) if numpy else read_saved(path),
        )
    elif source.edges:
        from gnnguard_audit.data.tables.graphs import Tables

        tables, made_real = Tables(source, task, folder), True
        where, loaded = str(folder / (source.nodes or source.edges)), tables.load()
    else:
        from gnnguard_audit.data.tables.molecules import Molecules

        tables = Molecules(source, task, folder)
        where, loaded = str(folder / str(source.graphs)), tables.load()
    # A public set with no split is split by us. An owner's file that has none has lost the real one.
    split = partial(with_split, task=task, number=source.split, public=public, where=where)
    dataset = task.prepare(split(_undirected(loaded, where, {}) if source.undirected else loaded), where)
    if tables:
        ids = tables.node_ids
        if tables.graph_ids:
            parts = split(loaded)
            ids = [tables.graph_ids[id(graph)] for name in SPLITS for graph in parts.get(name, ())]
        dataset = replace(dataset, tables=tables.record(), ids=ids)
    return replace(dataset, made_real=made_real)


def _undirected(loaded: Any, where: str, done: dict[int, Data]) -> Any:
    if isinstance(loaded, dict):
        return {name: _undirected(part, where, done) for name, part in loaded.items()}
    if isinstance(loaded, list | tuple):
        return type(loaded)(_undirected(part, where, done) for part in loaded)
    if isinstance(loaded, HeteroData):
        return ToUndirected()(loaded)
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
