"""How far a small change to a GCN's weights can move its answers: Lemmas 3.1 and A.1, and Theorem 3.2."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.findings.ownership import Bound
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.networks.encoding import encoding_for
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.settings.recipe import Architecture


@dataclass(frozen=True)
class Layer:
    weight: Tensor
    bias: Tensor
    convolves: bool  # False for the linear head after pooling


def layers_of(weights: Tensors) -> list[Layer]:
    count = sum(name.endswith(".lin.weight") for name in weights)
    layers = [Layer(weights[f"convs.{i}.lin.weight"], weights[f"convs.{i}.bias"], True) for i in range(count)]
    return layers + (
        [Layer(weights["head.weight"], weights["head.bias"], False)] if "head.weight" in weights else []
    )


def perturbation_bound(own: Sequence[Layer], other: Sequence[Layer], query: Query) -> float | None:
    """The most that any one answer can differ, in the Euclidean norm; None unless |U| <= |W| / depth
    throughout.

    Without biases this is equation 3, e B d^(c/2) prod |W_i| sum |U_k| / |W_k|, where c layers convolve:
    depth - 1 in the paper, whose last layer does not. Biases enter by the same recursion. Mean and max
    pooling leave the bound as it is (Lemma A.1).
    """
    growth = _growth(query)
    largest, gain, change = float(query.features.float().norm(dim=1).max()), 1.0, 0.0
    for layer, changed in zip(own, other, strict=True):
        size, moved = (
            float(torch.linalg.matrix_norm(w.double(), 2))
            for w in (layer.weight, changed.weight - layer.weight)
        )
        if not size or moved > size / len(own):
            return None
        # `largest` and `change` are in units of the input: they are multiplied by the later layers' gain at
        # the end.
        gain *= size * (growth if layer.convolves else 1)
        change += largest * moved / size + float((changed.bias - layer.bias).norm()) / gain
        largest += float(layer.bias.norm()) / gain
    return math.e * gain * change


def _growth(query: Query) -> float:
    """The most that one aggregation multiplies a node's norm by. The paper's root of the largest degree
    holds only without weights."""
    if (weights := query.edge_weight) is None:
        source, target = query.edge_index
        return math.sqrt(1 + int(target[source != target].bincount(minlength=1).max()))
    (_, target), values = gcn_norm(query.edge_index, weights.float(), query.nodes)
    return max(1.0, float(target.bincount(values.nan_to_num().abs()).max()))


def closeness(bound: float, spread: float, tolerance: float) -> float:
    """Theorem 3.2, corrected: P(|difference| < t) for a difference distributed N(B, s^2).

    As printed it adds the two normal CDFs, and can pass 1.
    """
    upper, lower = (math.erf((t - bound) / (spread * math.sqrt(2))) for t in (tolerance, -tolerance))
    return (upper - lower) / 2


def bound_for(target: ExistingModel, weights: Tensors, dataset: Dataset) -> Bound | None:
    """For a built-in GCN classifier, and a suspect with weights of the same names that are near enough."""
    design = target.blueprint
    if (
        not isinstance(design, Architecture)
        or encoding_for(design, dataset)
        or (design.kind, design.pooling) != ("gcn", "mean")
        or dataset.head.width < 2
    ):
        return None
    if {name: t.shape for name, t in weights.items()} != {
        name: t.shape for name, t in target.weights.items()
    }:
        return None
    weights = {name: tensor.float() for name, tensor in weights.items()}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        return None
    bound = perturbation_bound(layers_of(target.weights), layers_of(weights), dataset.sample)
    if bound is None:
        return None
    own, other = (Checkpoint(design, w).load(dataset).ask(dataset.sample) for w in (target.weights, weights))
    tolerance = float(own.norm(dim=1).median())
    spread = max(float((other - own).std()), 1e-12)
    meaningful = bound < tolerance
    return Bound(
        bound=bound,
        observed=float((other - own).norm(dim=1).max()),
        probability=closeness(bound, spread, tolerance),
        tolerance=tolerance,
        meaningful=meaningful,
        detail="The weights are so near the target's that the two models must answer alike on this data."
        if meaningful
        else "The bound is larger than a typical answer, so it is too loose to mean anything here.",
    )
