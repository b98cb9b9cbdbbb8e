"""The perturbation bound holds, and the corrected theorem is a probability."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.models.blueprint import Checkpoint, build
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.ownership.weights.bounds import closeness, layers_of, perturbation_bound
from gnnguard_audit.settings.recipe import Architecture
from tests.ownership.support import RECIPE, SEED, builder, suspect, usual_audit
from tests.support import GRAPH, NODE, dataset_for

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@quick
@given(
    st.sampled_from([NODE, GRAPH]),
    st.integers(1, 3),
    st.floats(0.001, 0.99),
    st.floats(0, 3),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_bound_holds(task, layers, share, bias, tight, seed):
    """With one unit a layer, positive weights and no edges, every inequality of the proof is nearly met."""
    dataset, design = dataset_for(task), Architecture(kind="gcn", hidden=1 if tight else 8, layers=layers)
    query = dataset.graph.keep_edges(torch.arange(0)) if tight else dataset.graph
    with seeded(seed):
        own = {
            k: v if v.dim() == 2 else bias * torch.randn_like(v)
            for k, v in weights_of(build(design, dataset)).items()
        }
        own, other = {k: v.abs() if tight else v for k, v in own.items()}, {}
        for name, value in own.items():
            change = value.clone() if tight else torch.randn_like(value)
            if value.dim() == 2:
                change *= torch.linalg.matrix_norm(value, 2) / torch.linalg.matrix_norm(change, 2)
            other[name] = value + change * share / len(layers_of(own))
    before, after = (Checkpoint(design, weights).load(dataset).ask(query) for weights in (own, other))
    assert (after - before).norm(dim=1).max() <= perturbation_bound(layers_of(own), layers_of(other), query)


def test_without_biases_it_is_the_papers_formula_and_does_not_apply_to_large_changes():
    dataset = dataset_for(GRAPH)
    with seeded(0):
        own = weights_of(build(Architecture(kind="gcn", hidden=8, layers=2), dataset))
    own = {name: value * (value.dim() == 2) for name, value in own.items()}

    def bound(factor):
        return perturbation_bound(
            layers_of(own), layers_of({k: v * factor for k, v in own.items()}), dataset.graph
        )

    norms = torch.stack([torch.linalg.matrix_norm(layer.weight, 2) for layer in layers_of(own)])
    degree, largest = (
        dataset.graph.edge_index[1].bincount().max() + 1,
        dataset.graph.features.norm(dim=1).max(),
    )
    assert bound(1.1) == pytest.approx(
        float(torch.e * largest * degree ** ((3 - 1) / 2) * norms.prod() * 0.3), rel=1e-4
    )
    assert bound(1.5) is None


@quick
@given(st.floats(0, 10), st.floats(0.01, 10), st.floats(0, 10))
def test_the_corrected_theorem_is_the_chance_of_a_small_difference(bound, spread, tolerance):
    difference = norm(bound, spread)
    assert closeness(bound, spread, tolerance) == pytest.approx(
        difference.cdf(tolerance) - difference.cdf(-tolerance), abs=1e-9
    )


def test_a_finding_shows_the_bound_where_it_applies_and_says_when_it_is_too_loose():
    target = RECIPE.job(SEED)
    pruned = usual_audit().judge(suspect(builder(1).altered(target, prune=0.4))).bound
    assert 0 < pruned.observed < pruned.bound
    assert not pruned.meaningful
    assert "too loose" in pruned.detail
    assert usual_audit().judge(suspect(RECIPE.job(100))).bound is None
