"""Whether the items that a target should have forgotten still look, as a group, like its members.

They may be unlike other items in any way, so the target is held against reruns that never saw just them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.privacy import Erasure, Estimate
from gnnguard_audit.privacy.design import WITH_EDGES, Choice, Design
from gnnguard_audit.privacy.references import ReferenceRuns
from gnnguard_audit.privacy.target import TargetAnswers

LEVEL = 0.01
FEWEST_RUNS, FEWEST_NON_MEMBERS = 8, 30


@dataclass(frozen=True)
class Favour:
    """How much better one model answers the erased items than the reruns without them do."""

    value: float
    run_error: float  # its standard error from run to run
    item_error: float  # that of as many of the model's own non-members
    freedom: int
    trained: float  # its mean for models that trained on them

    def p_value(self, sign: int = 1) -> float:
        """A recipe that is slightly off moves all items more than reruns do, so both errors must be
        passed."""
        by_runs = stats.t.sf(sign * self.value / self.run_error, self.freedom)
        return float(max(by_runs, stats.norm.sf(sign * self.value / self.item_error)))


def choices(design: Design, models: int) -> tuple[list[Choice], list[Choice]]:
    """The reruns without the erased items, and those with them."""
    runs = range(max(FEWEST_RUNS, models // 2))
    return [Choice(design, "twin", i) for i in runs], [Choice(design, "unerased", i) for i in runs]


def measure(target: TargetAnswers, references: ReferenceRuns, models: int) -> Erasure:
    """`references` has the erased items among its candidates."""
    without, kept = (
        references.answers(part, "Training with and without the erased items").confidence[WITH_EDGES]
        for part in choices(references.design, models)
    )
    cohort = references.cohort
    erased, named = cohort.is_erased.numpy(), references.design.named_items(cohort.dataset)
    trained = cohort.among(cohort.dataset.train).numpy() & erased
    found = compare(
        target.confidence[WITH_EDGES],
        without,
        kept,
        [trained, erased & ~trained],
        ~erased & ~cohort.member.numpy(),
    )
    return replace(found, trained=int(trained.sum()), left_out=len(named) - found.items)


def compare(
    target: np.ndarray,
    without: np.ndarray,
    kept: np.ndarray,
    groups: Sequence[np.ndarray],
    others: np.ndarray,
) -> Erasure:
    """From [candidates] and [runs, candidates] confidences, and masks of the erased items and non-members.

    A list may hold many items that no model ever saw, which would hide a few that are known to have been
    members. So each group is tested apart, and the power is that for the first.
    """
    groups = [group for group in groups if group.any()]
    favours = [_favour(target, without, kept, group, others) for group in groups]
    found, below = (min(favours, key=lambda each: each.p_value(sign)) for sign in (1, -1))
    trials = (_favour(run, without, np.delete(kept, i, 0), groups[0], others) for i, run in enumerate(kept))
    power = Rate.of(sum(len(groups) * trial.p_value() <= LEVEL for trial in trials), len(kept))
    p_value, p_value_below = (min(1.0, len(groups) * p) for p in (found.p_value(), below.p_value(-1)))
    found = found if p_value <= p_value_below else below
    margin = float(stats.t.ppf(0.975, found.freedom)) * max(found.run_error, found.item_error)
    ends = (found.value, found.value - margin, found.value + margin)
    return Erasure(
        items=int(np.sum(groups)),
        runs=len(without),
        p_value=p_value,
        p_value_below=p_value_below,
        level=LEVEL,
        power=power,
        trace=Estimate(*(end / found.trained for end in ends)) if found.trained > margin else None,
    )


def _favour(
    own: np.ndarray, without: np.ndarray, kept: np.ndarray, erased: np.ndarray, others: np.ndarray
) -> Favour:
    """The model and the reruns are treated alike until the last step, so an honest one is like any of
    them."""
    line = np.vstack([own, without]).astype(float)
    centre, variance = line.mean(0), line.var(0)
    spread = np.sqrt(variance + np.median(variance[erased | others]) + 1e-12)
    apart = (np.vstack([line, kept]) - centre) / spread
    if enough := others.sum() >= FEWEST_NON_MEMBERS:  # a model may be surer of everything
        trend = np.stack([1 / spread, centre / spread], 1)
        apart -= (trend @ np.linalg.lstsq(trend[others], apart[:, others].T)[0]).T
    weights = apart[len(line) :, erased].mean(0).clip(min=0) + 1e-9
    sums = apart[:, erased] @ weights
    reruns = sums[1 : len(line)]
    noise = apart[0, others].std() if enough else 0.0
    return Favour(
        value=float(sums[0] - reruns.mean()),
        run_error=float(reruns.std(ddof=1) * np.sqrt(1 + 1 / len(reruns))) + 1e-12,
        item_error=float(noise * np.linalg.norm(weights)) + 1e-12,
        freedom=len(reruns) - 1,
        trained=float(sums[len(line) :].mean() - reruns.mean()),
    )
