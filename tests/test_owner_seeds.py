"""Scripts that set seeds, or fail to, audited through a spec as their owners would."""

import runpy
import textwrap

import pytest
import torch

from gnnguard_audit.usercode.generators import generators_at
from tests.projects import TINY, report_of, run_pytest

SECRET = 3150897264
SCRIPT = """
import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN
from gnnguard_audit.data.generated import node_graph

def load():
    return node_graph(200, features=60, classes=3, train=0.4)

def shuffled():
    data = node_graph(200, features=60, classes=3)
    data.train_mask = torch.randperm(200) < 80
    data.val_mask, data.test_mask = None, ~data.train_mask
    return data

def build():
    return GCN(60, 16, 2, 3, dropout=0.2)

def fit(model, data, nodes):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(15):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[nodes], data.y[nodes]).backward()
        optimizer.step()

def train(model, data):
    fit(model, data, data.train_mask)
"""
SPEC = """
task = "node-classification"
[data]
load = "r.py:load"
[target]
file = "target.pt"
build = "r.py:build"
train = "r.py:train"
{keys}
"""
SUSPECT = '[[suspects]]\nname = "{name}"\nfile = "{name}.pt"\nbuild = "r.py:build"\n'
LOAD_FIRST = "torch.manual_seed(SEED); data = load(); model = build(); train(model, data)"
BUILD_FIRST = "torch.manual_seed(SEED); model = build(); train(model, load())"
SEED_AFTER_LOAD = "data = load(); torch.manual_seed(SEED); model = build(); train(model, data)"
NO_SEED = "data = load(); model = build(); train(model, data)"
HOLD_OUT = """
def train(model, data):
    {seeding}
    fit(model, data, np.random.permutation(data.train_mask.nonzero()[:, 0].numpy())[:60])
"""
SEEDED_LOAD = "def load():\n torch.manual_seed(918273645); return shuffled()"


def audited(folder, changes, main, declared=SECRET, strangers=0, keys=""):
    """The findings on a copy, and on strangers who ran the same script with seeds of their own."""
    script = SCRIPT + textwrap.dedent(changes)
    (folder / "r.py").write_text(script)
    seeds = {"target": SECRET, **{f"stranger-{i}": 880000123 + 7919 * i for i in range(strangers)}}
    for name, seed in seeds.items():
        (folder / "main.py").write_text(f"{script}\n{main}")
        with generators_at(seed + 1):
            model = runpy.run_path(str(folder / "main.py"), {"SEED": seed})["model"]
        torch.save(model.state_dict(), folder / f"{name}.pt")
    keys += f"\nseed = {declared}" * (declared is not None)
    suspects = "".join(SUSPECT.format(name=name) for name in seeds)
    (folder / "a.audit.toml").write_text(SPEC.format(keys=keys) + suspects + TINY)
    run_pytest(folder, "--gnnguard-evidence=none")
    return report_of(folder, "a")["ownership"]


@pytest.mark.parametrize(
    "changes",
    [HOLD_OUT.format(seeding="np.random.seed(0)"), "np.random.seed(0)" + HOLD_OUT.format(seeding="")],
    ids=["in train", "at import"],
)
def test_twins_keep_the_seed_of_a_hold_out(changes, tmp_path):
    copy, *strangers = audited(tmp_path, changes, LOAD_FIRST, strangers=8)
    assert (copy["lineup"]["ranked"], copy["lineup"]["rank"], copy["verdict"]) == ("replay", 1, "derived")
    # At this alpha of 0.1, more than 3 of 8 has a chance of under 3%, allowing for the shared twins.
    assert [finding["verdict"] for finding in strangers].count("derived") <= 3


