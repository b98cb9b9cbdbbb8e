"""The audit's own training loop: full-batch Adam, on a stack of built-in models or on one module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Draw
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.encoding import encoding_for
from gnnguard_audit.networks.network import Network
from gnnguard_audit.settings.recipe import Training

Step = Callable[[], None]
Loss = Callable[[Tensor, Tensor], Tensor]  # of logits and targets, for each item
MANY_PAIRS, SAMPLED_PAIRS = 24_000, 8192
FEWEST_PARTS, MOST_PARTS, PART_NODES, PART_GRAPHS = 4, 8, 5000, 100
RECORDED_EPOCHS = 20  # fewer do not repay the recording


@dataclass(frozen=True, kw_only=True)
class Annealed(Training):
    """The rate rises over the first tenth of the epochs, and falls to zero over the second half."""

    def rate(self, epoch: int) -> float:
        return self.lr * min(1, 10 * (epoch + 1) / self.epochs, 2 * (self.epochs - epoch) / self.epochs)


@dataclass(frozen=True)
class TrainingBatch:
    """What one model is trained on."""

    query: Query
    targets: Tensor  # [items, width]
    loss: Loss  # the same throughout a stack
    seed: int
    draw: Draw | None = None

    def in_samples(self) -> TrainingBatch:
        """Where there are very many pairs, a fresh sample of them in each epoch. They far outnumber the
        nodes, so they are what an epoch costs."""
        items = self.query.items
        if items.shape[1] == 1 or len(items) <= MANY_PAIRS:
            return self

        def sample(rng: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
            chosen = torch.randint(len(items), (SAMPLED_PAIRS,), generator=rng)
            parts = [(items[chosen], self.targets[chosen], torch.ones(SAMPLED_PAIRS))]
            parts += [self.draw(rng)] if self.draw else []
            pairs, targets, weights = (
                torch.cat([t[:SAMPLED_PAIRS] for t in own]) for own in zip(*parts, strict=True)
            )
            return pairs, targets, weights

        return replace(self, query=self.query.asking(items[:1]), targets=self.targets[:1], draw=sample)

    def in_parts(self) -> list[TrainingBatch]:
        """Where the items are many separate graphs, mini-batches of them. An epoch takes the next one."""
        query = self.query
        if query.batch is None or query.items.shape[1] > 1 or self.draw:
            return [self]
        count = min(
            MOST_PARTS,
            int(query.batch.bincount()[query.items].sum()) // PART_NODES,
            len(query.items) // PART_GRAPHS,
        )
        if count < FEWEST_PARTS:
            return [self]
        order = torch.randperm(len(query.items), generator=generator("parts", self.seed))
        rows = [part.sort().values for part in order.tensor_split(count)]
        return [
            replace(self, query=query.asking(query.items[own]), targets=self.targets[own]) for own in rows
        ]


class _Batches:
    """The batches of a stack, padded to one size. A single batch has no axis of models."""

    def __init__(self, batches: Sequence[TrainingBatch], device: torch.device) -> None:
        self.device = device
        self.draws = [(batch, generator("draw", batch.seed)) for batch in batches]
        self.fresh = any(batch.draw for batch in batches)
        self.given = self._padded(
            [(batch.query.items, batch.targets, torch.ones(len(batch.targets))) for batch in batches]
        )
        self.axis = int(len(batches) > 1)
        self.fixed = self._averaging(*self.given)

    def epoch(self) -> tuple[Tensor, Tensor, Tensor]:
        """[..., items, ...] items, targets and weights."""
        if not self.fresh:
            return self.fixed
        drawn = self._padded(
            [
                batch.draw(rng) if batch.draw else (batch.query.items[:0], batch.targets[:0], torch.ones(0))
                for batch, rng in self.draws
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
    batches: Sequence[TrainingBatch],
    training: Training,
    dataset: Dataset,
    device: torch.device,
    in_parts: bool = False,
) -> list[Tensors]:
    """Train networks of one architecture at once. It needs `fast.available()`.

    With `in_parts`, a single network learns from mini-batches. To end as close, it takes twice the steps, at
    twice the rate and then a falling one.
    """
    from gnnguard_audit.networks.fast.recording import recorded
    from gnnguard_audit.networks.fast.stack import TrainedStack

    parts = batches[0].in_parts() if in_parts and len(networks) == 1 else []
    if len(parts) > 1:
        batches = parts[:1]
        training = Annealed(**vars(replace(training, lr=2 * training.lr, epochs=2 * training.epochs)))
    padded = _Batches(batches, device)
    stack = TrainedStack(
        networks, [batch.query for batch in batches], [batch.seed for batch in batches], device, padded.fresh
    )
    encoding = encoding_for(networks[0].architecture, dataset)
    validation = _validation(
        training, dataset, device, lambda query: stack.evaluator(encoding.query(query) if encoding else query)
    )
    worthwhile = device.type == "cpu" and len(networks) == 1 and training.epochs >= RECORDED_EPOCHS
    record = recorded if worthwhile else None
    turns = [
        (stack.forward, padded),
        *((stack.learner(part.query), _Batches([part], device)) for part in parts[1:]),
    ]
    _descend(list(stack.leaves.values()), turns, batches[0].loss, training, validation, record)
    return stack.weights()


def train_module(model: ModuleModel, batch: TrainingBatch, training: Training, dataset: Dataset) -> None:
    """Train a module in place by its own `forward`, as a thief with its weights would."""
    with torch.no_grad():
        model.logits(batch.query)  # settles the kind of output, and any lazy layer, in evaluation mode

    def run(query: Query, learning: bool = False) -> Tensor:
        nn.Module.train(model.module, learning)
        return model.logits(query)

    def forward(items: Tensor) -> Tensor:
        return run(batch.query.asking(items.cpu()) if batch.draw else batch.query, learning=True)

    validation = _validation(training, dataset, model.device, lambda query: lambda: run(query))
    padded = _Batches([batch], model.device)
    _descend(list(model.module.parameters()), [(forward, padded)], batch.loss, training, validation)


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
    val = dataset.level.scorable(dataset.val, dataset.graph)
    logits, targets = on_query(dataset.graph.asking(val.items)), dataset.head.targets(val.y).to(device)
    return lambda: dataset.head.loss(logits(), targets).mean(-1)


def _descend(
    tensors: list[Tensor],
    turns: Sequence[tuple[Callable[[Tensor], Tensor], _Batches]],
    loss: Loss,
    training: Training,
    validation: Callable[[], Tensor] | None,
    record: Callable[[Step], Step] | None = None,
) -> None:
    """`turns` are a forward pass and its batch, which the epochs take in turn."""
    trained, padded = [tensor for tensor in tensors if tensor.requires_grad], turns[0][1]
    if not trained:
        return
    # A tensor, so that a recorded epoch sees the rate change.
    rate = torch.tensor(training.lr, device=padded.device)
    options: dict[str, Any] = (
        {"lr": rate, "betas": (0.9, 0.95)} if isinstance(training, Annealed) else {"lr": training.lr}
    )
    optimizer = torch.optim.Adam(trained, weight_decay=training.weight_decay, fused=True, **options)
    best = [tensor.detach().clone() for tensor in trained] if validation else []
    lowest = torch.tensor(torch.inf, device=padded.device)
    current = [batch.epoch() for _, batch in turns]

    def step(turn: int) -> None:
        items, targets, weights = current[turn]
        losses = loss(turns[turn][0](items), targets)
        if losses.requires_grad:  # a module that returns labels cannot be tuned
            losses.backward(weights)
            optimizer.step()
            optimizer.zero_grad()

    steps: list[Step] = [partial(step, turn) for turn in range(len(turns))]
    for epoch in range(training.epochs):
        if isinstance(training, Annealed):
            rate.fill_(training.rate(epoch))
        if epoch and padded.fresh:
            for tensor, drawn in zip(current[0], padded.epoch(), strict=True):
                tensor.copy_(drawn)
        # A graph's first epoch also prepares it, so it is the second that the others repeat.
        lap, turn = divmod(epoch, len(turns))
        if lap == 1 and record:
            steps[turn] = record(steps[turn])
        else:
            steps[turn]()
        if validation:
            with torch.no_grad():
                reached = validation()
                better, lowest = reached < lowest, torch.fmin(reached, lowest)
                for kept, tensor in zip(best, trained, strict=True):
                    kept[better] = tensor[better]
    for kept, tensor in zip(best, trained, strict=False):
        tensor.data.copy_(kept)
