"""The privacy audit of one target. Each check is run when it is first asked for, and only once."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd

from gnnguard_audit.case.case import Case
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Membership, Memorization, PrivacyFinding
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.privacy import classes, conditions, gates, membership, memorization, scores_file
from gnnguard_audit.privacy.attacks import LOSS
from gnnguard_audit.privacy.design import VIEWS, WITH_EDGES
from gnnguard_audit.privacy.disagreement import Disagreement
from gnnguard_audit.privacy.edges import leak
from gnnguard_audit.privacy.epsilon import claim
from gnnguard_audit.privacy.erasure import trace
from gnnguard_audit.privacy.explanations import explain
from gnnguard_audit.privacy.groups import exposures
from gnnguard_audit.privacy.mitigation import compare
from gnnguard_audit.privacy.references import pool_choices, protocol_choices
from gnnguard_audit.privacy.study import Study
from gnnguard_audit.settings.privacy import PrivacySettings


class PrivacyAudit:
    def __init__(self, case: Case, settings: PrivacySettings) -> None:
        self.case, self.settings = case, settings
        self.study = Study(case, settings)
        self._finding = PrivacyFinding(limits=settings.limited())
        self._checks: dict[str, Check] = {}

    def check(self, name: str) -> Check:
        """One of `settings.checks()`. Raises AuditError for a problem of the target, recipe or data."""
        runs: dict[str, Callable[[], Check]] = {
            "recipe": self._check_recipe,
            "memorization": self._check_memorization,
            "membership": self._check_membership,
            "edges": self._check_edges,
            "epsilon": self._check_epsilon,
            "erasure": self._check_erasure,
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
        if self._finding.membership.chosen and len(self.study.target.confidence) < len(VIEWS):
            gaps.append("Queries without edges: the target cannot answer them.")
        if self._finding.membership.chosen and self._finding.membership.tpr_at_01pct_fpr is None:
            gaps.append("True positives at 0.1% false positives: that needs 3,000 non-members.")
        if attack := self._finding.membership.chosen:
            attacked = {part.name for part in attack.auc_by_class}
            if left := [name for name in classes.classes_of(self.study.cohort) if name not in attacked]:
                fewest = classes.FEWEST_NON_MEMBERS
                gaps.append(
                    f"Attacks within {', '.join(left)}: that needs {fewest} non-members of the class."
                )
        gaps.append("Attackers who hold the weights, and attacks that infer features.")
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
        return scores_file.frame(self.study.cohort, columns, self._attack_scores[self._chosen])

    def planned(self) -> list[ModelJob]:
        """The runs of the recipe that the checks begin with."""
        study, settings, twins = self.study, self.settings, self.case.twins
        cohort = study.cohort
        if (references := study.references) is None or twins is None:
            return []
        choices = [*pool_choices(study.design, cohort, settings.models), *protocol_choices(study.design)]
        if settings.erased:
            choices += chain(*trace.choices(study.with_erased[1].design, settings.models))
        jobs = [
            *map(references.model, choices),
            *twins.numbered(1, conditions.TWINS + 1) * (not settings.erased),
        ]
        if not leak.obstacle(cohort):
            jobs += leak.reruns(references.recipe, study.design).values()
        if settings.epsilon is not None:
            jobs += [job for runs in claim.runs_of(references, settings).values() for job in runs.values()]
        return jobs

    def _check_recipe(self) -> Check:
        study = self.study
        self._finding = replace(self._finding, conditions=study.conditions, population=study.population)
        return gates.recipe(study.conditions, study.obstacle)

    def _check_memorization(self) -> Check:
        trust, applies, found = (
            self.check("recipe"),
            self.study.cohort.dataset.head.has_probability,
            Memorization(),
        )
        if applies and self.study.references and (pool := self.study.sound_pool):
            if trust.passed:
                found = memorization.of_recipe(pool, self.study.references.protocol(), self.study.cohort)
            else:
                found = memorization.of_target(
                    self.study.target.confidence[WITH_EDGES], pool, self.study.cohort
                )
        self._finding = replace(self._finding, memorization=found)
        return gates.memorization(found, self.study.population, self.settings, trust, applies)

    def _check_membership(self) -> Check:
        trust, found = self.check("recipe"), Membership()
        # Any attack would seem to fail on the wrong inputs, or where the non-members were trained on too.
        needed = (conditions.INPUTS, conditions.MASKS)
        if all(check.passed for check in self._finding.conditions if check.name in needed):
            found = membership.infer(self._attack_scores, self.study.cohort, self._chosen, self._rehearsal)
        if found.chosen:
            rates = found.tpr_at_1pct_fpr is not None
            found = replace(
                found, groups=exposures(self._attack_scores[self._chosen], self.study.cohort, rates)
            )
        self._finding = replace(self._finding, membership=found)
        return gates.membership(found, self.study.population, self.settings, trust)

    def _check_edges(self) -> Check:
        trust, study, found = self.check("recipe"), self.study, None
        if not (obstacle := leak.obstacle(study.cohort)):
            found = leak.measure(self.case, study.design, self.case.target.recipe if trust.passed else None)
        if of_links := study.cohort.membership.of_links:
            self.check("membership")
        self._finding = replace(self._finding, edges=found)
        attacks = self._finding.membership.attacks * of_links
        return gates.edges(found, self.settings.max_edge_auc, trust, obstacle, attacks)

    def _check_epsilon(self) -> Check:
        trust, references = self.check("recipe"), self.study.references
        # Whatever else is wrong, right guesses refute a claim. But a `train` that reads withheld labels
        # makes two changes of one coin.
        valid = any(check.passed for check in self.study.conditions if check.name == conditions.MASKS)
        found = claim.measure(references, self.settings) if references and valid else None
        self._finding = replace(self._finding, epsilon=found)
        return gates.epsilon(found, trust, self.settings.noise)

    def _check_erasure(self) -> Check:
        trust, study = self.check("recipe"), self.study
        found = trace.measure(*study.with_erased, self.settings.models) if study.sound_pool else None
        self._finding = replace(self._finding, erasure=found)
        return gates.erasure(found, trust, study.population.item)

    def _check_explanations(self) -> Check:
        scores = self._memorization_scores
        flags = scores.value > memorization.THRESHOLD if scores else None
        references = self.study.references if self.check("recipe").passed else None
        found = explain(
            self.case, self.study.design, references, flags, self._disagreement, self.settings.kernels
        )
        self._finding = replace(self._finding, explanations=found)
        if found.label_disagreement is None and not found.separations:
            return Check("explanations", None, " ".join(found.notes))
        return Check("explanations", True, "They are in the report. They explain a finding, and never fail.")

    def _check_mitigations(self) -> Check:
        trust = self.check("recipe")
        if self.study.references is None or not trust.passed:
            return Check("mitigations", trust.passed, trust.detail)
        found = compare(self.study.references, self.settings)
        self._finding = replace(self._finding, mitigations=found)
        tried = [
            f"Tried {row.name}." if row.auc else f"Did not try {row.name}. {row.detail}" for row in found[1:]
        ]
        return Check("mitigations", any(row.auc for row in found[1:]) or None, " ".join(tried))

    def _check_scores(self) -> Check:
        scores_file.write(self.scores(), self.case.folder / str(self.settings.scores))
        return Check("scores", True, f"Wrote {self.settings.scores}. It names the members: keep it private.")

    @cached_property
    def _memorization_scores(self) -> memorization.Scores | None:
        usable = self.check("recipe").passed and self.study.cohort.dataset.head.has_probability
        return memorization.scores(self.study.pool) if usable and self.study.pool else None

    @cached_property
    def _attack_scores(self) -> dict[membership.Key, np.ndarray]:
        return membership.attack_scores(self.study.target, self.study.sound_pool, self._rehearsal)

    @cached_property
    def _rehearsal(self) -> membership.Rehearsal | None:
        return membership.rehearse(pool) if (pool := self.study.sound_pool) else None

    @cached_property
    def _chosen(self) -> membership.Key:
        if self._rehearsal and self.check("recipe").passed:
            return self._rehearsal.key
        return LOSS, WITH_EDGES

    @cached_property
    def _disagreement(self) -> np.ndarray:
        [result] = self.case.pool.results([Disagreement(self.study.design)], "Comparing neighbours' labels")
        return result["scores"].numpy()
