"""The attack that uses the graph, and the intervals that allow for the spread between runs."""

from dataclasses import astuple, replace
from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.speed import spillover as plain
from benchmarks.speed.membership import check as plain_membership
from gnnguard_audit.core.query import Query
from gnnguard_audit.privacy import membership, outputs, roc, similarity, spillover
from gnnguard_audit.privacy.design import WITH_EDGES, Design
from gnnguard_audit.privacy.outputs import Outputs
from gnnguard_audit.privacy.references import Answers
from gnnguard_audit.privacy.target import TargetAnswers
from tests.support import GRAPH, LINK, MATCH, NODE, dataset_for

NODES, MODELS = 300, 16
KEY = spillover.NAME, WITH_EDGES


def random_graph(density=1.0, width=150):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(NODES, width)) * (rng.random((NODES, width)) < density)
    edges = rng.integers(NODES, size=(2, 2 * NODES))
    return x.astype("f"), np.hstack([edges, edges[::-1]]), np.arange(NODES)


def kernels_of(x, edges, nodes):
    return similarity.kernels(Query.plain(torch.tensor(x), torch.tensor(edges), torch.tensor(nodes)[:, None]))


@cache
def audit(gain, scale=1.0):
    """A pool, a target and its members. A member adds its row of the smoothed features' kernel."""
    rng, graph = np.random.default_rng(1), random_graph()
    inside = np.concatenate([rng.permutation(NODES) % 2 == [[0], [1]] for _ in range(MODELS // 2 + 1)])[:-1]
    sign = rng.choice([-1, 1], NODES)
    logits = gain * (inside * sign) @ plain.kernels(*graph)[-1] + 0.2 * rng.normal(size=inside.shape)
    logits = (scale * logits).astype("f")
    whole = Outputs(logits[..., None], np.tile(scale * sign, (len(inside), 1)).astype("f")[..., None])
    confidence, known = (logits * sign).astype("f"), inside[:-1]
    pool = Answers(known, {WITH_EDGES: confidence[:-1]}, known, known, 2, {WITH_EDGES: whole[:-1]})
    target = TargetAnswers({WITH_EDGES: confidence[-1]}, inside[-1], False, {WITH_EDGES: whole[-1:]})
    return replace(pool, kernels=kernels_of(*graph)), target, inside[-1]


def aucs(pool, target, member):
    scores = membership.attack_scores(target, pool, membership.rehearse(pool))
    return {name: roc.auc(values, member).value for (name, _), values in scores.items()}


@pytest.mark.parametrize("scale", [1.0, 1e12])
def test_undoing_the_spill_over_finds_members_that_lira_misses(scale):
    found = aucs(*audit(1, scale))
    assert found["LiRA"] < 0.72
    assert found[spillover.NAME] == pytest.approx(0.80, abs=0.01)


def test_the_pool_chooses_the_attack_and_finds_its_kernel():
    rehearsal = membership.rehearse(audit(1)[0])
    weights = rehearsal.spill_over.stages[-1].kernel.weights
    assert rehearsal.key == KEY
    assert weights[-1] > 0.9 * weights.sum()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1.0, 0.0])
def test_the_rehearsal_is_not_flattered_where_nothing_leaks(scale):
    assert membership.rehearse(audit(0, scale)[0]).figures[KEY][0].mean() < 0.53
    assert aucs(*audit(0, scale))[spillover.NAME] == pytest.approx(0.5, abs=0.07)


def test_the_attack_gives_what_a_plain_script_gives():
    pool, target, member = audit(1)
    expected = plain_membership(target, pool, member, {"degree": np.arange(NODES)}, random_graph())
    assert expected["chosen"] == KEY
    assert aucs(pool, target, member)[spillover.NAME] == pytest.approx(expected[KEY]["auc"][0], abs=2e-3)


@pytest.mark.parametrize(("density", "width"), [(1.0, 20), (0.01, 600)])
def test_each_kernel_is_its_dense_matrix(density, width):
    x, edges, nodes = random_graph(density, width)
    for kernel, dense in zip(
        kernels_of(x, edges, nodes[::2]), plain.kernels(x, edges, nodes[::2]), strict=True
    ):
        np.testing.assert_allclose(kernel(np.eye(len(dense), dtype="f")), dense, atol=1e-4)
        np.testing.assert_allclose(kernel.diagonal, dense.diagonal(), atol=1e-4)


@pytest.mark.parametrize("x", [np.zeros((NODES, 0)), np.full((NODES, 2), np.nan)])
def test_absent_features_leave_the_kernels_of_the_graph(x):
    assert len(kernels_of(x, *random_graph()[1:])) == 2


@pytest.mark.parametrize("task", [LINK, GRAPH, MATCH])
def test_links_and_graphs_are_alike_by_the_sum_of_their_units(task):
    cohort = Design(None, 0).cohort(dataset_for(task))
    query = cohort.asked_graph.asking(cohort.labels.items)
    units = query.features
    if query.batch is not None:
        units = torch.stack([part.mean(0) for part in units.split(query.batch.bincount().tolist())])
    rows = units[query.items].sum(1).numpy()
    dense = (rows - rows.mean(0)) @ (rows - rows.mean(0)).T
    found = similarity.kernels(query)[2](np.eye(len(rows), dtype="f"))
    np.testing.assert_allclose(found, dense / dense.diagonal().mean(), atol=1e-3)


def test_a_large_cohort_keeps_a_projection_of_its_outputs(monkeypatch):
    cohort = Design(None, 0).cohort(dataset_for(NODE))
    logits = torch.randn(len(cohort), 5, generator=torch.Generator().manual_seed(0))
    whole = outputs.pack(cohort, logits)
    torch.testing.assert_close(whole[1], torch.eye(5)[cohort.labels.y] - logits.softmax(1))
    monkeypatch.setattr(outputs, "MOST_VALUES", 2 * len(cohort))
    part = outputs.pack(cohort, logits)
    assert part.shape == (2, len(cohort), 2)
    torch.testing.assert_close(whole[1] @ torch.linalg.pinv(whole[0]) @ part[0], part[1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("models", "parts", "expected"),
    [(32, 2, range(0, 16, 2)), (8, 2, range(8)), (16, 4, [0, 1, 4, 5, 8, 9, 12, 13])],
)
def test_the_stand_ins_come_from_as_many_rounds_as_there_are(models, parts, expected):
    empty = np.zeros((models, 0))
    assert membership.stand_ins(Answers(empty, {}, empty, empty, parts)).tolist() == list(expected)


def test_the_spread_between_runs_restores_the_coverage():
    rng, member = np.random.default_rng(0), np.arange(600) < 300
    draws = [roc.auc(rng.normal(size=600) + rng.normal(1, 0.25) * member, member) for _ in range(900)]
    values = np.array([draw.value for draw in draws])
    wide = [roc.widened(draw, rng.choice(values, 8), 8) for draw in draws]
    before, after = (np.mean([e.low <= values.mean() <= e.high for e in own]) for own in (draws, wide))
    assert before < 0.6
    assert 0.92 < after < 0.98
    assert astuple(roc.widened(draws[0], np.full(8, 0.7), 8)) == pytest.approx(astuple(draws[0]))
