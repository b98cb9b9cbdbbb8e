"""Audits on Cora whose right answer is known."""

import copy
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data

from benchmarks.datasets import NODE, citation
from benchmarks.privacy.common import (
    AUTHORS,
    Row,
    audited,
    case_for,
    estimate,
    graph,
    percent,
    pool_for,
    run,
    saved,
    show,
    split,
)
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.privacy import PrivacyFinding
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.privacy.memorization import share
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.surrogates.data_edits import OtherDomain
from gnnguard_audit.tasks import get_task
from gnnguard_audit.usercode.memory import MemoryCode

PLANTED = 50


def train_on_every_label(model: nn.Module, data: Data) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(30):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index), data.y).backward()
        optimizer.step()


@dataclass(frozen=True)
class OnValidation:
    """Trains on no member and no non-member."""

    def __call__(self, dataset: Dataset) -> Dataset:
        return replace(dataset, train=dataset.val)


def _row(name: str, finding: PrivacyFinding, rate: Rate | None = None) -> Row:
    rate, floor = rate or finding.memorization.memorized, finding.memorization.noise_floor
    attack, control = finding.membership.chosen, finding.membership.control
    failed = [check.name for check in finding.conditions if not check.passed]
    return {
        "Case": name,
        "Recipe check": f"fails: {failed[0]}" if failed else "passes",
        "Memorized %": percent(rate) if rate else "n/a",
        "Floor %": f"{100 * floor.rate:.1f}" if floor else "n/a",
        "Attack AUC": estimate(attack and attack.auc),
        "TPR at 1%": estimate(attack and attack.tpr_at_1pct_fpr),
        "Model-free AUC": estimate(control and control.auc),
    }


def planted() -> list[Row]:
    data, rng = copy.copy(split(graph("Cora"), 0).source), generator("planted")
    members = data.train_mask.nonzero()[:, 0]
    nodes = members[torch.randperm(len(members), generator=rng)[:PLANTED]]
    data.y = data.y.index_put((nodes,), (data.y[nodes] + torch.randint(1, 7, (PLANTED,), generator=rng)) % 7)
    case = case_for(pool_for(get_task(NODE).prepare(data)), AUTHORS)
    audit = PrivacyAudit(case, PrivacySettings(kernels=False))
    finding, table = run(audit), audit.scores().query("member")
    wrong = table.node.isin(nodes.tolist())
    return [
        _row(f"{PLANTED} planted wrong labels", finding, share(table.memorized[wrong].to_numpy())),
        _row("the other members of that audit", finding, share(table.memorized[~wrong].to_numpy())),
    ]


def others() -> list[Row]:
    pool, public = pool_for(split(graph("Cora"), 0)), pool_for(get_task(NODE).prepare(citation("Cora")))
    cases = {
        "the recipe as it is": case_for(pool, AUTHORS),
        "the same on the public split (140 labels)": case_for(public, AUTHORS),
        "early stopping on the public split": case_for(
            public, replace(AUTHORS, train=replace(AUTHORS.train, keep="best"))
        ),
        "a target that saw none of these labels": case_for(pool, AUTHORS, AUTHORS.job(0, OnValidation())),
        "a target that saw them on scrambled features": case_for(
            pool, AUTHORS, AUTHORS.job(0, OtherDomain(0))
        ),
        "a recipe of no epochs": case_for(pool, replace(AUTHORS, train=replace(AUTHORS.train, epochs=0))),
    }
    rows = [_row(name, audited(case, kernels=False)) for name, case in cases.items()]
    careless = case_for(pool, Recipe(AUTHORS.blueprint, MemoryCode.of(train_on_every_label)))
    return [*rows, _row("a `train` that ignores the masks", audited(careless, kernels=False, models=8))]


def main() -> None:
    show("Controls", [saved("planted", planted), saved("controls", others)])
