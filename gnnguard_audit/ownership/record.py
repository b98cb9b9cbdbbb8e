"""All that a verdict is worked out from. An audit fills these from models; `gnnguard verify`, from a
bundle."""

from collections.abc import Callable
from dataclasses import dataclass

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.ownership import Bound
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.settings.recipe import Output
from gnnguard_audit.tasks.spaces import SPACES, Space

FINGERPRINT = "fingerprint"

# A named group of tensors, made when it is first asked for. Answers are [models, items, width] by probe.
#   target, twins-<start>-<stop>, background, trials, guesses, replay    those models' answers
#   search, declared    how strongly each guessable seed, and the declared one, shows in the target's weights
#   labels    of the labelled probes
#   sent      which items of each probe a suspect is asked
#   guard     the Univerifier and its held-out models' answers
Groups = Callable[[str], Tensors]


@dataclass(frozen=True)
class FixedSeed:
    """A seed that the recipe sets, and that gives all its runs the same first weights."""

    place: str
    value: int | None  # None for one that may be secret


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What is fixed before any suspect answers."""

    space: str  # a key of `SPACES`
    width: int
    alpha: float
    has_recipe: bool
    has_seed: bool
    guessable_seed: bool = False  # the declared one
    fixed_seed: FixedSeed | None = None
    has_guard: bool
    selected_from: int
    trial_kinds: tuple[str, ...]
    student_kinds: tuple[str, ...]  # those that keep none of the target's weights
    omissions: tuple[str, ...] = ()


def space_of(terms: Terms) -> Space:
    """Raises KeyError for an id that this release does not know."""
    return SPACES[terms.space](terms.width)


@dataclass(frozen=True, kw_only=True)
class Statement:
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
    identical_weights: bool | None = None
    like_weights: bool = False
    bound: Bound | None = None


@dataclass(frozen=True)
class Interview:
    statement: Statement
    answers: Tensors  # as it gave them, by probe
