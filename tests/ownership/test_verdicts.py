"""Whole audits of thefts and honest models: plain, disguised, and on a budget."""

from dataclasses import replace

import pytest
import torch

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.findings.common import Rate
from gnnguard_audit.findings.ownership import Power
from gnnguard_audit.ownership.fingerprint.trained import TrainedFingerprint
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.lineup.members import HIDDEN, ExamineMember
from gnnguard_audit.ownership.record import Recorded
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.ownership.weights.likeness import like_weights
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.surrogates.thefts import KNOWN_THEFTS, UNSEEN_THEFTS
from gnnguard_audit.surrogates.usual import usual_models
from gnnguard_audit.tasks.probes import LINEAR_ROWS, Probes
from tests.ownership.support import (
    RECIPE,
    SEED,
    Behind,
    audit,
    builder,
    check,
    disguised,
    pool_for,
    replayed_audit,
    suspect,
    usual_audit,
)
from tests.support import GRAPH, LINK, MATCH, NODE, dataset_for

TARGET = RECIPE.job(SEED)
STUDENT = builder(5).student(TARGET, "sage")
DISGUISES = {
    "labels": lambda logits: logits.argmax(1, keepdim=True),
    "probs": lambda logits: logits.softmax(1).round(decimals=2),
    "log_probs": lambda logits: (logits / 4).log_softmax(1),
    "logits": lambda logits: (
        logits[:, [2, 4, 1, 0, 3]] + 0.3 * torch.randn(logits.shape, generator=generator(0))
    ),
    "embeddings": lambda logits: logits @ torch.randn(5, 12, generator=generator(1)),
}


def test_a_copy_is_derived_and_its_identical_weights_are_reported():
    finding = usual_audit().judge(suspect(TARGET))
    assert (finding.verdict, finding.p_value, finding.identical_weights) == ("derived", 1 / 21, True)
    assert finding.univerifier.flagged
    assert "identical" in finding.reason


@pytest.mark.parametrize("kind", [*KNOWN_THEFTS, *UNSEEN_THEFTS])
def test_every_kind_of_theft_makes_a_new_model_that_does_the_task(kind):
    finding = replayed_audit().judge(suspect((KNOWN_THEFTS | UNSEEN_THEFTS)[kind](builder(3), TARGET)))
    assert finding.performance.suspect > finding.performance.chance + 0.15
    assert finding.identical_weights is False
    assert "student" in kind or finding.verdict == "derived"


@pytest.mark.parametrize("kind", ["GCN student", "GAT student", "student on all the data"])
def test_a_student_is_derived_with_a_replay_and_without(kind):
    student = suspect(KNOWN_THEFTS[kind](builder(3), TARGET))
    assert [each.judge(student).verdict for each in (replayed_audit(), usual_audit())] == ["derived"] * 2


def test_an_audit_that_catches_copies_and_no_student_clears_nobody():
    usual = usual_audit()
    usual.judge(suspect(RECIPE.job(100)))
    judge, heard = Judge(usual.references.fixed, usual.references), usual.answers_by_suspect["suspect"]
    numbers = judge.numbers(heard)
    assert decide(judge.fixed, heard.facts, numbers).verdict == "no-evidence"
    numbers.power = (Power("pruned", Rate.of(30, 30)), Power("a student", Rate.of(0, 42), student=True))
    assert decide(judge.fixed, heard.facts, numbers).cause == "students-power"


def test_class_order_comes_from_the_real_data():
    class OddOnMadeUpGraphs(Behind):
        def ask(self, query):
            answers, real = super().ask(query), dataset_for(NODE).graph
            made_up = query.edge_index.shape != real.edge_index.shape
            return 50 * answers.roll(1, 1) if made_up else answers

    model = suspect(RECIPE.job(100)).model
    plain, odd = (usual_audit().judge(Suspect("s", kind(model))) for kind in (Behind, OddOnMadeUpGraphs))
    assert odd.performance.suspect == plain.performance.suspect


def test_honest_models_are_seldom_accused_and_their_p_values_are_spread_out():
    honest = [RECIPE.job(seed) for seed in range(100, 130)] + [
        builder(seed).student(RECIPE.job(seed)) for seed in range(100, 110)
    ]
    findings = [usual_audit().judge(suspect(job)) for job in honest]
    # 2 of 40 are expected at this alpha; more than 6 has a chance of 0.3%.
    assert sum(finding.verdict != "no-evidence" for finding in findings) <= 6
    assert 0.3 < sum(finding.p_value for finding in findings) / len(findings) < 0.8


@pytest.mark.parametrize("output", DISGUISES)
def test_a_disguise_is_seen_through(output):
    finding = usual_audit().judge(disguised(TARGET, DISGUISES[output]))
    assert (finding.verdict, finding.output) == ("derived", output)
    assert check(finding, "better than chance").passed


