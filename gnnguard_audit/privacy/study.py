"""What the privacy checks share. Each part is worked out when it is first needed, and only once."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Population
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.privacy import conditions, gates
from gnnguard_audit.privacy.design import Choice, Cohort, Design
from gnnguard_audit.privacy.erasure.request import erased_numbers
from gnnguard_audit.privacy.references import Answers, ReferenceRuns
from gnnguard_audit.privacy.target import TargetAnswers, examine_target
from gnnguard_audit.recipes.inputs import inputs_of
from gnnguard_audit.recipes.script.withholding import obstacle_to
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.tasks.membership import get_membership


class Study:
    def __init__(self, case: Case, settings: PrivacySettings) -> None:
        self.case, self.settings = case, settings

    @cached_property
    def obstacle(self) -> str:
        """Why the recipe cannot be run on other training sets, if it cannot."""
        if (recipe := self.case.target.recipe) is None:
            return ""
        why = obstacle_to(self.case.pool, recipe.job(0, Choice(self._as_loaded, "pool", 0)))
        return why and f"{why} {gates.NO_WITHHOLDING}"

    @cached_property
    def design(self) -> Design:
        design, recipe = self._as_loaded, self.case.target.recipe
        if recipe is None or self.obstacle:
            return design
        first, second = (recipe.job(part, Choice(design, "pool", 0, part)) for part in (0, 1))
        return replace(design, inputs=inputs_of(self.case.pool, first, second))

    @cached_property
    def cohort(self) -> Cohort:
        return self.design.cohort(self.case.pool.dataset)

    @cached_property
    def target(self) -> TargetAnswers:
        return examine_target(self.case, self.cohort)

    @cached_property
    def references(self) -> ReferenceRuns | None:
        if (recipe := self.case.target.recipe) is None or self.obstacle:
            return None
        return ReferenceRuns(self.case.pool, recipe, self.design, tuple(self.target.confidence))

    @cached_property
    def with_erased(self) -> tuple[TargetAnswers, ReferenceRuns]:
        """The target's answers and the references, where the erased items are candidates too."""
        assert self.references is not None
        references = replace(self.references, design=replace(self.design, asks_erased=True))
        return examine_target(self.case, references.cohort), references

    @cached_property
    def pool(self) -> Answers | None:
        return self.references.balanced(self.settings.models) if self.references else None

    @cached_property
    def conditions(self) -> tuple[Check, ...]:
        if not (self.references and self.pool and self.case.twins):
            return ()
        found = (
            conditions.feeds_data(self.references, edges=self.settings.protects != "edge"),
            conditions.respects_masks(self.pool),
            conditions.uses_data(self.pool, self.references),
        )
        return (*found, self._likeness()) if all(check.passed for check in found) else found

    @property
    def sound_pool(self) -> Answers | None:
        """The pool, if its models trained on just what they were given."""
        sound = all(check.passed for check in self.conditions if check.name != conditions.LIKENESS)
        return self.pool if sound else None

    @cached_property
    def population(self) -> Population:
        kind, members, pool = self.cohort.membership, int(self.cohort.member.sum()), self.pool
        return Population(
            kind=kind.kind,
            item=kind.item,
            meaning=kind.meaning,
            members=members,
            non_members=len(self.cohort) - members,
            inputs_changed=bool(self.design.inputs),
            pool_models=len(pool) if pool else 0,
            pool_models_in=len(pool) // pool.parts if pool else 0,
            pool_training_size=len(self.cohort) // pool.parts if pool else 0,
        )

    @cached_property
    def _as_loaded(self) -> Design:
        design, dataset = Design(self.settings.membership, self.case.seed), self.case.pool.dataset
        if not self.settings.erased:
            return design
        path = self.case.folder / self.settings.erased
        design = replace(design, erased=erased_numbers(path, dataset, get_membership(dataset, design.kind)))
        if not design.erased_items(dataset):
            raise AuditError(path, "it names validation items alone", "Name those that were trained on.")
        return design

    def _likeness(self) -> Check:
        """A target may have been trained without its erased items or with them. The `erasure` check says
        which."""
        assert self.references is not None
        twins = self.case.twins
        assert twins is not None
        if not self.design.erased:
            return conditions.fits_recipe(
                self.target, self.references, lambda count: twins.numbered(1, count + 1)
            )
        target, references = self.with_erased

        def fits(plan: Literal["twin", "unerased"]) -> Check:
            def runs(count: int) -> list[ModelJob]:
                return [references.model(Choice(references.design, plan, i)) for i in range(count)]

            return conditions.fits_recipe(target, references, runs)

        without = fits("twin")
        return without if without.passed or not (kept := fits("unerased")).passed else kept
