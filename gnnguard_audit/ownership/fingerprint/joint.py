"""Algorithm 1 of the paper: the fingerprint and the Univerifier, learned together."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import derive_seed, generator, seeded
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import (
    Fingerprint,
    Shape,
    first_fingerprint,
    is_undirected,
    possible_edges,
)
from gnnguard_audit.ownership.fingerprint.projection import flip_edges, project_types, step_attributes
from gnnguard_audit.ownership.fingerprint.univerifier import Univerifier

SPREAD_ROWS = 200_000
RIDGE = 0.1
# Of a graph that grew from the data, over the data's own items. The same models chose its best step.
NEEDED_LEAD = 1.25


@dataclass(frozen=True, kw_only=True)
class Schedule:
    shape: Shape = field(default_factory=Shape)
    update: Literal["both", "edges", "attributes"] = "both"
    steps: int = 50
    kept_out: float = 0.25  # the share of the models that only choose the best step
    # Whether the learned graph has to beat a choice of the data's own items, on the models that are kept out.
    data_competes: bool = False
    patience: int = 20  # steps without a better one, before learning stops
    first_steps: int = 20  # of the Univerifier alone, on the start
    verifier_steps: int = 2  # before each step of the fingerprint
    final_steps: int = 200  # of the Univerifier alone, on the finished fingerprint
    lr: float = 1e-3
    flips: int = 1  # the paper's K, for each graph
    turns: int = 8  # a graph's edges move at every so-many steps: one flip changes a small graph much
    stride: float = 0.01  # a typical attribute's step, as a share of its spread in the data
    # On the Univerifier's inputs: a fingerprint must separate the models by more than this.
    noise: float = 2.0
    final_noise: float = 0.7


class UniverifierTrainer:
    """The Univerifier's half: equation 1, with both kinds of model weighted alike."""

    def __init__(self, answers: Tensor, pirate: Tensor, schedule: Schedule, seed: int) -> None:
        with seeded(derive_seed("univerifier", seed)):
            self.verifier = verifier = Univerifier(answers[0].numel()).to(answers.device)
        self.rng = generator("noise", seed)
        self.sign = pirate * 2.0 - 1
        self.weight = torch.where(pirate, 0.5 / pirate.sum(), 0.5 / (~pirate).sum())
        self.optimizer = torch.optim.Adam(verifier.parameters(), schedule.lr, fused=True)

    def objective(self, features: Tensor, noise: float) -> Tensor:
        draws = torch.randn(features.shape, generator=self.rng).to(features.device)
        return F.logsigmoid(self.sign * self.verifier.odds(features.add(draws, alpha=noise))) @ self.weight

    def fit(self, features: Tensor, steps: int, noise: float) -> None:
        for _ in range(steps):
            (-self.objective(features.detach(), noise)).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def pull(self, features: Tensor, noise: float) -> None:
        """Equation 2: the objective's gradient, for all that the features were made from."""
        if features.requires_grad:  # not where the attributes are fixed and no graph's edges are due
            features.backward(torch.autograd.grad(self.objective(features, noise), features))


def learn(
    answer: Ensemble, pirate: Tensor, dataset: Dataset, schedule: Schedule, seed: int
) -> tuple[Fingerprint, Univerifier]:
    """`answer` gives the training models' logits, and `pirate` says which of them are the target's.

    A fingerprint has far more values than there are models, and soon fits the very ones that it is learned
    on. Where models are `kept_out` of the learning, the step that separates those best is the one kept.
    """
    device, rng = pirate.device, generator("fingerprint", seed)
    best = fingerprint = first_fingerprint(dataset, schedule.shape, rng).to(device)
    if fingerprint.in_place:
        chosen, answers = _chosen(fingerprint, answer(fingerprint), pirate, schedule.shape.items(dataset))
        return chosen, fit_univerifier(answers, pirate, schedule, seed)
    optimizer = FingerprintOptimizer(fingerprint, dataset, schedule)
    kept_out = torch.zeros_like(pirate)
    for side in (pirate, ~pirate):
        models = side.nonzero()[:, 0]
        kept_out[
            models[torch.randperm(len(models), generator=rng)[: int(schedule.kept_out * len(models))]]
        ] = True
    validated = min(int(kept_out[pirate].sum()), int(kept_out[~pirate].sum())) > 2

    used = ~kept_out if validated else torch.ones_like(pirate)
    # The models kept out need no gradient, so they run apart.
    learning, watching = (answer.only(used), answer.only(kept_out)) if validated else (answer, None)
    trainer, highest, best_step = None, -math.inf, 0
    for step in range(
        schedule.steps + 1 if schedule.steps and (optimizer.edges or optimizer.attributes) else 0
    ):
        variable = optimizer.variable(fingerprint)
        answers = learning(variable)
        trainer = trainer or UniverifierTrainer(answers, pirate[used], schedule, seed)
        features, score = trainer.verifier.features(answers, refit=True), float(step)
        if watching:
            with torch.no_grad():
                others = trainer.verifier.features(watching(fingerprint))
                score = _contrast(features, pirate[used], others, pirate[kept_out])
        if score > highest:
            best, highest, best_step = fingerprint, score, step
        if step == schedule.steps or step - best_step > schedule.patience:
            break
        trainer.fit(features, schedule.verifier_steps if step else schedule.first_steps, schedule.noise)
        trainer.pull(features, schedule.noise)
        fingerprint = optimizer.moved(variable)

    with torch.no_grad():
        answers = answer(best)
    if schedule.data_competes and validated:
        # A student follows its teacher closely only where it was taught, and no gradient step leads there.
        shape = schedule.shape.of_data(dataset)
        items = first_fingerprint(dataset, shape, rng).to(device)
        heard = answer(items)
        _, trial = _chosen(items, heard, pirate, shape.items(dataset), by=used)
        lead = NEEDED_LEAD if schedule.shape.start == "data" else 1.0
        if lead * _separation(trial, pirate, kept_out) > _separation(answers, pirate, kept_out):
            best, answers = _chosen(items, heard, pirate, shape.items(dataset))
    return best.to("cpu"), fit_univerifier(answers, pirate, schedule, seed)


