"""A change retrains what depends on it, and nothing else."""

import argparse
import functools
import logging
from dataclasses import replace

import pytest
import torch
from torch_geometric.nn import GCN, MessagePassing

from gnnguard_audit.models.pytorch.copies import copy_of, untrained
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.surrogates.fit import Distillation, Fit
from gnnguard_audit.usercode.memory import MemoryCode
from tests.pool.support import BUILT_IN, loaded, owner, run, twins, write
from tests.support import NODE, dataset_for

USES = "def train(model, data):\n {}\n fit(model, data, LR)"
# Where a learning rate may live: the source that reads it, its file, and that file's text.
PLACES = {
    "a module": ("from helper import LR\n" + USES.format(""), "helper.py", "LR = {}"),
    "a lazy import": (USES.format("from helper import LR"), "helper.py", "LR = {}"),
    "a package's module": (USES.format("from pkg.a import LR"), "pkg/b.py", "LR = {}"),
    "import_module": (
        USES.format("import importlib; LR = importlib.import_module('helper').LR"),
        "helper.py",
        "LR = {}",
    ),
    "an added path": (
        "import sys, os\nhome = os.path.dirname(__file__) + '/src'\nsys.path.append(home)\n"
        + USES.format("from helper import LR"),
        "src/helper.py",
        "LR = {}",
    ),
    "a path added late": (
        USES.format("import sys; sys.path.insert(0, 'src'); from helper import LR"),
        "src/helper.py",
        "LR = {}",
    ),
    "a named configuration": (USES.format("LR = float(open('params.json').read())"), "params.json", "{}"),
    "depends": (USES.format("LR = float(open('conf/lr').read())"), "conf/lr", "{}"),
}
RATE = 0.01


def family(recipe):
    """A twin, its student, and a model that owes it nothing."""
    twin = recipe.job(0)
    return [
        twin,
        Fit(BUILT_IN.blueprint, BUILT_IN.train, 1, distillation=Distillation(twin)),
        BUILT_IN.job(2),
    ]


@pytest.mark.parametrize("place", PLACES)
def test_a_change_of_the_recipes_source_retrains_its_descendants(place, tmp_path):
    source, file, text = PLACES[place]
    depends, cache = ["conf"] if place == "depends" else [], tmp_path / ".cache"
    recipe = owner(tmp_path, source, {file: text.format(0.01), "pkg/a.py": "from .b import LR"}, depends)
    first, trained = run(cache, family(recipe))
    assert trained == 3
    write(tmp_path, {"unused.py": "LR = 1", "notes.txt": "new"})
    assert run(cache, family(loaded(tmp_path, depends))) == (first, 0)
    write(tmp_path, {file: text.format(0.02)})
    second, trained = run(cache, family(loaded(tmp_path, depends)))
    assert trained == 2
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, False, True]


def test_a_project_that_is_moved_keeps_its_models(tmp_path):
    found, _ = run(tmp_path / "cache", twins(owner(tmp_path / "here")))
    assert run(tmp_path / "cache", twins(owner(tmp_path / "there"))) == (found, 0)


def test_a_setting_retrains_what_depends_on_it(tmp_path):
    run(tmp_path, family(BUILT_IN))
    assert run(tmp_path, family(replace(BUILT_IN, train=Training(epochs=4))))[1] == 2
    assert run(tmp_path, family(BUILT_IN))[1] == 0


@pytest.mark.parametrize("name", ["x", "y", "edge_index", "train_mask"])
def test_other_data_retrains_everything(name, tmp_path):
    dataset = dataset_for(NODE)
    run(tmp_path, family(BUILT_IN))
    data = dataset.source.clone()
    assert run(tmp_path, family(BUILT_IN), dataset=dataset.task.prepare(data))[1] == 0
    data[name] = data[name].roll(1, -1)
    assert run(tmp_path, family(BUILT_IN), dataset=dataset.task.prepare(data))[1] == 3


def closing_over(value):
    return lambda model, data: value


def with_rate(model, data, rate=0.01):
    return rate, RATE


def in_notebook(source):
    namespace = {"__name__": "__main__", "torch": torch, "functools": functools}
    exec(source, namespace)
    return namespace["function"]


NOTEBOOK = """
class Scale(torch.nn.Module):
    @{}
    def factor(*_): return {}
function = functools.partial(print, torch.nn.Sequential(Scale()))
"""
HOLDERS = {
    "closure": closing_over,
    "partial": lambda value: functools.partial(with_rate, rate=value),
    "tensor": lambda value: closing_over(torch.full((3,), value)),
    "flags": lambda value: closing_over(argparse.Namespace(lr=value, log=logging.getLogger("owner"))),
    "generator": lambda value: closing_over(torch.Generator().manual_seed(value)),
    "repeat": lambda value: closing_over((layers := ([1], [2]), layers[value - 1])),
    "property": lambda value: in_notebook(NOTEBOOK.format("property", value)),
    "static method": lambda value: in_notebook(NOTEBOOK.format("staticmethod", value)),
    "cached function": lambda value: in_notebook(f"@functools.cache\ndef function(): return {value}"),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_function_in_memory_is_known_by_the_values_that_it_holds(holder):
    first, again, other = (MemoryCode.of(HOLDERS[holder](value)).digest for value in (1, 1, 2))
    assert first == again != other


def test_a_function_in_memory_is_retrained_for_a_global(tmp_path, monkeypatch):
    def trained():
        return run(tmp_path, family(Recipe(BUILT_IN.blueprint, MemoryCode.of(with_rate))))[1]

    assert (trained(), trained()) == (3, 0)
    monkeypatch.setitem(globals(), "RATE", 0.02)
    assert trained() == 2


def test_building_a_layer_does_not_change_its_hash():
    class Layer(MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

    def build():
        return Layer()

    before = MemoryCode.of(build)
    first, second = (functools.partial(untrained, copy_of(build())) for _ in range(2))
    assert MemoryCode.of(build).digest == before.digest
    assert MemoryCode.of(first).digest == MemoryCode.of(second).digest
    assert MemoryCode.of(build).files == before.files
    assert MemoryCode.of(closing_over(GCN(-1, 8, 1))).files == before.files
