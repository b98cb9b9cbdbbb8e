"""How many twins a verdict takes, and what a budget leaves of them."""

import functools
from dataclasses import replace

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.forecast import on_reach
from gnnguard_audit.ownership import spending
from gnnguard_audit.ownership.lineup import guesses
from gnnguard_audit.ownership.spending import other_runs
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.validation import validated
from gnnguard_audit.surrogates import trainer
from tests.ownership.support import RECIPE, SEED, audit, builder, suspect
from tests.support import GRAPH, dataset_for

TARGET, ALPHA = RECIPE.job(SEED), 0.025  # 40 twins
STUDENT, COPY = builder(1).student(TARGET, "gcn"), builder(1).altered(TARGET, 10, 1e-3)


@functools.cache
def staged(**settings):
    return audit(target={"seed": SEED}, alpha=ALPHA, **settings)


def outcome(finding):
    return finding.verdict, finding.cause, len(finding.lineup.twin_scores)


def test_only_an_accusation_by_the_line_up_takes_all_the_twins():
    honest, copy = (staged().judge(suspect(job)) for job in (RECIPE.job(77), COPY))
    assert (outcome(honest), outcome(copy)) == (("no-evidence", "cleared", 20), ("derived", "unit-order", 20))
    assert "twins-21-41" not in staged().references.made
    assert "estimated from the twins at hand" in " ".join(honest.not_checked)
    assert copy.univerifier is not None
    student = staged().judge(suspect(STUDENT))
    assert (outcome(student), student.p_value) == (("derived", "replay-ranked", 40), 1 / 41)
    assert student.univerifier.threshold >= honest.univerifier.threshold
    assert staged().judge(suspect(RECIPE.job(77))) == honest


def test_a_budget_withholds_what_it_cannot_prove_and_says_so_beforehand():
    others = other_runs(staged().references.plan)
    limited = staged(budget=others + 25)
    forecast = on_reach(limited.references)
    assert "allows 25 twins" in forecast
    assert f"15 more runs, {others + 40} in all" in forecast
    student, copy = (limited.judge(suspect(job)) for job in (STUDENT, COPY))
    assert (outcome(student), copy.verdict) == (("suspected", "budget", 25), "derived")
    assert "15 more runs" in student.reason


def test_a_student_of_mini_batches_learns_its_teacher_closely(monkeypatch):
    monkeypatch.setattr(trainer, "PART_NODES", 100)
    monkeypatch.setattr(trainer, "PART_GRAPHS", 30)
    graph, teacher = dataset_for(GRAPH).graph, builder(2, GRAPH).scratch("gcn")
    students = (replace(builder(3, GRAPH), in_parts=way).student(teacher, "gcn") for way in (False, True))
    taught, whole, parts = (suspect(job, GRAPH).model.ask(graph).softmax(1) for job in (teacher, *students))
    assert not parts.equal(whole)
    assert (parts - taught).abs().max() < 0.05


def test_a_time_gives_the_same_twins_on_a_rerun_with_other_workers(monkeypatch):
    first = audit(budget="2 h").references.most_twins
    monkeypatch.setattr(spending, "worker_count", lambda *_: 7)
    assert audit(budget="2 h").references.most_twins == first > 1000


def test_a_replay_that_is_only_near_leaves_room_for_the_guessed_seeds():
    exact = audit(target={"seed": SEED}).references.plan
    near = audit(target={"seed": SEED}).references.plan
    vars(near.case.twins)["_distances"] = [0.3, 1.0]
    assert other_runs(near) == other_runs(exact) + len(guesses.Reruns(near.case).guessed) > other_runs(exact)


def test_a_budget_that_covers_a_small_line_up_is_enough():
    others = other_runs(audit(alpha=0.2).references.plan)
    references = audit(alpha=0.2, budget=others + 5).references
    assert references.sizes == references.stages == [6]


def test_no_proof_by_weights_is_promised_where_the_start_is_unknown():
    references = audit(alpha=ALPHA, budget=45).references
    assert "A theft can only be `suspected`" in on_reach(references)
    assert "can still be" not in on_reach(references)


@pytest.mark.parametrize("budget", [12, "0.01 s"])
def test_a_budget_that_allows_no_line_up_is_refused_with_the_least_that_would(budget):
    with pytest.raises(AuditError, match="Allow at least"):
        audit(budget=budget).judge(suspect(COPY))


@pytest.mark.parametrize(
    ("budget", "remedy"),
    [
        *((typed, "Write `budget = 60`") for typed in ("soon", "60", "60 runs", 0, -5)),
        *((typed, "a whole number, without quotes or a decimal point; or text") for typed in (60.0, True)),
    ],
)
def test_a_budget_in_another_form_is_refused_once_with_the_right_forms(budget, remedy):
    with pytest.raises(AuditError, match="has 1 problem") as refusal:
        validated(OwnershipSettings, {"budget": budget}, "the spec")
    assert remedy in str(refusal.value)
