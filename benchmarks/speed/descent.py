"""A built-in model's training, as a script would write it with PyG's layers."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import torch

from benchmarks.plain import cached
from benchmarks.speed.stock import stock_answer
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.networks.network import Network
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.surrogates.trainer import Annealed, TrainingBatch


@dataclass(frozen=True)
class Descent:
    """With `by_pair`, it embeds both graphs of each pair, and not each graph once."""

    batch: TrainingBatch
    in_parts: bool = False
    by_pair: bool = False

    def plan(self, training: Training) -> tuple[list[TrainingBatch], Training]:
        """The mini-batches and the steps that the product takes."""
        parts = self.batch.in_parts() if self.in_parts else [self.batch]
        if len(parts) > 1:
            training = Annealed(**vars(replace(training, lr=2 * training.lr, epochs=2 * training.epochs)))
        return parts, training

    def epochs(self, network: Network, training: Training, device: torch.device | str) -> Iterator[None]:
        """It pauses when it is ready, and after each epoch."""
        parts, training = self.plan(training)
        turns = [(self._loaded(part).to(device), part.targets.to(device)) for part in parts]
        trained = [tensor for tensor in network.to(device).train().parameters() if tensor.requires_grad]
        betas = (0.9, 0.95 if isinstance(training, Annealed) else 0.999)
        optimizer = torch.optim.Adam(trained, training.lr, betas, weight_decay=training.weight_decay)
        draw, rng = self.batch.draw, generator("draw", self.batch.seed)
        yield
        with cached(network) if len(parts) == 1 else nullcontext():
            for epoch in range(training.epochs):
                if isinstance(training, Annealed):
                    optimizer.param_groups[0]["lr"] = training.rate(epoch)
                query, targets = turns[epoch % len(turns)]
                weights = torch.ones(len(targets), device=device)
                if draw:
                    both = zip((query.items, targets, weights), draw(rng), strict=True)
                    items, targets, weights = (torch.cat([own, drawn.to(device)]) for own, drawn in both)
                    query = query.asking(items)
                optimizer.zero_grad()
                (self.batch.loss(stock_answer(network, query), targets) @ weights / weights.sum()).backward()
                optimizer.step()
                yield

    def _loaded(self, batch: TrainingBatch) -> Query:
        """A script batches only the graphs that it trains on."""
        query = batch.query
        if query.batch is None or batch.draw:
            return query
        if self.by_pair:
            graphs, places = query.items.flatten(), torch.arange(query.items.numel()).view_as(query.items)
        else:
            graphs, places = query.items.unique(return_inverse=True)
        return query.take_graphs(graphs).asking(places)


def train_one_by_one(
    networks: Sequence[Network],
    batches: Sequence[TrainingBatch],
    training: Training,
    dataset: Dataset,
    device: torch.device,
    in_parts: bool,
) -> list[Tensors]:
    """In place of `train_stack`."""
    for network, batch in zip(networks, batches, strict=True):
        for _ in Descent(batch, in_parts).epochs(network, training, device):
            pass
    return [weights_of(network) for network in networks]
