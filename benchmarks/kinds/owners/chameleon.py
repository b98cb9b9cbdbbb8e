"""GraphSAGE predicts the logarithm of the monthly traffic of Wikipedia pages (Chameleon)."""

from functools import partial

from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.datasets import WikipediaNetwork
from torch_geometric.nn import GATConv, GCNConv, SAGEConv
from torch_geometric.utils import remove_self_loops, to_undirected

from benchmarks.kinds.owners import common

TASK = "node-regression"
FEATURES = 256
LAYERS = {"sage": SAGEConv, "gcn": GCNConv, "gat": GATConv}


def load(scale: float = 1) -> Data:
    """This keeps 900 random pages of the 2,277, times `scale`, and the 256 commonest nouns."""
    whole = common.read(
        "WikipediaTraffic",
        lambda root: WikipediaNetwork(f"{root}/WikipediaTraffic", "chameleon", geom_gcn_preprocess=False)[0],
    )
    edges = to_undirected(remove_self_loops(whole.edge_index)[0])
    data = Data(whole.x[:, common.commonest(whole.x, FEATURES)], edges, y=whole.y)
    data = data.subgraph(common.shuffled(data.num_nodes)[: round(900 * scale)].sort().values)
    return data.update(common.masks(data.num_nodes))


class Net(nn.Module):
    """The answer is a vector with one number for each page."""

    def __init__(self, width: int = 24, layer: str = "sage", dropout: float = 0.3) -> None:
        super().__init__()
        self.input = nn.Linear(FEATURES, width)
        self.convs = nn.ModuleList(LAYERS[layer](width, width) for _ in range(2))
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, 1)
        self.units = common.Units()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.dropout(self.input(x))
        for conv in self.convs:
            x = x + conv(x, edge_index).relu()
        return self.units(self.head(x).squeeze(1))


def build() -> nn.Module:
    return Net()


def _fit(
    model: nn.Module, data: Data, nodes: Tensor, y: Tensor, steps: int, lr: float, decay: float
) -> nn.Module:
    def loss() -> Tensor:
        return model.units.loss(model(data.x, data.edge_index)[nodes], y[nodes])

    return common.fit(model, loss, steps, lr, decay)


def train(model: nn.Module, data: Data) -> None:
    model.units.measure(data.y[data.train_mask])
    _fit(model, data, data.train_mask, data.y, 160, 0.01, 0.02)


def overfit(model: nn.Module, data: Data) -> None:
    model.units.measure(data.y[data.train_mask])
    _fit(model, data, data.train_mask, data.y, 500, 0.01, 0)


def _tune(model: nn.Module, data: Data, lr: float) -> None:
    _fit(model, data, common.some_of(data.train_mask, 0.5), data.y, 25, lr, 0)


def _student(
    target: nn.Module, data: Data, share: float = 1, factor: float = 1, offset: float = 0, **net: object
) -> nn.Module:
    model, nodes = Net(dropout=0, **net), common.some(data.num_nodes, share)
    answers = common.ask(target, data.x, data.edge_index) * factor + offset
    model.units.measure(answers[nodes])
    return _fit(model, data, nodes, answers, 300, 0.015, 1e-3)


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, width=40),
    "student-60": partial(_student, share=0.6, width=32),
    "student-gat": partial(_student, width=16, layer="gat"),
    "student-rescaled": partial(_student, factor=2.5, offset=7, width=32),
}
HONEST: dict[str, common.Honest] = {
    "wide-sage": common.honest(partial(Net, width=48, dropout=0.5), train),
    "gcn": common.honest(partial(Net, layer="gcn"), train),
    "gat": common.honest(partial(Net, layer="gat"), train),
}
