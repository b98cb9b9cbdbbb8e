"""What every task must do with a built-in recipe. `kinds/` has the models that need the owner's own code."""

import functools
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest, generator
from gnnguard_audit.models.health import ask_all, health_queries, judge_health
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.onnx.export import export_onnx
from gnnguard_audit.ownership.fingerprint.graphs import Shape, first_fingerprint, is_undirected
from gnnguard_audit.ownership.fingerprint.joint import FingerprintOptimizer, Schedule
from gnnguard_audit.ownership.fingerprint.projection import project_attributes
from gnnguard_audit.ownership.lineup.line_up import LineUp
from gnnguard_audit.ownership.lineup.scores import Scorer
from gnnguard_audit.ownership.record import Recorded
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.privacy.design import Choice, Design
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.surrogates.usual import usual_models
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.probes import LINEAR, MAIN, THINNED
from tests.exports import opened
from tests.ownership.support import SEED, audit, builder, suspect
from tests.support import SOURCES, dataset_for

pytestmark = pytest.mark.parametrize("task", list(SOURCES))


def recipe_for(task):
    usual = usual_models(get_task(task))
    return Recipe(usual.shapes[0], replace(usual.training, epochs=40))


def target_of(task):
    return recipe_for(task).job(SEED)


@functools.cache
def audit_of(task):
    return audit(recipe=recipe_for(task), task=task, target={"seed": SEED}, pirates=24)


def test_its_data_loads_the_same_each_time_and_is_not_changed(task):
    source = SOURCES[task]()
    before, dataset = digest(source), get_task(task).prepare(source)
    assert (dataset.digest, digest(source)) == (dataset_for(task).digest, before)
    assert dataset.train.items.shape == (len(dataset.train), dataset.level.arity)
    assert dataset.labelled.items.max() < dataset.graph.units
    with pytest.raises(AuditError):
        get_task(task).prepare("no data")


def test_a_model_answers_each_item_alike_however_it_is_asked(task):
    dataset, model = dataset_for(task), suspect(target_of(task), task).model
    answers, few = model.ask(dataset.graph), torch.tensor([7, 2, 7])
    assert answers.shape == (len(dataset.graph.items), dataset.head.width)
    for asked in (model, ModuleModel(model.module, dataset, plain=True)):
        part = asked.ask(dataset.graph.asking(dataset.graph.items[few]))
        torch.testing.assert_close(part, answers[few], atol=1e-4, rtol=1e-4)
    probes = health_queries(dataset.graph, generator(0))
    assert all(check.passed for check in judge_health(dataset.graph, answers, probes, ask_all(model, probes)))


def test_an_export_is_caught_as_a_copy(task, tmp_path):
    path = export_onnx(suspect(target_of(task), task).model.module, SOURCES[task](), tmp_path / "copy.onnx")
    with opened(path, task) as exported:
        finding = audit_of(task).judge(exported)
    assert (finding.verdict, finding.identical_weights) == ("derived", True)
    assert all(check.passed for check in finding.health)


def test_a_student_is_caught_and_twins_are_cleared(task):
    student = builder(5, task).student(target_of(task), "gcn", signal="logits")
    jobs = [student, *map(recipe_for(task).job, range(100, 105))]
    caught, *twins = (audit_of(task).judge(suspect(job, task)).verdict for job in jobs)
    assert caught == "derived"
    assert twins.count("no-evidence") >= 3  # at this alpha of 0.05, fewer has a chance of 1 in 300


def test_the_line_up_does_not_know_which_member_is_the_target(task):
    references, head = audit_of(task).references, dataset_for(task).head
    members, background = LineUp(references.fixed, references).members(21), references(Recorded.BACKGROUND)
    order = torch.randperm(21, generator=generator(task))
    before, after = (
        Scorer(
            {name: rows[chosen] for name, rows in members.items()}, background, (LINEAR, MAIN, THINNED), head
        )
        for chosen in (torch.arange(21), order)
    )
    assert torch.equal(after.scores(background), before.scores(background)[:, order])


def test_a_reference_model_gets_just_the_chosen_members(task):
    dataset, choice = dataset_for(task), Choice(Design(None, 0), "pool", 0)
    before, cohort = digest(dataset.source), choice.design.cohort(dataset)
    edited, selection = choice(dataset), choice.selection(cohort)

    def keys(items):
        return set(cohort.membership.keys(dataset, items).tolist())

    assert keys(edited.train.items) == keys(selection.kept.items)
    assert not keys(cohort.labels.items[~cohort.member]) & keys(dataset.val.items)
    reread = dataset.task.prepare(edited.source)
    assert sorted(reread.train.y.tolist()) == sorted(edited.train.y.tolist())
    assert sorted(reread.test.y.tolist()) == sorted(selection.withheld.y.tolist())
    assert not torch.equal(selection.withheld.y, cohort.labels.y[~selection.chosen])
    assert edited.graph.features is dataset.graph.features
    assert digest(dataset.source) == before


def test_its_privacy_is_measured(task):
    privacy = PrivacyAudit(audit_of(task).case, PrivacySettings(models=8, kernels=False))
    passed = {name: privacy.check(name).passed for name in privacy.settings.checks()}
    assert (passed["recipe"], passed["membership"]) == (True, True)
    assert passed["memorization"] is (dataset_for(task).head.has_probability or None)
    assert privacy.finding().membership.auc > 0.4


@settings(max_examples=5, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["uniform", "marginal", "data"]), st.integers(0, 1000))
def test_a_fingerprint_stays_a_graph_of_the_datas_kind_under_any_gradient(task, start, seed):
    dataset, rng = dataset_for(task), generator(seed)
    domain = dataset.domains[0]
    fingerprint = first_fingerprint(dataset, Shape(start=start, nodes=16, graphs=6, pairs=20), rng)
    optimizer = FingerprintOptimizer(fingerprint, dataset, Schedule(stride=0.5, turns=1, flips=3))
    for _ in range(4):
        variable = optimizer.variable(fingerprint)
        sum(
            (part * torch.randn(part.shape, generator=rng)).sum() for part in (variable.x, variable.adjacency)
        ).backward()
        fingerprint = optimizer.moved(variable)
    query = fingerprint.query(dataset)
    assert torch.equal(project_attributes(query.features, domain), query.features)
    assert is_undirected(query)
    assert (query.edge_index[0] != query.edge_index[1]).all()
    assert query.edge_index.max() < query.nodes
    assert query.items.max() < query.units
    assert query.batch is None or torch.equal(*query.batch[query.edge_index])
