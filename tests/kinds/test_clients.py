"""What must hold for every kind of model that clients bring."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnguard_audit.core.hashing import digest, generator, seeded
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.models.health import ask_all, health_queries, judge_health
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.ownership.fingerprint.graphs import Shape, first_fingerprint
from gnnguard_audit.ownership.fingerprint.joint import FingerprintOptimizer, Schedule
from gnnguard_audit.privacy.design import Choice, Design
from gnnguard_audit.privacy.edges.influence import influence
from gnnguard_audit.privacy.edges.withholding import WithoutLinks, likeness, ties_of
from gnnguard_audit.privacy.epsilon.games import LabelGame, MemberGame
from gnnguard_audit.surrogates.usual import usual_models
from gnnguard_audit.tasks import PRESETS
from gnnguard_audit.tasks.encoders import directions
from gnnguard_audit.tasks.membership.ties import pair_keys
from gnnguard_audit.tasks.probes import MAIN, SYNTHETIC, THINNED, Probes
from tests.clients import CLIENTS
from tests.kinds.support import data_of, dataset_of, every_client, model_of, trained
from tests.support import SOURCES


def test_every_task_has_a_client_or_built_in_data():
    assert {preset.name for preset in PRESETS} == {*SOURCES, *(client.task for client in CLIENTS.values())}


@every_client
def test_the_audit_gets_the_answers_that_the_owner_gets(name):
    dataset, own = dataset_of(name), CLIENTS[name].answer(trained(name), data_of(name))
    if dataset.task.name == "embedding":
        items = dataset.graph.items
        own = (directions(own)[items[:, 0]] * directions(own)[items[:, 1]]).sum(1)
    elif len(own) > len(dataset.test):  # some test nodes have no label
        items = data_of(name).test_mask.nonzero()
    else:
        items = dataset.test.items
    answers = model_of(name).ask(dataset.graph.asking(items))
    torch.testing.assert_close(answers, own.reshape(len(own), -1), atol=1e-4, rtol=1e-4)


def assert_valid(query, data):
    """Each edge joins nodes of its own types, and each attribute has the data's form and range."""
    for kind in data.schema.edge_types:
        ends = query.edge_index[:, query.edges_of(kind).start : query.edges_of(kind).stop]
        assert all(
            node in query.nodes_of(end)
            for end, side in zip(kind[::2], ends.tolist(), strict=True)
            for node in side
        )
    for kind in data.schema.kinds:
        for name, real in data.attributes(kind).items():
            made = query.attributes(kind)[name]
            assert (made.dtype, made.shape[1:]) == (real.dtype, real.shape[1:])
            assert ((made >= real.amin(0)) & (made <= real.amax(0))).all()
            assert real.is_floating_point() or torch.isin(made, real).all()
    assert all(
        unit in end for end, side in zip(query.ends, query.items.T.tolist(), strict=False) for unit in side
    )
    assert query.batch is None or torch.equal(*query.batch[query.edge_index])


@every_client
def test_the_probes_are_valid_inputs_and_the_model_is_healthy(name):
    dataset, model = dataset_of(name), model_of(name)
    queries = Probes(1).queries(dataset)
    made_up = [
        query for probe, query in Probes(1, real=False).queries(dataset).items() if probe in (MAIN, THINNED)
    ]
    assert all(model.ask(query).isfinite().all() for query in made_up)
    for query in [*queries.values(), *made_up]:
        assert_valid(query, dataset.graph)
    assert all(model.ask(queries[probe]).isfinite().all() for probe in (MAIN, THINNED, SYNTHETIC))
    probes = health_queries(base := queries[MAIN], generator(0))
    assert all(check.passed for check in judge_health(base, model.ask(base), probes, ask_all(model, probes)))


@pytest.mark.parametrize("name", ["molecules", "conformers", "rgcn", "fraud", "hetero-graphs"])
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["uniform", "marginal", "data"]), st.integers(0, 1000), st.sampled_from([0.05, 2.0]))
def test_under_any_gradient_no_edge_joins_the_wrong_types_and_no_category_leaves_its_range(
    name, start, seed, stride
):
    dataset, rng = dataset_of(name), generator(seed)
    fingerprint = first_fingerprint(dataset, Shape(start=start, nodes=24, graphs=5), rng)
    optimizer = FingerprintOptimizer(fingerprint, dataset, Schedule(stride=stride, turns=1, flips=20))
    for _ in range(3):
        variable = optimizer.variable(fingerprint)
        parts = (variable.x, variable.adjacency)
        sum((part * torch.randn(part.shape, generator=rng)).sum() for part in parts).backward()
        fingerprint = optimizer.moved(variable)
    query = fingerprint.query(dataset)
    assert_valid(query, dataset.graph)
    assert query.edges == fingerprint.adjacency.sum()  # none had to be left out for its types
    assert model_of(name).ask(query).isfinite().all()


