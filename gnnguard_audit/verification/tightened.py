"""What a reader should know of findings that were made under an earlier format's rules."""

from gnnguard_audit.findings.report import Claims

_ACCUSATION = (
    "an accusation now varies only the owner's secret seed, ranks a replay from that seed or else ranks the"
    " target twice, needs data that `load` reproduces, and is never `derived` from a guessable start, even"
    " with `private_recipe`"
)
_CLEARANCE = (
    "`no-evidence` now needs the power to catch students as well as copies, and a fresh check that a"
    " service's kept answers are still its own"
)
_GATE = (
    "a privacy limit now has to hold for every attack and for the worst class that is large enough, and"
    " cannot leave membership out"
)


def tightened_rules(claims: Claims) -> str | None:
    if claims.format > 1:
        return None
    verdicts = {entry["verdict"] for entry in claims.ownership}
    privacy = claims.settings.get("privacy")
    limits = [v for key, v in privacy.items() if key.startswith("max_")] if isinstance(privacy, dict) else []
    applies = {
        _ACCUSATION: verdicts & {"derived", "suspected"},
        _CLEARANCE: "no-evidence" in verdicts,
        _GATE: any(limit is not None for limit in limits),
    }
    if not (rules := [rule for rule, found in applies.items() if found]):
        return None
    return (
        f"It was made under rules that have since been tightened: {'; '.join(rules)}. Run the audit again"
        " before relying on it."
    )
