"""Which member taught the suspect, judged by how the audit's own students differ from their teachers.

Those teachers are spare twins, which stand in no line-up. Where runs differ in only a few directions, as
those of a molecule classifier do, this tells far more than the regression.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.heads import Head
from gnnguard_audit.ownership.lineup.ranks import standardised
from gnnguard_audit.ownership.lineup.regression import Form, at_one_temperature

# The noise is made of the students' errors, which each count 1, and of these.
MEMBER_NOISE, CALIBRATION_NOISE, RIDGE = 0.1, 9.0, 0.3
LABEL_RIDGE = 120.0  # over the number of items
SIZE_SHARE = 0.4  # what the size of a departure counts beside its direction, where no scale is hidden
# Labels are drawn this often, under this share of a student's usual error.
DRAWS, BLUR = 16, 0.55


@dataclass(frozen=True)
class Lessons:
    """[students, items, width] logits of the background's students, and of the teacher of each."""

    students: Tensor
    teachers: Tensor

    @staticmethod
    def among(background: Tensor, teachers: Tensor) -> Lessons:
        """`teachers` has each model's teacher's place, or -1."""
        finite = background.flatten(1).isfinite().all(1)
        taught = (teachers >= 0) & finite & finite[teachers]
        return Lessons(background[taught], background[teachers[taught]])

    def errors(self, head: Head) -> Tensor:
        """Of each student at its teacher's temperature."""
        students, teachers = head.centred(self.students), head.centred(self.teachers)
        sizes = [side.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12) for side in (teachers, students)]
        return students * (sizes[0] / sizes[1]) - teachers


def label_chances(members: Tensor, lessons: Lessons, head: Head) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """From a model's logits to the mean and the variance of its students' labels."""
    errors = lessons.errors(head) if len(lessons.students) else members - members.mean(0)
    error = errors.square().mean(2).median(0).values
    noise = torch.randn(DRAWS // 2, *members.shape[1:], generator=generator("labels"))
    noise = torch.cat([noise, -noise]) * BLUR * (error + error.median()).sqrt()[:, None]

    def moments(logits: Tensor) -> tuple[Tensor, Tensor]:
        total, squares = torch.zeros_like(logits), torch.zeros_like(logits)
        for drawn in noise:
            labels = head.targets(head.hard(logits + drawn))
            total, squares = total + labels, squares + labels.square()
        return total / DRAWS, (squares / DRAWS - (total / DRAWS).square()).clamp(min=0)

    return moments


def matched(products: Tensor, gram: Tensor, noise: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """A matched filter under noise that is spanned by some known vectors, of which the members come first.

    `gram` is those vectors', `products` is theirs with each suspect, and `noise` is the variance along each.
    Returns the whitened products with the suspects, [suspects, vectors], and each vector's with itself.
    """
    root = noise.sqrt()
    taken = torch.linalg.solve(
        gram * root * root[:, None] + ridge * torch.eye(len(gram)), root[:, None] * gram
    )
    kept = torch.eye(len(gram)) - root[:, None] * taken
    return products.T @ kept, (gram * kept).sum(0).clamp(min=1e-12)


def filter_scores(whitened: Tensor, own: Tensor, size_share: float) -> Tensor:
    """By the direction of each member's departure and, with that share, by its size too."""
    return standardised(standardised(whitened / own.sqrt()) + size_share * standardised(whitened - own / 2))


class StudentFilter:
    """For one probe in one form. With labels, `expected` gives the mean label of a model's students."""

    def __init__(self, members: Tensor, lessons: Lessons, form: Form, expected: Form | None = None) -> None:
        formed = (expected or form)(members)
        self.form, self.mean, self.count = form, formed.mean(0), len(members)
        self.ridge = RIDGE + LABEL_RIDGE / members.shape[1] if expected else RIDGE
        self.size_share = SIZE_SHARE if expected else 0.0
        errors = form(lessons.students) - (expected or form)(lessons.teachers)
        variance = F.normalize(errors.flatten(1)).view_as(errors).square().sum((0, 2))
        self.weight = (variance + variance.mean() + 1e-20).rsqrt()[:, None]
        # A suspect's answers may be any smooth function of the usual ones.
        usual = F.normalize(self.mean - self.mean.mean(0), dim=0)
        calibrations = torch.stack([self.mean, usual**0, usual, usual**2, usual**3])
        departures = self._weighted(formed - self.mean)
        self.size = departures.norm(dim=1).median().clamp(min=1e-30)
        self.known = torch.cat(
            [
                departures / self.size,
                *(F.normalize(self._weighted(part)) for part in (errors, calibrations)),
            ]
        )
        self.gram = (self.known @ self.known.T).double()
        shares = [MEMBER_NOISE] * self.count + [1.0] * len(errors) + [CALIBRATION_NOISE] * len(calibrations)
        self.noise = torch.tensor(shares, dtype=torch.float64)

    def scores(self, logits: Tensor) -> Tensor:
        """[suspects, members]"""
        products = self.known @ self._weighted(self.form(logits) - self.mean).T / self.size
        whitened, own = matched(products.double(), self.gram, self.noise, self.ridge)
        return filter_scores(whitened[:, : self.count], own[: self.count], self.size_share)

    def _weighted(self, values: Tensor) -> Tensor:
        return (values * self.weight).flatten(1)


def student_filters(members: Tensor, lessons: Lessons, head: Head, labels: bool) -> list[StudentFilter]:
    if labels:
        chances = label_chances(members, lessons, head)
        return [
            StudentFilter(members, lessons, lambda a: head.targets(head.hard(a)), lambda a: chances(a)[0])
        ]
    # Numbers may come on any scale, but most classifiers keep their teacher's temperature.
    readings = [at_one_temperature(members, head), *([] if head.numeric else [head.centred])]
    return [StudentFilter(members, lessons, partial(_stabilised, head, read)) for read in readings]


def _stabilised(head: Head, read: Form, logits: Tensor) -> Tensor:
    return head.stabilised(read(logits))
