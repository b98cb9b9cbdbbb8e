"""Targets and suspects from a spec, or from memory."""

import pickle

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch_geometric.nn import GCNConv, models

from gnnguard_audit.case.loading import open_target, suspect_from_memory, target_from_memory
from gnnguard_audit.core.hashing import digest, seeded
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.models.onnx.export import export_onnx
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.settings.sources import SuspectSource, TargetSource
from tests.exports import GCN, untrained
from tests.model_files import DATASET, EXPECTED, QUERY, RUNTIME, WEIGHTS, linear
from tests.support import NODE


def test_a_recipe_may_mix_its_halves_and_depends_is_in_its_hash(tmp_path):
    save_file(WEIGHTS, tmp_path / "m.safetensors")
    (tmp_path / "owner.py").write_text(
        "from torch_geometric.nn.models import GCN\n"
        "def build(): return GCN(100, 16, 2, 5)\ndef train(model, data): pass\n"
    )

    def recipe(config, **keys):
        (tmp_path / "config.yaml").write_text(config)
        source = TargetSource(file="m.safetensors", depends=("config.yaml",), **keys)
        return open_target(source, DATASET, tmp_path, RUNTIME).recipe

    for keys in (
        {"architecture": GCN, "train": "owner.py:train"},
        {"build": "owner.py:build", "training": Training()},
    ):
        first, same, other = (recipe(config, **keys).job(1).digest for config in ("lr: 1", "lr: 1", "lr: 2"))
        assert first == same != other
    assert recipe("", architecture=GCN) is None


def test_a_target_in_onnx_stands_among_twins_if_its_weights_are_found(tmp_path):
    def target(name):
        source = TargetSource(file=name, architecture=GCN, training=Training())
        return open_target(source, DATASET, tmp_path, RUNTIME)

    export_onnx(untrained(NODE), DATASET, tmp_path / "own.onnx")
    own, other = target("own.onnx"), target(linear(tmp_path / "other.onnx").name)
    assert own.recipe is not None
    assert digest(own.existing.weights) == digest(WEIGHTS)
    assert (other.recipe, other.existing) == (None, None)
    assert other.model.ask(QUERY).shape == EXPECTED.shape


class Keeps(nn.Module):
    """It caches its graph, keeps an activation, and has a parameter that no layer resets."""

    def __init__(self):
        super().__init__()
        self.conv, self.out = GCNConv(100, 8, cached=True), nn.Parameter(torch.randn(8, 5))

    def forward(self, x, edge_index):
        self.hidden = self.conv(x, edge_index)
        return self.hidden @ self.out


def test_a_module_in_memory_is_copied_and_can_be_built_anew(tmp_path):
    def made():
        with seeded(1):
            module = Keeps()
        return module, module(QUERY.features, QUERY.edge_index).detach()

    module, expected = made()
    before = digest(module.state_dict())
    target = target_from_memory(module, DATASET, RUNTIME)
    with suspect_from_memory("copy", module, DATASET, tmp_path, RUNTIME) as suspect:
        for model in (target.model, suspect.model):
            torch.testing.assert_close(model.ask(QUERY), expected)
    assert (module.training, module.conv.cached, digest(module.state_dict())) == (True, True, before)
    fresh = build(pickle.loads(pickle.dumps(target.existing.blueprint)), DATASET)
    assert not fresh.out.isclose(module.out).any()
    assert not fresh.conv.lin.weight.isclose(module.conv.lin.weight).any()
    assert target_from_memory(made()[0], DATASET, RUNTIME).existing.digest == target.existing.digest


def test_a_stock_module_in_memory_has_the_same_hash_each_time():
    def given(dropout):
        module = models.GCN(100, 16, 2, 5, dropout)
        module.load_state_dict(WEIGHTS)
        return target_from_memory(module, DATASET, RUNTIME).existing.digest

    assert given(0.5) == given(0.5) != given(0.1)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "give one of `file`"),
        ({"file": "m", "service": "a.py:f"}, "not `file` and `service`"),
        ({"queries": "q.npz"}, "needs `answers`"),
        ({"file": "m", "build": "a.py"}, "file.py:function"),
        ({"file": "m", "build": "a.py:f", "architecture": GCN}, "not both"),
    ],
)
def test_a_suspects_keys_must_agree(keys, words):
    with pytest.raises(ValueError, match=words):
        SuspectSource(name="a", **keys)
