"""Finding hidden units, and the mathematics of the test on their order."""

import itertools
import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch_geometric.nn import GAT, GCN, GIN, GCNConv, GraphSAGE

from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.core.sampling import small_part
from gnnguard_audit.models.health import answers_on
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.substitution import substituting
from gnnguard_audit.ownership.weights import order
from gnnguard_audit.ownership.weights.matching import Matcher
from gnnguard_audit.ownership.weights.start import independent, without_constants
from gnnguard_audit.ownership.weights.units import Stretch, Units, find_units, reordered, shuffled
from tests.support import NODE, dataset_for


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.conv, self.last = nn.Linear(100, 12), GCNConv(12, 12), nn.Linear(12, 5)

    def forward(self, x, edge_index):
        h = self.first(x).relu()
        return self.last(h + self.conv(h, edge_index).relu())


class Gated(nn.Module):
    """The two halves of its first layer play different parts."""

    def __init__(self):
        super().__init__()
        self.first, self.last = GCNConv(100, 24), nn.Linear(12, 5)

    def forward(self, x, edge_index):
        value, gate = self.first(x, edge_index).chunk(2, 1)
        return self.last(value * gate.sigmoid())


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes, self.conv, self.unused = nn.Embedding(300, 12), GCNConv(12, 5), nn.Linear(12, 12)

    def forward(self, x, edge_index):
        return self.conv(self.nodes.weight, edge_index)


def pruned():
    prune.random_unstructured((model := GCN(100, 12, 2, 5)).convs[0].lin, "weight", 0.5)
    return model


def units_of(build):
    with seeded(0):
        model = ModuleModel(build(), dataset := dataset_for(NODE))
    part = small_part(dataset.sample, 1000, generator())
    part = part if answers_on(model, part) else dataset.sample
    with substituting(model) as (weights, ask):
        return model, weights, find_units(weights, partial(ask, part), partial(ask, dataset.sample))


@pytest.mark.parametrize(
    ("build", "layers"),
    [
        (partial(GCN, 100, 12, 3, 5), [(12, 12, 3)] * 2),
        (partial(GraphSAGE, 100, 12, 2, 5), [(12, 12, 5)]),
        (partial(GAT, 100, 12, 2, 5, heads=4), [(12, 3, 5)]),
        (partial(GCN, 100, 12, 2, 5, norm="batch_norm"), [(12, 12, 7)]),
        (partial(GCN, 100, 12, 2, 5, jk="cat"), [(12, 12, 4), (12, 12, 3)]),
        (partial(GIN, 100, 12, 1, 5), [(5, 5, 3)]),
        (partial(GCN, 100, 12, 1, 5), []),
        (Residual, [(12, 12, 6)]),
        (Gated, [(12, 12, 5)]),
        (Table, [(12, 12, 2)]),
        (pruned, [(12, 12, 4)]),
        (partial(GCN, 100, 12, 16, 5), [(12, 12, 3)] * 15),
    ],
)
def test_the_units_that_are_found_can_change_places_and_no_others(build, layers):
    model, weights, found = units_of(build)
    assert [(units.count, units.head, len(units.stretches)) for units in found] == layers
    before = model.ask(dataset_for(NODE).sample)
    model.module.load_state_dict(shuffled(weights, found, generator(1)), strict=False)
    assert torch.allclose(model.ask(dataset_for(NODE).sample), before, atol=1e-5)


def drawn(seed, shapes):
    return {name: torch.randn(shape, generator=generator(seed, name)) for name, shape in shapes.items()}


CHAIN = (
    {"a": (4, 7), "b": (3, 4), "c": (2, 3)},
    [
        Units(4, 4, (Stretch("a", 1, 0), Stretch("b", 2, 0))),
        Units(3, 3, (Stretch("b", 1, 0), Stretch("c", 2, 0))),
    ],
)
LOOP = {"a": (5, 7), "b": (5, 5)}, [Units(5, 5, (Stretch("a", 1, 0), Stretch("b", 1, 0), Stretch("b", 2, 0)))]
HEADS = {"a": (6, 7)}, [Units(6, 3, (Stretch("a", 1, 0),))]


@pytest.mark.parametrize(("shapes", "layers"), [CHAIN, LOOP, HEADS], ids=["chain", "residual", "heads"])
def test_over_all_shuffles_of_any_target_the_winnings_have_mean_one(shapes, layers):
    """Which is all that the bound on p needs. The suspect is a copy, the case with the largest bets."""
    target, winnings = drawn(0, shapes), []

    def allowed(units):
        every = map(torch.tensor, itertools.permutations(range(units.count)))
        return [
            each for each in every if (each // units.head == torch.arange(units.count) // units.head).all()
        ]

    for orders in itertools.product(*map(allowed, layers)):
        weights = target
        for units, each in zip(layers, orders, strict=True):
            weights = reordered(weights, units.stretches, each)
        winnings.append(math.exp(order.log_evidence(order.likeness_tables(weights, target, layers))))
    assert sum(winnings) / len(winnings) == pytest.approx(1, abs=1e-4)
    assert winnings[0] == max(winnings) > 5


def test_matching_sees_through_a_shuffle_and_treats_each_run_alike():
    _, like, layers = units_of(partial(GraphSAGE, 100, 12, 3, 5))
    runs = [drawn(seed, {name: t.shape for name, t in like.items()}) for seed in range(5)]
    suspect = {f"w{place}": t.t() for place, t in enumerate(shuffled(runs[2], layers, generator()).values())}
    likeness = Matcher(runs, like, layers).likeness(suspect)
    assert likeness[2] == pytest.approx(1, abs=1e-4)
    assert likeness[[0, 1, 3, 4]].max() < 0.6
    assert torch.allclose(Matcher(runs[::-1], like, layers).likeness(suspect), likeness.flip(0), atol=1e-6)


def test_stored_features_and_a_sorted_grid_are_not_in_a_random_order():
    graph = dataset_for(NODE).graph
    weights = {"x": graph.features, "grid": torch.linspace(0, 4, 8)} | drawn(0, {"w": (8, 100), "bias": (8,)})
    features, grid, hidden = (
        Units(count, count, (Stretch(name, 2, 0), Stretch("w", axis, 0)))
        for name, count, axis in (("x", 100, 2), ("grid", 8, 1), ("bias", 8, 1))
    )
    assert without_constants([features, grid, hidden], weights, graph) == [hidden]


def test_layers_that_began_as_copies_or_as_the_identity_have_no_order_of_their_own():
    _, like, layers = units_of(partial(GCN, 100, 12, 6, 5))
    weights = drawn(0, {name: t.shape for name, t in like.items()})
    second, fourth = "convs.1.lin.weight", "convs.3.lin.weight"
    assert independent(layers, weights) == layers
    assert independent(layers, weights | {second: 5 * torch.eye(12) + weights[second]}) == layers[2:]
    assert independent(layers, weights | {fourth: weights[second] + weights[fourth]}) == layers[4:]
