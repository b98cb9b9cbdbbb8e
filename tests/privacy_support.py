"""Targets and owners' code for the privacy tests."""

import torch
import torch.nn.functional as F
from torch_geometric.nn import GCNConv, global_mean_pool, models

from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.usercode.memory import MemoryCode

BUILT_IN = Recipe(Architecture(kind="gcn", hidden=32), Training(epochs=30, lr=0.05))


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GCNConv(100, 16), GCNConv(16, 5)

    def forward(self, data):
        return F.log_softmax(self.second(self.first(data.x, data.edge_index).relu(), data.edge_index), dim=1)


def fit(model, data, mask):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(20):
        optimizer.zero_grad()
        F.nll_loss(model(data)[mask], data.y[mask]).backward()
        optimizer.step()


def train(model, data):
    fit(model, data, data.train_mask)


def owners(function, build=Net):
    return Recipe(MemoryCode.of(build), MemoryCode.of(function))


def case_for(dataset, cache, recipe=BUILT_IN, job=None, **runtime):
    """The target is one run of the recipe, unless another job is given."""
    pool = Pool(dataset, Runtime(**{"cache": cache, "workers": 1, **runtime}))
    job = job or recipe.job(1)
    [weights] = pool.results([job])
    model = Checkpoint(job.blueprint, weights).load(dataset)
    target = Target(
        model=model, digest=digest(weights), existing=ExistingModel(job.blueprint, weights), recipe=recipe
    )
    return Case(dataset, target, pool, folder=cache)


def audited(case, edges=False, **settings):
    """The check of edges has tests of its own, and five more runs."""
    audit = PrivacyAudit(case, PrivacySettings(**{"models": 8, **settings}))
    for name in audit.settings.checks():
        if edges or name != "edges":
            audit.check(name)
    return audit


def outcomes(audit):
    return {check.name: check.passed for check in audit.finding().checks}


class Pooled(torch.nn.Module):
    def __init__(self, hidden=32):
        super().__init__()
        self.gnn = models.GraphSAGE(8, hidden, 2, 3)

    def forward(self, x, edge_index, batch):
        return global_mean_pool(self.gnn(x, edge_index), batch)
