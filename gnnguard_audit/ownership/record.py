"""All that a verdict is worked out from. An audit fills these from models; `gnnguard verify`, from a
bundle."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from gnnguard_audit.core.heads import HEADS, Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.evidence import Registered
from gnnguard_audit.findings.ownership import Bound, ColumnOrder, Ranked, Start
from gnnguard_audit.ownership.lineup import ranks

FINGERPRINT = "fingerprint"
ORDER = "order"  # begins the names of the weight test's tables, among a suspect's answers


class Recorded(StrEnum):
    """A set of tensors that is made when it is first asked for. Answers are [models, items, width] by probe.

    The values are names in a bundle, so they never change.
    """

    TARGET = "target"
    REPLAY = "replay"
    BACKGROUND = "background"  # the independents' answers
    TRIALS = "trials"  # those of the thefts that power is measured on
    EMBEDDINGS = "embeddings"  # the last hidden layers of the target and of those thefts
    HONEST_EMBEDDINGS = "honest-embeddings"  # and those of the independents
    GUESSES = "guesses"  # the answers of runs from guessable seeds
    SEARCH = "search"  # how strongly any guessable seed shows in the target's weights
    DECLARED = "declared"  # how strongly the declared seed does
    LABELS = "labels"  # of the labelled probes
    SENT = "sent"  # which items of each probe a suspect is asked
    UNIVERIFIER = "guard"  # with its held-out models' answers


@dataclass(frozen=True)
class TwinRange:
    """The answers of twins `start` to `stop` - 1."""

    start: int
    stop: int

    def __str__(self) -> str:
        return f"twins-{self.start}-{self.stop}"


@dataclass(frozen=True)
class LaterTwins:
    """The answers on the fingerprint of twins `start` to `stop` - 1, which its Univerifier has not seen."""

    start: int
    stop: int

    def __str__(self) -> str:
        return f"later-twins-{self.start}-{self.stop}"


@dataclass(frozen=True)
class Layers:
    """The last hidden layers of a line-up's members."""

    first: Ranked
    size: int

    def __str__(self) -> str:
        return f"layers-{self.first}-{self.size}"


@dataclass(frozen=True)
class Matched:
    """How like some weights each member's are, once their units are matched."""

    weights: str  # their hash
    first: Ranked
    size: int

    def __str__(self) -> str:
        return f"matched-{self.weights[:32]}-{self.first}-{self.size}"


def serves(group: str, weights: str | None) -> bool:
    """Whether the group of that name may bear on a suspect with those weights, and not on another alone."""
    return not group.startswith("matched-") or (weights is not None and f"-{weights[:32]}-" in group)


Group = Recorded | TwinRange | LaterTwins | Layers | Matched
Groups = Callable[[Group], Tensors]


@dataclass(frozen=True)
class FixedSeed:
    """A seed that the recipe sets, and that gives all its runs the same first weights."""

    place: str
    value: int | None  # None for one that may be secret


@dataclass(frozen=True, kw_only=True)
class FixedSettings:
    """What is fixed before any suspect answers."""

    head: str  # a key of `HEADS`
    width: int
    alpha: float
    has_recipe: bool
    has_seed: bool
    from_scratch: bool = False
    guessable_seed: bool = False  # the declared one
    fixed_seed: FixedSeed | None = None
    has_fingerprint: bool
    selected_from: int
    early_stage: bool = False  # a few twins are tried first
    most_twins: int | None = None  # that the budget allows
    screened: int = 0  # how many suspects `alpha` holds for together
    registered: Registered | None = None
    trial_kinds: tuple[str, ...]
    student_kinds: tuple[str, ...]  # those that keep none of the target's weights
    omissions: tuple[str, ...] = ()

    @property
    def stages(self) -> list[int]:
        return ranks.stages(self.alpha, self.selected_from, self.early_stage)

    @property
    def sizes(self) -> list[int]:
        return ranks.within(self.stages, self.most_twins)


def head_of(fixed: FixedSettings) -> Head:
    """Raises KeyError for an id that this release does not know."""
    return HEADS[fixed.head](fixed.width)


@dataclass(frozen=True, kw_only=True)
class SuspectFacts:
    """What is known of a suspect beside its answers."""

    name: str
    digest: str | None = None
    output: Output | None = None
    calls: int = 0
    queries: int = 0
    answered: str | None = None
    fresh_calls: int | None = None
    failures: tuple[tuple[str, str], ...] = ()  # each probe that it did not answer, and why
    health: tuple[Check, ...] = ()
    columns: ColumnOrder | None = None
    has_weights: bool = False
    identical_weights: bool | None = None
    like_weights: bool = False
    matched_weights: bool = False  # it has the target's units, in some order
    weights: str | None = None  # their hash, where they can be held against the target's units
    start: Start | None = None
    bound: Bound | None = None


@dataclass(frozen=True)
class SuspectAnswers:
    facts: SuspectFacts
    answers: Tensors  # as it gave them, by probe; and the tables of the weight test
