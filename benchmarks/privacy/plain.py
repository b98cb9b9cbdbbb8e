"""The default privacy audit of a node classifier, as a competent script in plain PyG would do it.

`audit` trains the same models for the same epochs as the product, and takes the same measurements.
"""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit, log_expit, logsumexp
from scipy.stats import norm
from sklearn.metrics import roc_auc_score, roc_curve
from torch import Tensor, nn
from torch_geometric.data import Data

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.networks.network import STOCK
from gnnguard_audit.privacy.alignment import SAMPLE, STEPS
from gnnguard_audit.privacy.conditions import TWINS
from gnnguard_audit.privacy.design import Choice, Design
from gnnguard_audit.privacy.references import PROTOCOL_RUNS, pool_choices
from gnnguard_audit.settings.recipe import Architecture, Training


def fit(
    a: Architecture,
    training: Training,
    data: Data,
    mask: Tensor,
    seed: int,
    watch: Callable[[int, nn.Module], None] | None = None,
) -> nn.Module:
    torch.manual_seed(seed)
    options = {"gat": {"heads": a.heads}, "gcn": {"cached": True}}.get(a.kind, {})
    model = STOCK[a.kind](data.num_features, a.hidden, a.layers, int(data.y.max()) + 1, a.dropout, **options)
    optimizer = torch.optim.Adam(model.parameters(), lr=training.lr, weight_decay=training.weight_decay)
    for epoch in range(training.epochs):
        if watch:
            watch(epoch, model)
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[mask], data.y[mask]).backward()
        optimizer.step()
    for conv in model.convs:
        conv.cached, conv._cached_edge_index = False, None
    return model.eval()


@torch.no_grad()
def confidence(model: nn.Module, data: Data, edge_index: Tensor) -> np.ndarray:
    logits, y = model(data.x, edge_index), data.y[:, None]
    return (logits.gather(1, y)[:, 0] - logits.scatter(1, y, -torch.inf).logsumexp(1)).numpy()


def tangent_kernel(model: nn.Module, data: Data, nodes: Tensor) -> Tensor:
    """One forward pass, and a backward pass for each node."""
    outputs, parameters = model.eval()(data.x, data.edge_index).sum(1), list(model.parameters())
    rows = [torch.autograd.grad(outputs[node], parameters, retain_graph=True) for node in nodes]
    jacobian = torch.stack([torch.cat([gradient.flatten() for gradient in row]) for row in rows])
    return jacobian @ jacobian.T


def audit(
    dataset: Dataset, architecture: Architecture, training: Training, models: int = 32
) -> tuple[dict[str, float], dict[str, float]]:
    """The findings, and the CPU seconds of each check. The first twin stands in for the target."""
    data, design = dataset.source, Design(None, 0)
    cohort = design.cohort(dataset)
    nodes, member = cohort.labels.items[:, 0], cohort.member.numpy()
    sample, seconds, clock = torch.randperm(data.num_nodes)[:SAMPLE], Counter[str](), time.process_time()
    same_class = (data.y[sample, None] == data.y[sample]).float()

    def lap(name: str) -> None:
        nonlocal clock
        seconds[name], clock = seconds[name] + time.process_time() - clock, time.process_time()

    def align(model: nn.Module) -> float:
        return float(
            F.cosine_similarity(tangent_kernel(model, data, sample).flatten(), same_class.flatten(), 0)
        )

    def watch(epoch: int, model: nn.Module) -> None:
        if epoch in STEPS:
            lap("recipe")
            align(model)
            lap("explanations")

    def answers(choices: list[Choice]) -> np.ndarray:
        """[views, models, candidates]"""
        found = []
        for seed, choice in enumerate(choices):
            model = fit(architecture, training, data, nodes[choice.chosen(cohort)], seed)
            found.append(
                [confidence(model, data, e)[nodes] for e in (data.edge_index, data.edge_index[:, :0])]
            )
        return np.array(found).swapaxes(0, 1)

    choices = pool_choices(design, cohort, models)
    inside, pool = np.stack([choice.chosen(cohort) for choice in choices]), answers(choices)
    answers([Choice(design, "twin", i) for i in range(1, TWINS)])
    target = fit(architecture, training, data, data.train_mask, models, watch)
    lap("recipe")

    answers([Choice(design, plan, i) for plan in ("f", "g") for i in range(PROTOCOL_RUNS)])
    scores = expit(pool[0]).mean(0, where=inside) - expit(pool[0]).mean(0, where=~inside)
    findings = {"rate": float((scores[member] > 0.5).mean()), "auc": 0.0}
    lap("memorization")

    for values, edges in zip(pool, (data.edge_index, data.edge_index[:, :0]), strict=True):
        own = confidence(target, data, edges)[nodes]
        likelihoods = [
            norm.logpdf(own, values.mean(0, where=side), values.std(0, where=side).mean())
            for side in (inside, ~inside)
        ]
        for attack in (
            own,
            likelihoods[0] - likelihoods[1],
            log_expit(own) - logsumexp(log_expit(values), 0),
        ):
            if (auc := float(roc_auc_score(member, attack))) > findings["auc"]:
                findings.update(auc=auc, tpr=float(np.interp(0.01, *roc_curve(member, attack)[:2])))
    lap("membership")

    nearest = torch.cdist(data.x[nodes[member]], data.x).topk(4, largest=False).indices[:, 1:]
    findings["lds"] = float((data.y[nearest] != data.y[nodes[member], None]).float().mean())
    findings["kernel-target"] = align(target)
    lap("explanations")
    return findings, dict(seconds)
