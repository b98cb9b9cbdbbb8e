"""Training code as people really write it."""

import logging
import os
import random
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import backends
from torch_geometric.nn import GCN

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import read_inert
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.models.blueprint import Checkpoint, untrained_module
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.usercode.files import FileCode
from gnnguard_audit.usercode.seeding import Seeding
from tests.pool.support import owner, pool_in, run, twins, write
from tests.support import NODE, dataset_for

CUSTOM_LAYER = """
from torch_geometric.nn import MessagePassing

class Layer(MessagePassing):
    def __init__(self):
        super().__init__("mean")
        self.lin = torch.nn.Linear(100, 5)
    def forward(self, x, edge_index):
        return self.propagate(edge_index, {name}=self.lin(x))
    def message(self, {name}_j: "torch.Tensor"):
        return {name}_j

build = Layer
"""
SEQUENTIAL = """
from torch_geometric.nn import GCNConv, Sequential

def build():
    hidden = [torch.nn.Linear(5, 5) for _ in range({extra})]
    return Sequential("x, edge_index", [(GCNConv(100, 5), "x, edge_index -> x"), *hidden])
"""
CHECKPOINT = """
import os, pathlib
def train(model, data):
    fit(model, data)
    torch.save(model.state_dict(), {path})
    fit(model, data)
    assert os.path.exists({path})
    model.load_state_dict(torch.load({path}))
    os.remove({path})
"""

# Each of these trains exactly the model that PLAIN does.
LIKE_PLAIN = {
    "seeds at import": "torch.manual_seed(1); import random; random.seed(2)",
    "prints": "def train(model, data):\n print('epoch'); fit(model, data)",
    "changes the data": "def train(model, data):\n fit(model, data); data.x.zero_(); data.y = None",
    "returns metrics": "def train(model, data):\n fit(model, data); return {'accuracy': 1.0}, [0.5]",
    "returns a copy": "import copy\ndef train(m, data):\n m = copy.deepcopy(m); fit(m, data); return m",
    "returns it after its loss": """
        import copy
        def train(model, data):
            model = copy.deepcopy(model); fit(model, data)
            return torch.nn.CrossEntropyLoss(), torch.nn.DataParallel(model)""",
    "returns a checkpoint": """
        import copy
        def train(model, data):
            fit(model, data); best = copy.deepcopy(model.state_dict()); fit(model, data)
            return {"epoch": 3, "state": best}""",
    "sets threads": """
        torch.set_num_threads(3); torch.set_num_interop_threads(3)
        torch.multiprocessing.set_start_method("spawn")
        def train(model, data):
            torch.set_num_threads(4); assert torch.get_num_threads() == 1; fit(model, data)""",
    "changes torch's defaults": """
        def train(model, data):
            fit(model, data); torch.set_default_dtype(torch.float64); torch.set_grad_enabled(False)""",
    "handles signals": """
        import signal
        def train(model, data):
            signal.signal(signal.SIGTERM, print); fit(model, data)""",
    "sets the process up at import": """
        import logging, os, warnings
        os.environ["OWNER_RATE"] = "0.01"; os.environ.pop("PATH")
        torch.set_float32_matmul_precision("high"); torch.backends.cudnn.benchmark = True
        torch.serialization.add_safe_globals([GCN]); warnings.simplefilter("ignore")
        logging.root.addHandler(logging.FileHandler("train.log"))
        def build():
            assert os.environ["OWNER_RATE"]; return GCN(100, 8, 2, 5, dropout=0.5)""",
    "sets the process up in train": """
        import os
        def train(model, data):
            assert "OWNER_DONE" not in os.environ; fit(model, data); os.environ["OWNER_DONE"] = "1"
            torch.set_default_device("meta"); torch.set_float32_matmul_precision("medium")
            torch.backends.cudnn.deterministic = True; torch.backends.mkldnn.enabled = False
            torch.backends.cuda.matmul.fp32_precision = "ieee"; torch.use_deterministic_algorithms(True)""",
    "parses flags": """
        import argparse
        flags = argparse.ArgumentParser(); flags.add_argument("--lr", default=0.01)
        LR = flags.parse_args().lr
        def train(model, data): fit(model, data, LR)""",
    "keeps its best in a global": """
        best, seen = 0, []
        def train(model, data):
            global best
            if not best and not seen: fit(model, data)
            best = 1; seen.append(1)""",
    "saves the whole model": """
        class Net(GCN): pass
        def build(): return Net(100, 8, 2, 5, dropout=0.5)
        def train(model, data):
            assert isinstance(model, Net)
            fit(model, data); torch.save(model, "net.pt"); fit(model, data)
            return torch.load("net.pt", weights_only=False)""",
    "reloads its best": CHECKPOINT.format(path="'best.pt'"),
}
SEEDING = {
    "torch": "def build():\n torch.manual_seed(7); return GCN(100, 8, 2, 5)",
    "by name": "from torch import manual_seed\ndef build():\n manual_seed(7); return GCN(100, 8, 2, 5)",
    "PyG": "from torch_geometric import seed_everything as s\ndef build():\n s(7); return GCN(100, 8, 2, 5)",
    "in train": "def train(m, data):\n torch.manual_seed(seed=7); m.reset_parameters(); fit(m, data)",
    "at import": "torch.manual_seed(7)",
}
OTHER_MODELS = {
    "lazy": "def build(): return GCN(-1, 8, 2, 5)",
    "custom layer": CUSTOM_LAYER.format(name="x"),
    "Sequential": SEQUENTIAL.format(extra=1),
    "DataLoader": """
        from torch_geometric.loader import RandomNodeLoader
        def train(model, data):
            for part in RandomNodeLoader(data, 2, shuffle=True, num_workers=1): fit(model, part, epochs=1)""",
}


