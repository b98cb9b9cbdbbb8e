"""The privacy audit of one target. Each part is worked out when it is first needed, and only once."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from gnnguard_audit.case.case import Case
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Membership, Memorization, Population, PrivacyFinding
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.privacy import classes, conditions, gates, membership, memorization, scores_file
from gnnguard_audit.privacy.attacks import LOSS
from gnnguard_audit.privacy.design import VIEWS, WITH_EDGES, Choice, Cohort, Design
from gnnguard_audit.privacy.disagreement import Disagreement
from gnnguard_audit.privacy.explanations import explain
from gnnguard_audit.privacy.mitigation import compare
from gnnguard_audit.privacy.references import Answers, ReferenceRuns, pool_choices, protocol_choices
from gnnguard_audit.privacy.target import TargetAnswers, examine_target
from gnnguard_audit.recipes.inputs import inputs_of
from gnnguard_audit.recipes.script.withholding import obstacle_to
from gnnguard_audit.settings.privacy import PrivacySettings


class PrivacyAudit:
    def __init__(self, case: Case, settings: PrivacySettings) -> None:
        self.case, self.settings = case, settings
        self._finding = PrivacyFinding(limits=settings.limited())
        self._checks: dict[str, Check] = {}

    def check(self, name: str) -> Check:
        """One of `settings.checks()`. Raises AuditError for a problem of the target, recipe or data."""
        runs: dict[str, Callable[[], Check]] = {
            "recipe": self._check_recipe,
            "memorization": self._check_memorization,
            "membership": self._check_membership,
            "explanations": self._check_explanations,
            "mitigations": self._check_mitigations,
            "scores": self._check_scores,
        }
        if name not in self.settings.checks():
            raise ValueError(
                f"'{name}' is not one of this audit's checks: {', '.join(self.settings.checks())}"
            )
        if name not in self._checks:
            self._checks[name] = runs[name]()
        return self._checks[name]

    def finding(self) -> PrivacyFinding:
        """All that has been worked out so far."""
        names = self.settings.checks()
        checks = tuple(self._checks[name] for name in names if name in self._checks)
        gaps = [check.detail for check in checks if check.passed is None]
        if self._finding.membership.chosen and len(self._target.confidence) < len(VIEWS):
            gaps.append("Queries without edges: the target cannot answer them.")
        if self._finding.membership.chosen and self._finding.membership.tpr_at_01pct_fpr is None:
            gaps.append("True positives at 0.1% false positives: that needs 3,000 non-members.")
        if attack := self._finding.membership.chosen:
            attacked = {part.name for part in attack.auc_by_class}
            if left := [name for name in classes.classes_of(self._cohort) if name not in attacked]:
                fewest = classes.FEWEST_NON_MEMBERS
                gaps.append(
                    f"Attacks within {', '.join(left)}: that needs {fewest} non-members of the class."
                )
        gaps.append("Attackers who hold the weights, and attacks that infer features or rebuild the graph.")
        return replace(self._finding, checks=checks, not_checked=tuple(dict.fromkeys(gaps)))

    def scores(self) -> pd.DataFrame:
        """One row a candidate. It names the members: keep it as private as the training data."""
        columns = {}
        if scores := self._memorization_scores:
            columns = {
                "memorization": scores.value,
                "memorization_low": scores.low,
                "memorization_high": scores.high,
                "memorized": scores.value > memorization.THRESHOLD,
            }
        if len(self._disagreement):
            columns["label_disagreement"] = self._disagreement
        return scores_file.frame(self._cohort, columns, self._attack_scores[self._chosen])

    def planned(self) -> list[ModelJob]:
        """The runs of the recipe that the checks begin with."""
        cohort, twins = self._cohort, self.case.twins
        if (references := self._references) is None or twins is None:
            return []
        choices = [*pool_choices(self._design, cohort, self.settings.models), *protocol_choices(self._design)]
        return [*map(references.model, choices), *twins.numbered(1, conditions.TWINS + 1)]

    @cached_property
    def obstacle(self) -> str:
        """Why the recipe cannot be run on other training sets, if it cannot."""
        if (recipe := self.case.target.recipe) is None:
            return ""
        trial = Choice(Design(self.settings.membership, self.case.seed), "pool", 0)
        why = obstacle_to(self.case.pool, recipe.job(0, trial))
        return why and f"{why} {gates.NO_WITHHOLDING}"

    def _check_recipe(self) -> Check:
        found: tuple[Check, ...] = ()
        if self._references and self._pool and self.case.twins:
            found = (
                conditions.feeds_data(self._references),
                conditions.respects_masks(self._pool),
                conditions.uses_data(self._pool, self._references),
            )
            if all(check.passed for check in found):
                found += (conditions.fits_recipe(self._target, self._references, self.case.twins),)
        self._finding = replace(self._finding, population=self._population, conditions=found)
        return gates.recipe(found, self.obstacle)

    def _check_memorization(self) -> Check:
        trust, applies, found = (
            self.check("recipe"),
            self._cohort.dataset.head.has_probability,
            Memorization(),
        )
        if applies and self._references and (pool := self._sound_pool):
            if trust.passed:
                found = memorization.of_recipe(pool, self._references.protocol(), self._cohort)
            else:
                found = memorization.of_target(self._target.confidence[WITH_EDGES], pool, self._cohort)
        self._finding = replace(self._finding, memorization=found)
        return gates.memorization(found, self._population, self.settings, trust, applies)

    def _check_membership(self) -> Check:
        trust, found = self.check("recipe"), Membership()
        # Any attack would seem to fail on the wrong inputs, or where the non-members were trained on too.
        needed = (conditions.INPUTS, conditions.MASKS)
        if all(check.passed for check in self._finding.conditions if check.name in needed):
            found = membership.infer(self._attack_scores, self._cohort, self._chosen)
        self._finding = replace(self._finding, membership=found)
        return gates.membership(found, self._population, self.settings, trust)

    def _check_explanations(self) -> Check:
        scores = self._memorization_scores
        flags = scores.value > memorization.THRESHOLD if scores else None
        references = self._references if self.check("recipe").passed else None
        found = explain(self.case, self._design, references, flags, self._disagreement, self.settings.kernels)
        self._finding = replace(self._finding, explanations=found)
        if found.label_disagreement is None and not found.separations:
            return Check("explanations", None, " ".join(found.notes))
        return Check("explanations", True, "They are in the report. They explain a finding, and never fail.")

    def _check_mitigations(self) -> Check:
        trust = self.check("recipe")
        if self._references is None or not trust.passed:
            return Check("mitigations", trust.passed, trust.detail)
        found = compare(self._references, self.settings)
        self._finding = replace(self._finding, mitigations=found)
        tried = [
            f"Tried {row.name}." if row.auc else f"Did not try {row.name}. {row.detail}" for row in found[1:]
        ]
        return Check("mitigations", any(row.auc for row in found[1:]) or None, " ".join(tried))

    def _check_scores(self) -> Check:
        scores_file.write(self.scores(), self.case.folder / str(self.settings.scores))
        return Check("scores", True, f"Wrote {self.settings.scores}. It names the members: keep it private.")

    @cached_property
    def _design(self) -> Design:
        design, recipe = Design(self.settings.membership, self.case.seed), self.case.target.recipe
        if recipe is None or self.obstacle:
            return design
        first, second = (recipe.job(part, Choice(design, "pool", 0, part)) for part in (0, 1))
        return replace(design, inputs=inputs_of(self.case.pool, first, second))

    @cached_property
    def _cohort(self) -> Cohort:
        return self._design.cohort(self.case.pool.dataset)

    @cached_property
    def _target(self) -> TargetAnswers:
        return examine_target(self.case, self._cohort)

    @cached_property
    def _references(self) -> ReferenceRuns | None:
        if (recipe := self.case.target.recipe) is None or self.obstacle:
            return None
        return ReferenceRuns(self.case.pool, recipe, self._design, tuple(self._target.confidence))

    @cached_property
    def _pool(self) -> Answers | None:
        return self._references.balanced(self.settings.models) if self._references else None

    @property
    def _sound_pool(self) -> Answers | None:
        """The pool, if its models trained on just what they were given."""
        self.check("recipe")
        sound = all(check.passed for check in self._finding.conditions if check.name != conditions.LIKENESS)
        return self._pool if sound else None

    @cached_property
    def _population(self) -> Population:
        kind, members, pool = self._cohort.membership, int(self._cohort.member.sum()), self._pool
        return Population(
            kind=kind.kind,
            item=kind.item,
            meaning=kind.meaning,
            members=members,
            non_members=len(self._cohort) - members,
            inputs_changed=bool(self._design.inputs),
            pool_models=len(pool) if pool else 0,
            pool_models_in=len(pool) // pool.parts if pool else 0,
            pool_training_size=len(self._cohort) // pool.parts if pool else 0,
        )

    @cached_property
    def _memorization_scores(self) -> memorization.Scores | None:
        usable = self.check("recipe").passed and self._cohort.dataset.head.has_probability
        return memorization.scores(self._pool) if usable and self._pool else None

    @cached_property
    def _attack_scores(self) -> dict[membership.Key, np.ndarray]:
        return membership.attack_scores(self._target, self._sound_pool)

    @cached_property
    def _chosen(self) -> membership.Key:
        if self._pool and self.check("recipe").passed:
            return membership.rehearse(self._pool).key
        return LOSS, WITH_EDGES

    @cached_property
    def _disagreement(self) -> np.ndarray:
        [result] = self.case.pool.results([Disagreement(self._design)], "Comparing neighbours' labels")
        return result["scores"].numpy()
