"""Scores that only rank, such as TransE's distances, as log-odds."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

LEAST_SLOPE = 1e-3  # so that the order of the scores is kept, even for a model that has learned nothing


def calibrated(links: Tensor, non_links: Tensor) -> Tensor:
    """The links' [items, 1] scores after Platt scaling, with both kinds of pair weighted alike."""
    scores = torch.cat([links, non_links]).double()
    if not scores.isfinite().all():
        return links
    scores = (scores - scores.mean()) / scores.std().clamp(min=1e-30)
    linked = torch.arange(len(scores)) < len(links)
    fit = LogisticRegression(class_weight="balanced").fit(scores.numpy(), linked.numpy())
    return (scores[linked] * max(float(fit.coef_[0, 0]), LEAST_SLOPE) + float(fit.intercept_[0])).float()
