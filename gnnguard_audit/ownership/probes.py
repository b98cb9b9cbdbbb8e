"""What every member of the line-up, and the suspect, is asked.

The probes follow from the data and the audit's seed alone, so they cannot favour the target.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor
from torch.overrides import TorchFunctionMode

from gnnguard_audit.hashing import generator
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.models.calling import call
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.ask import Ask, queries_of
from gnnguard_audit.pool.views import synthetic
from gnnguard_audit.query import Query
from gnnguard_audit.tasks.base import Dataset, Labels, edgeless

# Bounds that keep the line-up's memory the same for any size of data.
MOST_ITEMS, MOST_VALUES, MOST_NODES, MOST_LABELLED = 4096, 40_000, 30_000, 1000
LINEAR_ROWS, MOST_HIDDEN, ENOUGH_GRAPHS = 1024, 256, 512
ANCHORS, FRAGMENT, SKETCHED = 8, 5, 1024

# GRID is for pairs: many units, each against the same few.
MAIN, LINEAR, GRID = "graph", "linear", "grid"
THINNED, FRAGMENTS, SYNTHETIC = "thinned", "fragments", "synthetic"
# Held-out labelled items, to see that a suspect does the task; training items, which no suspect is sent.
TASK, TRAINED = "task", "trained"
# What else is recorded of a member.
HIDDEN, NORMS, SKETCH = "hidden", "norms", "sketch"


@dataclass(frozen=True)
class Probes:
    seed: int
    real: bool = True  # whether the owner's data may be sent
    skip: tuple[str, ...] = ()  # those that models of the target's architecture cannot answer

    def labels(self, dataset: Dataset, name: str) -> Labels:
        labels = dataset.held_out if name == TASK else dataset.train
        order = torch.randperm(len(labels), generator=generator(name, self.seed))
        return labels[order[: MOST_LABELLED if name == TASK else MOST_ITEMS]]

    def queries(self, dataset: Dataset) -> Mapping[str, Query]:
        rng, task = generator("probes", self.seed), dataset.task
        count = min(MOST_ITEMS, max(256, MOST_VALUES // dataset.space.width))

        def ask(query: Query) -> Query:
            return query.asking(task.sample_items(query, count, rng))

        small = _bounded(dataset.graph, rng)
        small = small if self.real else synthetic(small, rng)
        whole = dataset.graph if self.real else small
        # A student is most like its teacher on what it asked, and a thief would ask these.
        asked = torch.randperm(len(whole.items), generator=rng)[:count].sort().values
        items = whole.items[asked]
        if task.arity == 2:
            items = torch.cat([items, task.sample_items(whole, count - len(items), rng)]).unique(dim=0)
        queries = {
            MAIN: whole.asking(items) if self.real else ask(whole),
            THINNED: ask(_thinned(_repeated(small), rng)),
            LINEAR: _linear(dataset, small, rng),
            **{name: dataset.graph.asking(self.labels(dataset, name).items) for name in (TASK, TRAINED)},
        }
        if task.arity == 2:
            units = torch.randperm(whole.units, generator=rng)
            anchors = units[torch.arange(-ANCHORS, 0) % len(units)]
            queries[GRID] = whole.asking(torch.cartesian_prod(units[:LINEAR_ROWS], anchors))
        elif small.batch is not None:
            queries[FRAGMENTS] = ask(_fragments(small))
        if self.real:
            queries[SYNTHETIC] = ask(synthetic(_repeated(small), rng))
        return {name: query for name, query in queries.items() if name not in self.skip}


def _bounded(query: Query, rng: Generator) -> Query:
    if query.nodes <= MOST_NODES:
        return query
    return query.keep_units(
        torch.randperm(query.units, generator=rng) < max(2, query.units * MOST_NODES // query.nodes)
    )


def _repeated(query: Query) -> Query:
    """A few graphs several times over, to be altered in several ways."""
    copies = min(ENOUGH_GRAPHS // query.units, MOST_NODES // query.nodes)
    if query.batch is None or copies < 2:
        return query
    return query.take_graphs(torch.arange(query.units).repeat(copies))


def _thinned(query: Query, rng: Generator) -> Query:
    """Half of the edges, each with its reverse."""
    ends = query.edge_index.sort(0).values
    links, link = (ends[0] * query.nodes + ends[1]).unique(return_inverse=True)
    return query.keep_edges((torch.rand(len(links), generator=rng) < 0.5)[link])


def _fragments(query: Query) -> Query:
    """The graphs cut into small ones. A pooled answer averages a model's quirks away; these keep them."""
    assert query.batch is not None
    place = torch.arange(query.nodes) - torch.searchsorted(query.batch, query.batch)
    batch = (place % FRAGMENT == 0).cumsum(0) - 1
    return replace(query.keep_edges(batch[query.edge_index[0]] == batch[query.edge_index[1]]), batch=batch)


def _linear(dataset: Dataset, query: Query, rng: Generator) -> Query:
    """Lone nodes: enough of them to pin down a hidden layer, however small the data."""
    own, others = query.x[torch.randint(query.nodes, (2, LINEAR_ROWS), generator=rng)]
    x = torch.where(torch.rand(1, own.shape[1], generator=rng) < 0.3, others, own)
    lone = replace(edgeless(query), x=x, batch=None if query.batch is None else torch.arange(LINEAR_ROWS))
    return dataset.task.linear_probe(lone, rng)


@dataclass(frozen=True)
class Examine(Ask):
    """With the answers, a model's last hidden layer and the norms and a sample of its weights."""

    def answers(self, model: ModuleModel) -> Tensors:
        answers, weights = super().answers(model), list(model.module.parameters())
        answers[NORMS] = torch.tensor([float(w.norm(p)) for w in weights for p in (1, 2)])
        samples = [w.flatten()[:: 1 + w.numel() // SKETCHED].float().cpu() for w in weights if w.dim() == 2]
        answers[SKETCH] = torch.cat([torch.zeros(1), *(F.normalize(s, dim=0) for s in samples)])
        linear = queries_of(self.questions, model.dataset).get(LINEAR)
        if linear is not None and (hidden := _last_hidden(model, linear)) is not None:
            answers[HIDDEN] = hidden
        return answers


class _Inputs(TorchFunctionMode):
    """Watches what each linear layer is given."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and args and args[0].dim() == 2 and len(args[0]) == LINEAR_ROWS:
            self.seen.append(args[0])
        return func(*args, **(kwargs or {}))


def _last_hidden(model: ModuleModel, query: Query) -> Tensor | None:
    """An orthonormal basis, [rows, width], of the last layer that is wider than the answers."""
    with _Inputs() as inputs:
        if isinstance(model.module, Network):  # its usual path fuses the layers, and its `forward` does not
            call(
                model.module, model.dataset.task.arguments(query.to(model.device)), model.dataset.space.width
            )
        else:
            model.ask(query)
    wide = [h for h in inputs.seen if h.shape[1] > model.dataset.space.width]
    if not wide or torch.equal(wide[-1].float().cpu(), query.x.float()):
        return None
    return orthonormal(wide[-1].float().cpu())


def orthonormal(values: Tensor) -> Tensor:
    """A basis of the centred columns' strongest directions, with zero columns where they span fewer."""
    centred = (values - values.mean(0)).nan_to_num(0, 0, 0).double()
    strengths, directions = (t[..., -MOST_HIDDEN:] for t in torch.linalg.eigh(centred.T @ centred))
    scale = torch.where(strengths > 1e-8 * strengths[-1], strengths.clamp(min=1e-300).rsqrt(), 0)
    return (centred @ (directions * scale)).float()
