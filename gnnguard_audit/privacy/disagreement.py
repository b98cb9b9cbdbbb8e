"""LDS(v): the share of v's k nearest labelled neighbours in feature space that have another label."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.pool.job import Job, JobContext, Result
from gnnguard_audit.privacy.design import Design

NEIGHBOURS = 3
# All members up to this many are scored, and a sample beyond, so that the work is linear in the graph.
SAMPLE = 2000
DISTANCES_AT_ONCE = 4_000_000


def label_disagreement(points: Tensor, y: Tensor, asked: Tensor) -> Tensor:
    """For the rows `asked`. Binary features tie often, so all at the k-th distance share the last places."""
    points, k = points.double(), min(NEIGHBOURS, len(points) - 1)
    norms, scores = points.square().sum(1), []
    for rows in asked.split(max(1, DISTANCES_AT_ONCE // len(points))):
        distances = torch.addmm(norms, points[rows], points.T, alpha=-2).add_(norms[rows, None])
        distances[torch.arange(len(rows)), rows] = torch.inf
        last = distances.topk(k, largest=False).values[:, -1]
        slack = 1e-6 * last.abs() + 1e-12 * norms[rows]
        row, other = (distances <= (last + slack)[:, None]).nonzero().T
        tied = (distances[row, other] >= (last - slack)[row]).double()
        places = k - row.bincount(1 - tied)
        weights = 1 - tied + tied * (places / row.bincount(tied))[row]
        scores.append(row.bincount(weights * (y[rows][row] != y[other])) / k)
    return torch.cat(scores)


@dataclass(frozen=True)
class Disagreement(Job):
    """[candidates] scores, NaN for those that are not scored. It is empty if the task has none."""

    design: Design

    def run(self, context: JobContext) -> Result:
        cohort = self.design.cohort(context.dataset)
        if (
            not cohort.dataset.head.has_classes
            or (points := cohort.membership.points(cohort.dataset)) is None
        ):
            return Result({"scores": torch.empty(0)})
        labelled = cohort.dataset.labelled
        y = torch.full((len(points),), -1).index_put((labelled.items[:, 0],), labelled.y)
        members = cohort.member.nonzero()[:, 0]
        sample = members[torch.randperm(len(members), generator=generator("lds", self.design.seed))[:SAMPLE]]
        known, scores = y >= 0, torch.full((len(cohort),), torch.nan, dtype=torch.double)
        asked = (known.cumsum(0) - 1)[cohort.labels.items[sample, 0]]
        scores[sample] = label_disagreement(points[known], y[known], asked)
        return Result({"scores": scores})
