"""The words that go with each rule of a verdict."""

from gnnguard_audit.findings.ownership import LineUpResult, WeightResult
from gnnguard_audit.ownership.judge import Numbers
from gnnguard_audit.ownership.record import FixedSettings

LIKE_WEIGHTS = (
    "Its answers do not point to the target, but its weights are very like the target's: one was made"
    " from the other, or both from one start. Check `preprocess` and `output` in the spec."
)
_EITHER_WAY = "One of the two models came from the other, and which came first is not shown."


def for_cause(cause: str, fixed: FixedSettings, numbers: Numbers) -> str:
    lineup = numbers.lineup
    standing = "There is no line-up, which needs the target's recipe as well as its weights."
    if lineup:
        members = len(lineup.twin_scores) + 1
        standing = (
            f"The target ranks {lineup.rank} of {members} in resemblance to it (p = {lineup.p_value:.3g})."
        )
    if cause in ("unit-order", "common-start"):
        assert numbers.weights is not None
        return _same_order(numbers.weights, cause == "unit-order", _direction(fixed, numbers))
    if cause == "matched-units":
        return (
            "It has the target's hidden units in another order, far more nearly than another run would. No"
            " p-value goes with that: a line-up of matched weights needs the recipe, and a `seed` or"
            " `from_scratch = true` under [target]."
        )
    if cause == "univerifier":
        return (
            "The Univerifier scores it above every independent model that set its threshold. That carries"
            f" no guarantee for other kinds of model. {standing}"
        )
    if cause == "cleared":
        cleared = "The Univerifier does not flag it."
        return (
            f"{standing} {cleared * bool(numbers.univerifier)}".strip() if lineup else f"{cleared} {standing}"
        )
    assert lineup is not None
    return _first_place(cause, lineup, fixed, _direction(fixed, numbers))


def reordered(order: tuple[int, ...]) -> str:
    moved = sum(column != place for place, column in enumerate(order))
    return f"It was asked with {moved:,} of the {len(order):,} feature columns reordered."


def _direction(fixed: FixedSettings, numbers: Numbers) -> str:
    if numbers.replayed:
        return "The owner's secret seed remakes the target, so the target came first."
    if fixed.registered and fixed.registered.dated:
        return (
            "One of the two models came from the other. A record shows that the target existed on"
            f" {fixed.registered.dated}, so it came first if the suspect is later than that."
        )
    return _EITHER_WAY


def _same_order(weights: WeightResult, secret: bool, direction: str) -> str:
    # A smaller figure would claim more than the assumptions can bear.
    chance = f"at most 1 time in {int(1 / max(weights.p_value, 1e-12) + 1e-6):,}"
    found = f"Its hidden units are in the target's order. Two random starts give that {chance}."
    if secret:
        return f"{found} {direction}"
    if weights.start == "worn":
        return (
            f"{found} But weight decay has left too little of the target's start to show that it came from no"
            " guessable seed. Declare its `seed` under [target], with its `build`."
        )
    return (
        f"{found} But nothing shows that the target's start was secret, and a public checkpoint is a common"
        " start too. Declare its `seed`, or `from_scratch = true`, under [target]."
    )


def _first_place(cause: str, lineup: LineUpResult, fixed: FixedSettings, direction: str) -> str:
    twins = (
        f"more than it does any of {len(lineup.twin_scores)} twins, trained in the same way from other seeds"
    )
    chance = f"at most {100 * lineup.p_value:.2g}% of the time"
    weights = " Its weights show that, once their units are matched, and its answers alone do not."
    weights *= (lineup.answers_rank or 1) > 1
    return {
        "replay-ranked": (
            f"The owner's secret seed remakes the target, and the suspect resembles that run {twins}. An"
            f" independent model does so by chance {chance}.{weights}"
        ),
        "ranked-twice": (
            f"It resembles the target {twins}, and by more than a slip in the declared recipe would explain."
            f" If the recipe is exact, an independent model does so by chance {chance}.{weights} {direction}"
        ),
        "ranked-once": (
            f"It resembles the target {twins}, but so narrowly that a slip in the declared recipe could"
            " explain it. A `seed` under [target] that replays the target would settle that."
        ),
        "budget": (
            f"It resembles the target {twins}, but the `budget` allows no more of them, and an independent"
            f" model does so by chance {chance}. "
            f"{fixed.stages[-1] - 1 - len(lineup.twin_scores)} more runs of the"
            " recipe would settle it."
        ),
        "screened": (
            f"It resembles the target {twins}, but among {fixed.screened} suspects one may well do so by"
            " chance: another suspect resembles a twin as much."
        ),
        "hub": (
            f"It resembles the target {twins}, but so do unusually many of the audit's own honest models, and"
            " some of those resemble it as much."
        ),
    }[cause]
