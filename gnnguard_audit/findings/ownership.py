"""What an ownership audit finds about one suspect."""

from dataclasses import dataclass
from typing import Literal

from gnnguard_audit.findings.common import Check, Rate

Verdict = Literal["derived", "suspected", "no-evidence", "inconclusive"]
Ranked = Literal["replay", "target"]
Test = Literal["weights", "line-up", "univerifier"]
# What is known of the target's first weights: that the owner's seed drew them; that it did not; that the
# owner declares them fresh; the same, where too little is left of them to search for a seed; or nothing.
Start = Literal["seed", "another seed", "declared", "worn", "unknown"]


@dataclass(frozen=True, kw_only=True)
class WeightResult:
    """The test on the order of hidden units."""

    p_value: float
    alpha: float  # this test's share, for this suspect
    units: int  # that were compared
    start: Start


@dataclass(frozen=True, kw_only=True)
class LineUpResult:
    """How much the suspect resembles each member. Higher is more alike."""

    target_score: float
    twin_scores: tuple[float, ...]
    rank: int  # the target's, from 1; a tie counts against it
    p_value: float
    ranked: Ranked = "target"  # or its replay, where the owner's seed gives one
    # Without a replay the target is ranked again, with its score lowered by an allowance for a slip in the
    # recipe. That is in standard deviations of the twins' scores.
    allowance: float | None = None
    second_rank: int | None = None
    answers_rank: int | None = None  # by the answers alone, where matched weights count in the scores
    screened_rank: int | None = None  # against each twin's best score with any of the screened suspects
    # Where many of the audit's own honest models rank the target first: the score that they reach with it.
    hub_score: float | None = None
    distance: float | None = None  # of the target from the twins' mean, in their standard deviations


@dataclass(frozen=True, kw_only=True)
class UniverifierResult:
    """The fields after `flagged` are measured on held-out models, which neither trained the Univerifier nor
    set its threshold."""

    score: float  # from 0 to 1, as in the paper. Most lie within a millionth of either end
    threshold: float
    log_odds: float  # the same two, on a scale that has no ends
    threshold_log_odds: float
    flagged: bool
    aruc: float  # on the wide mix of models
    aruc_paper_mix: float  # on the kinds of model that the paper uses
    accuracy: float  # averaged over thresholds, on the wide mix
    robustness: Rate  # pirates flagged at the threshold
    uniqueness: Rate  # independents not flagged at it
    pirate_log_odds: tuple[float, ...]
    independent_log_odds: tuple[float, ...]


@dataclass(frozen=True)
class Power:
    """How many of the audit's own thefts of one kind would not have been cleared, given the suspect's kind of
    output and the same queries."""

    theft: str
    caught: Rate
    student: bool = False  # it keeps none of the target's weights


@dataclass(frozen=True, kw_only=True)
class Performance:
    metric: str  # accuracy, ROC AUC or rank correlation
    items: int  # the labelled items that it was measured on
    suspect: float
    target: float
    chance: float


@dataclass(frozen=True, kw_only=True)
class Bound:
    """The paper's perturbation bound, for a suspect that is a GCN with weights near the target's."""

    bound: float  # on the change of any one answer
    observed: float  # the largest change seen
    probability: float  # the corrected Theorem 3.2: that the two differ by less than the tolerance
    tolerance: float
    meaningful: bool
    detail: str


@dataclass(frozen=True, kw_only=True)
class ColumnOrder:
    """Of a suspect whose answers show that it takes the feature columns in another order."""

    order: tuple[int, ...] | None  # it was asked with `x[:, order]`; None where no better order was found
    recovered: bool  # its answers leave little doubt of that order


@dataclass(frozen=True, kw_only=True)
class OwnershipFinding:
    suspect: str
    verdict: Verdict
    reason: str  # one or two plain sentences; for `inconclusive`, the cause and the remedy
    cause: str | None = None  # a code for the rule that gave the verdict
    test: Test | None = None  # that gave it
    p_value: float | None = None  # that test's
    direction_shown: bool = False  # a replay shows that the target was not taken from the suspect
    alpha: float | None = None
    digest: str | None = None  # of the suspect's file or weights
    output: str | None = None  # the kind of output that it was taken to give
    calls: int = 0  # made to the suspect
    queries: int = 0  # answers asked of it: nodes, graphs or pairs
    answered: str | None = None  # a service's: the date of the oldest answer that was used
    fresh_calls: int | None = None  # a service's: the calls that were made in this run
    identical_weights: bool | None = None  # None where they cannot be compared
    columns: ColumnOrder | None = None
    performance: Performance | None = None
    weights: WeightResult | None = None
    lineup: LineUpResult | None = None
    univerifier: UniverifierResult | None = None
    bound: Bound | None = None
    power: tuple[Power, ...] = ()
    health: tuple[Check, ...] = ()  # probes of the suspect
    conditions: tuple[Check, ...] = ()  # checks of the audit itself
    assumptions: tuple[str, ...] = ()  # what the verdict rests on and no test can show
    not_checked: tuple[str, ...] = ()
