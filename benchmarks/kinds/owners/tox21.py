"""A GINE network gives logits for twelve toxicity assays (Tox21). A missing label is NaN."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.kinds.owners import common

TASK = "graph-classification"
ASSAYS = [
    *("NR-AR", "NR-AR-LBD", "NR-AhR", "NR-Aromatase", "NR-ER", "NR-ER-LBD", "NR-PPAR-gamma"),
    *("SR-ARE", "SR-ATAD5", "SR-HSE", "SR-MMP", "SR-p53"),
]
Net = partial(common.MoleculeNet, len(ASSAYS))


def load(scale: float = 1) -> common.Graphs:
    """This samples 900 of the 7,823 molecules, times `scale`."""
    return common.molecules("tox21/raw/tox21.csv", ASSAYS, round(900 * scale))


def build() -> nn.Module:
    return Net()


def _loss(logits: Tensor, y: Tensor) -> Tensor:
    """Toxic results are rare, so each counts ten times."""
    known = ~y.isnan()
    return F.binary_cross_entropy_with_logits(logits[known], y[known], pos_weight=torch.tensor(10.0))


def train(model: nn.Module, data: common.Graphs) -> None:
    common.fit_molecules(model, data["train"], _loss, 10, 0.015)


def overfit(model: nn.Module, data: common.Graphs) -> None:
    common.fit_molecules(model, data["train"], _loss, 100, 0.01, reshuffle=False)


def _tune(model: nn.Module, data: common.Graphs, lr: float) -> None:
    common.fit_molecules(model, common.some_graphs(data["train"], 0.5), _loss, 8, lr)


def _student(
    target: nn.Module, data: common.Graphs, share: float = 1, temperature: float = 1, **net: object
) -> nn.Module:
    graphs = common.answered(target, data, share, lambda logits: logits / temperature)
    return common.fit_molecules(Net(**net), graphs, F.mse_loss, round(15 / share), 0.01, reshuffle=False)


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, width=48),
    "student-60": partial(_student, share=0.6, width=40),
    "student-graphconv": partial(_student, width=48, layer="graph"),
    "student-temperature": partial(_student, temperature=3, width=40),
}
HONEST: dict[str, common.Honest] = {
    "deep-gine": common.honest(partial(Net, width=48, depth=3), train),
    "gat": common.honest(partial(Net, layer="gat"), train),
    "graphconv": common.honest(partial(Net, width=48, layer="graph"), train),
}
