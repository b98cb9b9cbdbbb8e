"""Verdicts that rest on weights, through a spec with no recipe."""

import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch.nn.utils.fusion import fuse_linear_bn_weights
from torch_geometric.nn import GCN

from gnnguard_audit import export_onnx
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.ownership.weights.units import shuffled
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.surrogates.fit import Fit
from gnnguard_audit.surrogates.thefts import UNSEEN_THEFTS
from gnnguard_audit.usercode.memory import MemoryCode
from tests.evidence_support import change_bundle, lines, seal, verify
from tests.ownership.support import RECIPE, SEED, audit, builder, replayed_audit, suspect
from tests.projects import TINY, report_of, run_pytest
from tests.support import NODE, dataset_for

OWNER = """
from torch_geometric.nn import GCN
from gnnguard_audit.data.generated import node_graph
def load(): return node_graph(300, features=100)
def build(): return GCN(100, 16, 2, 5, norm="batch_norm")
def fused(): return GCN(100, 16, 2, 5)
"""
BUILD = 'build = "owner.py:build"\n'
SUSPECTS = {
    "copy": ("target.pt", BUILD),
    "fused": ("fused.pt", 'build = "owner.py:fused"\n'),
    "renamed": ("renamed.pt", ""),
    "exported": ("target.onnx", ""),
    "int8": ("int8.onnx", ""),
    "rival": ("rival.pt", BUILD),
    "renamed rival": ("renamed-rival.pt", ""),
}
TARGETS = {
    "scratch": f'file = "target.pt"\n{BUILD}from_scratch = true',
    "onnx": f'file = "target.onnx"\nseed = {SEED}',
}
TARGET, FRESH = RECIPE.job(SEED), {"recipe": None, "from_scratch": True}


def trained(seed):
    data = dataset_for(NODE).source
    with seeded(seed):
        model = GCN(100, 16, 2, 5, norm="batch_norm")
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(data.x, data.edge_index), data.y).backward()
        optimizer.step()
    return model.eval()


def fused(model):
    weights, norm = weights_of(model), model.norms[0].module
    first = ("convs.0.lin.weight", "convs.0.bias")
    parts = (norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias)
    weights |= zip(first, fuse_linear_bn_weights(*map(weights.get, first), *parts), strict=True)
    return {name: tensor.detach() for name, tensor in weights.items() if "norms" not in name}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    (folder / "owner.py").write_text(OWNER)
    target, rival = trained(SEED), trained(918273645)
    for name, model in (("", target), ("-rival", rival)):
        turned = {f"w{place}": tensor.t() for place, tensor in enumerate(weights_of(model).values())}
        torch.save(turned, folder / f"renamed{name}.pt")
    for name, weights in (
        ("target", weights_of(target)),
        ("rival", weights_of(rival)),
        ("fused", fused(target)),
    ):
        torch.save(weights, folder / f"{name}.pt")
    with warnings.catch_warnings(action="ignore"):
        export_onnx(target, dataset_for(NODE), folder / "target.onnx")
        quantize_dynamic(folder / "target.onnx", folder / "int8.onnx", weight_type=QuantType.QUInt8)
    for name, table in TARGETS.items():
        chosen = SUSPECTS if name == "scratch" else {key: SUSPECTS[key] for key in ("fused", "rival")}
        suspects = "".join(
            f'[[suspects]]\nname = "{n}"\nfile = "{f}"\n{more}' for n, (f, more) in chosen.items()
        )
        head = f'task = "{NODE}"\n[data]\nload = "owner.py:load"\n[target]\n{table}\n'
        (folder / f"{name}.audit.toml").write_text(head + suspects + TINY.replace("0.1", "0.01"))
    run_pytest(folder)
    return folder


def findings(folder, name):
    return {entry["suspect"]: entry for entry in report_of(folder, name)["ownership"]}


@pytest.mark.parametrize(
    ("target", "name"), [*(("scratch", name) for name in SUSPECTS if "rival" not in name), ("onnx", "fused")]
)
def test_a_copy_in_any_form_is_derived_with_no_recipe(folder, target, name):
    found = findings(folder, target)[name]
    assert (found["verdict"], found["test"], found["lineup"]) == ("derived", "weights", None)
    assert found["p_value"] <= 1e-6
    assert found["weights"]["start"] == {"scratch": "declared", "onnx": "seed"}[target]


def test_a_rival_is_not_accused_and_a_file_that_cannot_be_run_is_not_cleared(folder):
    assert all(findings(folder, target)["rival"]["weights"]["p_value"] > 0.1 for target in TARGETS)
    unrun = findings(folder, "scratch")["renamed rival"]
    assert unrun["verdict"] == "inconclusive"
    assert "nothing says what model they belong to" in unrun["reason"]


def test_the_page_names_the_test_and_what_it_rests_on(folder):
    page = " ".join((folder / "reports/scratch/ownership.html").read_text().split())
    assert "the weight test</td>" in page
    assert "trained the target from scratch, as declared" in page
    assert "Which came first is not shown" in page


