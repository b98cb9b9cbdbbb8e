"""Generated data for each task, for examples and tests that need no download."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_undirected

from gnnguard_audit.core.hashing import generator


def node_graph(
    nodes: int = 800,
    *,
    classes: int = 5,
    features: int = 200,
    degree: float = 5,
    homophily: float = 0.7,
    train: float = 0.3,
    seed: int = 0,
) -> Data:
    """Like a citation graph: sparse binary words, of which each class favours some, and mostly like links."""
    rng = generator("node graph", seed)
    y = torch.arange(nodes) % classes
    topics = 1 + 2.5 * (torch.rand(classes, features, generator=rng) < 0.15)
    x = (torch.rand(nodes, features, generator=rng) < (topics * 0.04)[y]).float()
    source = torch.randint(nodes, (int(nodes * degree / 2),), generator=rng)
    unlike = torch.rand(len(source), generator=rng) >= homophily
    step = torch.randint(1, classes, source.shape, generator=rng) * unlike
    target = (
        torch.randint(nodes // classes, source.shape, generator=rng) * classes + (y[source] + step) % classes
    )
    place = torch.randperm(nodes, generator=rng) / nodes
    val = (place >= train) & (place < train + 0.1)
    edges = _simple(torch.stack([source, target]), nodes)
    return Data(x, edges, y=y, train_mask=place < train, val_mask=val, test_mask=(place >= train) & ~val)


def link_graph(nodes: int = 500, *, seed: int = 0) -> dict[str, Data]:
    """Communities, split as `RandomLinkSplit(is_undirected=True, add_negative_train_samples=False)` does."""
    rng = generator("link graph", seed)
    data = node_graph(nodes, classes=10, degree=8, homophily=0.92, seed=seed)
    links = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    links = links[:, torch.randperm(links.shape[1], generator=rng)]
    test, val, train = links.tensor_split([links.shape[1] // 10, links.shape[1] // 5], 1)

    def split(positive: Tensor, negatives: int) -> Data:
        pairs = torch.cat([positive, torch.randint(nodes, (2, negatives), generator=rng)], 1)
        label = (torch.arange(pairs.shape[1]) < positive.shape[1]).float()
        return Data(data.x, _simple(train, nodes), edge_label_index=pairs, edge_label=label)

    return {"train": split(train, 0), "val": split(val, val.shape[1]), "test": split(test, test.shape[1])}


def small_graphs(count: int = 240, *, classes: int = 3, seed: int = 0) -> dict[str, list[Data]]:
    """Like molecules: a one-hot atom type and two measurements a node, and classes that shift them all."""
    rng = generator("small graphs", seed)
    mixes, shifts = (
        torch.randn(classes, 6, generator=rng) * 0.6,
        torch.randn(classes, 2, generator=rng) * 0.25,
    )
    graphs = [_molecule(i % classes, mixes[i % classes], shifts[i % classes], rng) for i in range(count)]
    return _split(graphs)


def graph_pairs(
    count: int = 150, *, pairs: int = 1200, seed: int = 0
) -> dict[str, list[tuple[Data, Data, float]]]:
    """Pairs of small graphs, scored by how alike their atom types and densities are."""
    rng = generator("graph pairs", seed)
    graphs = [_molecule(i % 3, torch.randn(6, generator=rng), torch.zeros(2), rng) for i in range(count)]
    traits = torch.stack(
        [F.pad(g.x[:, :6].mean(0), (0, 1), value=g.num_edges / len(g.x) / 3) for g in graphs]
    )
    chosen = torch.randint(count, (pairs, 2), generator=rng).tolist()
    return _split(
        [(graphs[i], graphs[j], float((-(traits[i] - traits[j]).abs().sum()).exp())) for i, j in chosen]
    )


def _molecule(label: int, mix: Tensor, shift: Tensor, rng: Generator) -> Data:
    nodes = int(torch.randint(6, 15, (), generator=rng))
    atoms = F.one_hot(torch.multinomial(mix.softmax(0), nodes, replacement=True, generator=rng), len(mix))
    later = torch.arange(1, nodes)
    tree = torch.stack([later, (torch.rand(nodes - 1, generator=rng) * later).long()])
    rings = torch.randint(nodes, (2, 1 + label), generator=rng)
    x = torch.cat([atoms, torch.randn(nodes, 2, generator=rng) + shift], 1)
    return Data(x, _simple(torch.cat([tree, rings], 1), nodes), y=torch.tensor([label]))


def _simple(edges: Tensor, nodes: int) -> Tensor:
    return to_undirected(remove_self_loops(edges)[0], num_nodes=nodes)


def _split(items: list[Any]) -> dict[str, list[Any]]:
    first, second = int(0.7 * len(items)), int(0.8 * len(items))
    return {"train": items[:first], "val": items[first:second], "test": items[second:]}
