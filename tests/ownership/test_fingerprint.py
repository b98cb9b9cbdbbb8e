"""Learning a fingerprint, measuring it and keeping it in a file."""

import functools
from dataclasses import replace

import pytest
import safetensors
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.models.blueprint import Checkpoint, build
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.networks.fast import stack
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.file import load_fingerprint, save_fingerprint
from gnnguard_audit.ownership.fingerprint.graphs import Shape, first_fingerprint, is_undirected
from gnnguard_audit.ownership.fingerprint.joint import FingerprintOptimizer, Schedule, learn
from gnnguard_audit.ownership.fingerprint.projection import project_attributes
from gnnguard_audit.ownership.fingerprint.univerifier import UniverifierMeasures
from gnnguard_audit.ownership.plan import schedule_for
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.surrogates.population import Surrogates
from gnnguard_audit.surrogates.thefts import PAPER_THEFTS
from gnnguard_audit.surrogates.usual import usual_models
from tests.ownership.support import RECIPE, SEED, audit, pool_for, suspect
from tests.support import GRAPH, LINK, NODE, TASKS, dataset_for, needs_cuda

CPU = torch.device("cpu")
SHAPE = Shape(nodes=16, graphs=6, pairs=20)


def start_of(dataset, shape=SHAPE):
    return first_fingerprint(dataset, shape, generator(1)), dataset.domains[0]


def untrained(dataset):
    with seeded(0):
        designs = [
            replace(shape, kind=kind, heads=1 + (kind == "gat"))
            for shape in usual_models(dataset.task).shapes
            for kind in ("gat", "gcn", "gat", "sage", "gin")
        ]
        return [Checkpoint(design, weights_of(build(design, dataset))) for design in designs]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("start", ["uniform", "marginal", "data"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_the_stacked_answers_are_those_on_the_graph_that_a_suspect_sees(task, start, device):
    dataset = dataset_for(task)
    fingerprint, domain = start_of(dataset, replace(SHAPE, start=start))
    models, query = untrained(dataset), fingerprint.query(dataset)
    stacked = Ensemble(models, dataset, torch.device(device))(fingerprint.to(device)).cpu()
    one_by_one = torch.stack([model.load(dataset).logits(query) for model in models])
    torch.testing.assert_close(stacked, one_by_one, atol=1e-3, rtol=1e-3)
    assert is_undirected(query)
    assert torch.equal(project_attributes(query.features, domain), query.features)


def test_a_large_fingerprint_has_the_same_gradients_with_its_activations_recomputed(monkeypatch):
    dataset = dataset_for(GRAPH)
    fingerprint, answer = start_of(dataset)[0], Ensemble(untrained(dataset), dataset, CPU)

    def gradients():
        x, adjacency = (part.clone().requires_grad_() for part in (fingerprint.x, fingerprint.adjacency))
        answer(replace(fingerprint, x=x, adjacency=adjacency)).square().sum().backward()
        return x.grad, adjacency.grad

    kept = gradients()
    monkeypatch.setattr(stack, "KEPT_VALUES", 0)
    monkeypatch.setattr(stack, "CACHED_NODES", 1)
    torch.testing.assert_close(gradients(), kept)


def test_a_fingerprint_whose_items_are_not_in_it_is_refused():
    dataset = dataset_for(LINK)
    start = start_of(dataset)[0]
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        Ensemble(untrained(dataset), dataset, CPU)(replace(start, items=start.items + 10**6))


def test_the_edge_gradient_foretells_what_a_flip_does():
    dataset = dataset_for(NODE)
    fingerprint = start_of(dataset, replace(SHAPE, start="marginal", degree=4))[0]
    answer = Ensemble(untrained(dataset), dataset, CPU)
    mix = torch.randn(answer(fingerprint).shape, generator=generator(2))

    def objective(adjacency):
        return (answer(replace(fingerprint, adjacency=adjacency)) * mix).sum()

    variable = fingerprint.adjacency.clone().requires_grad_()
    objective(variable).backward()
    absent = ((fingerprint.adjacency[0] + torch.eye(16)) == 0).nonzero()[::3]
    changes = [
        objective(fingerprint.adjacency.index_put((torch.tensor(0), u, v), torch.tensor(1.0)))
        for u, v in absent
    ]
    assert torch.corrcoef(torch.stack([torch.stack(changes), variable.grad[0][*absent.T]]))[0, 1] > 0.8


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["both", "edges", "attributes"]), st.booleans(), st.integers(0, 1000))
def test_frozen_parts_do_not_move(update, random_attributes, seed):
    dataset = replace(dataset_for(GRAPH), random_attributes=random_attributes)
    first, _ = start_of(dataset)
    optimizer, moved, rng = (
        FingerprintOptimizer(first, dataset, Schedule(update=update, stride=0.3, turns=1)),
        first,
        generator(seed),
    )
    for _ in range(4):
        variable = optimizer.variable(moved)
        parts = (variable.x, variable.adjacency)
        if any(part.requires_grad for part in parts):
            sum((part * torch.randn(part.shape, generator=rng)).sum() for part in parts).backward()
        moved = optimizer.moved(variable)
    assert torch.equal(moved.x, first.x) == (update == "edges" or random_attributes)
    assert torch.equal(moved.adjacency, first.adjacency) == (update == "attributes")
    assert not moved.adjacency[~first.present].any()
    assert torch.equal(moved.items, first.items)
    assert (moved.x[:, :6].sum(1) == 1).all()


