"""The harness's own training loop: full-batch Adam, on a stack of built-in models or on one module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gnnguard_audit.hashing import generator
from gnnguard_audit.models.blueprint import seeded
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.models.builtin.matrix import SparseMatrix
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.models.builtin.run import Run, WindowNoise
from gnnguard_audit.models.builtin.sparse import SparseGraph
from gnnguard_audit.models.module import ModuleModel, weights_of
from gnnguard_audit.query import Query
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.tasks.base import Dataset, Draw


@dataclass(frozen=True)
class Lesson:
    """What one model is trained on."""

    query: Query
    targets: Tensor  # [items, width], as `Space.soft` gives them
    seed: int
    draw: Draw | None = None


class _Lessons:
    """The lessons of a stack, padded to one size."""

    def __init__(self, lessons: Sequence[Lesson], device: torch.device) -> None:
        self.device = device
        self.draws = [(lesson.draw, generator("draw", lesson.seed)) for lesson in lessons if lesson.draw]
        self.fixed = self._padded([(e.query.items, e.targets, torch.ones(len(e.targets))) for e in lessons])

    def epoch(self) -> Sequence[Tensor]:
        """[models, items, ...] items, targets and weights."""
        if not self.draws:
            return self.fixed
        drawn = self._padded([draw(rng) for draw, rng in self.draws])
        return [torch.cat(both, 1) for both in zip(self.fixed, drawn, strict=True)]

    def _padded(self, rows: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        return [
            pad_sequence(list(column), batch_first=True).to(self.device) for column in zip(*rows, strict=True)
        ]


def train_stack(
    networks: Sequence[Network],
    lessons: Sequence[Lesson],
    training: Training,
    dataset: Dataset,
    device: torch.device,
) -> list[Tensors]:
    """Train networks of one architecture at once. Each ends as it would alone, up to rounding."""
    template, depth = networks[0], networks[0].architecture.layers
    batches = _Lessons(lessons, device)
    graph = SparseGraph([lesson.query for lesson in lessons], depth, device, whole=bool(batches.draws))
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

    leaves = {
        name: upright(name, torch.stack([state[name] for state in states])).contiguous().to(device)
        for name in tensors
    }
    for name, leaf in leaves.items():
        leaf.requires_grad_(tensors[name].requires_grad)
    rate = template.architecture.dropout
    noise = WindowNoise(rate, [lesson.seed for lesson in lessons]) if rate else None

    def run(on: SparseGraph, noise: WindowNoise | None) -> Tensor:
        return template.answer(Run(on, {tensors[n]: upright(n, leaf) for n, leaf in leaves.items()}, noise))

    def forward(items: Tensor) -> Tensor:
        if batches.draws:
            graph.items = items
        return run(graph, noise)

    validation = None
    if training.keep == "best":
        assert dataset.val is not None
        val = dataset.task.scorable(dataset.val, dataset.graph)
        val_graph = SparseGraph([dataset.graph.asking(val.items)] * len(networks), depth, device)
        val_targets = dataset.space.targets(val.y).to(device)

        def validation() -> Tensor:
            return dataset.space.loss(run(val_graph, None), val_targets).mean(-1)

    _descend(list(leaves.values()), forward, batches, training, dataset, validation)
    final = {name: upright(name, leaf.detach()).cpu() for name, leaf in leaves.items()}
    return [
        {name: stack[i].clone(memory_format=torch.contiguous_format) for name, stack in final.items()}
        for i in range(len(networks))
    ]


def train_module(model: ModuleModel, lesson: Lesson, training: Training) -> Tensors:
    """Train a module of the owner's by its own `forward`, as a thief with its weights would."""
    with torch.no_grad():
        model.logits(lesson.query)  # settles the kind of output, and any lazy layer, in evaluation mode
    nn.Module.train(model.module)

    def forward(items: Tensor) -> Tensor:
        return model.logits(lesson.query.asking(items[0].cpu()) if lesson.draw else lesson.query)[None]

    with seeded(lesson.seed):
        _descend(
            list(model.module.parameters()),
            forward,
            _Lessons([lesson], model.device),
            training,
            model.dataset,
        )
    return weights_of(model.module)


def _descend(
    tensors: list[Tensor],
    forward: Callable[[Tensor], Tensor],
    batches: _Lessons,
    training: Training,
    dataset: Dataset,
    validation: Callable[[], Tensor] | None = None,
) -> None:
    trained = [tensor for tensor in tensors if tensor.requires_grad]
    if not trained:
        return
    optimizer = torch.optim.Adam(trained, lr=training.lr, weight_decay=training.weight_decay, fused=True)
    best, lowest = (
        [tensor.detach().clone() for tensor in trained] if validation else [],
        torch.tensor(torch.inf),
    )
    for _ in range(training.epochs):
        items, targets, weights = batches.epoch()
        losses = dataset.space.loss(forward(items), targets)
        if not losses.requires_grad:  # a module that returns labels cannot be tuned
            return
        # Each model's loss is its own mean, so a stack's gradients are those of its models alone.
        losses.backward(weights / weights.sum(1, keepdim=True))
        optimizer.step()
        for tensor in trained:
            tensor.grad = None
        if validation:
            with torch.no_grad():
                loss = validation()
                better, lowest = loss < lowest, torch.fmin(loss, lowest.to(loss.device))
                for kept, tensor in zip(best, trained, strict=True):
                    kept[better] = tensor[better]
    for kept, tensor in zip(best, trained, strict=False):
        tensor.data.copy_(kept)
