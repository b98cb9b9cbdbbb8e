"""Findings written by hand, for the tests of what shows them."""

import random

from gnnguard_audit.findings.common import Check, Rate
from gnnguard_audit.findings.ownership import (
    Bound,
    LineUpResult,
    OwnershipFinding,
    Performance,
    Power,
    UniverifierResult,
)
from gnnguard_audit.findings.report import Report


def finding(name="vendor", verdict="derived", twins=99, distance=6.0, **changes):
    rng, held_out, stolen = random.Random(name), random.Random(0), verdict == "derived"
    detector = UniverifierResult(
        score=0.97 if stolen else 0.1,
        threshold=0.8,
        log_odds=3.5 if stolen else -2.2,
        threshold_log_odds=1.4,
        flagged=stolen,
        aruc=0.9,
        aruc_paper_mix=0.95,
        accuracy=0.9,
        robustness=Rate.of(38, 40),
        uniqueness=Rate.of(39, 40),
        pirate_log_odds=tuple(held_out.gauss(6, 3) for _ in range(40)),
        independent_log_odds=tuple(held_out.gauss(-6, 3) for _ in range(40)),
    )
    scores = tuple(rng.gauss(0, 1) for _ in range(twins))
    fields = {
        "reason": "The reason for this verdict, in a sentence of ordinary length.",
        "p_value": 0.01 if stolen else 0.5,
        "alpha": 0.01,
        "digest": f"{rng.getrandbits(256):064x}",
        "output": "logits",
        "calls": 12,
        "queries": 9000,
        "identical_weights": False,
        "performance": Performance(metric="accuracy", items=500, suspect=0.8, target=0.81, chance=0.2),
        "lineup": LineUpResult(
            target_score=6.0 * stolen,
            twin_scores=scores,
            distance=distance * stolen,
            rank=1 if stolen else 50,
            p_value=0.01 if stolen else 0.5,
        ),
        "univerifier": detector,
        "bound": Bound(
            bound=3, observed=1, probability=0.4, tolerance=0.1, meaningful=True, detail="It holds."
        ),
        "power": tuple(Power(f"theft of kind {kind}", Rate.of(3, 4)) for kind in range(16)),
        "health": tuple(Check(f"probe {n}", True, "It answered as a model should.") for n in range(6)),
        "conditions": (
            Check("recipe", True, "The target is like its twins."),
            Check("replay", None, "No seed."),
        ),
        "assumptions": ("The target was not picked for its likeness to the suspect.",),
        "not_checked": ("Which of the two came first.",),
    }
    return OwnershipFinding(suspect=name, verdict=verdict, **fields | changes)


def report(*findings, **changes):
    fields = {
        "name": "case",
        "task": "node-classification",
        "created": "2027-01-01 00:00:00 UTC",
        "expected": {finding.suspect: None for finding in findings},
        "hashes": {"target": "a" * 64, "data": "b" * 64, "settings": "c" * 64},
        "settings": {"seed": 0, "ownership": {"alpha": 0.01, "queries": None}},
        "versions": {"torch": "2.13.0"},
    }
    return Report(ownership=findings, **fields | changes)
