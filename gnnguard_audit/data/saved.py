"""PyG data that `torch.save` wrote, read without running any code that the file names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.torch_version import TorchVersion
from torch_geometric.data import Data, HeteroData, InMemoryDataset, TemporalData, storage
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.feature_store import TensorAttr
from torch_geometric.data.graph_store import EdgeAttr

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import MAX_DATA_BYTES, first_bytes, is_text, read_inert, reading, zip_names

# Temporal data is read too, so that it can be refused by name.
RECORDS = (
    *(Data, HeteroData, TemporalData, DataEdgeAttr, DataTensorAttr, EdgeAttr, TensorAttr),
    *(storage.BaseStorage, storage.GlobalStorage, storage.NodeStorage, storage.EdgeStorage),
    TorchVersion,
)
ANY_FORMAT = "Return the graph from a `load` function, which may read any format."
AS_TABLE = (
    "Name a table as `edges`, `nodes` or, if it has SMILES, `graphs` in place of `file`."
    " Read any other format in a `load` function."
)


def read_saved(path: Path) -> Any:
    """A graph, a list or a dict of them, or the graphs of a data set's `processed` file."""
    _check_format(path)
    remedy = "Save only `Data` objects of tensors, in lists or dicts. Or read it in a `load` function."
    saved = read_inert(path, RECORDS, remedy)
    with reading(path, "PyG data"):
        if isinstance(saved, Mapping) and "edge_index" in saved:
            return Data.from_dict(dict(saved))
        if isinstance(saved, tuple) and len(saved) in (2, 3, 4) and isinstance(saved[1], Mapping | None):
            dataset = InMemoryDataset()
            kind: Any = saved[-1] if isinstance(saved[-1], type) else Data  # a TU set has its sizes before it
            dataset.data = kind.from_dict(saved[0]) if isinstance(saved[0], Mapping) else saved[0]
            dataset.slices = saved[1]
            return list(dataset)
    return saved


def _check_format(path: Path) -> None:
    head = first_bytes(path, MAX_DATA_BYTES)
    if head.startswith(b"PK\x03\x04"):
        if any(name.endswith("/data.pkl") for name in zip_names(path, MAX_DATA_BYTES)):
            return
        kind, remedy = (
            "an archive of other files",
            f"The name of a NumPy archive must end in .npz. {AS_TABLE}",
        )
    elif head.startswith(b"\x80"):
        return
    elif head.startswith((b"PAR1", b"\x1f\x8b", b"BZh", b"\xfd7zXZ")):
        kind, remedy = "a Parquet or a packed file", AS_TABLE
    elif not is_text(head):
        kind, remedy = "in another format", ANY_FORMAT
    elif head.lstrip(b"\xef\xbb\xbf \r\n").startswith((b"<", b"{", b"[")):
        kind, remedy = "text, such as GraphML or JSON", ANY_FORMAT
    else:
        kind, remedy = "text", AS_TABLE
    raise AuditError(path, f"it is {kind}, and no file that `torch.save` wrote", remedy)
