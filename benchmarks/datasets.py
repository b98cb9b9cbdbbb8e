"""The paper's six data sets, and molecules, split 7/1/2 as in its section 4.1.1."""

import functools
import os
import shutil
from pathlib import Path
from typing import Any

import torch
from torch_geometric import datasets
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.tasks import get_task
from gnnguard_audit.usercode.generators import generators_at

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("GNNGUARD_DATA", ROOT.parent / "shared" / "data"))
RESULTS = Path(os.environ.get("GNNGUARD_RESULTS", ROOT / "benchmarks" / "results"))
PAIRS = 3000
NODE, LINK, GRAPH, MATCH = "node-classification", "link-prediction", "graph-classification", "graph-matching"


def writable(folder: str) -> str:
    """PyG writes beside the raw files, so it is given a copy."""
    copy = RESULTS / "data" / folder
    if not copy.exists():
        if not (DATA / folder).exists():
            raise SystemExit(f"{DATA / folder} is missing. Set GNNGUARD_DATA to the folder of the data sets.")
        for file in (path for path in (DATA / folder).rglob("*") if path.is_file()):
            (copy / file.relative_to(DATA / folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy / file.relative_to(DATA / folder))
    return str(copy)


def citation(name: str) -> Data:
    """With its public split."""
    return datasets.Planetoid(writable("Planetoid"), name)[0]


def _parts(count: int) -> dict[str, torch.Tensor]:
    order = torch.randperm(count, generator=generator("split", count))
    return dict(
        zip(("train", "val", "test"), order.tensor_split([count * 7 // 10, count * 8 // 10]), strict=True)
    )


def _nodes(name: str) -> Data:
    data = citation(name.removesuffix("-public"))
    if not name.endswith("-public"):
        for split, nodes in _parts(data.num_nodes).items():
            data[f"{split}_mask"] = torch.zeros(data.num_nodes, dtype=torch.bool).index_fill(0, nodes, True)
    return data


def _links(name: str) -> dict[str, Data]:
    data = citation(name)
    split = RandomLinkSplit(0.1, 0.2, is_undirected=True, add_negative_train_samples=False)
    with generators_at(0):
        return dict(zip(("train", "val", "test"), split(Data(data.x, data.edge_index)), strict=True))


def _graphs(name: str) -> dict[str, list[Data]]:
    """The measured attributes are standardised: they differ in scale by a factor of hundreds."""
    if name.startswith("BBBP"):
        return _molecules(int(name.partition("-")[2] or 0) or None)
    graphs = datasets.TUDataset(writable("TU"), name, use_node_attr=True)
    measured, x = graphs.num_node_attributes, torch.cat([graph.x for graph in graphs])
    mean, spread = x.mean(0), x.std(0)
    mean[measured:], spread[measured:] = 0, 1
    scaled = [Data((graph.x - mean) / spread, graph.edge_index, y=graph.y) for graph in graphs]
    return {split: [scaled[i] for i in part] for split, part in _parts(len(scaled)).items()}


def _molecules(count: int | None) -> dict[str, list[Data]]:
    """BBBP, or so many of its molecules. An atom is its element, one-hot, and there are two classes."""
    graphs = list(datasets.MoleculeNet(writable("MoleculeNet"), "BBBP"))
    elements = torch.cat([graph.x[:, 0] for graph in graphs]).unique()
    chosen = torch.randperm(len(graphs), generator=generator("molecules"))[:count].tolist()
    coded = [
        Data((g.x[:, :1] == elements).float(), g.edge_index, y=g.y.long().view(1))
        for g in (graphs[i] for i in chosen)
    ]
    return {split: [coded[i] for i in part] for split, part in _parts(len(coded)).items()}


def _pairs(name: str) -> dict[str, list[tuple[Data, Data, float]]]:
    """SimGNN's score, exp(-normalised edit distance), between each split's graphs and training graphs."""
    folder = writable(f"GED/{name}")
    train, test = (datasets.GEDDataset(folder, name, train=flag) for flag in (True, False))
    graphs = [Data(g.x, g.edge_index, num_nodes=g.num_nodes) for g in (*train, *test)]
    known = len(train) * 7 // 8
    ranges = {"train": (0, known), "val": (known, len(train)), "test": (len(train), len(graphs))}
    rng, parts = generator("pairs", name), {}
    for (split, (low, high)), count in zip(ranges.items(), (PAIRS, PAIRS // 7, PAIRS * 2 // 7), strict=True):
        first, second = (
            torch.randint(low, high, (count,), generator=rng),
            torch.randint(known, (count,), generator=rng),
        )
        scores = (-train.norm_ged[first, second]).exp().tolist()
        parts[split] = [
            (graphs[i], graphs[j], score) for i, j, score in zip(first, second, scores, strict=True)
        ]
    return parts


LOADERS: dict[str, Any] = {NODE: _nodes, LINK: _links, GRAPH: _graphs, MATCH: _pairs}


@functools.cache
def load(task: str, name: str) -> Dataset:
    return get_task(task).prepare(LOADERS[task](name))
