"""Whole privacy audits, of targets whose right answer is known."""

import dataclasses
import json
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch_geometric.loader import DataLoader

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.data.generated import node_graph
from gnnguard_audit.findings.report import Report
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.privacy import conditions
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.privacy.design import VIEWS, Design
from gnnguard_audit.privacy.references import ReferenceRuns
from gnnguard_audit.report.writing import privacy_page
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.surrogates.data_edits import Resplit
from gnnguard_audit.tasks import get_task
from tests.browser import assert_sound, chromium
from tests.privacy_support import BUILT_IN, Pooled, audited, case_for, fit, outcomes, owners, train
from tests.support import GRAPH, LINK, MATCH, NODE, SOURCES, dataset_for

LOOSE = {"max_memorization_rate": 0.99, "max_auc": 0.999}
CHANGES = ("rewiring", "early-stopping", "regularisation")
GLOBAL_COPY = SOURCES[NODE]()


def page_of(audit):
    finding = audit.finding()
    json.dumps(dataclasses.asdict(finding), allow_nan=False)
    report = Report(
        name="<script>", asked_checks=audit.settings.checks(), checks=finding.checks, privacy=finding
    )
    return privacy_page(report)


def failed_conditions(audit):
    return [check.name for check in audit.finding().conditions if not check.passed]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    dataset = get_task(NODE).prepare(node_graph(700, features=100, train=0.4))
    return case_for(dataset, tmp_path_factory.mktemp("privacy"))


@pytest.fixture(scope="module")
def audit(case):
    return audited(case, models=16, scores="scores.csv", mitigations=CHANGES, **LOOSE)


def test_an_overfitted_target_memorizes_and_leaks(audit):
    found = audit.finding()
    assert set(outcomes(audit).values()) == {True}
    assert found.memorization.memorized.low > found.memorization.noise_floor.high
    assert {group.by for group in found.memorization.groups} == {"class", "degree", "local homophily"}
    assert found.membership.chosen.auc.low > found.membership.control.auc.high
    assert found.membership.tpr_at_1pct_fpr > 0.05
    assert len(found.membership.attacks) == 7
    assert {test.trait: test.direction for test in found.explanations.separations}[
        "local homophily"
    ] == "lower"
    assert found.explanations.homophily == pytest.approx(0.7, abs=0.03)


def test_a_second_run_trains_nothing_and_finds_the_same(case, audit):
    pool = Pool(case.dataset, case.pool.runtime)
    again = audited(replace(case, pool=pool), **vars(audit.settings))
    assert (pool.cost.models_trained, again.finding()) == (0, audit.finding())


def test_two_workers_find_the_same_as_one(tmp_path):
    findings = []
    for workers in (1, 2):
        case = case_for(dataset_for(NODE), tmp_path / str(workers), workers=workers)
        with case.pool:
            findings.append(audited(case).finding())
    assert findings[0] == findings[1]


def test_limits_are_gates(case, audit):
    found = audit.finding()
    strict = audited(
        case, models=16, max_memorization_rate=found.memorization.rate + 0.001, max_tpr_at_1pct_fpr=0.02
    )
    assert (outcomes(strict)["memorization"], outcomes(strict)["membership"]) == (False, False)
    assert "Failed: memorization, membership" in page_of(strict)


def test_one_limit_does_not_let_the_other_finding_pass(case, audit):
    for key, failing in (("max_memorization_rate", "membership"), ("max_auc", "memorization")):
        gate = audited(case, models=16, **{key: LOOSE[key]})
        assert [name for name, passed in outcomes(gate).items() if not passed] == [failing]
    found = audit.finding()
    assert len(found.memorization.classes) == len(found.membership.chosen.tpr_by_class) == 5


def test_scores_go_to_a_private_file_and_replace_nothing_else(case, audit):
    path = case.folder / "scores.csv"
    table = pd.read_csv(path)
    assert path.stat().st_mode & 0o077 == 0
    assert table.node[table.member].tolist() == case.dataset.train.items[:, 0].tolist()
    assert table.memorized[table.member].mean() == audit.finding().memorization.rate
    (case.folder / "nodes.csv").write_text("id,label\n")
    with pytest.raises(AuditError, match="holds no scores"):
        PrivacyAudit(case, PrivacySettings(models=16, scores="nodes.csv")).check("scores")
    assert (case.folder / "nodes.csv").read_text() == "id,label\n"


def test_the_page_is_sound(audit, tmp_path):
    (path := tmp_path / "privacy.html").write_text(page_of(audit), encoding="utf-8")
    with chromium() as browser:
        text = assert_sound(browser, path)
    for words in (
        "<script>",
        "Within the limits",
        "Noise floor",
        "Who can tell",
        "What to do",
        "early-stopping",
    ):
        assert words in text


