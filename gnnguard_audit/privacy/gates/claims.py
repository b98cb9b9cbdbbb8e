"""The gates of two claims that an owner may make: an epsilon, and that some items were erased."""

from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Epsilon, Erasure, Estimate
from gnnguard_audit.findings.privacy_words import faint_trace
from gnnguard_audit.privacy.gates.trust import doubt, unchecked

# So many right guesses in a row show that only their number, and no noise, has kept the bound low.
FLAWLESS = 256


def epsilon(found: Epsilon | None, trust: Check, noise: str | None) -> Check:
    name = "epsilon"
    if found is None:
        return Check(name, False, f"{unchecked(name)} {doubt(trust)}")
    about, claim = " or ".join(each.protects for each in found.guesses), f"the claim of {found.claim:g}"
    detail = (
        f"For one {about}, the recipe's epsilon is at least {found.lower_bound:.2f} at delta "
        f"{found.delta:g}, "
        f"with 95% confidence{', if its noise is Gaussian' * found.gaussian}."
    )
    if found.refuted:
        remedy = "Check that the noise is on, and that the clipping and the accounting cover every step."
        if "edge" not in about:
            remedy += ' If the claim is about edges alone, set `protects = "edge"`.'
        return Check(name, False, f"{detail} That refutes {claim}. {remedy}")
    if why := doubt(trust):
        return Check(name, False, f"{detail} {unchecked(name)} {why}")
    gaussian = min(each.gaussian_bound or 0 for each in found.guesses)
    if noise is None and gaussian > found.claim and min(each.flawless for each in found.guesses) >= FLAWLESS:
        undecided = (
            f"But hundreds of the attack's surest guesses were all right, and with Gaussian noise the bound "
            f"would be {gaussian:.2f}, which refutes {claim}. Say which it is: "
            '`noise = "gaussian"` or `"other"`.'
        )
        return Check(name, False, f"{detail} {undecided}")
    if found.highest_bound <= found.claim:
        remedy = (
            'Raise `models`, or set `noise = "gaussian"` if that is so.'
            if noise is None
            else "Raise `models`."
        )
        reach = f"No attack on so many canaries could show more than {found.highest_bound:.2f}"
        return Check(name, None, f"{detail} {reach}, so {claim} was not tested. {remedy}")
    return Check(name, True, f"{detail} That does not refute {claim}. A low bound never proves a claim.")


def erasure(found: Erasure | None, trust: Check, item: str) -> Check:
    name = "erasure"
    if found is None:
        return Check(name, False, f"{unchecked('erased')} {doubt(trust)}")
    items, remedy = (
        f"The {found.items:,} erased {item}s",
        "Train the target again from the start, without them.",
    )
    if found.remembered:
        return Check(name, False, f"{items} still look like members (p = {found.p_value:.2g}). {remedy}")
    if found.faint:
        return Check(
            name, False if doubt(trust) else None, f"{faint_trace(found, item)} {doubt(trust)}".strip()
        )
    if found.marked:
        detail = f"{items} are answered far worse than if they had never been trained on"
        return Check(
            name, False, f"{detail} (p = {found.p_value_below:.2g}), which gives them away too. {remedy}"
        )
    detail = (
        f"{items} were not shown to look like members (p = {found.p_value:.2g}). Of {found.runs} reruns that "
        f"did train on them, the test catches {Estimate.of(found.power).worded('.0%')}."
    )
    if why := doubt(trust):
        return Check(name, False, f"{detail} {unchecked('erased')} {why}")
    if not found.powerful:
        return Check(name, None, f"{detail} That is too few to say that they were erased.")
    return Check(name, True, detail)
