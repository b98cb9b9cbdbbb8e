"""How many twins a verdict takes, and what a budget leaves of them."""

import functools
from dataclasses import replace

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.forecast import on_reach
from gnnguard_audit.ownership.spending import other_runs
from gnnguard_audit.settings.ownership import OwnershipSettings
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


def test_a_time_gives_the_same_twins_on_a_rerun():
    first, again = (audit(budget="2 h").references.most_twins for _ in range(2))
    assert first == again > 1000


@pytest.mark.parametrize("budget", [12, "0.01 s"])
def test_a_budget_that_allows_no_line_up_is_refused_with_the_least_that_would(budget):
    with pytest.raises(AuditError, match="Allow at least"):
        audit(budget=budget).judge(suspect(COPY))


def test_a_budget_that_is_no_time_is_refused():
    with pytest.raises(ValueError, match="is no time"):
        OwnershipSettings(budget="soon")
