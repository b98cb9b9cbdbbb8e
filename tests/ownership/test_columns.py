"""Suspects that take the feature columns in another order."""

from dataclasses import asdict, replace

import pytest
import torch

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.evidence.parsing import record_of
from gnnguard_audit.findings.ownership import ColumnOrder
from gnnguard_audit.models.reordered import Reordered, with_columns_restored
from gnnguard_audit.ownership.columns import search
from gnnguard_audit.ownership.columns.finder import ColumnFinder
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.record import SuspectFacts
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.surrogates.data_edits import Resplit
from tests.ownership.support import RECIPE, SEED, Behind, audit, builder, replayed_audit, suspect

TARGET, TWIN = RECIPE.job(SEED), RECIPE.job(561203987)
OWN = torch.arange(100)
ORDERS = {
    "reversed": OWN.flip(0),
    "rotated": OWN.roll(37),
    "by name": torch.tensor(sorted(range(100), key=str)),
}
SHUFFLED = torch.randperm(100, generator=generator("test"))


def taking(order, job, disguise=lambda answers: answers):
    """The model of that job, had it been made for `x[:, order]`."""
    return Suspect("suspect", Behind(Reordered(suspect(job).model, order.argsort().tolist()), disguise))


@pytest.mark.parametrize("name", ORDERS)
def test_a_student_is_asked_in_its_own_order(name):
    finding = replayed_audit().judge(taking(ORDERS[name], builder(1).student(TARGET, "gcn")))
    assert finding.verdict == "derived"
    assert finding.columns == ColumnOrder(order=tuple(ORDERS[name].tolist()), recovered=True)
    assert "feature columns reordered" in finding.reason


def test_a_copy_is_caught_in_any_order_and_the_record_gives_the_same_finding():
    made, copy = replayed_audit(), taking(SHUFFLED, TARGET)
    finding = made.judge(copy)
    assert (finding.verdict, finding.calls) == ("derived", len(copy.model.asked))
    heard = made.answers_by_suspect["suspect"]
    heard = replace(heard, facts=record_of(SuspectFacts, asdict(heard.facts), "bundle"))
    judge = Judge(made.references.fixed, made.references)
    assert decide(judge.fixed, heard.facts, judge.numbers(heard)) == finding


def test_an_honest_model_is_cleared_only_in_an_order_that_is_known():
    assert replayed_audit().judge(taking(ORDERS["reversed"], TWIN)).verdict == "no-evidence"
    finding = replayed_audit().judge(taking(SHUFFLED, builder(2).scratch("gat")))
    assert (finding.verdict, finding.cause) == ("inconclusive", "column-order")
    assert "`preprocess`" in finding.reason


def test_a_search_that_runs_out_of_time_clears_nobody(monkeypatch):
    monkeypatch.setattr(search, "SECONDS", -1)
    finding = replayed_audit().judge(taking(SHUFFLED, TWIN))
    assert (finding.verdict, finding.columns) == ("inconclusive", ColumnOrder(order=None, recovered=False))


def test_a_suspect_that_answers_well_is_asked_nothing_more():
    twin = taking(OWN, TWIN)
    assert replayed_audit().judge(twin).columns is None
    assert len(twin.model.asked) == len(replayed_audit()._queries) + 4


def test_the_order_owes_nothing_to_the_target_and_is_not_sought_under_a_budget():
    made = replayed_audit()
    columns = made.judge(copy := taking(SHUFFLED, TARGET)).columns
    heard = made.answers_by_suspect["suspect"]
    answers = {name: copy.model.ask(query) for name, query in made._queries.items()}
    heard = replace(heard, facts=replace(heard.facts, columns=None), answers=answers)
    for other, expected in ((audit(TWIN), columns), (audit(queries=500), None)):
        finder = ColumnFinder(other.references.plan, made._queries)
        assert finder.in_own_order(copy, lambda _: heard).facts.columns == expected


def test_weights_are_also_compared_in_the_order_of_the_data():
    matrix = torch.rand(8, 100)
    restored = with_columns_restored({"first": matrix[:, SHUFFLED]}, SHUFFLED.tolist())
    assert [each.equal(matrix) for each in restored.values()] == [False, True]


def test_an_honest_model_that_is_unlike_the_twins_is_not_said_to_take_another_order():
    for job in (RECIPE.job(100, Resplit(1)), builder(2).scratch("gat"), builder(3).scratch("mlp")):
        assert replayed_audit().judge(taking(OWN, job)).columns is None


def test_an_order_that_only_comes_a_little_nearer_the_twins_needs_the_labels_to_agree():
    yardstick, model = replayed_audit()._columns._yardstick, suspect(TWIN).model
    own, moved = OWN, torch.cat([OWN[:60].flip(0), OWN[60:]])
    finder = search.ColumnSearch(yardstick, model, "logits")
    assert finder._is_no_fluke(search.Tried(own, 0.8), search.Tried(moved, 1.0))
    assert not finder._is_no_fluke(search.Tried(moved, 0.8), search.Tried(own, 1.0))