@pytest.mark.parametrize("habit", LIKE_PLAIN)
def test_a_habit_changes_no_model_and_nothing_around_it(habit, plain, tmp_path, capsys):
    def surroundings():
        generators = torch.get_rng_state(), random.getstate(), np.random.get_state()
        settings = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        flags = backends.cudnn.benchmark, backends.cudnn.deterministic, backends.mkldnn.enabled
        precisions = torch.get_float32_matmul_precision(), backends.mkldnn.matmul.fp32_precision
        return (
            digest(generators, settings, sys.path, dataset_for(NODE).source),
            (flags, precisions, torch.empty(0).device, torch.are_deterministic_algorithms_enabled()),
            (dict(os.environ), logging.root.handlers[:], warnings.filters[:]),
            set(torch.serialization.get_safe_globals()),
        )

    before = surroundings()
    recipe = owner(tmp_path, LIKE_PLAIN[habit])
    assert isinstance(untrained_module(recipe.blueprint, dataset_for(NODE)), GCN)
    assert run(tmp_path / ".cache", twins(recipe))[0] == plain
    assert surroundings() == before
    assert capsys.readouterr().out == ""
    assert {path.name for path in tmp_path.iterdir()} == {".cache", "owner.py"}


@pytest.mark.parametrize("how", SEEDING)
@pytest.mark.parametrize("training", [None, Training(epochs=1)], ids=["own train", "built-in train"])
def test_twins_differ_although_the_code_seeds_itself(how, training, tmp_path):
    recipe = owner(tmp_path, SEEDING[how].replace("2, 5)", "2, 5, dropout=0.0)"))
    jobs = twins(Recipe(recipe.blueprint, training or recipe.train))
    found = run(tmp_path / "one", jobs)[0]
    assert len(set(found)) == 3
    assert run(tmp_path / "other", jobs[::-1])[0] == found[::-1]


def test_a_replay_is_what_the_owners_script_gives(tmp_path):
    recipe = owner(tmp_path, SEEDING["torch"])
    model = recipe.blueprint()
    recipe.train(model, dataset_for(NODE).source)
    jobs = [recipe.job(1, seeding=Seeding()), recipe.job(7, seeding=Seeding(secret=7)), recipe.job(7)]
    with pool_in(tmp_path / "cache") as pool:
        same = [
            all(torch.allclose(weights[name], value, atol=1e-6) for name, value in model.state_dict().items())
            for weights in pool.results(jobs)
        ]
    assert same == [True, True, False]


def test_a_split_that_is_seeded_at_import_is_the_scripts(tmp_path):
    source = """
        import torch
        from gnnguard_audit.data.generated import node_graph
        data = node_graph(300)
        torch.manual_seed(5)
        def load():
            data.train_mask = torch.rand(300) < 0.3
            return data
    """
    write(tmp_path, {"data.py": source})
    expected = torch.rand(300, generator=torch.Generator().manual_seed(5)) < 0.3
    for _ in range(2):
        assert load_dataset(NODE, DataSource(load="data.py:load"), tmp_path).source.train_mask.equal(expected)


