"""Scores from what a hidden layer spans, which no rotation of it changes."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.heads import Head
from gnnguard_audit.ownership.lineup.ranks import standardised
from gnnguard_audit.ownership.lineup.students import (
    MEMBER_NOISE,
    RIDGE,
    SIZE_SHARE,
    Lessons,
    filter_scores,
    matched,
)

MOST_HIDDEN = 256
# Directions with less than these shares of a layer's variance count for less: in a reading of the logits,
# and in the overlap of two layers.
FAINT, FAINT_OVERLAP = 3e-5, 3e-3
OVERLAP_ROWS = 1024
# A layer says nothing of its model unless it has this many distinct rows for each direction that it spans.
ROWS_A_DIRECTION = 4


def orthonormal(values: Tensor, faint: float = 0.0) -> Tensor:
    """A basis of the centred columns' strongest directions, with zero columns where they span fewer.

    A direction with less than the share `faint` of the variance is shortened.
    """
    centred = (values.double() - values.double().mean(0)).nan_to_num(0, 0, 0)
    strengths, directions = (t[..., -MOST_HIDDEN:] for t in torch.linalg.eigh(centred.T @ centred))
    scale = (strengths + faint * strengths.sum()).clamp(min=1e-300).rsqrt()
    return (centred @ (directions * torch.where(strengths > 1e-8 * strengths[-1], scale, 0))).float()


def residual_scores(embeddings: Sequence[Tensor], members: Tensor, lessons: Lessons, head: Head) -> Tensor:
    """[suspects, members] from [rows, any width] embeddings of one probe.

    A suspect's logits are a linear reading of its embeddings. So outside their span, the members' mean is
    the opposite of the teacher's departure from it, but for a student's error.
    """
    count, rows, scores = len(members), len(embeddings[0]), []
    mean = members.mean(0, keepdim=True)
    known = torch.cat([members - mean, -mean, lessons.errors(head)])
    known = known.reshape(len(known), rows, -1).double()
    known = known - known.mean(1, keepdim=True)
    whole = known.flatten(1) @ known.flatten(1).T
    noise = torch.tensor([MEMBER_NOISE] * count + [0.0] + [1.0] * len(lessons.students), dtype=torch.float64)
    for embedding in embeddings:
        inside = (known.mT @ orthonormal(embedding, FAINT).double()).flatten(1)
        gram = whole - inside @ inside.T
        sizes = gram.diagonal().clamp(min=1e-30).sqrt()
        sizes[: count + 1] = sizes[:count].median()
        gram = gram / sizes / sizes[:, None]
        whitened, own = matched(gram[:, count, None], gram, noise, RIDGE)
        scores.append(filter_scores(whitened[:, :count], own[:count], SIZE_SHARE))
    return torch.cat(scores)


def thinned_rows(layer: Tensor) -> Tensor:
    return layer[:: max(1, len(layer) // OVERLAP_ROWS)]


def overlap_scores(embeddings: Sequence[Tensor], layers: Tensor) -> Tensor:
    """[suspects, members]: how nearly each suspect's embeddings span what each member's last layer does.

    `layers` has the members' `thinned_rows`. Some of them overlap any model's more, and that is taken out.
    """
    bases = torch.stack([orthonormal(layer, FAINT_OVERLAP) for layer in layers])
    columns, sizes = bases.transpose(0, 1).flatten(1), (bases.mT @ bases).norm(dim=(1, 2)).clamp(min=1e-12)

    def shared(others: Iterable[Tensor]) -> Tensor:
        parts = [(basis.T @ columns).square().sum(0).view(len(bases), -1).sum(1) for basis in others]
        return (torch.stack(parts) / sizes).double()

    own = (orthonormal(thinned_rows(embedding), FAINT_OVERLAP) for embedding in embeddings)
    return _beyond(shared(own), _usual(shared(bases[::4])))


class HiddenLayers:
    """The members' last hidden layers on the linear probe, as [members, rows, width] bases."""

    def __init__(self, bases: Tensor, background: Tensor) -> None:
        """`background` has its logits on that probe. Some members' layers explain any model better."""
        self.bases = bases
        self._usual_readout = _usual(self._explained(background[::2]))

    @staticmethod
    def tell_apart(bases: Tensor) -> bool:
        """Lone atoms of ten elements are ten points, and every model's layer spans them all."""
        distinct = max(len(basis.sum(1).round(decimals=4).unique()) for basis in bases)
        return distinct >= ROWS_A_DIRECTION * int(bases.any(1).sum(1).max())

    def readout(self, logits: Tensor) -> Tensor:
        """[suspects, members]: how nearly each suspect is a linear reading of each member's layer."""
        return _beyond(self._explained(logits), self._usual_readout)

    def _explained(self, logits: Tensor) -> Tensor:
        """[models, members]: minus the logarithm of the share of each one's logits outside each basis."""
        folded = logits.reshape(len(logits), self.bases.shape[1], -1)
        centred = F.normalize((folded - folded.mean(1, keepdim=True)).flatten(1)).view_as(folded)
        columns = centred.transpose(0, 1).flatten(1)
        shares = [(basis.T @ columns).square().sum(0).view(len(logits), -1).sum(1) for basis in self.bases]
        return -(1 - torch.stack(shares, 1).double()).clamp(min=1e-5).log()


def _usual(scores: Tensor) -> Tensor:
    """The pattern over the members that [models, members] scores of unrelated models share."""
    return F.normalize((scores - scores.mean(1, keepdim=True)).median(0).values, dim=0)


def _beyond(scores: Tensor, usual: Tensor) -> Tensor:
    scores = scores - scores.mean(1, keepdim=True)
    return standardised(scores - (scores @ usual)[:, None] * usual)
