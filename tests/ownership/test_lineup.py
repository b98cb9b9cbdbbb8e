"""The line-up's one rule, symmetry, and the p-value that follows from it."""

import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.heads import Binary, Classes
from gnnguard_audit.ownership.budget import HEALTH, HEALTH_PROBES, allocate, most_telling
from gnnguard_audit.ownership.lineup.embeddings import HiddenLayers, orthonormal
from gnnguard_audit.ownership.lineup.members import HIDDEN, LAYER, TEACHER
from gnnguard_audit.ownership.lineup.ranks import left_by_line_up, p_value, rank, stages
from gnnguard_audit.ownership.lineup.scores import Scorer
from gnnguard_audit.ownership.lineup.students import Lessons
from gnnguard_audit.tasks.probes import GRID, LINEAR, MAIN, SYNTHETIC, TASK, THINNED

MEMBERS = 8
seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)
HEADS = {Classes(4): {MAIN: 250, LINEAR: 40}, Binary(): {MAIN: 60, GRID: 80, LINEAR: 80}}


@functools.cache
def answers(head, count, seed):
    rng = generator(seed)
    made = {
        name: torch.randn(items, head.width, generator=generator(name))
        + torch.randn(count, items, head.width, generator=rng)
        for name, items in HEADS[head].items()
    }
    return made | {
        HIDDEN: torch.stack([orthonormal(torch.randn(40, 6, generator=rng)) for _ in range(count)]),
        LAYER: torch.randn(count, HEADS[head][MAIN], 6, generator=rng),
        TEACHER: torch.arange(count) % 3 - 1,
    }


def scorer(members, head):
    return Scorer(members, answers(head, 6, "background"), sorted(HEADS[head]), head)


@seeded
@given(st.permutations(range(MEMBERS)), st.sampled_from(list(HEADS)), st.integers(0, 5))
def test_permuting_the_members_permutes_the_scores_exactly(order, head, seed):
    members, suspects = answers(head, MEMBERS, seed), answers(head, 2, "suspects")
    before, after = (
        scorer(members, head),
        scorer({name: value[order] for name, value in members.items()}, head),
    )
    assert torch.equal(after.scores(suspects), before.scores(suspects)[:, order])
    embeddings = list(suspects[LAYER])
    assert torch.equal(after.embedding_scores(embeddings), before.embedding_scores(embeddings)[:, order])


@pytest.mark.parametrize("head", HEADS)
def test_each_member_is_picked_out_by_its_own_copy(head):
    members = answers(head, MEMBERS, 0)
    assert scorer(members, head).scores(members).argmax(1).tolist() == list(range(MEMBERS))


@pytest.mark.parametrize("asked", [MAIN, THINNED, SYNTHETIC])
def test_a_likeness_on_one_probe_is_not_drowned_by_the_others(asked):
    def drawn(count, role):
        probes = (MAIN, THINNED, SYNTHETIC)
        return {name: torch.randn(count, 500, 1, generator=generator(role, name)) for name in probes}

    members, suspects = drawn(50, "members"), drawn(50, "suspects")
    suspects[asked] += 0.3 * members[asked]
    background = drawn(6, "background") | {TEACHER: torch.full((6,), -1)}
    scores = Scorer(members, background, sorted(members), Binary()).scores(suspects)
    assert (scores.argmax(1) == torch.arange(50)).sum() >= (
        45 if asked == SYNTHETIC else 48
    )  # it has a handicap


@pytest.mark.parametrize("copies", [1, MEMBERS - 1])
def test_twins_identical_to_the_target_tie_with_it(copies):
    order = [0] * copies + list(range(MEMBERS - copies))
    members = {name: value[order] for name, value in answers(Classes(4), MEMBERS, 0).items()}
    assert rank(scorer(members, Classes(4)).scores(members)[0]) == copies + 1


def test_a_twin_that_gives_nan_counts_against_the_target_and_spoils_no_other_score():
    members = {name: value.clone() for name, value in answers(Classes(4), MEMBERS, 0).items()}
    members[MAIN][3, 0, 0] = torch.nan
    scores = scorer(members, Classes(4)).scores({name: value[:1] for name, value in members.items()})[0]
    assert scores.isnan().tolist() == [index == 3 for index in range(MEMBERS)]
    assert rank(scores) == 2


@settings(seeded, max_examples=100)
@given(st.lists(st.one_of(st.integers(0, 3).map(float), st.floats()), min_size=2, max_size=30))
def test_whatever_the_scores_at_most_k_members_rank_k_or_better(values):
    scores = torch.tensor(values, dtype=torch.float64)
    ranks = torch.stack([rank(scores.roll(-member)) for member in range(len(values))])
    assert all((ranks <= k).sum() <= k for k in range(1, len(values) + 1))


@pytest.mark.parametrize(
    ("alpha", "selected_from", "sizes"),
    [
        (0.01, 1, [101]),
        (0.05, 1, [21]),
        (0.03, 1, [35]),
        (0.001, 1, [101, 401, 1001]),
        (0.01, 3, [101, 301]),
        (0.07, 7, [101]),
    ],
)
def test_the_last_stage_is_the_smallest_that_leaves_some_of_alpha_to_the_weights(alpha, selected_from, sizes):
    assert stages(alpha, selected_from) == sizes
    line_up, weights = p_value(1, sizes[-1], selected_from), left_by_line_up(alpha, selected_from)
    assert weights > 0
    assert line_up + weights == pytest.approx(alpha)


@settings(seeded, max_examples=100)
@given(st.integers(10, 9000), st.booleans(), st.booleans(), st.integers(2, 3000))
def test_a_budget_is_never_passed(budget, real, lineup, fingerprint):
    sizes = {TASK if real else MAIN: 300} | (
        {MAIN: 700, "thinned": 700, LINEAR: 1024, GRID: 800} if lineup else {}
    )
    choose = (lambda name, start, count: start + torch.arange(count)) if lineup else None
    sent = allocate(sizes | {"fingerprint": fingerprint}, budget, choose)
    health = len(sent.pop(HEALTH, ()))
    assert sum(map(len, sent.values())) + HEALTH_PROBES * health <= budget
    assert all(len(items.unique()) == len(items) for items in sent.values())
    assert len(sent[next(iter(sizes))]) >= max(1, health)


def test_a_budget_goes_where_labels_split_and_no_order_of_the_members_changes_that():
    runs = answers(Binary(), MEMBERS, 0)[MAIN] + 20 * (torch.arange(60) >= 10)[:, None]
    none = Lessons(runs[:0], runs[:0])
    chosen = most_telling(runs, none, Binary(), 6)
    assert len(set(chosen.tolist()) & set(range(10))) == 6
    assert torch.equal(most_telling(runs.flip(0), none, Binary(), 6), chosen)


def test_a_layer_on_a_few_distinct_atoms_is_left_out():
    """Every member's spans all that they can answer, so its score would be rounding."""
    rng = generator()
    atoms = torch.randint(6, (1024,), generator=rng)
    few, many = (torch.randn(3, rows, 32, generator=rng) for rows in (6, 1024))
    assert not HiddenLayers.tell_apart(torch.stack([orthonormal(layer[atoms]) for layer in few]))
    assert HiddenLayers.tell_apart(torch.stack([orthonormal(layer) for layer in many]))
