"""What a privacy audit finds. These are aggregates only: a list of memorized items is a list of members."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gnnguard_audit.findings.common import Check, Rate


@dataclass(frozen=True)
class Estimate:
    """A value and its two-sided 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ClassFigure:
    """A rate or an AUC within one class."""

    name: str
    members: int
    size: int  # of its sample: the members or, under an attack, the non-members if they are fewer
    estimate: Estimate
    least: float  # a lower bound that holds for all classes and attacks at once


def worst(classes: Sequence[ClassFigure]) -> ClassFigure | None:
    """By the lower bound, so that a small class is not the worst by luck."""
    return max(classes, key=lambda part: (part.least, part.estimate.low), default=None)


@dataclass(frozen=True, kw_only=True)
class Population:
    """Who is audited, and how the balanced pool's training sets compare with the target's."""

    kind: str  # of membership: label, node, edge, graph or pair
    item: str  # what the report calls one
    meaning: str  # what it is to be a member
    members: int
    non_members: int
    inputs_changed: bool = False  # `train` changes the features or edges, and the queries follow it
    pool_models: int = 0
    pool_models_in: int = 0  # of them, those that trained on any one item
    pool_training_size: int = 0

    @property
    def pool_is_larger(self) -> bool:
        return self.pool_training_size > 1.1 * self.members


@dataclass(frozen=True)
class Group:
    by: str
    name: str
    memorized: Rate


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """The f and g protocol of Jamadandi et al., which scores a quarter of the members."""

    memorized: Rate
    noise_floor: Rate | None  # on non-members, which neither f nor g trained on
    runs: int  # of each


@dataclass(frozen=True, kw_only=True)
class Memorization:
    rate: float | None = None
    memorized: Rate | None = None  # `rate`, with its sample size and interval
    noise_floor: Rate | None = None  # the same rate where no model trained on the item
    # `target`: the recipe does not describe the target, whose own answers stand in for the models that
    # trained on an item.
    basis: Literal["recipe", "target"] | None = None
    histogram: tuple[int, ...] = ()  # of the members' scores, in equal bins from -1 to 1
    floor_histogram: tuple[int, ...] = ()
    groups: tuple[Group, ...] = ()
    classes: tuple[ClassFigure, ...] = ()
    protocol: Protocol | None = None

    @property
    def worst_class(self) -> ClassFigure | None:
        return worst(self.classes)


@dataclass(frozen=True, kw_only=True)
class Attack:
    """True-positive rates are None where there are too few non-members to place the threshold."""

    name: str
    query: str
    auc: Estimate
    tpr_at_1pct_fpr: Estimate | None
    tpr_at_01pct_fpr: Estimate | None
    roc: tuple[tuple[float, float], ...]  # false- and true-positive rates
    auc_by_class: tuple[ClassFigure, ...] = ()
    tpr_by_class: tuple[ClassFigure, ...] = ()  # at 1% false positives

    @property
    def worst_class(self) -> ClassFigure | None:
        """By the true-positive rate, if there is one."""
        return worst(self.tpr_by_class or self.auc_by_class)


@dataclass(frozen=True, kw_only=True)
class Membership:
    """The first three fields are those of `chosen`."""

    auc: float | None = None
    tpr_at_1pct_fpr: float | None = None
    tpr_at_01pct_fpr: float | None = None
    chosen: Attack | None = None  # picked without looking at how any attack does on the target
    attacks: tuple[Attack, ...] = ()
    control: Attack | None = None  # asks no model


@dataclass(frozen=True, kw_only=True)
class Separation:
    """Whether a trait tells the memorized members from the others."""

    trait: str
    memorized: int
    others: int
    mean_memorized: float
    mean_others: float
    auc: Estimate  # above 0.5: higher among the memorized
    p_value: float  # Mann-Whitney, two-sided
    direction: Literal["higher", "lower", "none"]


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """Of the empirical NTK, after a number of optimizer steps. `step` is None for the finished model."""

    step: int | None
    target: float
    graph: float | None  # with the plain adjacency matrix, as on the poster
    graph_centred: float | None  # centred, with a power of the normalised one, as in the authors' code


@dataclass(frozen=True, kw_only=True)
class Explanations:
    homophily: float | None = None  # of all edges between labelled nodes, the share inside one class
    label_disagreement: float | None = None  # the members' mean
    separations: tuple[Separation, ...] = ()
    alignments: tuple[Alignment, ...] = ()
    kernel_items: int = 0
    notes: tuple[str, ...] = ()  # what was left out, and why


@dataclass(frozen=True, kw_only=True)
class Mitigation:
    """One recipe, measured on its own pool. With no figures, `detail` says why it was not tried."""

    name: str
    detail: str
    metric: str | None = None
    performance: Estimate | None = None
    memorized: Rate | None = None
    auc: Estimate | None = None
    tpr_at_1pct_fpr: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class PrivacyFinding:
    population: Population | None = None
    checks: tuple[Check, ...] = ()  # one for each test that has run
    limits: tuple[str, ...] = ()  # the checks on which a limit is set
    conditions: tuple[Check, ...] = ()  # whether the pool can speak for the target
    memorization: Memorization = field(default_factory=Memorization)
    membership: Membership = field(default_factory=Membership)
    explanations: Explanations | None = None
    mitigations: tuple[Mitigation, ...] = ()
    not_checked: tuple[str, ...] = ()
