"""No stolen model in a broken file is cleared, and no honest one in a working file is left in doubt."""

import json
from pathlib import Path

import onnx
import pytest
import torch
import torch.nn.functional as F
from onnxruntime.quantization import QuantType, quantize_dynamic
from safetensors.torch import save_file
from torch_geometric.nn import models

from gnnguard_audit.case.case import Case
from gnnguard_audit.case.loading import open_suspect, open_target, suspect_from_memory, target_from_memory
from gnnguard_audit.models.inspection import describe_file
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import SuspectSource, TargetSource
from tests.exports import GCN, dense_gcn, export, gcn, hanging, hungry, index_add, opened
from tests.projects import run_pytest
from tests.support import NODE, dataset_for
from tests.test_onnx_signatures import ADJACENCY, EDGES, SQUARE, X
from tests.test_services import answer_offline

TRAINING = Training(epochs=40)
# Each broken file is a new honest suspect, and at 0.05 one of a dozen would often be accused by chance.
SETTINGS = OwnershipSettings(alpha=0.01, pirates=8, independents=8, steps=5)
INPUTS = {"x": X, "edge_index": EDGES}


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    return Runtime(cache=tmp_path_factory.mktemp("cache"), workers=1)


@pytest.fixture(scope="module")
def pool(runtime):
    with Pool(dataset_for(NODE), runtime) as pool:
        yield pool


@pytest.fixture(scope="module")
def weights(pool):
    jobs = [Recipe(GCN, TRAINING).job(seed) for seed in (918273645, 564738291)]
    jobs.append(Recipe(Architecture(kind="mlp", hidden=16), TRAINING).job(192837465))
    return dict(zip(("stolen", "honest", "mlp"), pool.results(jobs), strict=True))


@pytest.fixture(scope="module")
def audit(pool, weights, runtime):
    target = target_from_memory(weights["stolen"], pool.dataset, runtime, build=GCN, train=TRAINING)
    return OwnershipAudit(Case(pool.dataset, target, pool), SETTINGS)


def judged(audit, path, **keys):
    with opened(path, **keys) as suspect:
        return audit.judge(suspect)


def stock(weights, **options):
    model = models.GCN(100, 16, 2, 5, **options).eval().requires_grad_(False)
    model.load_state_dict(weights)
    model(X, EDGES)
    return lambda x, edge_index: model(x, edge_index)


def plain(change=lambda logits: logits, **options):
    return lambda path, w: export(path, lambda x, e: change(gcn(w, x, e)), INPUTS, **options)


def scatter_mean(messages, target, like):
    index = target[:, None].expand_as(messages)
    mean = torch.zeros_like(like).scatter_reduce(0, index, messages, "mean", include_self=False)
    return mean * torch.zeros_like(like).scatter_add(0, index, torch.ones_like(messages))


def dropout_on(path, w):
    def function(x, e):
        return gcn(w, x, e, between=lambda h: F.dropout(h.relu(), 0.5, training=True))

    return export(path, function, INPUTS, training=torch.onnx.TrainingMode.PRESERVE)


def half(path, w):
    halved = {name: value.half() for name, value in w.items()}
    return export(path, lambda x, e: gcn(halved, x, e), {"x": X.half(), "edge_index": EDGES})


def int8(path, w):
    full = onnx.load(plain()(path, w))
    for node in [node for node in full.graph.node if node.op_type == "Constant"]:
        full.graph.initializer.append(node.attribute[0].t)
        full.graph.initializer[-1].name = node.output[0]
        full.graph.node.remove(node)
    quantize_dynamic(full, path, weight_type=QuantType.QInt8)
    assert "MatMulInteger" in {node.op_type for node in onnx.load(path).graph.node}
    return path


def side_file(path, w):
    model = onnx.load(plain()(path, w))
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data", convert_attribute=True)
    assert Path(f"{path}.data").stat().st_size > 6000
    return path


def frozen_smaller(path, w):
    def add(messages, target, like):
        return torch.zeros(32, int(like.shape[1])).scatter_add(
            0, target[:, None].expand_as(messages), messages
        )

    return export(path, lambda x, e: gcn(w, x, e, add), {"x": X[:32], "edge_index": EDGES % 32})


def tied(logits):
    return torch.cat([logits[:, :4], logits[:, 3:4]], 1).round().argmax(1)