@pytest.mark.parametrize(("update", "random_attributes"), [("edges", False), ("both", True)])
def test_one_graph_with_fixed_attributes_is_learned_by_its_edges(update, random_attributes):
    dataset = replace(dataset_for(NODE), random_attributes=random_attributes)
    answer, pirate = Ensemble(untrained(dataset)[:4], dataset, CPU), torch.arange(4) < 2
    schedule = Schedule(shape=SHAPE, update=update, turns=2, final_steps=1)
    start, learned = (learn(answer, pirate, dataset, replace(schedule, steps=n), 0)[0] for n in (0, 3))
    assert torch.equal(learned.x, start.x)
    assert not torch.equal(learned.adjacency, start.adjacency)


@functools.cache
def halves():
    pool, surrogates = pool_for(NODE), Surrogates(dataset_for(NODE).task, 11, RECIPE.job)

    def half(role):
        models = [
            *surrogates.pirates(RECIPE.job(SEED), PAPER_THEFTS, 24, role),
            *surrogates.paper_independents(24, role),
        ]
        weights = pool.results([model.job for model in models])
        return Ensemble(
            [Checkpoint(m.job.blueprint, w) for m, w in zip(models, weights, strict=True)], pool.dataset, CPU
        )

    return half("train"), half("test"), torch.arange(48) < 24


def test_learning_moves_binary_attributes_and_beats_its_start_on_held_out_models():
    train, test, pirate = halves()
    schedule = Schedule(shape=Shape(start="uniform", nodes=8), steps=60, stride=0.03, flips=3, kept_out=0)

    def result(steps):
        fingerprint, verifier = learn(train, pirate, dataset_for(NODE), replace(schedule, steps=steps), 0)
        scores = verifier(test(fingerprint)).sigmoid()
        return fingerprint, UniverifierMeasures.of(scores[pirate], scores[~pirate]).aruc

    (start, before), (learned, after) = result(0), result(60)
    assert learned.x.unique().tolist() == [0, 1]
    assert (learned.x != start.x).float().mean() > 0.05
    assert not torch.equal(learned.adjacency, start.adjacency)
    assert after > before


def test_the_datas_own_items_replace_a_graph_that_tells_less():
    (train, test, pirate), dataset = halves(), dataset_for(NODE)
    alone = Schedule(shape=Shape(start="data", nodes=2), steps=1)

    def result(schedule):
        fingerprint, verifier = learn(train, pirate, dataset, schedule, 0)
        scores = verifier(test(fingerprint)).sigmoid()
        return fingerprint, UniverifierMeasures.of(scores[pirate], scores[~pirate]).accuracy

    (graph, before), (items, after) = result(alone), result(replace(alone, data_competes=True))
    assert (graph.in_place, items.in_place) == (False, True)
    assert after > before + 0.05
    for limited in (OwnershipSettings(probe_data="synthetic"), OwnershipSettings(queries=2000)):
        assert not schedule_for(dataset.task, limited).data_competes


def test_a_saved_choice_of_items_is_refused_on_other_data(tmp_path):
    tensors, path = {"fingerprint.items": torch.arange(3)}, tmp_path / "items.fingerprint"
    save_fingerprint(path, tensors, NODE, "target", True, "one")
    assert load_fingerprint(path, NODE, "target", True, "one").keys() == tensors.keys()
    with pytest.raises(AuditError, match="a choice of items of other data"):
        load_fingerprint(path, NODE, "target", True, "another")


def test_aruc_is_the_area_under_the_lower_curve_and_not_roc_auc():
    perfect_ranking = UniverifierMeasures.of(torch.tensor([0.6, 0.7]), torch.tensor([0.3, 0.5]))
    assert perfect_ranking.aruc == pytest.approx(0.2 * 0.5 + 0.1 + 0.1 * 0.5)
    assert perfect_ranking.accuracy == pytest.approx(0.3 * 0.5 + 0.2 * 0.75 + 0.1 + 0.1 * 0.75 + 0.3 * 0.5)
    assert UniverifierMeasures.of(torch.ones(3), torch.zeros(2)) == UniverifierMeasures(1.0, 1.0)


@pytest.fixture
def saved(tmp_path):
    finding = audit(folder=tmp_path, fingerprint="own.fingerprint").judge(suspect(RECIPE.job(SEED)))
    return tmp_path / "own.fingerprint", finding


def test_a_saved_fingerprint_is_private_has_no_pickle_and_gives_the_same_finding(saved):
    path, finding = saved
    content = path.read_bytes()
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata()["format"] == "1"
    assert path.stat().st_mode & 0o077 == 0
    again = audit(folder=path.parent, fingerprint=path.name, steps=0).judge(suspect(RECIPE.job(SEED)))
    assert again == finding
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "is damaged"),
        (lambda content: content[:5000], "not a whole fingerprint"),
        (lambda content: content.replace(b'"format":"1"', b'"format":"2"'), "has format 2"),
    ],
)
def test_a_damaged_or_newer_fingerprint_is_refused_and_left_as_it_is(saved, damage, cause):
    path, _ = saved
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(AuditError, match=cause):
        audit(folder=path.parent, fingerprint=path.name).judge(suspect(RECIPE.job(SEED)))
    assert path.read_bytes() == content


def test_a_fingerprint_is_refused_for_another_target(saved):
    with pytest.raises(AuditError, match=r"own\.fingerprint: .*another target"):
        audit(RECIPE.job(SEED + 1), folder=saved[0].parent, fingerprint=saved[0].name).judge(
            suspect(RECIPE.job(SEED))
        )
