"""The figures of the `epsilon` check."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.findings.privacy import Epsilon, Guesses
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.privacy import spillover
from gnnguard_audit.privacy.attacks import lira
from gnnguard_audit.privacy.design import WITH_EDGES
from gnnguard_audit.privacy.epsilon.bound import lower_bound
from gnnguard_audit.privacy.epsilon.games import GAMES, PRACTICE, Game, Play
from gnnguard_audit.privacy.outputs import Outputs
from gnnguard_audit.privacy.references import Answers, ReferenceRuns
from gnnguard_audit.privacy.similarity import Kernel, kernels
from gnnguard_audit.settings.privacy import PrivacySettings, Protected


def runs_of(references: ReferenceRuns, settings: PrivacySettings) -> dict[Protected, dict[Game, ModelJob]]:
    """For each thing that the claim may be about."""
    design, cohort = references.design, references.cohort
    if settings.protects and (why := GAMES[settings.protects].obstacle(cohort)):
        raise AuditError(
            "privacy.protects", f"'{settings.protects}' cannot be tested", f"{why} Remove that key."
        )
    names: tuple[Protected, ...] = (settings.protects,) if settings.protects else ("member", "label")
    return {
        name: {
            (game := GAMES[name](design, number)): references.recipe.job(
                derive_seed("privacy", design.seed, name, number), game
            )
            for number in range(max(settings.models, 2 * PRACTICE))
        }
        for name in names
        if not GAMES[name].obstacle(cohort)
    }


def measure(references: ReferenceRuns, settings: PrivacySettings) -> Epsilon:
    """A claim that does not say what it protects is true if it holds for either, so the lower bound
    counts."""
    assert settings.epsilon is not None
    gaussian, found = settings.noise == "gaussian", []
    for name, runs in runs_of(references, settings).items():
        results = references.pool.results(
            [Play(*run[::-1]) for run in runs.items()], "Training with canaries"
        )
        evidence = np.stack([result["scores"].numpy() for result in results])
        if not np.isfinite(evidence).all():
            cause = "a run of it with canaries gives answers that are not finite numbers"
            raise AuditError(
                "the recipe", cause, "Lower its learning rate, or check what `train` divides by."
            )
        coins = np.stack([game.coins(references.cohort).numpy() for game in runs])
        outputs, alike = None, list[Kernel]()
        if "outputs" in results[0]:
            outputs = Outputs.of(np.stack([result["outputs"].numpy() for result in results]))
            cohort = references.cohort
            alike = kernels(cohort.asked_graph.asking(cohort.labels.items[next(iter(runs)).canaries(cohort)]))
        found.append(
            scored(name, *guessed(evidence, coins, outputs, alike), len(runs) - PRACTICE, settings.delta)
        )
    perfect = np.ones(min(each.canaries for each in found), bool)
    return Epsilon(
        claim=settings.epsilon,
        delta=settings.delta,
        lower_bound=min((each.gaussian_bound or 0.0) if gaussian else each.bound for each in found),
        gaussian=gaussian,
        highest_bound=lower_bound(perfect, perfect, settings.delta, gaussian).epsilon,
        guesses=tuple(found),
    )


def guessed(
    evidence: np.ndarray, coins: np.ndarray, outputs: Outputs | None = None, alike: Sequence[Kernel] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each guess is right, from the surest: in the runs that count, and in those of practice.

    No guess sees a coin of a run that counts, or one of its own run.
    """
    unused = np.zeros((PRACTICE, 2))
    practice = Answers(coins[:PRACTICE], {WITH_EDGES: evidence[:PRACTICE]}, unused, unused, 2)
    rehearsed = np.stack(
        [lira(evidence[run], practice.without_round(run), WITH_EDGES) for run in range(PRACTICE)]
    )
    counted = lira(evidence[PRACTICE:], practice, WITH_EDGES)
    if outputs and alike:  # each canary's answer also moves with the others' coins
        practice = replace(practice, outputs={WITH_EDGES: outputs[:PRACTICE]}, kernels=alike)
        attack, rehearsed = spillover.fit(practice, WITH_EDGES, np.arange(PRACTICE), [rehearsed])
        counted = attack(outputs[PRACTICE:], [counted])

    def right(odds: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return ((odds > 0) == truth).flatten()[np.argsort(-np.abs(odds), axis=None, kind="stable")]

    return right(counted, coins[PRACTICE:]), right(rehearsed, coins[:PRACTICE])


def scored(protects: str, right: np.ndarray, practice: np.ndarray, runs: int, delta: float) -> Guesses:
    bound = lower_bound(right, practice, delta)
    return Guesses(
        protects=protects,
        canaries=len(right),
        runs=runs,
        made=bound.made,
        correct=bound.correct,
        flawless=int(np.append(right, False).argmin()),
        bound=bound.epsilon,
        gaussian_bound=lower_bound(right, practice, delta, gaussian=True).epsilon if delta else None,
    )
