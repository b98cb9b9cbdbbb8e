"""The jobs that workers of every kind must run exactly as this process does."""

import functools
import os
import select
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, manual_seed
from torch_geometric.nn import GCNConv, MessagePassing, Sequential

from gnnguard_audit.models.pytorch.copies import untrained
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.surrogates.fit import Distillation, Fit
from gnnguard_audit.usercode.memory import MemoryCode
from tests.pool.support import BUILT_IN, owner, twins
from tests.pool.test_owner_code import LIKE_PLAIN, OTHER_MODELS, SEEDING
from tests.pool.test_retraining import PLACES

# A run can remove no file, but it can empty a pipe.
DIES_ONCE = """
import contextlib, os
def train(model, data):
    with contextlib.suppress(FileNotFoundError, BlockingIOError):
        if os.read(os.open({flag!r}, os.O_RDONLY | os.O_NONBLOCK), 1):
            os.kill(os.getpid(), 9)
    fit(model, data)
"""


@contextmanager
def one_death(flag):
    os.mkfifo(flag)
    with open(flag, "r+b", buffering=0) as pipe:
        pipe.write(b"1")
        yield
        assert not select.select([pipe], [], [], 0)[0]
    flag.unlink()


class Layer(MessagePassing):
    def __init__(self):
        manual_seed(3)
        super().__init__("mean")
        self.lin = torch.nn.Linear(100, 5)

    def forward(self, x, edge_index):
        return self.propagate(edge_index, h=self.lin(x))

    def message(self, h_j: Tensor) -> Tensor:
        return h_j


def train(model, data):
    from tests.pool.constants import RATE

    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    torch.nn.functional.cross_entropy(model(data.x, data.edge_index), data.y).backward()
    optimizer.step()
    torch.save(model, "best.pt")
    return torch.load("best.pt", weights_only=False)


def varied_jobs(folder):
    sources = [LIKE_PLAIN["reloads its best"], LIKE_PLAIN["keeps its best in a global"], SEEDING["by name"]]
    recipes = [owner(folder / str(i), source) for i, source in enumerate([*sources, *OTHER_MODELS.values()])]
    for place in ("a lazy import", "an added path", "depends"):
        source, file, text = PLACES[place]
        recipes.append(owner(folder / place, source, {file: text.format(0.02), "conf/a": ""}, ["conf"]))
    torch.manual_seed(0)
    held = Sequential("x, edge_index", [(GCNConv(100, 5), "x, edge_index -> x")])
    recipes += [
        BUILT_IN,
        Recipe(MemoryCode.of(Layer), MemoryCode.of(train)),
        replace(BUILT_IN, blueprint=MemoryCode.of(functools.partial(untrained, Layer()))),
        replace(BUILT_IN, blueprint=MemoryCode.of(functools.partial(untrained, held))),
        replace(BUILT_IN, blueprint=owner(folder / "seeded", SEEDING["at import"]).blueprint),
    ]
    jobs = [job for recipe in recipes for job in twins(recipe, 2)]
    return [*jobs, Fit(BUILT_IN.blueprint, BUILT_IN.train, 1, distillation=Distillation(jobs[0]))]
