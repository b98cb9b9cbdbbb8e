"""Suspects that somebody else runs, and the health probes that all suspects get."""

import re
import shutil

import numpy as np
import pytest
import torch

from gnnguard_audit.case.loading import open_suspect, suspect_from_memory
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.models.health import ask_all, health_queries, judge_health
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.ownership.asking import ask_suspect
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import SuspectSource
from tests.exports import Function, untrained
from tests.support import GRAPH, NODE, TASKS, dataset_for

CLIENT = """
import numpy

def ask(x, edge_index):
    with open("bill.txt", "a") as bill:
        bill.write("$")
    return (x[:, :5].numpy() * {scale} + {noise} * numpy.random.rand(len(x), 5)).tolist()
"""


def heard(model, task=NODE, seed=0):
    """The probes ask for fewer items."""
    return ask_suspect(Suspect("vendor", model), {"main": dataset_for(task).graph}, 60, generator(seed))


def interviewed(model, task=NODE, seed=0):
    """The answer on the data or why there is none, and the probes that failed."""
    found = heard(model, task, seed)
    if failures := dict(found.facts.failures):
        return failures["main"], None
    return found.answers["main"], [check.name for check in found.facts.health if check.passed is False]


def through(folder, task=NODE, seed=0, name="vendor", **keys):
    runtime = Runtime(cache=folder / "cache")
    with open_suspect(SuspectSource(name=name, **keys), dataset_for(task), folder, runtime) as suspect:
        return interviewed(suspect.model, task, seed)


def bill(folder):
    return len((folder / "bill.txt").read_text())


def test_a_second_run_pays_only_for_its_check_even_after_the_cache_is_cleared(tmp_path):
    (tmp_path / "client.py").write_text(CLIENT.format(scale=2, noise=0))
    for calls in (5, 7):
        answer, failed = through(tmp_path, service="client.py:ask")
        assert answer.equal(2 * dataset_for(NODE).graph.features[:, :5])
        assert (failed, bill(tmp_path)) == ([], calls)
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)


def test_the_repeated_query_really_is_repeated(tmp_path):
    (tmp_path / "client.py").write_text(CLIENT.format(scale=1, noise=1))
    for _ in range(2):
        assert "repeated query" in through(tmp_path, service="client.py:ask")[1]


def test_two_services_never_share_answers(tmp_path):
    answers = []
    for name, scale in (("a", 1), ("b", 1), ("a", 3)):
        (tmp_path / "client.py").write_text(CLIENT.format(scale=scale, noise=0))
        answers.append(through(tmp_path, name=name, service="client.py:ask")[0])
    assert bill(tmp_path) == 15
    assert answers[2].equal(3 * answers[0])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise TimeoutError('busy')", "TimeoutError: busy at client.py, line 2"),
        ("return {'error': 'quota'}", "no array of numbers"),
        ("pass", "no array of numbers"),
        ("return [[1, 2]]", r"shape \[1, 2\] for 300 nodes"),
    ],
)
def test_a_failure_is_named_and_not_kept(body, words, tmp_path):
    (tmp_path / "client.py").write_text(f"def ask(x, edge_index):\n    {body}\n")
    assert re.search(words, through(tmp_path, service="client.py:ask")[0])
    assert len(list((tmp_path / "gnnguard-answers").glob("*.result"))) == 1  # the trial write


@pytest.mark.parametrize(
    "client",
    [
        lambda **inputs: inputs["x"][:, :5],
        lambda data: data.x[:, :5].numpy(),
        lambda node_index, **inputs: inputs["x"][node_index, :5],
        lambda data, node_index: data.x[node_index, :5],
        lambda nodes, edges, node_index=None: nodes[node_index, :5],
        lambda x, edge_index, node_index: x[:, :5],
    ],
    ids=["keywords", "data", "keywords and nodes", "data and nodes", "optional nodes", "ignored nodes"],
)
def test_a_function_in_memory_is_called_as_a_model_is(client, tmp_path):
    with suspect_from_memory("a", client, dataset_for(NODE), tmp_path, Runtime()) as suspect:
        assert interviewed(suspect.model)[0].equal(dataset_for(NODE).graph.features[:, :5])


