"""What each task hands to a reference model: the chosen members, and no trace of the withheld."""

import copy

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from gnnguard_audit.core.dataset import Labels
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.privacy.design import WITH_EDGES, Choice, Design
from gnnguard_audit.privacy.references import pool_choices
from gnnguard_audit.tasks import get_task
from gnnguard_audit.usercode.generators import generators_at
from tests.support import GRAPH, LINK, NODE, SOURCES, dataset_for

DESIGN = Design(None, 0)
CHOICE = Choice(DESIGN, "pool", 0)


def keys(cohort, items):
    return set(cohort.membership.keys(cohort.dataset, items).tolist())


@pytest.mark.parametrize(("models", "share"), [(8, 1 / 2), (16, 1 / 4)])
def test_the_pool_is_balanced_over_members_and_non_members_alike(models, share):
    cohort = DESIGN.cohort(dataset_for(NODE))
    inside = torch.stack([choice.chosen(cohort) for choice in pool_choices(DESIGN, cohort, models)])
    assert (inside.sum(0) == share * models).all()


def test_f_and_g_share_half_of_the_members():
    cohort = DESIGN.cohort(dataset_for(GRAPH))
    f, g = (Choice(DESIGN, plan, 0).chosen(cohort) for plan in "fg")
    assert torch.equal(f | g, cohort.member)
    assert [int(part.sum()) for part in (f & g, f & ~g, g & ~f)] == [42, 21, 21]


def test_node_membership_removes_the_withheld_nodes():
    dataset, choice = dataset_for(NODE), Choice(Design("node", 0), "pool", 0)
    edited, kept = choice(dataset), choice.selection(choice.design.cohort(dataset)).kept
    data = edited.source
    assert data.num_nodes == len(kept) + len(dataset.val)
    assert torch.equal(data.x[data.train_mask], dataset.graph.features[kept.items[:, 0]])
    assert torch.equal(data.y[edited.train.items[:, 0]], kept.y)
    assert torch.equal(data.edge_index, edited.graph.edge_index)


def test_masks_and_labels_keep_the_owners_form():
    data = SOURCES[NODE]()
    data.train_mask, data.y = data.train_mask.nonzero()[:, 0], data.y[:, None].float()
    del data.test_mask
    edited = CHOICE(get_task(NODE).prepare(data))
    assert torch.equal(edited.source.train_mask, edited.train.items[:, 0])
    assert (edited.source.y.shape, edited.source.y.dtype) == (data.y.shape, data.y.dtype)
    assert "test_mask" not in edited.source


@pytest.mark.parametrize(
    "options",
    [{}, {"split_labels": True}, {"is_undirected": False}, {"disjoint_train_ratio": 0.3}, None],
    ids=str,
)
def test_a_withheld_edge_leaves_supervision_and_message_passing(options):
    whole = SOURCES[LINK]()["train"]
    source = Data(whole.x, whole.edge_index, edge_weight=torch.ones(whole.num_edges))
    if options is not None:
        with generators_at(0):
            source = RandomLinkSplit(**{"is_undirected": True, **options})(source)
    dataset = get_task(LINK).prepare(source)
    cohort, edited = DESIGN.cohort(dataset), CHOICE(dataset)
    selection, reread = CHOICE.selection(cohort), dataset.task.prepare(edited.source)
    for view in (edited, reread):
        assert keys(cohort, view.train.items[view.train.y == 1]) == keys(cohort, selection.kept.items)
        assert not keys(cohort, view.graph.edge_index.T) & keys(cohort, selection.withheld.items)
        assert len(view.graph.edge_weight) == view.graph.edge_index.shape[1]
    # The attacker's graph holds every candidate or none, so it does not show who is a member.
    shown = keys(cohort, cohort.queries[WITH_EDGES][0].edge_index.T) & keys(cohort, cohort.labels.items)
    assert len(shown) == (0 if "disjoint_train_ratio" in (options or {}) else len(cohort))


def test_a_test_node_that_is_in_another_split_is_no_non_member():
    data = copy.copy(SOURCES[NODE]())
    data.test_mask = torch.ones_like(data.test_mask)
    dataset = get_task(NODE).prepare(data)
    cohort = DESIGN.cohort(dataset)
    seen = keys(cohort, Labels.join(dataset.train, dataset.val).items)
    assert keys(cohort, cohort.labels.items[~cohort.member]) == keys(cohort, dataset.test.items) - seen


def test_node_membership_is_refused_for_other_tasks():
    with pytest.raises(AuditError, match="does not apply to graph-classification"):
        Design("node", 0).cohort(dataset_for(GRAPH))
