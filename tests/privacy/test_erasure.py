"""Items that a target should have forgotten."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.findings.common import Check
from gnnguard_audit.privacy import gates
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.privacy.design import Design
from gnnguard_audit.privacy.erasure.request import erased_numbers
from gnnguard_audit.privacy.erasure.trace import compare
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.membership import get_membership
from tests.privacy_support import BUILT_IN, case_for
from tests.support import GRAPH, LINK, NODE, dataset_for

WHOLE = dataset_for(NODE)
ERASED = WHOLE.train.items[:25, 0]


@dataclass(frozen=True)
class TrainedOn:
    erased: bool

    def __call__(self, dataset):
        data = copy.copy(dataset.source)
        data.train_mask = data.train_mask.index_fill(0, ERASED, self.erased)
        return get_task(NODE).prepare(data)


@pytest.mark.parametrize(("listed", "kept"), [(True, True), (True, False), (False, True), (False, False)])
def test_only_a_retrained_target_passes_whether_or_not_the_data_still_lists_the_items(listed, kept, tmp_path):
    (tmp_path / "gone.csv").write_text("\n".join(map(str, ERASED.tolist())))
    case = case_for(TrainedOn(listed)(WHOLE), tmp_path, job=BUILT_IN.job(5, TrainedOn(kept)))
    audit = PrivacyAudit(case, PrivacySettings(erased="gone.csv", models=8))
    assert (audit.check("recipe").passed, audit.check("erasure").passed) == (True, not kept)
    found = audit.finding()
    assert found.erasure.trace.value == pytest.approx(int(kept), abs=0.3)
    assert (found.erasure.items, found.population.members) == (25, len(WHOLE.train) - 25)


def test_a_few_members_are_not_lost_in_a_long_list_of_items_that_no_model_saw(tmp_path):
    listed = [*ERASED[:4], *WHOLE.test.items[:80, 0], *WHOLE.val.items[:3, 0]]
    (tmp_path / "gone.csv").write_text("\n".join(str(int(node)) for node in listed))
    audit = PrivacyAudit(case_for(WHOLE, tmp_path), PrivacySettings(erased="gone.csv", models=16))
    assert audit.check("erasure").passed is False
    found = audit.finding().erasure
    assert (found.items, found.trained, found.left_out) == (84, 4, 3)


def simulated(seed, trace, gain=1.0, scale=1.0):
    """The erased items are harder than the others, and in one class, whose bias differs from run to run."""
    rng, erased = np.random.default_rng(seed), np.arange(450) < 50
    runs = (
        rng.normal(size=450)
        - 2 * erased
        + 0.3 * rng.normal(size=(33, 450))
        + 0.1 * rng.normal(size=(33, 1)) * erased
    )
    return compare(
        scale * (runs[0] + trace * gain * erased), runs[1:17], runs[17:] + gain * erased, [erased], ~erased
    )


def test_unusual_items_and_a_surer_target_are_not_taken_for_members():
    assert sum(simulated(seed, 0, scale=0.7).remembered for seed in range(60)) <= 2


def test_what_is_left_in_or_overdone_is_caught_and_a_weak_test_says_so():
    assert (simulated(0, 1).remembered, simulated(0, -1).marked, simulated(0, 0).marked) == (
        True,
        True,
        False,
    )
    assert (simulated(0, 0).powerful, simulated(0, 0, gain=0.02).powerful) == (True, False)


def test_a_faint_trace_neither_fails_nor_passes():
    assert gates.erasure(simulated(0, 0.15, gain=4), Check("recipe", True, ""), "label").passed is None


def named(dataset, folder, text):
    (folder / "gone.csv").write_bytes(text.encode())
    kind = get_membership(dataset)
    found = Design(None, 0, erased=erased_numbers(folder / "gone.csv", dataset, kind)).erased_items(dataset)
    return found.items.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "node\n{0}\n{1}\n",
        "{0}\n{1}",
        "\ufeffNode ID\r\n{0}\r\n\r\n{1}.0\r\n{1}\r\n",
        "customer\n{0}\n{1}\n",
        "People to forget\n\nasked;node\n2026-01-03;{0}\n2026-02-01;{1}\n",
        "Erased in May\n{0}\n{1}\n",
        ",0\n0,{0}\n1,{1}\n",
        ",node\n0,{0}\n1,{1}\n",
        "{0},2026-01-03\n{1},2026-02-01\n",
    ],
)
def test_a_list_is_read_as_people_save_it(text, tmp_path):
    assert named(WHOLE, tmp_path, text.format(*ERASED[3:5].tolist())) == ERASED[3:5, None].tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node\n3\n300\n", "row 3.*names no label"),
        ("node\n3\nann\n", "row 3: its node is no whole number"),
        ("node\n", "names no items"),
        ("3,4\n5,6\n", "does not say which column"),
    ],
)
def test_a_list_that_cannot_be_followed_is_refused_by_its_row(text, cause, tmp_path):
    with pytest.raises(AuditError, match=cause):
        named(WHOLE, tmp_path, text)


def test_a_link_may_be_gone_from_the_data_and_a_node_stands_for_its_links(tmp_path):
    dataset = dataset_for(LINK)
    assert named(dataset, tmp_path, "source,target\n0,199\n199,0\n") == [[0, 199]]
    assert named(dataset, tmp_path, "userId,movieId,rating\n0,199,4\n") == [[0, 199]]
    with pytest.raises(AuditError, match="does not say which column"):
        named(dataset, tmp_path, "user,friend\n0,199\n")
    links = named(dataset, tmp_path, f"node\n{(node := int(dataset.train.items[0, 1]))}\n")
    own = {frozenset(pair) for pair in dataset.train.items[dataset.train.y == 1].tolist() if node in pair}
    assert own <= set(map(frozenset, links))
    assert all(node in pair for pair in links)


def test_data_from_tables_is_named_by_its_own_ids(tmp_path):
    rows = [f"{90 - i},{i},{i % 2},{'train' if i < 8 else 'test'}" for i in range(12)]
    (tmp_path / "nodes.csv").write_text("\n".join(["id,size,label,split", *rows]))
    (tmp_path / "edges.csv").write_text("source,target\n90,89\n")
    dataset = load_dataset(NODE, DataSource(nodes="nodes.csv", edges="edges.csv"), tmp_path)
    assert named(dataset, tmp_path, "id\n88\n85\n") == [[2], [5]]
    with pytest.raises(AuditError, match=r"row 2: its node is no id.*must still hold"):
        named(dataset, tmp_path, "id\n2\n")


def test_molecules_are_named_by_their_smiles_whatever_their_split(tmp_path):
    pytest.importorskip("rdkit")
    rows = [f"{'C' * (i + 1)},{i % 2},{'train' if i % 3 else 'test'}" for i in range(12)]
    (tmp_path / "all.csv").write_text("\n".join(["smiles,label,split", *rows]))
    dataset = load_dataset(GRAPH, DataSource(graphs="all.csv"), tmp_path)
    [[graph]] = named(dataset, tmp_path, "smiles\nCCCCC\n")
    assert (dataset.graph.batch == graph).sum() == 5
