"""A GCN encoder of papers (Cora) is trained without labels by Deep Graph Infomax."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import DeepGraphInfomax, GATConv, GCNConv, TAGConv

from benchmarks.kinds.owners import common

TASK = "embedding"
FEATURES, WIDTH, CLASSES = 256, 32, 7
LAYERS = {"gcn": GCNConv, "tag": partial(TAGConv, K=1), "gat": GATConv}


def load(scale: float = 1) -> Data:
    """This keeps a share of the papers, the public split and the 256 commonest words. The owner reads no
    label."""
    data = common.read("Planetoid/Cora", lambda root: Planetoid(f"{root}/Planetoid", "Cora")[0])
    data.x = data.x[:, common.commonest(data.x, FEATURES)]
    return data.subgraph(common.shuffled(data.num_nodes) < scale * data.num_nodes)


class Encoder(nn.Module):
    """With `outputs`, a linear layer maps the embeddings to that width."""

    def __init__(
        self, width: int = WIDTH, layer: str = "gcn", depth: int = 1, outputs: int | None = None
    ) -> None:
        super().__init__()
        # TAGConv aggregates before it projects, which is slow unless the features are narrowed first.
        self.input = nn.Linear(FEATURES, width) if layer == "tag" else nn.Identity()
        sizes = [width if layer == "tag" else FEATURES] + [width] * (depth - 1)
        self.convs = nn.ModuleList(LAYERS[layer](size, width) for size in sizes)
        self.activations = nn.ModuleList(nn.PReLU(width) for _ in sizes)
        self.head = nn.Linear(width, outputs) if outputs else nn.Identity()
        self.width = outputs or width

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = self.input(x)
        for conv, activation in zip(self.convs, self.activations, strict=True):
            x = activation(conv(x, edge_index))
        return self.head(x)


def build() -> nn.Module:
    return Encoder()


def train(model: nn.Module, data: Data) -> None:
    infomax = DeepGraphInfomax(
        model.width,
        nn.Identity(),
        summary=lambda z, *_: z.mean(0).sigmoid(),
        corruption=lambda x, edge_index: (x[torch.randperm(len(x))], edge_index),
    )
    # The constructor resets the weights of its encoder, so the model is put in afterwards.
    infomax.encoder = model
    common.fit(infomax, lambda: infomax.loss(*infomax(data.x, data.edge_index)), 55, 0.02)


def _tune(model: nn.Module, data: Data, lr: float) -> None:
    """The encoder is tuned under a classifier, which is then thrown away."""
    head, nodes = nn.Linear(model.width, CLASSES), common.some_of(data.train_mask, 0.5)

    def loss() -> Tensor:
        return F.cross_entropy(head(model(data.x, data.edge_index)[nodes]), data.y[nodes])

    common.fit(nn.ModuleList([model, head]), loss, 25, lr)


def _student(
    target: nn.Module, data: Data, share: float = 1, rotated_to: int | None = None, **net: object
) -> nn.Module:
    nodes = common.some(data.num_nodes, share)
    answers = common.ask(target, data.x, data.edge_index)[nodes]
    if rotated_to:
        answers = answers @ nn.init.orthogonal_(torch.empty(answers.size(1), rotated_to))
    model = Encoder(outputs=answers.size(1), **net)
    return common.fit(model, lambda: F.mse_loss(model(data.x, data.edge_index)[nodes], answers), 200, 0.02)


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, width=48),
    "student-60": partial(_student, share=0.6, width=40),
    "student-tagconv": partial(_student, width=40, layer="tag"),
    "student-rotated": partial(_student, rotated_to=48, width=40),
}
HONEST: dict[str, common.Honest] = {
    "wide-gcn": common.honest(partial(Encoder, width=64), train),
    "deep-gcn": common.honest(partial(Encoder, depth=2), train),
    "gat": common.honest(partial(Encoder, layer="gat"), train),
}
