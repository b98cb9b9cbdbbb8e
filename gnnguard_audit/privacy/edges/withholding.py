"""Runs of the recipe that lack some true edges, and how alike they find the two ends of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.recent import recent
from gnnguard_audit.core.sampling import LARGE_GRAPH_ITEMS, is_large, within_reach
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.privacy.design import Cohort, Design
from gnnguard_audit.recipes.inputs import Inputs
from gnnguard_audit.tasks.membership.ties import Ties, without_pairs

SHARE = 0.1  # of the edges. Withholding more would give each of the others more weight than it has
MOST_PAIRS = 8192  # of each kind

Asker = Callable[[Query], Tensor]


@recent
def ties_of(cohort: Cohort) -> Ties | None:
    return cohort.membership.ties(cohort.dataset, cohort.labels[cohort.member], generator("ties"))


def most_pairs(graph: Query) -> int:
    return LARGE_GRAPH_ITEMS // 4 if is_large(graph) else MOST_PAIRS


def likeness(ask: Asker, ties: Ties, graph: Query, pairs: Tensor) -> Tensor:
    """[pairs, measures]. Each item is asked once."""
    items, places = ties.items(pairs).unique(dim=0, return_inverse=True)
    return ties.likeness(ask(within_reach(graph.asking(items))).cpu()[places])


def trained_without(cohort: Cohort, keys: Tensor, name: object) -> Dataset:
    """The target's own training data, less the edges of these keys."""
    selection = cohort.without_erased(cohort.selection(cohort.member, name))
    return cohort.membership.without_links(cohort.dataset, selection, keys)


@dataclass(frozen=True)
class WithoutLinks:
    """The data less a random share of its edges. Each round draws its own."""

    design: Design
    round: int

    def withheld(self, ties: Ties) -> Tensor:
        """[links] booleans."""
        place = torch.randperm(len(ties.links), generator=generator("links", self.design.seed, self.round))
        return place < SHARE * len(place)

    def keys(self, ties: Ties) -> Tensor:
        """Of the withheld links."""
        return ties.links[self.withheld(ties)]

    def sample(self, ties: Ties) -> tuple[Tensor, Tensor]:
        """The places of some ties of each relation, and whether the graph keeps each."""
        rng, chosen = generator("pairs", self.design.seed, self.round), []
        seen, most = ~self.withheld(ties)[ties.steps].any(1), most_pairs(ties.dataset.graph)
        for span in ties.relations.values():
            order = torch.randperm(len(span), generator=rng) + span.start
            chosen += [order[seen[order]][:most], order[~seen[order]][:most]]
        return torch.cat(chosen), seen[torch.cat(chosen)]

    def served(self, cohort: Cohort, ties: Ties, inputs: Inputs) -> Query:
        """What a model that was made of this data answers on. `inputs` are what `train` made of it."""
        graph = without_pairs(cohort.dataset.graph, self.keys(ties))
        return inputs.on(graph, edges=cohort.membership.on_nodes)

    def __call__(self, dataset: Dataset) -> Dataset:
        cohort = self.design.cohort(dataset)
        ties = ties_of(cohort)
        assert ties is not None
        return trained_without(cohort, self.keys(ties), (self.design.seed, "links", self.round))


def loaded_on(context: JobContext, model: ModelJob, edit: Callable[[Dataset], Dataset]) -> Asker:
    """`build` may keep the graph that it is given in the model, so it is given the one that was trained
    on."""
    edited = edit(context.dataset)
    dataset = edited if edited.graph.nodes == context.dataset.graph.nodes else context.dataset
    return Checkpoint(model.blueprint, context.result(model)).load(dataset, context.device).logits


@dataclass(frozen=True)
class CompareEnds(Job):
    """The `likeness` of the sampled ties, under a model that was trained and is asked without some."""

    model: ModelJob
    edit: WithoutLinks
    inputs: Inputs

    def needs(self) -> Sequence[Job]:
        return [self.model]

    @torch.no_grad()
    def run(self, context: JobContext) -> Result:
        cohort = self.edit.design.cohort(context.dataset)
        ties = ties_of(cohort)
        assert ties is not None
        ask, graph = loaded_on(context, self.model, self.edit), self.edit.served(cohort, ties, self.inputs)
        return Result({"likeness": likeness(ask, ties, graph, ties.pairs[self.edit.sample(ties)[0]])})
