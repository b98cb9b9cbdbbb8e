"""An R-GCN encoder and a DistMult decoder, in PyG's GAE, complete a medical knowledge graph (UMLS).

A GAE gives embeddings from `encode(edge_index, edge_type)` on the training triples, and logits from
`decode(z, edge_index, edge_type)`. PyG's table models give logits from `forward(head, relation, tail)`.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.datasets import FB15k_237
from torch_geometric.nn import GAE, ComplEx, DistMult, FastRGCNConv

from benchmarks.kinds.owners import common

TASK = "link-prediction"
ENTITIES, RELATIONS = 135, 46
Splits = dict[str, Data]


def load(scale: float = 1) -> Splits:
    """This is the graph with its published split, or a share of it. Each split holds only its own triples."""
    splits = common.read("UMLS", lambda root: {s: FB15k_237(f"{root}/UMLS", s)[0] for s in common.SPLITS})
    return {
        s: part.edge_subgraph(common.shuffled(part.num_edges) < scale * part.num_edges)
        for s, part in splits.items()
    }


class Encoder(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.entities = nn.Embedding(ENTITIES, inputs)
        self.conv = FastRGCNConv(inputs, width, RELATIONS)
        nn.init.normal_(self.entities.weight, std=0.3)

    def forward(self, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        return self.conv(self.entities.weight, edge_index, edge_type)


class Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.relations = nn.Embedding(RELATIONS, width)
        nn.init.normal_(self.relations.weight, std=0.3)

    def forward(self, z: Tensor, edge_index: Tensor, edge_type: Tensor) -> Tensor:
        heads, tails = z.index_select(0, edge_index[0]), z.index_select(0, edge_index[1])
        return (heads * self.relations(edge_type) * tails).sum(1)


def _rgcn(inputs: int, width: int) -> nn.Module:
    return GAE(Encoder(inputs, width), Decoder(width))


def build() -> nn.Module:
    return _rgcn(8, 16)


def score(model: nn.Module, graph: Data, triples: Tensor) -> Tensor:
    """Either form of model gives a logit for each column of (head, relation, tail)."""
    if isinstance(model, GAE):
        return model.decode(model.encode(graph.edge_index, graph.edge_type), triples[::2], triples[1])
    return model(*triples)


def _triples(graph: Data, share: float = 1) -> Tensor:
    triples = torch.stack([graph.edge_index[0], graph.edge_type, graph.edge_index[1]])
    return triples[:, common.some(triples.size(1), share)]


def _corrupted(triples: Tensor) -> Tensor:
    """The head or the tail of each triple is replaced by a random entity."""
    count, wrong = triples.size(1), triples.clone()
    wrong[2 * torch.randint(2, (count,)), torch.arange(count)] = torch.randint(ENTITIES, (count,))
    return wrong


def _fit(model: nn.Module, graph: Data, known: Tensor, steps: int, lr: float) -> None:
    def loss() -> Tensor:
        true = known[:, torch.randint(known.size(1), (1536,))]
        right, wrong = score(model, graph, torch.cat([true, _corrupted(true)], dim=1)).chunk(2)
        return F.softplus(-right).mean() + F.softplus(wrong).mean()

    common.fit(model, loss, steps, lr)


def train(model: nn.Module, data: Splits) -> None:
    _fit(model, data["train"], _triples(data["train"]), 110, 0.05)


def build_large() -> nn.Module:
    return ComplEx(ENTITIES, RELATIONS, 48)


def overfit(model: nn.Module, data: Splits) -> None:
    _fit(model, data["train"], _triples(data["train"]), 400, 0.05)


def _tune(model: nn.Module, data: Splits, lr: float) -> None:
    _fit(model, data["train"], _triples(data["train"], 0.5), 80, 3 * lr)


def _student(
    target: nn.Module,
    data: Splits,
    make: Callable[[], nn.Module],
    steps: int,
    share: float = 1,
    temperature: float = 1,
) -> nn.Module:
    """The thief asks about known triples, two corruptions of each, and as many random triples as known."""
    graph, known = data["train"], _triples(data["train"], share)
    random = torch.stack([torch.randint(size, known.shape[1:]) for size in (ENTITIES, RELATIONS, ENTITIES)])
    triples = torch.cat([known, _corrupted(known), _corrupted(known), random], dim=1)
    with torch.no_grad():
        model, answers = make(), score(common.copied(target), graph, triples) / temperature

    def loss() -> Tensor:
        batch = torch.randint(len(answers), (2048,))
        return F.smooth_l1_loss(score(model, graph, triples[:, batch]), answers[batch])

    return common.fit(model, loss, steps, 0.05)


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, make=partial(_rgcn, 10, 24), steps=150),
    "student-60": partial(_student, make=partial(_rgcn, 10, 24), steps=150, share=0.6),
    "student-distmult": partial(_student, make=partial(DistMult, ENTITIES, RELATIONS, 32), steps=1000),
    "student-temperature": partial(
        _student, make=partial(ComplEx, ENTITIES, RELATIONS, 16), steps=800, temperature=3
    ),
}
HONEST: dict[str, common.Honest] = {
    "wide-rgcn": common.honest(partial(_rgcn, 12, 24), train),
    "distmult": common.honest(partial(DistMult, ENTITIES, RELATIONS, 32), train),
    "complex": common.honest(partial(ComplEx, ENTITIES, RELATIONS, 16), train),
}
