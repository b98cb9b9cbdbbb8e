"""A service's kept answers are used only while they are still its own, and its budget is kept."""

import os
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch

from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.models.preprocess import Preprocessed
from gnnguard_audit.ownership.asking import ask_suspect
from gnnguard_audit.ownership.record import FINGERPRINT
from gnnguard_audit.services import live
from gnnguard_audit.services.offline import Offline
from gnnguard_audit.tasks.probes import MAIN, TASK, TRAINED, Probes
from gnnguard_audit.usercode.memory import MemoryCode
from tests.exports import untrained
from tests.repository import staged
from tests.support import LINK, NODE, TASKS, dataset_for
from tests.test_services import answer_offline

NEW_YEAR = datetime(2026, 1, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each run is a day later."""
    days = iter(range(100))
    monkeypatch.setattr(live, "time", SimpleNamespace(time=lambda: NEW_YEAR + next(days) * 86400))


def probes(task=NODE, items=None, seed=0):
    made = Probes(seed).queries(dataset_for(task))
    queries = {TASK: made[TASK], **{name: query for name, query in made.items() if name != TRAINED}}
    queries[FINGERPRINT] = queries.pop("synthetic")
    return {name: query.asking(query.items[:items]) for name, query in queries.items()}


class Vendor:
    """A service whose model can be swapped while its client's code stays the same."""

    def __init__(self, folder, task=NODE):
        self.folder, self.task, self.model = folder, task, untrained(task)
        self.change = lambda output, inputs: output

    def whole(self, **inputs):
        return self.some(slice(None), **inputs)

    def some(self, node_index, **inputs):
        self.sent.append(digest(inputs, node_index if torch.is_tensor(node_index) else None))
        output = self.change(self.model(*inputs.values()), inputs)[node_index]
        self.rows += len(output)
        return output

    def run(self, client=None, queries=None, health=60, budget=None, wrap=lambda service: service):
        self.sent, self.rows = [], 0
        code = MemoryCode("client", "client", (), self.folder, client or self.whole, None)
        service = live.Service("vendor", code, dataset_for(self.task), self.folder / "kept")
        suspect = Suspect("vendor", wrap(service))
        found = ask_suspect(suspect, queries or probes(self.task), health, generator(0), budget)
        assert found.facts.fresh_calls == len(self.sent)
        return found


def same(first, second):
    return digest(first.answers) == digest(second.answers)


def kept_answers(folder):
    contents = (file.read_bytes()[64:] for file in (folder / "kept").glob("*.result"))
    return {digest(safetensors.torch.load(content)["answer"]) for content in contents if content}


@pytest.mark.parametrize("task", TASKS)
def test_an_unchanged_service_is_checked_on_old_queries_and_its_answers_are_dated(task, tmp_path):
    vendor = Vendor(tmp_path, task)
    first, known = vendor.run(), set(vendor.sent)
    again = vendor.run()
    assert first.facts.fresh_calls == first.facts.calls == again.facts.calls
    assert 2 <= again.facts.fresh_calls <= 3
    assert set(vendor.sent) <= known
    assert same(first, again)
    assert first.facts.answered == again.facts.answered == "2026-01-01"


def off_the_data(output, inputs):
    return output if inputs["x"].equal(dataset_for(NODE).graph.features) else output.flip(1)


CHANGES = {
    "another model": lambda output, inputs: untrained(NODE, 1)(**inputs),
    "a near copy": lambda output, inputs: output * 1.001,
    "one node": lambda output, inputs: output.index_fill(0, torch.tensor([7]), 0),
    "only off the data": off_the_data,
    "labels now": lambda output, inputs: output.argmax(1),
}


@pytest.mark.parametrize("client", ["whole", "some"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_service_is_asked_afresh_and_no_paid_answer_is_lost(change, client, tmp_path):
    vendor, other = Vendor(tmp_path), Vendor(tmp_path / "other")
    vendor.run(getattr(vendor, client))
    paid = kept_answers(tmp_path)
    vendor.change = other.change = CHANGES[change]
    changed = vendor.run(getattr(vendor, client))
    assert same(changed, other.run(getattr(other, client)))
    assert (changed.facts.answered, changed.facts.fresh_calls) == (
        "2026-01-02",
        changed.facts.calls,
    )
    assert paid < kept_answers(tmp_path)
    assert not staged(tmp_path)
    assert vendor.run(getattr(vendor, client)).facts.answered == "2026-01-02"


def test_a_change_shows_through_preprocess(tmp_path):
    def wrap(service):
        return Preprocessed(service, MemoryCode.of(lambda data: data))

    vendor = Vendor(tmp_path)
    dates = [vendor.run(wrap=wrap).facts.answered for _ in range(2)]
    vendor.model = untrained(NODE, 1)
    assert [*dates, vendor.run(wrap=wrap).facts.answered] == ["2026-01-01", "2026-01-01", "2026-01-03"]


def test_answers_from_before_a_change_do_not_pass_with_those_from_after_it(tmp_path):
    vendor, other, queries = Vendor(tmp_path), Vendor(tmp_path / "other"), probes()
    vendor.run(queries={"thinned": queries["thinned"]}, health=0)
    vendor.model = other.model = untrained(NODE, 1)
    vendor.run(queries={name: query for name, query in queries.items() if name != "thinned"})
    assert same(vendor.run(), other.run())


@pytest.mark.parametrize(("noise", "shift", "kept"), [(0.03, 0, True), (0.03, 0.05, False), (1, 0, False)])
def test_noise_is_no_change_unless_it_could_hide_one(noise, shift, kept, tmp_path):
    vendor, rng = Vendor(tmp_path), generator("noise")
    graph = dataset_for(NODE).graph
    spread = vendor.model(graph.features, graph.edge_index).std(0).mean()
    for offset in (0, shift):
        vendor.change = lambda out, _, o=offset: (
            out + spread * (o + noise * torch.randn(out.shape, generator=rng))
        )
        found = vendor.run()
    assert found.facts.answered == ("2026-01-01" if kept else "2026-01-02")


def test_a_service_that_is_down_gives_no_answers_and_loses_none(tmp_path):
    def down(output, inputs):
        raise ConnectionError("refused")

    vendor = Vendor(tmp_path)
    first, working = vendor.run(), vendor.change
    vendor.change = down
    failed = vendor.run()
    assert (failed.answers, failed.facts.answered) == ({}, None)
    assert [(c.passed, "ConnectionError" in c.detail) for c in failed.facts.health] == [(False, True)]
    vendor.change = working
    assert vendor.run().facts.answered == first.facts.answered


def test_a_kept_answer_without_a_time_has_its_files_date(tmp_path):
    vendor, queries = Vendor(tmp_path), probes()
    (tmp_path / "kept").mkdir()
    for name, query in queries.items():
        arguments = {"x": query.features, "edge_index": query.edge_index}
        key = digest("vendor", "client", digest(arguments)[:24] + "-again" * (name == MAIN))
        content = safetensors.torch.save({"answer": vendor.model(**arguments)})
        (file := tmp_path / "kept" / f"{key}.result").write_bytes(digest(key, content).encode() + content)
        os.utime(file, (NEW_YEAR - 86400,) * 2)
    found = vendor.run(health=0).facts
    assert (found.answered, found.calls, found.fresh_calls) == ("2025-12-31", 5, 2)


def test_ten_rows_are_asked_for_and_counted_in_every_run(tmp_path):
    vendor, queries = Vendor(tmp_path), probes(items=2)
    for seed in (0, 0, 1):
        vendor.model = untrained(NODE, seed)
        found = vendor.run(vendor.some, queries, health=0, budget=10)
        assert vendor.rows == found.facts.queries == 10
        for name, query in queries.items():
            assert found.answers[name].equal(
                vendor.model(query.features, query.edge_index)[query.items[:, 0]]
            )


@pytest.mark.parametrize(
    ("budget", "rows", "answered", "health"), [(None, 3124, 5, 4), (1250, 1200, 4, 0), (10, 0, 0, 1)]
)
def test_a_row_for_every_node_is_counted_and_never_goes_past_the_budget(
    budget, rows, answered, health, tmp_path
):
    vendor = Vendor(tmp_path)
    found = vendor.run(queries=probes(items=2), health=2, budget=budget)
    assert vendor.rows == found.facts.queries == rows
    assert (len(found.answers), len(found.facts.health)) == (answered, health)
    assert ["`node_index`" in why for _, why in found.facts.failures] == [True] * (5 - answered)


def test_a_client_that_ignores_the_asked_nodes_is_counted_and_stopped(tmp_path):
    vendor = Vendor(tmp_path)
    found = vendor.run(lambda node_index, **inputs: vendor.whole(**inputs), probes(items=2), 0, 10)
    assert (vendor.rows, found.facts.queries, len(found.facts.failures)) == (300, 300, 4)


def test_a_link_service_that_gives_embeddings_is_counted_by_its_nodes(tmp_path):
    vendor, queries = Vendor(tmp_path, LINK), {TASK: probes(LINK, items=10)[TASK]}
    vendor.model = lambda x, edge_index: x[:, :8]

    def encode(x, edge_index):
        return vendor.whole(x=x, edge_index=edge_index)

    assert "`edge_label_index`" in vendor.run(encode, queries, 0, 10).facts.failures[0][1]
    assert vendor.rows == 0
    assert vendor.run(encode, queries, 0).facts.queries == vendor.rows == 200


def offline(folder, budget, seed=0):
    service = Offline(folder / "q.npz", folder / "a.npz", dataset_for(NODE))
    found = ask_suspect(Suspect("vendor", service), probes(items=2, seed=seed), 0, generator(0), budget)
    service.close()
    return found


def test_an_offline_file_lists_the_nodes_of_a_budget_and_its_answers_are_dated(tmp_path):
    assert offline(tmp_path, 10).facts.answered is None
    answer_offline(tmp_path, untrained(NODE))
    os.utime(tmp_path / "a.npz", (NEW_YEAR,) * 2)
    found = offline(tmp_path, 10)
    assert sum(map(len, np.load(tmp_path / "a.npz").values())) == found.facts.queries == 10
    assert (found.facts.answered, found.facts.fresh_calls) == ("2026-01-01", 0)
    assert same(found, Vendor(tmp_path).run(queries=probes(items=2), health=0))
    assert TASK not in offline(tmp_path, 10, seed=1).answers  # the same graph, and other nodes


def test_offline_answers_for_every_node_are_read_and_counted(tmp_path):
    offline(tmp_path, None)
    assert not [key for key in np.load(tmp_path / "q.npz") if "node_index" in key]
    answer_offline(tmp_path, untrained(NODE))
    for budget in (None, 10):
        found = offline(tmp_path, budget).facts
        assert (found.queries, found.failures) == (sum(map(len, np.load(tmp_path / "a.npz").values())), ())