def answer_offline(folder, model):
    requests = {}
    for key, value in np.load(folder / "q.npz").items():
        request, argument = key.split("/")
        requests.setdefault(request, {})[argument] = torch.from_numpy(value)
    answers = {}
    for request, inputs in requests.items():
        rows = inputs.pop("node_index", slice(None))
        answers[request] = model(**inputs)[rows].numpy()
    np.savez(folder / "a.npz", **answers)


@pytest.mark.parametrize("task", TASKS)
def test_the_offline_round_trip(task, tmp_path):
    files = {"queries": "q.npz", "answers": "a.npz"}
    assert "no answers yet" in str(through(tmp_path, task, **files)[0])
    answer_offline(tmp_path, untrained(task))
    answer, failed = through(tmp_path, task, **files)
    dataset = dataset_for(task)
    torch.testing.assert_close(answer, ModuleModel(untrained(task), dataset).ask(dataset.graph))
    assert failed == []
    assert through(tmp_path, task, seed=1, **files)[1] == ["relabelled nodes"]


def test_answers_to_other_queries_are_refused_and_no_other_file_is_overwritten(tmp_path):
    through(tmp_path, GRAPH, queries="q.npz", answers="a.npz")
    answer_offline(tmp_path, untrained(GRAPH))
    assert "answers other queries" in str(through(tmp_path, NODE, queries="q.npz", answers="a.npz")[0])
    kept = (tmp_path / "a.npz").read_bytes()
    with pytest.raises(AuditError, match="left as it is"):
        through(tmp_path, NODE, queries="a.npz", answers="b.npz")
    assert (tmp_path / "a.npz").read_bytes() == kept


def test_preprocess_gets_one_graph_at_a_time(tmp_path):
    def centred(data):
        assert int(data.edge_index.max()) < len(data.x)
        data.x -= data.x.mean(0)

    dataset = dataset_for(GRAPH)
    before = dataset.graph.features.clone()

    def sums(x, edge_index, batch):
        return torch.zeros(120, 8).index_add(0, batch, x)[:, :3]

    with suspect_from_memory("a", sums, dataset, tmp_path, Runtime(), preprocess=centred) as suspect:
        assert suspect.model.ask(dataset.graph).abs().max() < 1e-5
    assert dataset.graph.features.equal(before)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "change",
    [
        lambda out: out,
        lambda out: out * 1e6,
        lambda out: out.half().float(),
        lambda out: out.round(decimals=2),
        lambda out: (out > out.median()).float() if out.dim() == 1 else out.argmax(1),
    ],
    ids=["plain", "large", "float16", "rounded", "labels"],
)
def test_a_working_model_passes_the_probes(task, change):
    model = Function(lambda *values: change(untrained(task)(*values)))
    query = dataset_for(task).graph
    probes = health_queries(query, generator(0))
    asked = ModuleModel(model, dataset_for(task))
    checks = judge_health(query, asked.ask(query), probes, ask_all(asked, probes))
    assert [check.passed for check in checks] == [True] * 4


def test_a_norm_over_the_whole_batch_is_no_fault_and_noise_is():
    def failed(change):
        model = Function(lambda *values: change(untrained(GRAPH)(*values)))
        return interviewed(ModuleModel(model, dataset_for(GRAPH)), GRAPH)[1]

    assert failed(lambda out: out - out.mean(0) * len(out)) == []
    assert "repeated query" in failed(lambda out: out + out.std() * torch.randn_like(out))


def test_lost_messages_show_when_the_edges_are_reordered():
    def overwriting(x, edge_index):
        # The last message wins. `index_put` would do that on one thread, and at random on several.
        edges = torch.arange(edge_index.shape[1])
        last = torch.zeros(len(x), dtype=torch.long).scatter_reduce(0, edge_index[1], edges, "amax")
        heard = edge_index[1].bincount(minlength=len(x)) > 0
        return (x[edge_index[0, last]] * heard[:, None])[:, :50].reshape(-1, 5, 10).sum(2)

    assert interviewed(ModuleModel(Function(overwriting), dataset_for(NODE)))[1] == ["reordered edges"]
