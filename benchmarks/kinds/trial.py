"""One kind's targets, each audited against thefts and honest models that are written in plain PyG."""

import copy
import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.datasets import RESULTS
from benchmarks.harness import runtime
from gnnguard_audit.case.case import Case
from gnnguard_audit.case.loading import suspect_from_memory, target_from_memory
from gnnguard_audit.case.own_output import with_own_output
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import derive_seed, seeded
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.attributes import with_what_is_read
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.made_features import with_made_features
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.links import link_keys, links_of
from gnnguard_audit.tasks.ranking import can_rank
from gnnguard_audit.usercode.seeding import ScriptOrder, Seeding

TARGETS, COPIES, STRANGERS, TOP_K = 3, 2, 3, 10


def case_of(data: Any, task: str, module: nn.Module, audit_seed: int, device: str, **recipe: Any) -> Case:
    """As an audit opens it. These recipes set no seed, so all the targets of one can share their twins."""
    run = runtime(device)
    opened = partial(target_from_memory, module, runtime=run, **recipe)
    dataset, target = with_what_is_read(get_task(task).prepare(data), opened, lambda target: target.model)
    dataset = with_made_features(Pool(dataset, run), target.recipe)
    dataset = with_own_output(Pool(dataset, run), target)
    orders = (ScriptOrder(Seeding(), Seeding(secret=target.seed)),)
    return Case(dataset, replace(opened(dataset), orders=orders), Pool(dataset, run), audit_seed)


@dataclass(frozen=True)
class Kind:
    name: str
    seed: int
    device: str = "cpu"
    settings: OwnershipSettings = OwnershipSettings()  # noqa: RUF009

    @property
    def owner(self) -> Any:
        return importlib.import_module(f"benchmarks.kinds.owners.{self.name}")

    @cached_property
    def data(self) -> Any:
        return self.owner.load()

    def seed_of(self, *purpose: object) -> int:
        return derive_seed(self.name, self.seed, *purpose)

    def made(self, make: Callable[[], nn.Module], *purpose: object) -> nn.Module:
        file = RESULTS / "kinds" / f"{self.name}-{self.seed_of(*purpose)}.pt"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with seeded(self.seed_of(*purpose)), torch.enable_grad():
                torch.save(make(), file.with_suffix(".partial"))
            file.with_suffix(".partial").replace(file)
        return torch.load(file, weights_only=False)

    def run(self, *purpose: object) -> nn.Module:
        def trained() -> nn.Module:
            self.owner.train(module := self.owner.build(), copy.deepcopy(self.data))
            return module

        return self.made(trained, *purpose)

    def thefts(self, index: int) -> list[tuple[str, nn.Module]]:
        target = self.run("target", index)
        return [
            (kind, self.made(partial(theft, target, self.data), kind, index, number))
            for kind, theft in self.owner.THEFTS.items()
            for number in range(COPIES)
        ]

    def honest(self, index: int) -> list[tuple[str, nn.Module]]:
        """Reruns, other designs, and the other targets with all their thefts."""
        others, designs = [other for other in range(TARGETS) if other != index], self.owner.HONEST.items()
        return [
            *(("rerun", self.run("rerun", number)) for number in range(STRANGERS)),
            *(
                (k, self.made(partial(make, self.data), k, n))
                for k, make in designs
                for n in range(STRANGERS)
            ),
            *(("another target", self.run("target", other)) for other in others),
            *((f"{kind}, of another", module) for other in others for kind, module in self.thefts(other)),
        ]

    def judge(self) -> list[dict[str, Any]]:
        """One part for all the targets, since they share most of their reference models."""
        return [row for index in range(TARGETS) for row in self.judge_target(index)]

    def judge_target(self, index: int) -> list[dict[str, Any]]:
        owner, seed = self.owner, self.seed_of("target", index)
        recipe = {"build": owner.build, "train": owner.train, "seed": seed}
        case = case_of(self.data, owner.TASK, self.run("target", index), self.seed, self.device, **recipe)
        audit, rows = OwnershipAudit(case, self.settings), []
        for stolen, models in ((True, self.thefts(index)), (False, self.honest(index))):
            for kind, module in models:
                with suspect_from_memory(kind, module, case.dataset, Path(), runtime(self.device)) as suspect:
                    finding = audit.judge(suspect)
                    row = {"target": index, "stolen": stolen, "kind": kind, "verdict": finding.verdict}
                    row |= {"p": finding.p_value, "cause": finding.cause}
                    row["flagged"] = bool(finding.univerifier and finding.univerifier.flagged)
                    if can_rank(case.dataset):
                        listed = Suspect(kind, TopK(suspect.model, case.dataset), output="top_k")
                        row["top-k"] = audit.judge(listed).verdict
                rows.append(row)
        return rows


@dataclass
class TopK:
    """What the audit reads from a service that lists a model's best new links."""

    model: ModuleModel
    dataset: Dataset

    def ask(self, query: Query) -> Tensor:
        lists, own = query.items.index_fill(1, torch.tensor(1), 0).unique(dim=0, return_inverse=True)
        targets = torch.arange(query.ends[1].start, query.ends[1].stop)
        items = lists.repeat_interleave(len(targets), 0)
        items[:, 1] = targets.repeat(len(lists))
        known = torch.isin(link_keys(items, query), link_keys(links_of(query), query))
        scores = self.model.ask(query.asking(items))[:, 0].masked_fill(known, -torch.inf)
        best = targets[scores.view(len(lists), -1).topk(TOP_K).indices]
        return ((best[own] == query.items[:, 1:2]) / torch.arange(1, TOP_K + 1)).amax(1, keepdim=True)
