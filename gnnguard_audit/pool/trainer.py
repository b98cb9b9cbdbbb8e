"""The harness's own training loop: full-batch Adam, on a stack of built-in models or on one module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import generator
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.models.builtin.matrix import SparseMatrix
from gnnguard_audit.models.builtin.network import NORMS, Network
from gnnguard_audit.models.builtin.recording import recorded
from gnnguard_audit.models.builtin.run import Run, WindowNoise
from gnnguard_audit.models.builtin.sparse import SparseGraph
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.adam import Adam
from gnnguard_audit.query import Query
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.tasks.base import Dataset, Draw

Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and targets, for each item
RECORDED_EPOCHS = 20  # fewer do not repay the recording


@dataclass(frozen=True)
class Lesson:
    """What one model is trained on."""

    query: Query
    targets: Tensor  # [items, width]
    loss: Loss  # the same throughout a stack
    seed: int
    draw: Draw | None = None


class _Lessons:
    """The lessons of a stack, padded to one size. A single lesson has no axis of models."""

    def __init__(self, lessons: Sequence[Lesson], device: torch.device) -> None:
        self.device = device
        self.draws = [(lesson, generator("draw", lesson.seed)) for lesson in lessons]
        self.fresh = any(lesson.draw for lesson in lessons)
        self.given = self._padded([(e.query.items, e.targets, torch.ones(len(e.targets))) for e in lessons])
        self.axis = int(len(lessons) > 1)
        self.fixed = self._averaging(*self.given)

    def epoch(self) -> tuple[Tensor, Tensor, Tensor]:
        """[..., items, ...] items, targets and weights."""
        if not self.fresh:
            return self.fixed
        drawn = self._padded(
            [
                e.draw(rng) if e.draw else (e.query.items[:0], e.targets[:0], torch.ones(0))
                for e, rng in self.draws
            ]
        )
        return self._averaging(*(torch.cat(both, self.axis) for both in zip(self.given, drawn, strict=True)))

    def _padded(self, rows: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        columns = zip(*rows, strict=True)
        return [
            (c[0] if len(c) == 1 else pad_sequence(list(c), batch_first=True)).to(self.device)
            for c in columns
        ]

    @staticmethod
    def _averaging(items: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each model's loss is its own mean, so a stack's gradients are those of its models alone."""
        return items, targets.mT.contiguous().mT, weights / weights.sum(-1, keepdim=True)


def train_stack(
    networks: Sequence[Network],
    lessons: Sequence[Lesson],
    training: Training,
    dataset: Dataset,
    device: torch.device,
) -> list[Tensors]:
    """Train networks of one architecture at once. Each ends as it would alone, up to rounding."""
    template, depth, alone = networks[0], networks[0].architecture.layers, len(networks) == 1
    batches = _Lessons(lessons, device)
    queries = lessons[0].query if alone else [lesson.query for lesson in lessons]
    rate = template.architecture.dropout
    merge = None if rate else NORMS[template.architecture.kind]
    graph = SparseGraph(queries, depth, device, whole=batches.fresh, merge=merge)
    tensors = template.state_dict(keep_vars=True)
    states = [network.state_dict() for network in networks]
    # The sparse product wants the first layer's weights as [features, outputs], so they are trained so.
    flipped = {
        name
        for name, tensor in tensors.items()
        if isinstance(graph.x, SparseMatrix) and name.startswith("convs.0.") and tensor.dim() == 2
    }

    def upright(name: str, stack: Tensor) -> Tensor:
        return stack.mT if name in flipped else stack

    leaves = {}
    for name, tensor in tensors.items():
        stack = torch.stack([state[name] for state in states]).squeeze(0)
        leaves[name] = upright(name, stack).contiguous().to(device).requires_grad_(tensor.requires_grad)
    noise = WindowNoise(rate, [lesson.seed for lesson in lessons]) if rate else None

    def run(on: SparseGraph, noise: WindowNoise | None) -> Tensor:
        return template.answer(Run(on, {tensors[n]: upright(n, leaf) for n, leaf in leaves.items()}, noise))

    def forward(items: Tensor) -> Tensor:
        if batches.fresh:
            graph.items = items
        return run(graph, noise)

    def on_query(query: Query) -> Callable[[], Tensor]:
        prepared = SparseGraph(query if alone else [query] * len(networks), depth, device)
        return lambda: run(prepared, None)

    validation = _validation(training, dataset, device, on_query)
    _descend(list(leaves.values()), forward, batches, lessons[0].loss, training, validation, graph.compiled)
    final = {
        name: upright(name, leaf.detach()).cpu().reshape(-1, *tensors[name].shape)
        for name, leaf in leaves.items()
    }
    return [
        {name: stack[i].clone(memory_format=torch.contiguous_format) for name, stack in final.items()}
        for i in range(len(networks))
    ]