@pytest.mark.parametrize(
    ("changes", "main"),
    [
        (f"torch.manual_seed({SECRET})\nNOISE = torch.rand(9)", NO_SEED),
        (f"def build():\n torch.manual_seed({SECRET}); return GCN(60, 16, 2, 3, dropout=0.2)", NO_SEED),
        ("torch.manual_seed(42)", LOAD_FIRST),
        ("load = shuffled", LOAD_FIRST),
        ("load = shuffled", BUILD_FIRST),
        (SEEDED_LOAD, SEED_AFTER_LOAD),
        (SEEDED_LOAD, BUILD_FIRST),
    ],
    ids=["at import", "in build", "after 42", "split first", "split last", "after a split", "before a split"],
)
def test_a_declared_secret_replays_wherever_the_script_sets_it(changes, main, tmp_path):
    (copy,) = audited(tmp_path, changes, main)
    assert (copy["verdict"], copy["lineup"]["ranked"], copy["lineup"]["rank"]) == ("derived", "replay", 1)
    assert len(set(copy["lineup"]["twin_scores"])) == 10


@pytest.mark.parametrize(
    ("changes", "main", "declared", "words"),
    [
        ("torch.manual_seed(42)", NO_SEED, None, "guessable seed 42 that is set at r.py, line 29"),
        (f"torch.manual_seed({SECRET})", NO_SEED, None, "If that seed is secret, declare it"),
        (SEEDED_LOAD, LOAD_FIRST, SECRET, "set at r.py, line 30"),
        (SEEDED_LOAD, NO_SEED, None, "guessable seed"),
    ],
    ids=["common", "undeclared", "load overrides the secret", "load's"],
)
def test_a_start_that_the_code_fixes_never_accuses(changes, main, declared, words, tmp_path):
    (copy,) = audited(tmp_path, changes, main, declared)
    assert (copy["verdict"], copy["cause"]) == ("inconclusive", "secret-start")
    assert words in copy["reason"]
    assert not any(str(SECRET) in page.read_text() for page in (tmp_path / "reports/a").glob("*.*"))


def test_a_seed_from_the_clock_is_as_good_as_none(tmp_path):
    (copy,) = audited(tmp_path, "import time\ntorch.manual_seed(int(time.time()))", LOAD_FIRST, None)
    assert copy["cause"] == "ranked-twice"


@pytest.mark.parametrize(
    ("changes", "declared"),
    [
        ("load = shuffled", None),
        ("load = shuffled", SECRET + 1),
        ("DATA = shuffled()\ndef load(): return DATA", None),
        (
            """
            def load():
                data = node_graph(200, features=60, classes=3)
                data.train_mask = torch.tensor(np.random.default_rng().random(200) < 0.4)
                return data""",
            SECRET,
        ),
    ],
    ids=["no seed", "wrong seed", "at import", "a generator of its own"],
)
def test_data_that_load_does_not_reproduce_is_refused(changes, declared, tmp_path):
    (copy,) = audited(tmp_path, changes, LOAD_FIRST, declared)
    assert copy["verdict"] == "inconclusive"
    assert "r.py:load: it returns other data or another split each time" in copy["reason"]


@pytest.mark.parametrize("keys", ['output = "logits"', ""], ids=["declared", "worked out"])
def test_scores_near_the_range_of_probabilities_are_read_as_scores(keys, tmp_path):
    changes = """
        class Net(GCN):
            def forward(self, x, edge_index):
                return 1.15 * super().forward(x, edge_index).softmax(1) - 0.1
        def build(): return Net(60, 16, 2, 3, dropout=0.2)
    """
    audited(tmp_path, changes, LOAD_FIRST, keys=keys)
    assert report_of(tmp_path, "a")["settings"]["target"]["output"] == "logits"


@pytest.mark.parametrize(("seed", "draws"), [(48271, 0), (42, 3_000_000)], ids=["rare", "after many runs"])
def test_a_guessable_seed_that_only_the_scripts_main_block_sets_never_accuses(seed, draws, tmp_path):
    main = f"torch.manual_seed({seed}); torch.rand({draws}); model = build(); train(model, load())"
    (copy,) = audited(tmp_path, f"if __name__ == '__main__': {main}", main, None)
    assert (copy["verdict"], copy["cause"]) == ("inconclusive", "secret-start")


def test_the_owners_seed_reaches_no_report_through_an_error(tmp_path):
    (copy,) = audited(tmp_path, f"def train(model, data): open('run_seed{SECRET}')", "model = build()")
    assert "run_seed<seed>" in copy["reason"]
    assert not any(str(SECRET) in page.read_text() for page in (tmp_path / "reports").rglob("*.*"))
