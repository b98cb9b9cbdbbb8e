"""A graph whose NumPy archive holds the parts of CSR matrices."""

import re
from collections.abc import Mapping

import numpy as np
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data
from torch_geometric.io.npz import parse_npz
from torch_geometric.utils import remove_self_loops, to_undirected

from gnnguard_audit.tasks.checks import check_size

PARTS = ("data", "indices", "indptr", "shape")
SPARSE = tuple(f"{matrix}_{part}" for matrix in ("adj", "attr") for part in PARTS)
DOTTED = tuple(key.replace("_", "_matrix.") for key in SPARSE)


def is_pygs(arrays: Mapping[str, np.ndarray]) -> bool:
    """Whether PyG's `read_npz` can read it."""
    return arrays.keys() >= {*SPARSE, "labels"}


def graph_from_matrices(arrays: Mapping[str, np.ndarray], undirected: bool, where: str) -> Data:
    """Without self-loops and weights, as in PyG. Only in PyG's own layout do features become 0 or 1."""
    parts = {re.sub(r"_matrix\.", "_", key): array for key, array in arrays.items()}
    nodes, width = int(parts["adj_shape"][0]), int(parts["attr_shape"][1]) if "attr_data" in parts else 0
    check_size(where, max(nodes, int(parts["attr_shape"][0]) if width else 0), len(parts["adj_data"]), width)
    if is_pygs(arrays):
        return parse_npz(arrays, to_undirected=undirected)
    edges = remove_self_loops(torch.from_numpy(np.stack(_matrix(parts, "adj").tocoo().coords)).long())[0]
    graph = Data(edge_index=to_undirected(edges, num_nodes=nodes) if undirected else edges, num_nodes=nodes)
    if width:
        graph.x = torch.from_numpy(_matrix(parts, "attr").astype(np.float32).toarray())
    return graph


def _matrix(parts: Mapping[str, np.ndarray], name: str) -> csr_array:
    *entries, shape = (parts[f"{name}_{part}"] for part in PARTS)
    matrix = csr_array(tuple(entries), tuple(shape))
    matrix.check_format()
    return matrix