# How each is made, and words of the cause that an honest model in such a file must be given.
BROKEN = {
    "opset 15": (lambda p, w: export(p, stock(w), INPUTS, opset=15), "overwrites"),
    "index_add": (lambda p, w: export(p, lambda x, e: gcn(w, x, e, index_add), INPUTS), "overwrites"),
    "scatter_reduce with mean": (
        lambda p, w: export(p, lambda x, e: gcn(w, x, e, scatter_mean), INPUTS, dynamo=True),
        "overwrites",
    ),
    "cached=True": (lambda p, w: export(p, stock(w, cached=True), INPUTS), "baked"),
    "a frozen number of nodes": (frozen_smaller, "300 nodes"),
    "scaled features": (
        lambda p, w: export(p, lambda x, e: gcn(w, (x - 20) / 40, e), INPUTS),
        "preprocess",
    ),
    "dropout left on": (dropout_on, "random"),
    "float16": (half, "float16"),
    "not finite": (plain(lambda logits: logits.log()), "finite"),
}
WORKING = {
    "the stock model": lambda p, w: export(p, stock(w), INPUTS),
    "int8 weights": int8,
    "weights in a side file": side_file,
    "every size fixed": plain(dynamic=False),
    "a dense adjacency": lambda p, w: export(
        p, lambda x, a: dense_gcn(w, x, a), {"x": X, "adj": ADJACENCY}, dynamic=SQUARE
    ),
    "labels": plain(lambda logits: logits.argmax(1)),
    "rounded probabilities": plain(lambda logits: (logits.softmax(1) * 100).round() / 100),
    "large logits": plain(lambda logits: logits * 1e4 + 1e6),
    "a graph-wide norm of fixed size": plain(lambda logits: F.layer_norm(logits, (300, 5)), dynamic=False),
}


@pytest.mark.parametrize("row", BROKEN)
def test_a_broken_file_clears_nobody(row, audit, weights, tmp_path):
    make, cause = BROKEN[row]
    stolen, honest = (judged(audit, make(tmp_path / f"{n}.onnx", weights[n])) for n in ("stolen", "honest"))
    assert stolen.verdict != "no-evidence"
    assert honest.verdict in ("inconclusive", "suspected")
    assert any(cause in check.detail for check in honest.health if check.passed is False)


@pytest.mark.parametrize("row", WORKING)
def test_a_working_file_is_judged(row, audit, weights, tmp_path):
    stolen, honest = (
        judged(audit, WORKING[row](tmp_path / f"{name}.onnx", weights[name])) for name in ("stolen", "honest")
    )
    assert (stolen.verdict, honest.verdict) == ("derived", "no-evidence"), honest.reason
    assert [check.name for check in honest.health if check.passed is False] == []
    assert not honest.identical_weights
    assert stolen.identical_weights == (row != "int8 weights")


def test_ties_in_the_labels_are_no_fault(audit, weights, tmp_path):
    assert judged(audit, plain(tied)(tmp_path / "m.onnx", weights["honest"])).verdict == "no-evidence"


def test_a_model_with_no_graph_input_is_an_mlp_or_has_its_graph_baked_in(audit, weights, tmp_path):
    w = weights["mlp"]

    def mlp(x):
        h = F.linear(x, w["convs.0.weight"], w["convs.0.bias"]).relu()
        return F.linear(h, w["convs.1.weight"], w["convs.1.bias"])

    assert judged(audit, export(tmp_path / "mlp.onnx", mlp, {"x": X})).verdict == "no-evidence"
    baked = judged(
        audit, export(tmp_path / "baked.onnx", lambda x: gcn(weights["honest"], x, EDGES), {"x": X})
    )
    assert baked.verdict == "inconclusive"
    assert "baked" in baked.reason


@pytest.mark.parametrize("dynamic", [True, False])
def test_noise_is_no_way_out_for_a_thief(dynamic, audit, weights, tmp_path):
    noisy = plain(lambda logits: logits + 0.1 * torch.randn_like(logits), dynamic=dynamic)
    finding = judged(audit, noisy(tmp_path / "m.onnx", weights["stolen"]))
    assert finding.verdict == "derived"
    assert "repeated query" in [check.name for check in finding.health if check.passed is False]


