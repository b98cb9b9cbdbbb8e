"""Whether the reference models speak for the target, and what every gate says where they do not."""

from collections.abc import Sequence

from gnnguard_audit.findings.common import Check

NO_RECIPE = (
    "Memorization and the stronger attacks need the target's PyTorch weights and its recipe: `script`, "
    "`build` and `train`, or `architecture` and `training`."
)
NO_WITHHOLDING = (
    "So memorization, the stronger attacks and mitigations cannot be checked. They need `build` and `train`"
    " functions for it."
)
UNTRUSTED = "The `recipe` check failed, so the reference models do not speak for the target."


def recipe(conditions: Sequence[Check], obstacle: str = "") -> Check:
    if not conditions:
        return Check("recipe", None, obstacle or NO_RECIPE)
    failed = [check for check in conditions if not check.passed]
    return Check("recipe", not failed, " ".join(check.detail for check in failed or conditions))


def doubt(trust: Check) -> str:
    """Why no limit can pass, given the `recipe` check. Empty if one can."""
    return "" if trust.passed else (trust.detail or NO_RECIPE) if trust.passed is None else UNTRUSTED


def unchecked(key: str) -> str:
    return f"`{key}` cannot be checked, so it does not pass."


def holds(key: str, limit: float) -> str:
    return f"`{key}` = {limit:g} holds."
