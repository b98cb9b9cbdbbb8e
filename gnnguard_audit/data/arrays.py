"""NumPy archives, read without pickles."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import MAX_DATA_BYTES, first_bytes, reading, zip_names
from gnnguard_audit.data.sparse_arrays import DOTTED, SPARSE, graph_from_matrices, is_pygs
from gnnguard_audit.tasks.checks import UNLABELLED

KEYS = {
    "x": ("x", "node_features", "features", "node_feat", "attr_matrix"),
    "edge_index": ("edge_index", "edges"),
    "y": ("y", "node_labels", "labels", "label"),
    "edge_attr": ("edge_attr", "edge_features"),
    "edge_weight": ("edge_weight", "edge_weights"),
    "edge_label_index": ("edge_label_index",),
    "edge_label": ("edge_label",),
    **{
        f"{name}_mask": (f"{name}_mask", f"{name}_masks", f"{name}_idx", f"idx_{name}")
        for name in ("train", "val", "test")
    },
}


def read_arrays(path: Path, wanted: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The arrays by their names in lower case."""
    first_bytes(path, MAX_DATA_BYTES)
    zip_names(path, MAX_DATA_BYTES)
    remedy = "Save plain arrays of numbers with `numpy.savez`."
    with reading(path, "a NumPy archive", remedy), np.load(path, allow_pickle=False) as archive:
        return {key.lower(): archive[key] for key in archive if wanted is None or key.lower() in wanted}


def graph_from_arrays(path: Path, undirected: bool | None, classes: bool = True) -> Data:
    arrays = read_arrays(path, {*SPARSE, *DOTTED, *(key for keys in KEYS.values() for key in keys)})
    found = {name: arrays[key] for name, keys in KEYS.items() for key in keys[::-1] if key in arrays}
    with reading(path, "a graph", "Check the shapes and types of its arrays."):
        values = {name: _tensor(name, array, classes) for name, array in found.items()}
        if "adj_data" in arrays or ("adj_matrix.data" in arrays and "edge_index" not in values):
            graph = graph_from_matrices(arrays, undirected is not False, str(path))
            skipped = ("x", "y", "edge") if is_pygs(arrays) else ("edge",)
            return graph.update({name: v for name, v in values.items() if not name.startswith(skipped)})
        if "edge_index" not in values:
            remedy = f"Save them as `edge_index`. The other keys are {', '.join(list(KEYS)[2:])} and x."
            raise AuditError(path, "it has no edges", remedy)
        # `edges` has a row for each edge, which matters when there are two of them.
        if len(values["edge_index"]) != 2 or (
            "edge_index" not in arrays and values["edge_index"].shape[1] == 2
        ):
            values["edge_index"] = values["edge_index"].T.contiguous()
        # The archives of Platonov et al. (2023) list each undirected edge once, and PyG adds the reverses.
        if undirected is None and arrays.keys() >= {"node_features", "node_labels", "edges", "train_masks"}:
            values["edge_index"] = to_undirected(values["edge_index"])
        if "x" not in values:
            return Data(
                **values, num_nodes=max(int(values["edge_index"].max()) + 1, len(values.get("y", ())))
            )
        return Data(**values)


def _tensor(name: str, array: np.ndarray, classes: bool) -> Tensor:
    if name == "y" and not classes:
        return torch.from_numpy(array.astype(np.float32))
    if name == "y" and array.dtype.kind in "US":
        labelled = ~np.isin(np.char.lower(array.astype(str)), ["", *UNLABELLED])
        array = np.where(labelled, np.unique(array[labelled]).searchsorted(array), -1)
    if array.dtype.kind == "b" and name.endswith("_mask"):
        return torch.from_numpy(array)
    if name in ("x", "edge_attr", "edge_weight", "edge_label"):
        return torch.from_numpy(array.astype(np.float32))
    if name == "y" and array.dtype.kind == "f":
        array = np.nan_to_num(array, nan=-1)
    whole = array.dtype.kind != "f" or (array == array.round()).all()
    return torch.from_numpy(array.astype(np.int64 if whole else np.float32))