def train_module(model: ModuleModel, lesson: Lesson, training: Training, dataset: Dataset) -> None:
    """Train a module in place by its own `forward`, as a thief with its weights would."""
    with torch.no_grad():
        model.logits(lesson.query)  # settles the kind of output, and any lazy layer, in evaluation mode

    def run(query: Query, learning: bool = False) -> Tensor:
        nn.Module.train(model.module, learning)
        return model.logits(query)

    def forward(items: Tensor) -> Tensor:
        return run(lesson.query.asking(items.cpu()) if lesson.draw else lesson.query, learning=True)

    validation = _validation(training, dataset, model.device, lambda query: lambda: run(query))
    batches = _Lessons([lesson], model.device)
    _descend(list(model.module.parameters()), forward, batches, lesson.loss, training, validation)


def _validation(
    training: Training,
    dataset: Dataset,
    device: torch.device,
    on_query: Callable[[Query], Callable[[], Tensor]],
) -> Callable[[], Tensor] | None:
    """Each model's present validation loss, where the best epoch is to be kept."""
    if training.keep == "last":
        return None
    if dataset.val is None:
        cause = 'keep = "best" needs validation labels, and the data has none'
        raise AuditError("training", cause, "Give a validation split, or keep the last epoch.")
    val = dataset.task.scorable(dataset.val, dataset.graph)
    logits, targets = on_query(dataset.graph.asking(val.items)), dataset.space.targets(val.y).to(device)
    return lambda: dataset.space.loss(logits(), targets).mean(-1)


def _descend(
    tensors: list[Tensor],
    forward: Callable[[Tensor], Tensor],
    batches: _Lessons,
    loss: Loss,
    training: Training,
    validation: Callable[[], Tensor] | None,
    record: bool = False,
) -> None:
    trained = [tensor for tensor in tensors if tensor.requires_grad]
    if not trained:
        return
    optimizer = Adam(trained, training.lr, training.weight_decay)
    best = [tensor.detach().clone() for tensor in trained] if validation else []
    lowest = torch.tensor(torch.inf, device=batches.device)
    batch = batches.epoch()

    def step() -> None:
        items, targets, weights = batch
        losses = loss(forward(items), targets)
        if losses.requires_grad:  # a module that returns labels cannot be tuned
            losses.backward(weights)
            optimizer.step()

    again = step
    for epoch in range(training.epochs):
        if epoch and batches.fresh:
            for tensor, drawn in zip(batch, batches.epoch(), strict=True):
                tensor.copy_(drawn)
        # The first epoch also prepares the graph, so it is the second that the others repeat.
        if epoch == 1 and record and training.epochs >= RECORDED_EPOCHS:
            again = recorded(step)
        else:
            again()
        if validation:
            with torch.no_grad():
                reached = validation()
                better, lowest = reached < lowest, torch.fmin(reached, lowest)
                for kept, tensor in zip(best, trained, strict=True):
                    kept[better] = tensor[better]
    for kept, tensor in zip(best, trained, strict=False):
        tensor.data.copy_(kept)
