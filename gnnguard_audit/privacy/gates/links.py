"""The gate of edges."""

from collections.abc import Sequence

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Attack, Edges
from gnnguard_audit.findings.privacy_words import edge_leak
from gnnguard_audit.privacy.gates.trust import doubt, holds, unchecked

NAME, KEY = "edges", "max_edge_auc"
OWN_FEATURES = (
    "The target's answers do not depend on the edges that it is asked on. If `load` computes its features "
    "from the graph, what they carry is not measured."
)


def edges(
    found: Edges | None, limit: float | None, trust: Check, obstacle: str, attacks: Sequence[Attack] = ()
) -> Check:
    """`attacks` are those on membership, where the members are edges. The limit holds for them too."""
    if found is None or found.auc is None:
        why = found.doubt if found else obstacle
        return Check(NAME, None, why) if limit is None else Check(NAME, False, f"{unchecked(KEY)} {why}")
    parts = [edge_leak(found), *[OWN_FEATURES] * (not found.uses_edges)]
    if limit is None:
        return Check(NAME, True, " ".join([*parts, found.doubt, "No limit is set."]).replace("  ", " "))
    worst, setting = max(attacks, key=lambda attack: attack.auc.high, default=None), f"`{KEY}` = {limit:g}"
    auc = found.auc
    if worst and worst.auc.high > max(auc.high, limit):
        auc = worst.auc
        parts.append(f"The membership attack ({worst.name}, {worst.query}) has AUC {auc.worded('.3f')}.")
    if auc.value >= limit:
        return Check(NAME, False, " ".join([*parts, f"That breaks {setting}."]))
    if auc.high >= limit:
        return Check(
            NAME, False, " ".join([*parts, f"The interval reaches {setting}, so it is not shown to hold."])
        )
    if found.doubt:
        return Check(NAME, False, " ".join([*parts, unchecked(KEY), found.doubt, doubt(trust)]).strip())
    return Check(NAME, True, " ".join([*parts, holds(KEY, limit)]))
