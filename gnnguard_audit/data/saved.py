"""PyG data that `torch.save` wrote, read without running any code that the file names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch_geometric.data import Data, HeteroData, InMemoryDataset, TemporalData, storage
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.feature_store import TensorAttr
from torch_geometric.data.graph_store import EdgeAttr

from gnnguard_audit.core.files import MAX_DATA_BYTES, first_bytes, read_inert, reading, zip_names

# Temporal data is read too, so that it can be refused by name.
RECORDS = (
    *(Data, HeteroData, TemporalData, DataEdgeAttr, DataTensorAttr, EdgeAttr, TensorAttr),
    *(storage.BaseStorage, storage.GlobalStorage, storage.NodeStorage, storage.EdgeStorage),
)


def read_saved(path: Path) -> Any:
    """A graph, a list or a dict of them, or the graphs of a data set's `processed` file."""
    if first_bytes(path, MAX_DATA_BYTES).startswith(b"PK"):
        zip_names(path, MAX_DATA_BYTES)
    remedy = "Save only `Data` objects of tensors, in lists or dicts. Or read it in a `load` function."
    saved = read_inert(path, RECORDS, remedy)
    with reading(path, "PyG data"):
        if isinstance(saved, Mapping) and "edge_index" in saved:
            return Data.from_dict(dict(saved))
        if isinstance(saved, tuple) and len(saved) in (2, 3) and isinstance(saved[1], Mapping | None):
            dataset = InMemoryDataset()
            kind = saved[2] if len(saved) == 3 else Data
            dataset.data = kind.from_dict(saved[0]) if isinstance(saved[0], Mapping) else saved[0]
            dataset.slices = saved[1]
            return list(dataset)
    return saved