@every_client
def test_a_reference_model_gets_just_the_chosen_members(name):
    dataset, choice = dataset_of(name), Choice(Design(None, 0), "pool", 0)
    before, cohort = digest(dataset.source), choice.design.cohort(dataset)
    edited, selection = choice(dataset), choice.selection(cohort)
    reread = dataset.task.prepare(edited.source)
    members = cohort.membership.members(reread)
    assert len(members) == len(selection.kept)
    torch.testing.assert_close(members.y.double().nansum(), selection.kept.y.double().nansum())
    if name != "several-graphs" and reread.graph.batch is None:  # the others keep their numbers
        keys = (cohort.membership.keys(dataset, labels.items) for labels in (members, selection.kept))
        assert torch.equal(*(own.sort().values for own in keys))
    assert digest(dataset.source) == before


@every_client
@torch.no_grad()
def test_a_canary_is_trained_on_with_the_label_that_its_coin_gave_it(name):
    with torch.enable_grad():
        dataset, design = dataset_of(name), Design(None, 0)
    cohort, before = design.cohort(dataset), digest(dataset.source)
    for game in (kind(design, 9) for kind in (MemberGame, LabelGame) if not kind.obstacle(cohort)):
        edited, places = game(dataset), game.canaries(cohort)
        members = cohort.membership.members(dataset.task.prepare(edited.source))
        present = game.coins(cohort).sum() if type(game) is MemberGame else len(places)
        assert len(members) == cohort.member.sum() - cohort.member[places].sum() + present
        own = cohort.membership.members(edited)
        torch.testing.assert_close(members.y.double().nansum(), own.y.double().nansum())
        assert game.evidence(cohort, model_of(name).logits)["scores"].shape == places.shape
    assert digest(dataset.source) == before


@every_client
def test_items_that_are_named_by_their_numbers_are_erased_from_every_model(name):
    dataset = dataset_of(name)
    kind = Design(None, 0).cohort(dataset).membership
    members = kind.members(dataset)
    numbers = kind.numbers(dataset, members.items[:3]).numpy()
    design = Design(None, 0, erased=tuple(column.tobytes() for column in numbers.T))
    assert design.cohort(dataset).erased.items.tolist() == members.items[:3].tolist()
    for own, plan, fewer in ((design, "twin", 3), (replace(design, asks_erased=True), "unerased", 0)):
        reread = dataset.task.prepare(Choice(own, plan, 0)(dataset).source)
        assert len(kind.members(reread)) == len(members) - fewer


@every_client
def test_a_withheld_edge_is_gone_from_the_owners_data_and_the_target_can_be_attacked(name):
    dataset, edit = dataset_of(name), WithoutLinks(Design(None, 0), 0)
    if (ties := ties_of(edit.design.cohort(dataset))) is None:
        assert dataset.graph.batch is not None or dataset.level.item == "edge" or name == "several-graphs"
        return
    graph, (places, seen) = dataset.task.prepare(edit(dataset).source).graph, edit.sample(ties)
    pairs = ties.pairs[places]
    gone = torch.isin(ties.links, pair_keys(graph.edge_index.T, graph), invert=True)
    if name != "hetero-links":  # there, another relation may join the same two nodes
        assert gone[edit.withheld(ties)].all()
    assert 0.05 < 1 - seen.float().mean() < 0.25
    assert likeness(model_of(name).logits, ties, dataset.graph, pairs).isfinite().all()
    moved = influence(model_of(name).logits, ties, pairs, dataset.graph, torch.Generator().manual_seed(0))[0]
    assert (moved is None) == dataset.graph.schema.indexed


@pytest.mark.parametrize("name", ["lightgcn", "hetero-links", "transe", "distmult", "ratings", "dgi", "gae"])
def test_a_withheld_link_passes_no_message_in_either_direction(name):
    dataset, choice = dataset_of(name), Choice(Design(None, 0), "pool", 0)
    graph = dataset.task.prepare(choice(dataset).source).graph
    selection = choice.selection(choice.design.cohort(dataset))

    def pairs(ends):
        return {frozenset(pair) for pair in ends[:, :2].tolist()}

    # Two nodes of a knowledge graph may be joined by another relation too.
    others = pairs(selection.kept.items) | (pairs(dataset.graph.edge_index.T) - pairs(dataset.train.items))
    assert graph.edges
    assert not (pairs(selection.withheld.items) - others) & pairs(graph.edge_index.T)


@pytest.mark.parametrize(
    "name", ["molecules", "conformers", "hetero-graphs", "hetero-conv", "distmult", "hetero-transactions"]
)
def test_a_surrogate_answers_alike_by_the_fast_path_and_by_pygs_layers(name):
    dataset = dataset_of(name)
    with seeded(0):
        network = build(usual_models(dataset.task).shapes[0], dataset)
    fast, plain = (ModuleModel(network, dataset, plain=way).ask(dataset.graph) for way in (False, True))
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