def test_planted_wrong_labels_are_found(tmp_path):
    data = node_graph(300, features=100, homophily=0.9, train=0.6)
    wrong = data.train_mask.nonzero()[:12, 0]
    data.y[wrong] = (data.y[wrong] + 1) % 5
    recipe = replace(BUILT_IN, blueprint=replace(BUILT_IN.blueprint, kind="sage"))
    table = audited(case_for(get_task(NODE).prepare(data), tmp_path, recipe), kernels=False).scores()
    planted = table.node.isin(wrong.tolist())
    assert table.memorized[planted].mean() > 0.9
    assert table.memorized[~planted].mean() < 0.2


def test_a_recipe_that_learns_nothing_shows_nothing(case):
    idle = replace(BUILT_IN, train=replace(BUILT_IN.train, epochs=0))
    audit = audited(case_for(case.dataset, case.folder, idle), max_memorization_rate=0.05, max_auc=0.6)
    assert set(outcomes(audit).values()) == {True}
    assert audit.finding().memorization.rate == 0


def test_easy_members_alone_are_not_taken_for_a_global_copy(case):
    references = ReferenceRuns(case.pool, BUILT_IN, Design(None, 0), VIEWS)
    pool = references.balanced(16)
    favoured = {
        view: 0 * values + references.cohort.member.numpy() for view, values in pool.confidence.items()
    }
    check = conditions.uses_data(replace(pool, confidence=favoured), references)
    assert (check.passed, "From one seed" in check.detail) == (True, True)


def test_a_target_that_never_saw_the_data_shows_nothing_and_passes_no_limit(case):
    other = get_task(NODE).prepare(node_graph(700, features=100, train=0.4, seed=1))
    stranger = case_for(other, case.folder).target.existing
    audit = audited(case_for(case.dataset, case.folder, job=stranger), kernels=False, **LOOSE)
    found = audit.finding()
    assert failed_conditions(audit) == [conditions.LIKENESS]
    assert found.memorization.memorized.low <= found.memorization.noise_floor.high
    assert found.membership.chosen.auc.low < 0.5 < found.membership.chosen.auc.high
    assert (outcomes(audit)["memorization"], outcomes(audit)["membership"]) == (False, False)
    assert "does not describe the target" in page_of(audit)


def test_a_target_from_another_split_is_not_taken_for_the_recipes(case):
    audit = audited(case_for(case.dataset, case.folder, job=BUILT_IN.job(1, Resplit(0))), kernels=False)
    assert failed_conditions(audit) == [conditions.LIKENESS]


def on_every_label(model, data):
    fit(model, data, slice(None))


def on_its_own_split(model, data):
    fit(model, data, torch.arange(data.num_nodes) % 3 == 0)


def on_a_global_copy(model, data):
    train(model, GLOBAL_COPY)


def changing_the_data(model, data):
    data.x /= data.x.sum(1, keepdim=True).clamp(min=1)
    data.edge_index = data.edge_index[:, ::2]
    torch.manual_seed(0)
    train(model, data)


def stopping_early(model, data):
    states = []
    for _ in range(2):
        train(model, data)
        loss = torch.nn.functional.nll_loss(model(data)[data.val_mask], data.y[data.val_mask]).item()
        states.append((loss, {name: value.clone() for name, value in model.state_dict().items()}))
    return min(states, key=lambda state: state[0])[1]


def inductive(model, data):
    train(model, data.subgraph(data.train_mask))


@pytest.mark.parametrize(
    ("function", "condition"),
    [
        (on_every_label, conditions.MASKS),
        (on_its_own_split, conditions.MASKS),
        (on_a_global_copy, conditions.DATA),
    ],
)
def test_a_train_that_cannot_be_withheld_from_is_caught(function, condition, tmp_path):
    audit = audited(case_for(dataset_for(NODE), tmp_path, owners(function)), kernels=False, **LOOSE)
    assert condition in failed_conditions(audit)
    assert audit.finding().memorization.rate is None
    assert [outcomes(audit)[name] for name in ("recipe", "memorization", "membership")] == [False] * 3
    assert "could not be completed" in page_of(audit)


@pytest.mark.parametrize(
    ("function", "kind"), [(changing_the_data, None), (stopping_early, None), (inductive, "node")]
)
def test_a_correct_train_is_accepted(function, kind, tmp_path):
    audit = audited(case_for(dataset_for(NODE), tmp_path, owners(function)), kernels=False, membership=kind)
    assert set(outcomes(audit).values()) == {True}


def standardised(data):
    data = data.clone()
    data.x = (data.x - data.x.mean(0)) * 20
    return data


def standardising(model, data):
    train(model, standardised(data))


def test_preprocessing_in_train_gives_what_it_gives_in_load(tmp_path):
    prepared = get_task(NODE).prepare(standardised(SOURCES[NODE]()))
    outside = audited(case_for(prepared, tmp_path, owners(train)), kernels=False).finding()
    inside = audited(case_for(dataset_for(NODE), tmp_path, owners(standardising)), kernels=False).finding()
    assert (inside.population.inputs_changed, outside.population.inputs_changed) == (True, False)
    assert (inside.memorization, inside.membership) == (outside.memorization, outside.membership)