def test_verify_recomputes_the_weight_test(folder, tmp_path):
    report = shutil.copytree(folder / "reports/scratch", tmp_path / "scratch")
    bundle = tmp_path / shutil.copy(next(folder.glob("gnnguard-evidence/scratch-*")), tmp_path)
    assert lines(verify(report, "--bundle", bundle), "ok")["suspect renamed"].startswith("derived")
    change_bundle(bundle, "answers/0.safetensors", lambda answers: answers["order 000"].fill_diagonal_(0))
    seal(report, bundle)
    assert list(lines(verify(report, "--bundle", bundle), "FAILED")) == ["suspect copy"]
    change_bundle(bundle, "bundle.json", lambda index: index["statements"][0].update(start="seed"))
    seal(report, bundle)
    assert "which was not declared" in verify(report, "--bundle", bundle).output


def test_a_heavily_pruned_copy_is_derived_only_if_the_start_is_known_to_be_secret():
    pruned = suspect(UNSEEN_THEFTS["pruned 90% and tuned"](builder(3), TARGET))
    claims = (FRESH, {"recipe": None, "seed": SEED}, {"recipe": None}, FRESH | {"seed": SEED + 1})
    assert [(f.verdict, f.cause) for f in (audit(target=claim).judge(pruned) for claim in claims)] == [
        ("derived", "unit-order"),
        ("derived", "unit-order"),
        ("suspected", "common-start"),
        ("inconclusive", "replay"),
    ]


def test_shuffled_units_are_matched():
    copy, alone = suspect(TARGET), audit(target=FRESH)
    weights = shuffled(copy.weights, alone.references.weights.layers, generator())
    hidden = replace(suspect(RECIPE.job(100)), weights=weights)  # with answers that show nothing
    assert alone.judge(hidden).cause == "matched-units"
    lined_up = replayed_audit().judge(hidden)
    assert (lined_up.verdict, lined_up.test) == ("derived", "line-up")
    assert lined_up.lineup.answers_rank > 1
    assert "its answers alone do not" in lined_up.reason


@pytest.mark.parametrize("known", [{}, {"imitated": True}], ids=["build", "weights alone"])
def test_two_models_from_one_guessable_seed_are_not_derived(known):
    stranger = suspect(Fit(RECIPE.blueprint, replace(RECIPE.train, epochs=60), 42))
    finding = audit(RECIPE.job(42), target=FRESH | known).judge(stranger)
    assert finding.weights.p_value < 1e-6
    assert (finding.verdict, finding.cause) == ("inconclusive", "secret-start")


def test_weights_that_are_too_worn_to_search_need_their_seed():
    decayed = Fit(RECIPE.blueprint, replace(RECIPE.train, epochs=400, weight_decay=0.02), SEED)
    found = [audit(decayed, target=FRESH | {"seed": seed}).judge(suspect(decayed)) for seed in (None, SEED)]
    assert [(f.verdict, f.weights.start) for f in found] == [("suspected", "worn"), ("derived", "seed")]


def test_a_guessable_seed_of_numpy_is_found():
    rng = np.random.RandomState(42)
    first = {
        n: torch.tensor(0.1 * rng.randn(*t.shape)).float() for n, t in sorted(suspect(TARGET).weights.items())
    }
    target = Fit(RECIPE.blueprint, RECIPE.train, 1, start=ExistingModel(RECIPE.blueprint, first))
    assert audit(target, target=FRESH).judge(suspect(target)).cause == "secret-start"


def with_checkpoint(names):
    public = {name: t for name, t in suspect(RECIPE.job(77)).weights.items() if name.startswith(names)}

    def build():
        model = GCN(100, 32, 2, 5, dropout=0.3)
        model.load_state_dict(public, strict=False)
        return model

    return Recipe(MemoryCode.of(build), replace(RECIPE.train, epochs=15))


def with_some_columns():
    public = suspect(RECIPE.job(77)).weights["convs.0.lin.weight"]

    def build():
        model = GCN(100, 32, 2, 5, dropout=0.3)
        model.convs[0].lin.weight.data[:, :70] = public[:, :70]
        return model

    return Recipe(MemoryCode.of(build), replace(RECIPE.train, epochs=15))


@pytest.mark.parametrize("loaded", ["convs", "convs.0", None], ids=["whole", "one layer", "some columns"])
def test_a_layer_from_a_checkpoint_that_build_loads_has_no_weight_test(loaded):
    recipe = with_checkpoint(loaded) if loaded else with_some_columns()
    target = audit(recipe=recipe, target=FRESH | {"seed": SEED}).references.weights
    assert (len(target.layers), target.fresh, target.tables(suspect(recipe.job(100)).weights)) == (1, [], [])


def test_a_secret_seed_that_drew_only_the_last_layer_does_not_vouch_for_the_others():
    real = with_checkpoint("convs.0")
    target = ExistingModel(RECIPE.blueprint, suspect(real.job(SEED)).weights)
    assert (
        audit(target, target={"recipe": None, "seed": SEED}).judge(suspect(real.job(100))).verdict
        != "derived"
    )
