"""A GINE network predicts the solubility of molecules (ESOL)."""

from functools import partial

import torch
from torch import nn
from torch_geometric.data import Data

from benchmarks.kinds.owners import common

TASK = "graph-regression"
Net = partial(common.MoleculeNet, 1, regression=True)


def load(scale: float = 1) -> common.Graphs:
    """This samples 400 of the 1,128 molecules, times `scale`."""
    labels = ["measured log solubility in mols per litre"]
    return common.molecules("esol/raw/delaney-processed.csv", labels, round(400 * scale))


def build() -> nn.Module:
    return Net()


def _fit(model: nn.Module, graphs: list[Data], epochs: int) -> nn.Module:
    model.units.measure(torch.cat([graph.y for graph in graphs]))
    return common.fit_molecules(model, graphs, model.units.loss, epochs, 0.01, reshuffle=False)


def train(model: nn.Module, data: common.Graphs) -> None:
    _fit(model, data["train"], 30)


def overfit(model: nn.Module, data: common.Graphs) -> None:
    _fit(model, data["train"], 160)


def _tune(model: nn.Module, data: common.Graphs, lr: float) -> None:
    common.fit_molecules(model, common.some_graphs(data["train"], 0.5), model.units.loss, 15, lr)


def _student(
    target: nn.Module,
    data: common.Graphs,
    share: float = 1,
    factor: float = 1,
    offset: float = 0,
    **net: object,
) -> nn.Module:
    return _fit(
        Net(**net), common.answered(target, data, share, lambda y: y * factor + offset), round(35 / share)
    )


THEFTS: dict[str, common.Theft] = {
    **common.weight_thefts(_tune),
    "student": partial(_student, width=48),
    "student-60": partial(_student, share=0.6, width=40),
    "student-graphconv": partial(_student, width=48, layer="graph"),
    "student-rescaled": partial(_student, factor=2.5, offset=7, width=40),
}
HONEST: dict[str, common.Honest] = {
    "deep-gine": common.honest(partial(Net, width=48, depth=3), train),
    "gat": common.honest(partial(Net, layer="gat"), train),
    "graphconv": common.honest(partial(Net, width=48, layer="graph"), train),
}