@pytest.mark.parametrize(("splits", "failed"), [(["train"], []), (["train", "test"], [conditions.MASKS])])
def test_a_graph_classifier_that_trains_on_its_test_split_is_caught(splits, failed, tmp_path):
    def train_graphs(model, data):
        [batch] = DataLoader([graph for name in splits for graph in data[name]], batch_size=1000)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
        for _ in range(25):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                model(batch.x, batch.edge_index, batch.batch), batch.y
            ).backward()
            optimizer.step()

    audit = audited(case_for(dataset_for(GRAPH), tmp_path, owners(train_graphs, Pooled)), kernels=False)
    assert failed_conditions(audit)[:1] == failed


@pytest.mark.parametrize(
    ("task", "skipped"),
    [(LINK, ["explanations"]), (GRAPH, ["edges"]), (MATCH, ["memorization", "edges", "explanations"])],
)
def test_each_task_is_audited_and_says_what_does_not_apply(task, skipped, tmp_path):
    recipe = replace(BUILT_IN, train=replace(BUILT_IN.train, lr=0.02, epochs=50))
    case = case_for(dataset_for(task), tmp_path, recipe)
    audit = audited(case, edges=True, mitigations=("rewiring", "regularisation"))
    assert {name: passed for name, passed in outcomes(audit).items() if not passed} == dict.fromkeys(skipped)
    assert audit.finding().membership.auc > 0.5
    assert audit.scores().member.sum() == audit.finding().population.members
    assert "only where the items are the nodes" in page_of(audit)
    limited = audited(case, max_memorization_rate=0.99, max_tpr_at_1pct_fpr=0.99)
    assert outcomes(limited)["memorization"] is ("memorization" not in skipped)
    assert outcomes(limited)["membership"] is False  # too few non-members to check


class LabelsOnly:
    def __init__(self, model):
        self.model = model

    def ask(self, query):
        if not query.edge_index.numel():
            raise AuditError("service", "it needs edges", "")
        return self.model.ask(query).argmax(1, keepdim=True).float()


def test_a_target_without_a_recipe_gets_what_can_be_done(case):
    bare = replace(
        case, target=replace(case.target, model=LabelsOnly(case.target.model), existing=None, recipe=None)
    )
    audit = audited(bare, edges=True)
    assert outcomes(audit) == {
        "recipe": None,
        "memorization": None,
        "membership": True,
        "edges": True,
        "explanations": True,
    }
    assert audit.finding().membership.chosen.auc.low > 0.5
    assert "cannot answer them" in page_of(audit)
    limited = outcomes(audited(bare, **LOOSE))
    assert (limited["memorization"], limited["membership"]) == (False, False)


def test_without_non_members_only_memorization_is_measured(tmp_path):
    data = SOURCES[NODE]()
    data.test_mask = data.val_mask
    audit = audited(case_for(get_task(NODE).prepare(data), tmp_path), kernels=False)
    assert (outcomes(audit)["memorization"], outcomes(audit)["membership"]) == (True, None)
    assert "too few to test" in page_of(audit)


def test_rewiring_helps_where_the_features_are_good_and_the_graph_is_not(tmp_path):
    data = node_graph(300, features=100, homophily=0.1, train=0.6)
    data.x[:, :15] += torch.nn.functional.one_hot(data.y).repeat(1, 3)
    case = case_for(get_task(NODE).prepare(data), tmp_path, owners(train))
    before, after = audited(case, kernels=False, mitigations=CHANGES[:1]).finding().mitigations
    assert after.memorized.high < before.memorized.low
    assert after.performance.low > before.performance.high


def test_the_owners_loop_is_stopped_early_and_regularised_from_outside(tmp_path):
    dataset = get_task(NODE).prepare(node_graph(300, features=100, homophily=0.2, train=0.6))
    audit = audited(case_for(dataset, tmp_path, owners(train)), kernels=False, mitigations=CHANGES[1:])
    before, stopped, decayed = (row.memorized.rate for row in audit.finding().mitigations)
    assert stopped < before / 2
    assert decayed < before


def by_hand(model, data):
    for _ in range(10):
        loss = torch.nn.functional.nll_loss(model(data)[data.train_mask], data.y[data.train_mask])
        for weight, gradient in zip(
            model.parameters(), torch.autograd.grad(loss, list(model.parameters())), strict=True
        ):
            weight.data -= gradient


def test_a_loop_that_cannot_take_a_change_says_so(tmp_path):
    audit = audited(
        case_for(dataset_for(NODE), tmp_path, owners(by_hand)), kernels=False, mitigations=CHANGES[1:]
    )
    check = audit.check("mitigations")
    assert (check.passed, check.detail.count("cannot take this change")) == (None, 2)