@pytest.mark.parametrize("kind", OTHER_MODELS)
def test_other_models_and_loaders_train_and_answer(kind, tmp_path):
    recipe, dataset = owner(tmp_path, OTHER_MODELS[kind]), dataset_for(NODE)
    with pool_in(tmp_path / "cache") as pool:
        first, second = (
            Checkpoint(recipe.blueprint, weights).load(dataset).ask(dataset.graph)
            for weights in pool.results(twins(recipe, 2))
        )
    assert first.shape == (300, 5)
    assert not first.equal(second)


@pytest.mark.parametrize(
    "sources",
    [[CUSTOM_LAYER.format(name=name) for name in "xh"], [SEQUENTIAL.format(extra=extra) for extra in (2, 0)]],
    ids=["custom layer", "Sequential"],
)
def test_two_projects_with_the_same_names_do_not_meet(sources, tmp_path):
    recipes = [owner(tmp_path / str(index), source) for index, source in enumerate(sources)]
    assert run(tmp_path / "cache", [recipe.job(seed) for seed in (0, 1) for recipe in recipes])[1] == 4
    assert not [name for name in sys.modules if name.startswith("owner")]


def test_relative_paths_read_the_folder_and_write_elsewhere(plain, tmp_path):
    source = """
        import json, pathlib
        from safetensors.torch import save_file
        def train(model, data):
            assert pathlib.Path("logs/run.txt").read_text() == "mine"
            pathlib.Path("logs/run.txt").write_text("a twin's")
            save_file(model.state_dict(), "target.safetensors")
            pathlib.Path(__file__).resolve().with_name("scores.json").write_text("1")
            fit(model, data, json.load(open("conf/a.json"))["lr"], int(open("../epochs").read()))
    """
    files = {
        "conf/a.json": '{"lr": 0.01}',
        "../epochs": "3",
        "logs/run.txt": "mine",
        "scores.json": "0",
        "target.safetensors": "w",
    }
    folder = tmp_path / "project"
    assert run(tmp_path / "cache", twins(owner(folder, source, files)))[0] == plain
    assert [(folder / name).read_text() for name in files] == list(files.values())


def test_build_and_train_in_two_files_mean_one_class(tmp_path):
    loop = "from net import Net\ndef train(model, data):\n assert isinstance(model, Net)"
    write(tmp_path, {"net.py": "import torch\nclass Net(torch.nn.PReLU): pass", "loop.py": loop})
    recipe = Recipe(FileCode.load("net.py:Net", tmp_path), FileCode.load("loop.py:train", tmp_path))
    assert run(tmp_path / "cache", twins(recipe))[1] == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import sys\ndef train(model, data): sys.exit(3)", r"SystemExit: 3 at owner\.py, line 19"),
        (
            "def train(model, data): model(data.x[:, :3], data.edge_index)",
            r"RuntimeError.* owner\.py, line 18",
        ),
        ("def train(model, data): fit(build(), data); return 0.9", "left the model untrained"),
        ("def build(): return GCN(-1, 8, 2, 5)\ndef train(model, data): pass", "left the model untrained"),
        ("def build(): return None", "it returned NoneType"),
    ],
)
def test_a_failure_names_its_cause(source, message, tmp_path):
    with pytest.raises(AuditError, match=message):
        run(tmp_path / "cache", twins(owner(tmp_path, source)))


def test_source_that_is_edited_during_a_run_is_refused(tmp_path):
    recipe = owner(tmp_path)
    write(tmp_path, {"owner.py": "def train(model, data): pass"})
    with pytest.raises(AuditError, match="changed while the audit was running"):
        run(tmp_path / "cache", twins(recipe))


def test_reading_a_file_leaves_the_classes_that_the_user_has_allowed(tmp_path):
    torch.save([1], tmp_path / "saved.pt")
    with torch.serialization.safe_globals([GCN]):
        assert read_inert(tmp_path / "saved.pt", [GCN, Recipe], "") == [1]
        assert {GCN, Recipe} & set(torch.serialization.get_safe_globals()) == {GCN}
