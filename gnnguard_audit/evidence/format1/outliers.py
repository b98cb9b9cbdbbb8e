"""How far each member of the line-up stands out from the others."""

import torch
from torch import Tensor

from gnnguard_audit.evidence.format1.spaces import Space, Tensors


def oddities(members: Tensors, labels: Tensor, space: Space) -> Tensor:
    """[members], each in the trait where it stands out most. The farthest of the others lies at 1."""
    parts = [members[name].double() for name in ("graph", "trained", "norms")]
    finite = torch.cat([part.flatten(1) for part in parts], 1).isfinite().all(1)
    answers, trained, norms = (part[finite] for part in parts)
    roots = space.stabilised(trained)
    misfit = (roots - roots.mean(0)).square().sum(2)
    usual = (misfit.sum(0) - misfit) / max(1, len(misfit) - 1)
    surprise = misfit / (usual + 0.05 * usual.mean(1, keepdim=True) + 1e-12)
    traits = [
        (answers - answers.mean(0)).square().mean((1, 2)),
        answers.square().mean((1, 2)),
        space.loss(trained, space.targets(labels).double()).mean(1),
        surprise.topk(min(3, len(labels))).values.mean(1),
    ]
    values = (torch.cat([torch.stack(traits, 1), norms], 1) + 1e-9).log()
    together = _mahalanobis(values)
    excess = _excess(torch.cat([values[:, : len(traits)], together[:, None]], 1))
    excess[:, -1] *= together > together.median()
    return excess.new_full(finite.shape, torch.inf).masked_scatter(finite, excess.nan_to_num(0).amax(1))


def _mahalanobis(values: Tensor) -> Tensor:
    rows, columns = values.shape
    scaled = (values - values.mean(0)) / values.std(0).nan_to_num().clamp(min=1e-3)
    scatter = scaled.T @ scaled + (0.01 * rows + columns**2 / rows) * torch.eye(columns)
    leverage = (torch.linalg.solve(scatter, scaled.T).T * scaled).sum(1)
    return (leverage / (1 - leverage).clamp(min=1e-6)).clamp(min=0).sqrt()


def _excess(values: Tensor) -> Tensor:
    count = len(values)
    if count < 4:
        return torch.zeros_like(values)
    others = values.expand(count, -1, -1)[~torch.eye(count, dtype=torch.bool)].view(count, count - 1, -1)
    middle = others.median(1).values
    farthest = (others - middle[:, None]).abs().amax(1)
    least = ((2.3 + 20 / count) * others.std(1)).clamp(min=1e-3)
    return (values - middle).abs() / torch.maximum(farthest, least)