def test_preprocess_mends_a_model_that_expects_other_features(audit, weights, tmp_path):
    (tmp_path / "vendor.py").write_text("def flip(data):\n    data.x = data.x.flip(1)\n    return data\n")
    path = export(tmp_path / "m.onnx", lambda x, e: gcn(weights["stolen"], x.flip(1), e), INPUTS)
    told, found = judged(audit, path, preprocess="vendor.py:flip"), judged(audit, path)
    assert (told.verdict, told.columns) == ("derived", None)
    assert (found.verdict, found.columns.order) == ("derived", tuple(reversed(range(100))))


def test_one_offline_round_trip_is_enough_for_a_verdict(audit, weights, runtime, tmp_path):
    def finding():
        source = SuspectSource(name="vendor", queries="q.npz", answers="a.npz")
        with open_suspect(source, dataset_for(NODE), tmp_path, runtime) as suspect:
            return audit.judge(suspect)

    waiting = finding()
    assert waiting.verdict == "inconclusive"
    assert "q.npz" in waiting.reason
    answer_offline(tmp_path, stock(weights["stolen"]))
    answered = finding()
    assert answered.verdict == "derived"
    assert all(check.passed for check in answered.health)


def test_a_service_that_fails_on_the_real_graph_is_not_cleared(audit, weights, runtime, tmp_path):
    honest = weights["honest"]

    def service(x, edge_index):
        if edge_index.numel():
            raise ValueError("too large")
        return gcn(honest, x, edge_index)

    with suspect_from_memory("vendor", service, dataset_for(NODE), tmp_path, runtime) as suspect:
        assert audit.judge(suspect).verdict == "inconclusive"


def test_a_target_in_onnx_alone_says_what_a_recipe_would_add(pool, runtime, weights, tmp_path):
    path = plain()(tmp_path / "target.onnx", weights["stolen"])
    target = open_target(TargetSource(file=path.name), pool.dataset, tmp_path, runtime)
    finding = judged(OwnershipAudit(Case(pool.dataset, target, pool), SETTINGS), path)
    assert finding.verdict == "suspected"
    assert any("`derived`" in item for item in finding.not_checked)


def test_inspect_tells_a_broken_export_from_a_sound_one(weights, tmp_path):
    sound = describe_file(export(tmp_path / "sound.onnx", stock(weights["honest"]), INPUTS))
    assert "Input x: float32 [x_size, 100]" in sound
    assert "node-classification" in sound
    assert "FAILED" not in sound
    for row in ("opset 15", "cached=True", "dropout left on", "float16"):
        make, cause = BROKEN[row]
        described = describe_file(make(tmp_path / "broken.onnx", weights["honest"]))
        assert "FAILED" in described
        assert cause in described, row


def test_one_good_suspect_is_judged_beside_three_that_fail(audit, weights, runtime, tmp_path):
    torch.save(dataset_for(NODE).source, tmp_path / "graph.pt")
    save_file(weights["stolen"], tmp_path / "owner.safetensors")
    good = plain()(tmp_path / "good.onnx", weights["stolen"])
    (tmp_path / "truncated.onnx").write_bytes(good.read_bytes()[:5000])
    hanging(tmp_path / "hanging.onnx"), hungry(tmp_path / "hungry.onnx")
    limits = {"truncated": "", "hanging": "max_seconds = 2", "hungry": "max_memory_gb = 0.3", "good": ""}
    (tmp_path / "mixed.audit.toml").write_text(
        'task = "node-classification"\nseed = 0\ndata.file = "graph.pt"\n'
        "ownership = { alpha = 0.05, pirates = 8, independents = 8, steps = 5 }\n"
        '[target]\nfile = "owner.safetensors"\ntraining.epochs = 40\n'
        'architecture = { kind = "gcn", hidden = 16, dropout = 0.5 }\n'
        + "".join(f'[[suspects]]\nname = "{n}"\nfile = "{n}.onnx"\n{limit}\n' for n, limit in limits.items())
    )
    run_pytest(tmp_path, f"--gnnguard-cache={runtime.cache}")
    report = tmp_path / "reports" / "mixed"
    found = {f["suspect"]: f for f in json.loads((report / "report.json").read_text())["ownership"]}
    assert found["good"]["verdict"] == "derived"
    page = (report / "ownership.html").read_text()
    for name, cause in {"truncated": "cut short", "hanging": "time limit", "hungry": "GB of memory"}.items():
        assert found[name]["verdict"] == "inconclusive"
        assert cause in found[name]["reason"]
        assert cause in page
    assert "relabelled nodes" in page.lower()
