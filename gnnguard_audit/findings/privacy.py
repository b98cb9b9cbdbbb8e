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

    @staticmethod
    def of(share: Rate) -> Estimate:
        return Estimate(share.rate, share.low, share.high)

    def worded(self, form: str) -> str:
        return f"{self.value:{form}} (95% interval {self.low:{form}} to {self.high:{form}})"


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
class Exposure:
    """The chosen attack within one group of candidates, such as those of the lowest degrees."""

    by: str
    auc: ClassFigure
    tpr_at_1pct_fpr: ClassFigure | None


@dataclass(frozen=True, kw_only=True)
class Membership:
    """The first three fields are those of `chosen`."""

    auc: float | None = None
    tpr_at_1pct_fpr: float | None = None
    tpr_at_01pct_fpr: float | None = None
    chosen: Attack | None = None  # picked without looking at how any attack does on the target
    attacks: tuple[Attack, ...] = ()
    control: Attack | None = None  # asks no model
    groups: tuple[Exposure, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Edges:
    """What the outputs give away of who is linked to whom. Every figure is an AUC."""

    auc: Estimate | None  # true edges that were in the graph, against true ones that were withheld
    # `recipe`: reruns trained without the withheld edges. `target`: it was only asked without them.
    basis: Literal["recipe", "target"]
    attack: str
    runs: int
    seen: int  # pairs of each kind, in one run
    withheld: int
    relation: str = ""  # of a typed graph: the one that leaks most, which the figures are of
    relations: tuple[str, ...] = ()  # all that were measured
    steps: int  # the edges between a pair's nodes: 1, or 2 where it shares a neighbour of another type
    outsider: Estimate  # link stealing from the target: true edges against other pairs
    control: Estimate | None  # the same from the features alone
    influence: Estimate | None  # of an attacker who can change a node's features
    probes: int  # the nodes that this attacker changes
    uses_edges: bool  # whether the target's answers change with the edges of a query
    doubt: str = ""  # why `auc` is missing, or may be too low


@dataclass(frozen=True, kw_only=True)
class Guesses:
    """How well an attack guessed the audit's coins, about one thing that a claim may protect."""

    protects: str
    canaries: int  # in all the runs that count
    runs: int
    made: int  # the surest guesses, as many as give the best bound
    correct: int
    flawless: int  # the guesses before the first wrong one
    bound: float  # on epsilon, for any mechanism
    gaussian_bound: float | None  # if its noise is Gaussian


@dataclass(frozen=True, kw_only=True)
class Epsilon:
    """Bounds are one-sided at 95%."""

    claim: float
    delta: float
    lower_bound: float
    gaussian: bool  # the claim says that the noise is Gaussian, and the bound assumes so
    highest_bound: float  # what an attack that never errs would have shown
    guesses: tuple[Guesses, ...]

    @property
    def refuted(self) -> bool:
        return self.lower_bound > self.claim


@dataclass(frozen=True, kw_only=True)
class Erasure:
    items: int
    trained: int = 0  # of them, those that the data still has in its training split
    left_out: int = 0  # validation items in the list
    runs: int  # of the recipe without the items, and as many with them
    p_value: float  # that a model which never saw them favours them as much as the target does
    p_value_below: float  # that it answers them as badly
    level: float
    power: Rate  # the reruns with the items that the same test catches
    # Where the target stands: 0 is a model that never saw the items, and 1 is one that trained on them.
    # None if the two do not differ.
    trace: Estimate | None

    @property
    def remembered(self) -> bool:
        return self.p_value <= self.level and not self.faint

    @property
    def faint(self) -> bool:
        """A trace so small is also left by an honest retraining that is not quite the declared one."""
        return self.p_value <= self.level and self.trace is not None and self.trace.value < 0.25

    @property
    def marked(self) -> bool:
        """Unlearning by gradient ascent can leave the items as easy to find as training on them did."""
        return self.p_value_below <= self.level and (self.trace is None or self.trace.high < -0.5)

    @property
    def powerful(self) -> bool:
        return self.power.rate >= 0.8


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
    edges: Edges | None = None
    epsilon: Epsilon | None = None
    erasure: Erasure | None = None
    explanations: Explanations | None = None
    mitigations: tuple[Mitigation, ...] = ()
    not_checked: tuple[str, ...] = ()
