"""Keeping a fingerprint a valid graph while it is learned (section 3.4.2 of the paper)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnnguard_audit.core.domains import Domain


def flip_edges(adjacency: Tensor, gradient: Tensor, flips: int, undirected: bool) -> Tensor:
    """Flip(A, Rank(gradient)) on [graphs, nodes, nodes], where the gradient is of an objective to raise.

    Of each graph's `flips` gradients largest in absolute value, a present edge goes if its gradient is
    negative and an absent one comes if it is positive. An undirected edge counts once.
    """
    gradient = gradient.nan_to_num(0.0)
    if undirected:
        gradient = (gradient / 2 + gradient.mT / 2).triu(1)
    else:
        gradient = gradient.triu(1) + gradient.tril(-1)
    flat = gradient.flatten(1)
    top = flat.abs().topk(min(flips, flat.shape[1])).indices
    signs = torch.zeros_like(flat).scatter_(1, top, flat.gather(1, top).sign()).view_as(adjacency)
    if undirected:
        signs = signs + signs.mT
    return (adjacency + signs).clamp(0, 1)


def project_attributes(x: Tensor, domain: Domain) -> Tensor:
    """clip(X): into each range, onto the nearest label, and onto the largest column of a one-hot group."""
    x = x.nan_to_num(0.0).clamp(domain.low, domain.high)
    projected = torch.where(domain.discrete, domain.labels[:, 0], x)
    for below, label in zip(domain.labels.T, domain.labels.T[1:], strict=False):
        projected = torch.where(x > below / 2 + label / 2, label, projected)
    for start, stop in domain.groups:
        # A column that is never 1 in the data cannot win.
        chosen = (x[:, start:stop] + domain.high[start:stop]).argmax(1, keepdim=True)
        projected[:, start:stop] = torch.zeros_like(x[:, start:stop]).scatter_(1, chosen, 1.0)
    return projected


def project_types(x: Tensor, types: Tensor, domains: Sequence[Domain]) -> Tensor:
    """Each node's attributes, into the domain of its own type."""
    if len(domains) == 1:
        return project_attributes(x, domains[0])
    projected = torch.empty_like(x)
    for kind in types.unique().tolist():
        projected[types == kind] = project_attributes(x[types == kind], domains[kind])
    return projected


def step_attributes(latent: Tensor, step: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Move the continuous copy of the attributes. Snapping the copy itself would undo every small step."""
    return (latent + step.nan_to_num(0.0)).clamp(low, high)