@pytest.mark.parametrize("disguise", [torch.neg, lambda score: 1 - score, lambda score: 40 * score + 9])
def test_a_matching_score_may_be_given_as_a_distance_or_on_another_scale(disguise):
    task = dataset_for(MATCH).task
    recipe = Recipe(usual_models(task).shapes[0], replace(usual_models(task).training, epochs=30))
    matching, theft = audit(recipe=recipe, task=MATCH), suspect(recipe.job(SEED), MATCH)
    plain, hidden = (matching.judge(Suspect("s", Behind(theft.model, f))) for f in (torch.clone, disguise))
    assert hidden.verdict == "derived"
    assert hidden.lineup.twin_scores == pytest.approx(plain.lineup.twin_scores, abs=0.01)


@pytest.mark.parametrize("task", [NODE, LINK, GRAPH, MATCH])
def test_the_last_hidden_layer_of_a_built_in_model_is_found(task):
    job = builder(1, task).scratch("gcn", builder(1, task).training(0.05))
    assert pool_for(task).results([ExamineMember(job, Probes(0))])[0][HIDDEN].shape[0] == LINEAR_ROWS


@pytest.mark.parametrize("factor", [1e20, 1e-25])
def test_an_absurd_scale_is_no_disguise(factor):
    assert usual_audit().judge(disguised(TARGET, lambda logits: logits * factor)).verdict == "derived"


@pytest.mark.parametrize(
    ("disguise", "cause"),
    [
        (lambda logits: logits * torch.nan, "not all finite"),
        (lambda logits: logits[:, :0], "finite numbers"),
        (lambda logits: torch.ones_like(logits) * torch.arange(5), "does the task"),
        (lambda logits: logits[:, :1] * 0 + 7.5, "not a class number"),
    ],
)
def test_a_suspect_that_does_not_work_is_never_cleared(disguise, cause):
    finding = usual_audit().judge(disguised(RECIPE.job(100), disguise))
    assert finding.verdict == "inconclusive"
    assert cause in finding.reason


@pytest.mark.parametrize("theft", [TARGET, KNOWN_THEFTS["pruned 80% and tuned"](builder(3), TARGET)])
def test_a_suspect_that_holds_the_targets_weights_is_never_cleared(theft):
    renamed = {f"onnx::{place}": w.t() for place, w in enumerate(suspect(theft).weights.values())}
    finding = usual_audit().judge(replace(suspect(RECIPE.job(100)), weights=renamed))
    assert (finding.verdict, finding.cause) == ("suspected", "common-start")


def test_weights_that_every_twin_shares_are_no_likeness():
    def run(seed, shared):
        return {"w": shared + torch.randn(30, 30, generator=generator(seed))}

    for spread in (3, 30):
        start = spread * torch.randn(30, 30, generator=generator("ancestor"))
        assert not like_weights(run(1, start), run(2, start), run(3, start))
        assert like_weights(run(1, start), run(2, start), run(3, 0))


@pytest.mark.parametrize("budget", [10, 100, 1000])
def test_a_budget_is_kept_and_reported(budget):
    service = Behind(suspect(TARGET).model)
    finding = audit(queries=budget).judge(Suspect("service", service))
    assert finding.verdict == "derived"
    assert finding.queries == sum(len(query.items) for query in service.asked) <= budget
    assert finding.calls == len(service.asked)


def test_the_univerifier_needs_more_beside_a_line_up():
    tensors, head = usual_audit().references(Recorded.UNIVERIFIER), dataset_for(NODE).head
    alone, beside = (
        TrainedFingerprint(tensors, head, lineup).threshold("logits") for lineup in (False, True)
    )
    assert beside > alone > 0
    reported = usual_audit().judge(suspect(STUDENT)).univerifier.threshold
    assert reported == pytest.approx(float(torch.tensor(beside).double().sigmoid()), abs=1e-7)


def test_synthetic_probes_hold_no_node_of_the_data():
    service = Behind(suspect(TARGET).model)
    assert audit(probe_data="synthetic").judge(Suspect("service", service)).verdict == "derived"
    real = dataset_for(NODE).graph.features
    assert all(torch.cdist(query.features, real[real.sum(1) > 3]).min() > 0.5 for query in service.asked)


def test_power_is_measured_for_the_output_that_the_suspect_gave():
    def caught(finding):
        return sum(power.caught.count for power in finding.power)

    thrifty = audit(queries=10)
    full, poor = usual_audit().judge(suspect(STUDENT)), thrifty.judge(disguised(STUDENT, DISGUISES["labels"]))
    assert caught(poor) < caught(full)
    assert {"GCN student", "fine-tuned, all layers", "int8"} <= {power.theft for power in full.power}


@pytest.mark.parametrize("weights", [True, False], ids=["weights", "answers only"])
def test_without_a_recipe_the_strongest_verdict_is_suspected(weights):
    target = {"recipe": None} | ({} if weights else {"existing": None})
    sizes = (None, None, None) if weights else (32, 48, 10)
    limited = audit(target=target, **dict(zip(("pirates", "independents", "steps"), sizes, strict=True)))
    copy, twin = limited.judge(suspect(TARGET)), limited.judge(suspect(RECIPE.job(100)))
    assert (copy.verdict, copy.p_value, twin.verdict) == ("suspected", None, "no-evidence")
    assert any("could reach `derived`" in item for item in twin.not_checked)
