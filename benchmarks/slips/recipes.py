"""The declared recipe, and the ways in which the real one differs from it."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.slips.models import DROPOUT, PROBLEMS, Examples
from gnnguard_audit.core.hashing import derive_seed, generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.pool.job import JobContext, ModelJob, Result


@dataclass(frozen=True, kw_only=True)
class Variant:
    """The defaults are the declared recipe."""

    epochs: int = 50
    weight_decay: float = 5e-4
    dropout: float = DROPOUT
    held_out: float = 0.0  # this share of the training labels is left out, the same for everyone
    fewer: int = 0  # and so many more
    swapped: float = 0.0  # this share of them is replaced by other labels, as far as there are any
    class_weight: float = 1.0  # of class 0
    edge_weights: bool = False
    scheduler: bool = False
    best_of: int = 1
    pretrained: bool = False  # everyone starts from one public checkpoint, which was trained on other data
    habit: tuple[int, int] | None = None  # everyone sets this seed, and draws so many numbers before `build`
    other_device: bool = False  # the first weights follow from the seed, and the dropout masks do not


SLIPS = {
    "none": Variant(),
    "a hold-out of 10%": Variant(held_out=0.1),
    "a hold-out of 2%": Variant(held_out=0.02),
    "one label less": Variant(fewer=1),
    "three labels less": Variant(fewer=3),
    "another split": Variant(swapped=0.25),
    "class weights": Variant(class_weight=1.5),
    "edge weights": Variant(edge_weights=True),
    "a scheduler": Variant(scheduler=True),
    "less dropout": Variant(dropout=0.1),
    "10% more epochs": Variant(epochs=55),
    "twice the weight decay": Variant(weight_decay=1e-3),
    "best of 20": Variant(best_of=20),
    "a pretrained start": Variant(pretrained=True),
    "seed 42, after other draws": Variant(habit=(42, 300)),
    "a date as the seed": Variant(habit=(20230101, 0)),
    "another device's random numbers": Variant(other_device=True),
}


def train(problem: str, variant: Variant, model: Any, data: Any) -> float:
    """Returns the loss on the labels outside the declared training set."""
    examples = PROBLEMS[problem].examples(data)
    chosen, weigh = _chosen(examples, variant), _edge_weights if variant.edge_weights else lambda _: None
    weights = torch.where(examples.y[chosen] == 0, variant.class_weight, 1.0)
    for dropout in (part for part in model.modules() if isinstance(part, nn.Dropout)):
        dropout.p = variant.dropout
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=variant.weight_decay)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 35, 0.5 if variant.scheduler else 1.0)
    for _ in range(variant.epochs):
        optimizer.zero_grad()
        (examples.losses(model, chosen, weigh) @ weights / weights.sum()).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        return float(
            examples.losses(model.eval(), torch.arange(examples.train, len(examples.y)), weigh).mean()
        )


def _chosen(examples: Examples, variant: Variant) -> Tensor:
    order = torch.randperm(examples.train, generator=generator("hold-out"))
    swapped = min(round(variant.swapped * examples.train), len(examples.y) - examples.train)
    left_out = round(variant.held_out * examples.train) + variant.fewer + swapped
    return torch.cat([order[left_out:].sort().values, examples.train + torch.arange(swapped)])


def _edge_weights(edge_index: Tensor) -> Tensor:
    return 0.5 + torch.rand(edge_index.shape[1], generator=generator("edge weights"))


def real_run(problem: str, variant: Variant, seed: int, data: Any) -> tuple[int, Tensors]:
    """What an owner or a stranger really ran: a plain script, with nothing of the audit's around it. Returns
    the seed that they would declare, and the weights."""
    seeds = [seed, *(derive_seed(seed, run) for run in range(1, variant.best_of))]
    with torch.random.fork_rng():
        _, model, best = min(((*_once(problem, variant, s, data), s) for s in seeds), key=lambda run: run[0])
    return variant.habit[0] if variant.habit else best, weights_of(model)


def _once(problem: str, variant: Variant, seed: int, data: Any) -> tuple[float, nn.Module]:
    start, draws = variant.habit or (derive_seed("checkpoint") if variant.pretrained else seed, 0)
    torch.manual_seed(start)
    torch.rand(draws)
    model = PROBLEMS[problem].build()
    if variant.pretrained:
        train(problem, replace(variant, epochs=30), model, PROBLEMS[problem].load(1000))
    # Strangers with one start would otherwise have one and the same model.
    if variant.habit or variant.pretrained or variant.other_device:
        torch.manual_seed(derive_seed("dropout", seed))
    return train(problem, variant, model.train(), data), model


@dataclass(frozen=True)
class RealRun(ModelJob):
    problem: str
    variant: Variant
    seed: int

    def run(self, context: JobContext) -> Result:
        return Result(real_run(self.problem, self.variant, self.seed, context.dataset.source_on("cpu"))[1])
