"""Algorithm 1 of the paper: the fingerprint and the Univerifier, learned together."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from gnnguard_audit.data.domains import Domain
from gnnguard_audit.hashing import derive_seed, generator
from gnnguard_audit.models.blueprint import seeded
from gnnguard_audit.ownership.fingerprint import Fingerprint, Shape, first_fingerprint, is_undirected
from gnnguard_audit.ownership.projection import flip_edges, project_attributes, step_attributes
from gnnguard_audit.ownership.univerifier import Univerifier
from gnnguard_audit.tasks.base import Dataset

DOMAIN_ROWS = 200_000


@dataclass(frozen=True, kw_only=True)
class Schedule:
    shape: Shape = field(default_factory=Shape)
    update: Literal["both", "edges", "attributes"] = "both"
    steps: int = 60
    verifier_steps: int = 2  # before each step of the fingerprint
    final_steps: int = 200  # of the Univerifier alone, on the finished fingerprint
    lr: float = 1e-3
    flips: int = 1  # the paper's K, for each graph
    stride: float = 0.01  # a typical attribute's step, as a share of its spread in the data
    # On the Univerifier's inputs: a fingerprint must separate the models by more than this.
    noise: float = 2.0


class Trainer:
    """The Univerifier's half: equation 1, with both kinds of model weighted alike."""

    def __init__(self, verifier: Univerifier, pirate: Tensor, schedule: Schedule, rng: Generator) -> None:
        self.verifier, self.schedule, self.rng = verifier, schedule, rng
        self.sign = pirate * 2.0 - 1
        self.weight = torch.where(pirate, 0.5 / pirate.sum(), 0.5 / (~pirate).sum())
        self.optimizer = torch.optim.Adam(verifier.parameters(), lr=schedule.lr, fused=True)

    def objective(self, features: Tensor) -> Tensor:
        noise = torch.randn(features.shape, generator=self.rng).to(features.device)
        return (
            F.logsigmoid(self.sign * self.verifier.odds(features + self.schedule.noise * noise)) @ self.weight
        )

    def fit(self, features: Tensor, steps: int) -> None:
        for _ in range(steps):
            self.optimizer.zero_grad()
            (-self.objective(features.detach())).backward()
            self.optimizer.step()


def learn(
    answer: Callable[[Fingerprint], Tensor],
    pirate: Tensor,
    dataset: Dataset,
    schedule: Schedule,
    seed: int,
    verifier_of: Callable[[int], Univerifier] = Univerifier,
) -> tuple[Fingerprint, Univerifier]:
    """`answer` gives the training models' logits, and `pirate` says which of them are the target's."""
    device, rng = pirate.device, generator("fingerprint", seed)
    domain = Domain.of(dataset.graph.x)
    fingerprint = first_fingerprint(dataset, domain, schedule.shape, rng).to(device)
    domain = domain.to(device)
    with seeded(derive_seed("univerifier", seed)):
        verifier = verifier_of(len(fingerprint.items) * dataset.space.width).to(device)
    trainer = Trainer(verifier, pirate, schedule, rng)
    undirected = is_undirected(dataset.graph)
    move_edges = schedule.update != "attributes"
    move_attributes = schedule.update != "edges" and not dataset.random_attributes
    spread = dataset.graph.x[:DOMAIN_ROWS].float().std(0).nan_to_num().to(device)
    scale = schedule.stride * torch.where(domain.discrete, domain.high - domain.low, spread)
    latent = fingerprint.x

    for _ in range(schedule.steps if move_edges or move_attributes else 0):
        x = fingerprint.x.clone().requires_grad_(move_attributes)
        adjacency = fingerprint.adjacency.clone().requires_grad_(move_edges)
        features = verifier.features(answer(Fingerprint(x, adjacency, fingerprint.items)), refit=True)
        trainer.fit(features, schedule.verifier_steps)
        trainer.objective(features).backward()  # equation 2
        moved, linked = fingerprint.x, fingerprint.adjacency
        if x.grad is not None:
            # The objective flattens as the Univerifier learns, so only the gradient's direction is used.
            pull = x.grad * scale
            pull = pull / pull.square().mean(1, keepdim=True).sqrt().clamp(min=1e-30)
            latent = step_attributes(latent, scale * pull, domain)
            moved = project_attributes(latent, domain)
        if adjacency.grad is not None:
            linked = flip_edges(linked, adjacency.grad, schedule.flips, undirected)
        fingerprint = Fingerprint(moved, linked, fingerprint.items)

    with torch.no_grad():
        features = verifier.features(answer(fingerprint), refit=True)
    trainer.fit(features, schedule.final_steps)
    return fingerprint.to("cpu"), verifier.cpu().requires_grad_(False)
