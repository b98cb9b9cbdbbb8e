"""Owners' projects in a few lines, and pools over them."""

import textwrap
from dataclasses import replace

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.usercode.files import FileCode
from tests.support import NODE, dataset_for

BUILT_IN = Recipe(Architecture(kind="gcn", hidden=8, dropout=0.5), Training(epochs=3))
PLAIN = """
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN

def build():
    return GCN(100, 8, 2, 5, dropout=0.5)

def fit(model, data, lr=0.01, epochs=3):
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()

def train(model, data):
    fit(model, data)
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def owner(folder, source="", files=None, depends=()):
    """The recipe of an owner.py that is PLAIN, with whatever `source` defines in place of its parts."""
    write(folder, {"owner.py": PLAIN + textwrap.dedent(source), **(files or {})})
    return loaded(folder, depends)


def loaded(folder, depends=()):
    return Recipe(*(FileCode.load(f"owner.py:{name}", folder, depends) for name in ("build", "train")))


def pool_in(cache, dataset=None, progress=None, **runtime):
    return Pool(dataset or dataset_for(NODE), replace(Runtime(cache=cache, workers=1), **runtime), progress)


def run(cache, jobs, **options):
    """The hash of each result, and how many models were trained."""
    with pool_in(cache, **options) as pool:
        return [digest(result) for result in pool.results(jobs)], pool.cost.models_trained


def twins(recipe, count=3):
    return [recipe.job(seed) for seed in range(count)]


class After:
    """Progress that acts once, when so many jobs have finished."""

    def __init__(self, jobs, action):
        self.left, self.action = jobs, action

    def begin(self, title, jobs, models):
        pass

    def advance(self, jobs):
        self.left -= jobs
        if self.left == 0:
            self.action()

    def end(self):
        pass
