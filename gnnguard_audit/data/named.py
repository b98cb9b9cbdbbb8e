"""PyG's data sets by name. Their folder is only read, and nothing is downloaded."""

import functools
import io
import shutil
import tempfile
import warnings
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, cast

import torch
from torch_geometric import datasets
from torch_geometric.data import InMemoryDataset

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import reading
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.task import Task
from gnnguard_audit.settings.sources import DataSource

DEFAULTS: dict[str, dict[str, Any]] = {"TUDataset": {"use_node_attr": True}}
PARTNERS = 20  # of each graph of an edit-distance set; all its pairs would be hundreds of thousands


class _Absent(Exception):
    pass


def load_named(source: DataSource, task: Task, folder: Path) -> Any:
    """The set's graphs as a list, or an edit-distance set's scored pairs by split."""
    where = str(source.dataset)
    family, _, name = where.partition("/")
    kind = _class_of(family, where)
    if (kind is datasets.GEDDataset) != (task.name == "graph-matching"):
        remedy = "Check `task`. Of PyG's sets, those under GED/ are for graph-matching, and no others."
        raise AuditError(where, f"it is no data set for {task.name}", remedy)
    root = folder / str(source.root)
    places = _places(root, kind.__name__, family, name)
    # The class joins the set's name to its root, so that name is spelled as its folder is.
    name = next((found.name for place in places for found in _inside(place, name)), name)
    options = {
        **DEFAULTS.get(kind.__name__, {}),
        **(source.options or {}),
        **({"name": name} if name else {}),
    }
    with (
        tempfile.TemporaryDirectory() as scratch,
        reading(root, where, "Check `dataset`, `options` and the set's raw files."),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        # Processed anew: the folder may be read-only, and its `processed` may hold a `pre_transform`'s work.
        take = functools.partialmethod(_move_to_copy, Path(scratch, "root"))
        members = {"processed_dir": scratch, "_download": take, "download": take, "process": kind.process}
        local = type(kind.__name__, (kind,), members)
        for place in places:
            try:
                dataset = local(str(place), **options)
            except _Absent:
                continue
            if kind is datasets.GEDDataset:
                return _scored_pairs(dataset, local(str(place), **options, train=False), source.split or 0)
            return list(dataset)
    call = f"torch_geometric.datasets.{kind.__name__}({str(root)!r}{f', {name!r}' if name else ''})"
    raise AuditError(
        root, f"the raw files of {where} are not here", f"Check `root`, or download them: {call}"
    )


def _places(root: Path, kind: str, family: str, name: str) -> list[Path]:
    """What the class may have been given: `root`, a folder in it, or one above the set's own or `raw`."""
    families = [root, *_inside(root, family, kind, kind.removesuffix("Dataset"))]
    own = root.parent if root.name == "raw" else root
    above = [own, own.parent] if own.name.lower() == name.lower() else [own]
    return list(dict.fromkeys([*families, *(found for f in families for found in _inside(f, name)), *above]))


def _inside(folder: Path, *names: str) -> list[Path]:
    wanted = {name.lower() for name in names}
    return sorted(path for path in folder.glob("*") if path.name.lower() in wanted)


def _class_of(family: str, where: str) -> Any:
    classes = {name.lower(): getattr(datasets, name) for name in datasets.__all__}
    for ending in ("", "dataset", "graphdataset"):
        kind = classes.get(family.lower() + ending)
        if isinstance(kind, type) and issubclass(kind, InMemoryDataset):
            if cast(Any, kind).process is InMemoryDataset.process:
                raise AuditError(where, "it is made in memory, and has no files", "Return it from `load`.")
            return kind
    remedy = 'Name a class of torch_geometric.datasets and its set, such as "Planetoid/Cora" or "TU/ENZYMES".'
    raise AuditError(where, f"PyG has no in-memory data set `{family}`", remedy)


def _move_to_copy(dataset: Any, root: Path) -> None:
    """In place of a download. Some classes unpack their raw files where they lie, so those are copied."""
    raw = Path(dataset.raw_dir)
    if not all(path.exists() for path in _raw_files(dataset)):
        raise _Absent
    dataset.root = str(root)
    if not (copy := Path(dataset.raw_dir)).exists():
        for folder, _, names in raw.walk(follow_symlinks=True):
            (place := copy / folder.relative_to(raw)).mkdir(parents=True, exist_ok=True)
            for file in filter(Path.is_file, map(folder.joinpath, names)):
                shutil.copyfile(file, place / file.name)
    if isinstance(dataset, datasets.CityNetwork):  # its `process` reads what its `download` notes
        dataset.download_path = str(_raw_files(dataset)[0])


def _raw_files(dataset: Any) -> list[Path]:
    raw = Path(dataset.raw_dir)
    if isinstance(dataset, datasets.CityNetwork):  # it does not name the file that it reads
        return [raw / f"{dataset.name}.tar.gz"]
    if isinstance(dataset, datasets.SNAPDataset):  # it names none, and reads whatever is there
        return list(raw.glob("*")) or [raw / dataset.name]
    return list(map(Path, dataset.raw_paths))


def _scored_pairs(train: Any, test: Any, seed: int) -> dict[str, list[Any]]:
    """Each graph against training graphs, scored exp(-normalised edit distance) as in SimGNN."""
    rng = generator("edit distance pairs", seed)
    graphs, scores = [*train, *test], (-train.norm_ged).exp()
    known, held = torch.randperm(len(train), generator=rng).tensor_split([len(train) * 3 // 4])
    parts = {"train": known, "val": held, "test": torch.arange(len(train), len(graphs))}
    return {
        name: [
            (graphs[i], graphs[j], float(scores[i, j]))
            for i in part.tolist()
            for j in known[torch.randperm(len(known), generator=rng)[:PARTNERS]].tolist()
        ]
        for name, part in parts.items()
    }
