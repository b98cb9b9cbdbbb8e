"""A task is a level, which says what an item is, and a head, which says what its answer means."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.query import Query

if TYPE_CHECKING:
    from gnnguard_audit.core.dataset import Dataset, Labels

# Extra items, targets and weights for one epoch of training: equally many in each.
Draw = Callable[[Generator], tuple[Tensor, Tensor, Tensor]]


class Level(ABC):
    """How the items of one kind are loaded, passed to a model and sampled."""

    item: ClassVar[str]  # "node", "node pair", "graph" or "graph pair"; reports use it too
    unit: ClassVar[str]  # what an item is made of: "node" or "graph"
    arity: ClassVar[int]  # the units in an item
    # Whether a student copies its teacher on random graphs too. If not, a fingerprint starts from the data.
    copies_anywhere: ClassVar[bool] = False

    @abstractmethod
    def dataset(self, task: "Task", source: Any, where: str) -> "Dataset":
        """Check what `load` returned."""

    @abstractmethod
    def arguments(self, query: Query) -> dict[str, Tensor]:
        """The tensors that a model is called with, in order. Edge attributes and weights come last."""

    def rows(self, query: Query, output: Tensor) -> Tensor:
        """[items, columns] from what a model returned for `arguments`. Raises ValueError for a wrong size."""
        return as_rows(output, len(query.items), self.item)

    def sample_items(self, query: Query, count: int, rng: Generator) -> Tensor:
        """At most `count` items worth asking on these graphs."""
        if self.arity == 1:
            return torch.randperm(query.units, generator=rng)[:count].sort().values[:, None]
        return torch.randint(query.units, (count, self.arity), generator=rng)

    def covering_items(self, units: int, pairs: int) -> Tensor:
        """Items that use all the units equally often: each alone, or so many `pairs` of them."""
        if self.arity == 1:
            return torch.arange(units)[:, None]
        # Each unit is paired with its next one, then with its next but one, and so on.
        index = torch.arange(pairs)
        first = torch.cat([torch.arange(0, units, 2), torch.arange(1, units, 2)])[index % units]
        return torch.stack([first, (first + 1 + index // units % (units - 1)) % units], 1)

    def linear_probe(self, query: Query, rng: Generator) -> Query:
        """Items of an edgeless query whose answers, folded to one row a unit, are linear in the last
        hidden layer."""
        return query.asking(self.sample_items(query, query.units, rng))

    def scorable(self, labels: "Labels", graph: Query) -> "Labels":
        """The labels, with any that the level leaves implicit."""
        return labels

    def draw(self, labels: "Labels", graph: Query) -> Draw | None:
        """What training adds to the labels, afresh in each epoch."""
        return None


@dataclass(frozen=True)
class Task:
    name: str
    level: Level
    head: type[Head]  # the data's labels give its width

    def prepare(self, source: Any, where: str = "data") -> "Dataset":
        return self.level.dataset(self, source, where)


def as_rows(output: Tensor, count: int, what: str) -> Tensor:
    if output.dim() == 3 and len(output) == 1:
        output = output[0]
    if count == 1 and output.dim() < 2:
        output = output.reshape(1, -1)
    if output.dim() not in (1, 2) or len(output) != count:
        raise ValueError(f"it returned shape {list(output.shape)} for {count} {what}s")
    return output.reshape(count, -1)
