"""The data, models and training of the golden audits, in plain PyG.

Nodes have a few binary features. Answers on the probes then repeat, and so the evidence packs small.
"""

import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GCNConv, global_mean_pool
from torch_geometric.nn.models import GCN
from torch_geometric.utils import to_undirected

FEATURES, HIDDEN, CLASSES = 5, 6, 3


def _graph(y, links, rng):
    """A class favours one feature, and most links join nodes of one class."""
    x = (torch.rand(len(y), FEATURES, generator=rng) < 0.25 + 0.5 * F.one_hot(y, FEATURES)).float()
    chance = (0.05 + (y[:, None] == y)).triu(1).flatten()
    chosen = torch.multinomial(chance, links, generator=rng)
    return Data(x, to_undirected(torch.stack([chosen // len(y), chosen % len(y)])))


def _graphs(count, rng):
    graphs = [_graph(torch.full((5,), place % CLASSES), 4, rng) for place in range(count)]
    return [graph.update({"y": torch.tensor([place % CLASSES])}) for place, graph in enumerate(graphs)]


def _halves(items):
    return {"train": items[: len(items) // 2], "test": items[len(items) // 2 :]}


def nodes():
    y = torch.arange(90) % CLASSES
    train = torch.arange(90) < 45
    data = _graph(y, 110, torch.Generator().manual_seed(1))
    return data.update({"y": y, "train_mask": train, "test_mask": ~train})


def links():
    y, rng = torch.arange(30) % CLASSES, torch.Generator().manual_seed(2)
    data = _graph(y, 50, rng)
    halves = _halves(torch.randint(30, (300, 2), generator=rng))
    return {
        name: Data(
            data.x, data.edge_index, edge_label_index=pairs.T, edge_label=y[pairs].diff()[:, 0].eq(0).float()
        )
        for name, pairs in halves.items()
    }


def graphs():
    return _halves(_graphs(66, torch.Generator().manual_seed(3)))


def pairs():
    rng = torch.Generator().manual_seed(4)
    items = _graphs(16, rng)
    chosen = [(items[i], items[j]) for i, j in torch.randint(16, (80, 2), generator=rng).tolist()]
    return _halves([(a, b, float((-(a.x.mean(0) - b.x.mean(0)).abs().sum()).exp())) for a, b in chosen])


class Classifier(GCN):
    def __init__(self):
        super().__init__(FEATURES, HIDDEN, 2, CLASSES)


class Labels(Classifier):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).argmax(1).float()


class Renumbered(Classifier):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).softmax(1).roll(1, 1)


class Embeddings(Classifier):
    def forward(self, x, edge_index):
        return self.convs[0](x, edge_index).relu()


class Diverged(Classifier):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index) * torch.nan


class Encoder(torch.nn.Module):
    def __init__(self, width=CLASSES):
        super().__init__()
        self.conv, self.head = GCNConv(FEATURES, HIDDEN), torch.nn.Linear(HIDDEN, width)

    def embed(self, x, edge_index):
        return self.head(self.conv(x, edge_index).relu())


class Linker(Encoder):
    def forward(self, x, edge_index, edge_label_index):
        return self.embed(x, edge_index)[edge_label_index].prod(0).sum(1) - 1


class LinkLabels(Linker):
    def forward(self, x, edge_index, edge_label_index):
        return (super().forward(x, edge_index, edge_label_index) > 0).float()


class Pooler(Encoder):
    def forward(self, x, edge_index, batch):
        return global_mean_pool(self.embed(x, edge_index), batch)


class Matcher(Pooler):
    def forward(self, x1, edge_index1, batch1, x2, edge_index2, batch2):
        apart = super().forward(x1, edge_index1, batch1) - super().forward(x2, edge_index2, batch2)
        return (-apart.square().sum(1)).exp()


class Magnified(Matcher):
    def forward(self, x1, edge_index1, batch1, x2, edge_index2, batch2):
        return -1e5 * super().forward(x1, edge_index1, batch1, x2, edge_index2, batch2)


def _fit(model, loss):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(25):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def train_nodes(model, data):
    mask = data.train_mask
    _fit(model, lambda: F.cross_entropy(model(data.x, data.edge_index)[mask], data.y[mask]))


def train_links(model, splits):
    data = splits["train"]
    arguments = data.x, data.edge_index, data.edge_label_index
    _fit(model, lambda: F.binary_cross_entropy_with_logits(model(*arguments), data.edge_label))


def train_graphs(model, splits):
    data = Batch.from_data_list(splits["train"])
    _fit(model, lambda: F.cross_entropy(model(data.x, data.edge_index, data.batch), data.y))


def train_pairs(model, splits):
    *sides, scores = zip(*splits["train"], strict=True)
    arguments = [
        side[key] for side in map(Batch.from_data_list, sides) for key in ("x", "edge_index", "batch")
    ]
    _fit(model, lambda: F.mse_loss(model(*arguments), torch.tensor(scores)))
