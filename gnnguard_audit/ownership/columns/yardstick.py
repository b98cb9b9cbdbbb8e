"""How a model answers when it gets its columns in the right order, as spare twins show it."""

from functools import cache, cached_property

import torch
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.reordered import Reordered
from gnnguard_audit.ownership.answers import as_output, read_out
from gnnguard_audit.ownership.columns.responses import Nudges

SHUFFLES = 4
MOST_NUDGED = 4096  # columns: the queries grow with their square, and the matching with their cube


class Yardstick:
    """It knows no member of the line-up, so an order that is chosen by it favours none."""

    def __init__(self, spares: list[ModuleModel], dataset: Dataset, query: Query, seed: int) -> None:
        self.spares, self.dataset, self.query, self.head = spares, dataset, query, dataset.head
        self.width, rng = query.tensors()["x"].shape[1], generator("columns", seed)
        self.shuffles = [torch.randperm(self.width, generator=rng) for _ in range(SHUFFLES)]
        schema = query.schema
        alone = not (schema.indexed or schema.first_target or query.items.shape[1] > 2)
        self.nudges = Nudges(query, rng) if alone and self.width <= MOST_NUDGED else None
        self.answers = self._logits(query)
        self.responses = cache(self._responses)
        self.usual_misfit = cache(self._usual_misfit)

    def misfit(self, answers: Tensor) -> float:
        """The share of the spare twins' mean answer that no linear reading of these answers explains."""
        return _unexplained(answers, self.answers.mean(0))

    @cached_property
    def labelled(self) -> tuple[Query, Tensor]:
        """Labelled items of the data, and their labels."""
        labels = self.dataset.level.scorable(self.dataset.labelled, self.dataset.graph)
        labels = labels[self.dataset.affordable(len(labels), generator("columns", "labelled"))]
        return self.dataset.query(labels.items), labels.y

    def label_loss(self, answers: Tensor) -> float:
        """Of answers on those items, once they are read on the spare twins' scale."""
        targets = self.head.targets(self.labelled[1])
        return float(self.head.loss(read_out(answers, self._on_labelled), targets).mean())

    @cached_property
    @torch.no_grad()
    def _on_labelled(self) -> Tensor:
        return torch.stack([spare.logits(self.labelled[0]) for spare in self.spares]).mean(0)

    @cached_property
    def shuffled_misfit(self) -> float:
        """Of a spare twin that gets its columns in a random order."""
        spare = self.spares[0]
        answers = (Reordered(spare, order.tolist()).ask(self.query) for order in self.shuffles)
        return sum(self.misfit(self.head.logits(each, spare.output)) for each in answers) / SHUFFLES

    def _usual_misfit(self, output: Output) -> float:
        """Of one spare twin against the others, had it given that kind of output."""
        others = (self.answers.sum(0) - self.answers) / (len(self.answers) - 1)
        given = as_output(self.answers, output, self.head)
        return sum(map(_unexplained, given, others, strict=True)) / len(others)

    def _responses(self, level: bool) -> Tensor:
        assert self.nudges is not None
        return self.nudges.responses(lambda query: self._logits(query).mean(0), level)

    @torch.no_grad()
    def _logits(self, query: Query) -> Tensor:
        return torch.stack([self.head.centred(spare.logits(query)) for spare in self.spares])


def _unexplained(answers: Tensor, usual: Tensor) -> float:
    return float((read_out(answers, usual) - usual).square().sum() / (usual - usual.mean(0)).square().sum())
