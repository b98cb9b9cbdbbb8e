"""The jobs that try to guess the seed that the target began from."""

from dataclasses import dataclass, replace
from datetime import date

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.ownership.lineup.guessable import COMMONEST, USUAL, named_seeds, searched_seeds
from gnnguard_audit.ownership.lineup.seed_search import LooseSearch, Search, Template
from gnnguard_audit.pool.job import Job, ModelJob
from gnnguard_audit.pool.keys import codes_in
from gnnguard_audit.recipes.twins import FirstWeights
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.usual import usual_models
from gnnguard_audit.usercode.seeding import Seeding
from gnnguard_audit.usercode.sources import text_of

SEARCH_SPAN, SEEDS_A_JOB = 1 << 13, 1000
# A script may seed once and then train many models, so a seed that it names is followed this far.
NAMED_REACH, MOST_NAMED = 1 << 25, 8
# One step gives lazy layers their weights, and moves none.
UNTRAINED = Training(epochs=1, lr=1e-9)
BEGINNING = 25  # epochs


@dataclass(frozen=True)
class Reruns:
    """Runs from chosen seeds: of the recipe or, without one, of the target's model in the audit's own
    loop."""

    case: Case

    @property
    def guessed(self) -> list[ModelJob]:
        """The recipe with the commonest seeds in the secret's place. With no secret, also the run that
        follows on from any seed that `load` sets."""
        if (twins := self.case.twins) is None:
            return []
        jobs = [twins.from_seed(seed) for seed in COMMONEST]
        if twins.secret is None and twins.order.replay.fixed_by:
            jobs.append(twins.recipe.job(0, seeding=twins.order.replay))
        return jobs

    @property
    def begun(self) -> list[ModelJob]:
        """Short runs from all the usual and the named seeds, for a start that is only declared to be fresh.
        A unit's role is settled early."""
        usual = usual_models(self.case.dataset.task).training
        seeds = dict.fromkeys((*USUAL, *self._named[:MOST_NAMED])) if self.case.target.from_scratch else ()
        return [self._trained(seed, replace(usual, epochs=BEGINNING)) for seed in seeds if self._buildable]

    @property
    def declared(self) -> ModelJob | None:
        """From the owner's seed."""
        assert self.case.target.seed is not None
        if self.case.twins:
            return self.case.twins.replay
        return self._trained(self.case.target.seed) if self._buildable else None

    def built(self, seed: int) -> ModelJob:
        """As `build` leaves it, with any seed that it sets itself."""
        return self._trained(seed, UNTRAINED)

    def searches(self, weights: Tensors) -> list[Job]:
        """For guessable seeds, for any that `load` sets, and for those that the owner's files name.

        `weights` are the target's, for where nothing says how it was built.
        """
        target, others = self.case.target, searched_seeds(date.today().year)
        parts = [tuple(others[start : start + SEEDS_A_JOB]) for start in range(0, len(others), SEEDS_A_JOB)]
        kept = [order.replay.fixed_by.value for order in target.orders if order.replay.fixed_by]
        named = self._named
        # A recipe shows which generator draws the weights. A declaration does not.
        numpy = LooseSearch.in_numpy(weights, (*USUAL, *named)) if target.from_scratch else []
        if not self._buildable:
            thorough = LooseSearch.thorough(weights, list(weights), (*USUAL, *kept, *named))
            return [thorough, *numpy, *(LooseSearch.quick(weights, part) for part in parts)]
        return [
            Search(self._template, (*USUAL, *kept, *named[MOST_NAMED:])),
            *(Search(self._template, (seed,), reach=NAMED_REACH) for seed in named[:MOST_NAMED]),
            *(Search(self._template, part, SEARCH_SPAN) for part in parts),
            *numpy,
        ]

    @property
    def declared_search(self) -> Search:
        assert self.case.target.seed is not None
        return Search(self._template, (self.case.target.seed,))

    @property
    def _named(self) -> list[int]:
        codes = codes_in([self.case.target.recipe or self.case.target.existing])
        return sorted({seed for code in codes for file in code.files for seed in named_seeds(text_of(file))})

    @property
    def _buildable(self) -> bool:
        return self.case.target.existing is not None and not self.case.target.imitated

    @property
    def _template(self) -> Template:
        if twins := self.case.twins:
            return Template(FirstWeights(twins.spare), twins.spare, twins.spare_seed, twins.target)
        assert self.case.target.existing is not None
        seed = derive_seed("spare", self.case.seed)
        return Template(self.built(seed), self._trained(seed), seed, self.case.target.existing)

    def _trained(self, seed: int, training: Training | None = None) -> ModelJob:
        target = self.case.target
        assert target.existing is not None
        blueprint, training = (
            target.existing.blueprint,
            training or usual_models(self.case.dataset.task).training,
        )
        if isinstance(blueprint, Architecture):
            return Fit(blueprint, training, seed)
        return Fit(blueprint, training, seed, seeding=Seeding(secret=target.seed))