def fit_univerifier(answers: Tensor, pirate: Tensor, schedule: Schedule, seed: int) -> Univerifier:
    """On a finished fingerprint."""
    trainer = UniverifierTrainer(answers, pirate, schedule, seed)
    trainer.fit(trainer.verifier.features(answers, refit=True), schedule.final_steps, schedule.final_noise)
    return trainer.verifier.cpu().requires_grad_(False)


def _chosen(
    candidates: Fingerprint, answers: Tensor, pirate: Tensor, count: int, by: Tensor | slice = slice(None)
) -> tuple[Fingerprint, Tensor]:
    """The items that tell most `by` some of the models, and the answers of all on them."""
    kept = _most_telling(answers[by], pirate[by])[:count].sort().values
    return replace(candidates, items=candidates.items[kept]).to("cpu"), answers[:, kept]


def _separation(answers: Tensor, pirate: Tensor, kept_out: Tensor) -> float:
    with seeded(0):
        scale = Univerifier(answers[0].numel())
    known = scale.features(answers[~kept_out], refit=True)
    return _contrast(known, pirate[~kept_out], scale.features(answers[kept_out]), pirate[kept_out])


def _most_telling(answers: Tensor, pirate: Tensor) -> Tensor:
    """The items, from the one that sets the pirates furthest apart from the others."""
    answers = answers - answers.mean((1, 2), keepdim=True)
    answers = answers / answers.std((1, 2), keepdim=True).clamp(min=1e-12)
    gap = (answers[pirate].mean(0) - answers[~pirate].mean(0)).square().sum(1)
    spread = sum(answers[side].var(0, correction=0).sum(1) for side in (pirate, ~pirate))
    return (gap / (spread + 1e-12)).nan_to_num().argsort(descending=True, stable=True)


def _contrast(known: Tensor, known_pirate: Tensor, kept_out: Tensor, pirate: Tensor) -> float:
    """How many standard deviations apart the models kept out lie, by a ridge classifier of the others.

    Unlike the Univerifier's own score, it does not rise merely because training has gone on.
    """
    known = known.double()
    gram = known @ known.T / known.shape[1] + RIDGE * torch.eye(len(known), device=known.device)
    scores = kept_out.double() @ (known.T @ torch.linalg.solve(gram, known_pirate.double() * 2 - 1))
    # The pirates nearest the independents are what matters: copies of the weights are far out whatever is
    # asked.
    pirates, independents = scores[pirate].sort().values, scores[~pirate]
    return float(
        (pirates[: len(pirates) // 2 + 1].mean() - independents.mean()) / independents.std().clamp(min=1e-12)
    )


class FingerprintOptimizer:
    """The fingerprint's half: Algorithms 2 to 4."""

    def __init__(self, start: Fingerprint, dataset: Dataset, schedule: Schedule) -> None:
        self.flips, self.latent, self.types = schedule.flips, start.x, start.node_types
        self.domains = domains = [domain.to(start.x.device) for domain in dataset.domains]
        self.undirected = is_undirected(dataset.sample)
        self.edges = schedule.update != "attributes" and bool(dataset.graph.edges)
        self.attributes = schedule.update != "edges" and not dataset.random_attributes
        graph, scales = dataset.graph, []
        for kind, domain in enumerate(domains):
            rows = graph.features[(graph.node_types == kind).nonzero()[:SPREAD_ROWS, 0]].float()
            spread = rows.std(0).nan_to_num() if len(rows) > 1 else torch.zeros(graph.width)
            scales.append(torch.where(domain.discrete, domain.high - domain.low, spread.to(start.x.device)))
        own = self.types if len(domains) > 1 else self.types[:1]
        self.scale = schedule.stride * torch.stack(scales)[own]
        self.low, self.high = torch.stack([torch.stack([d.low, d.high]) for d in domains])[own].unbind(1)
        self.possible = possible_edges(graph, self.types.view_as(start.present), start.present)
        self.turns, self.turn = schedule.turns, 0

    def variable(self, fingerprint: Fingerprint) -> Fingerprint:
        """A copy that takes a gradient where this step may change it."""
        x = fingerprint.x.clone().requires_grad_(self.attributes)
        due = self.edges and self.turn < len(fingerprint.adjacency)
        return replace(fingerprint, x=x, adjacency=fingerprint.adjacency.clone().requires_grad_(due))

    def moved(self, variable: Fingerprint) -> Fingerprint:
        """One step up the gradients that the variable has been given."""
        x, adjacency = variable.x.detach(), variable.adjacency.detach()
        if variable.x.grad is not None:
            # The objective flattens as the Univerifier learns, so only the gradient's direction is used.
            pull = F.normalize(variable.x.grad * self.scale, eps=1e-30) * math.sqrt(x.shape[1])
            self.latent = step_attributes(self.latent, self.scale * pull, self.low, self.high)
            x = project_types(self.latent, self.types, self.domains)
        if variable.adjacency.grad is not None:
            moving, adjacency = slice(self.turn, None, self.turns), adjacency.clone()
            gradient = variable.adjacency.grad[moving] * self.possible[moving]
            adjacency[moving] = flip_edges(adjacency[moving], gradient, self.flips, self.undirected)
        self.turn = (self.turn + 1) % self.turns
        return replace(variable, x=x, adjacency=adjacency)
