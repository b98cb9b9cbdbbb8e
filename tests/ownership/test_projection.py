"""Whatever the gradient, a fingerprint stays a valid graph of the data's kind."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gnnguard_audit.core.domains import Domain
from gnnguard_audit.ownership.fingerprint.projection import flip_edges, project_attributes, step_attributes

seeded = settings(max_examples=80, derandomize=True, deadline=None, database=None)
ANY_FLOAT = st.floats(width=32)


def tensors(shape, elements):
    return arrays("float32", shape, elements=elements).map(torch.from_numpy)


@st.composite
def flip_cases(draw):
    nodes, undirected = draw(st.integers(2, 6)), draw(st.booleans())
    shape = (draw(st.integers(1, 3)), nodes, nodes)
    links = draw(tensors(shape, st.sampled_from([0.0, 1.0])))
    adjacency = links.triu(1) + (links.triu(1).mT if undirected else links.tril(-1))
    gradient = draw(tensors(shape, st.one_of(st.sampled_from([0.0, 1.0, -1.0]), ANY_FLOAT)))
    return adjacency, gradient, draw(st.integers(0, 40)), undirected


@seeded
@given(flip_cases())
def test_the_adjacency_stays_binary_symmetric_and_free_of_self_loops(case):
    flipped = flip_edges(*case)
    assert ((flipped == 0) | (flipped == 1)).all()
    assert not flipped.diagonal(dim1=1, dim2=2).any()
    assert not case[3] or torch.equal(flipped, flipped.mT)


@seeded
@given(flip_cases())
def test_at_most_k_edges_flip_each_as_its_sign_says(case):
    adjacency, gradient, flips, undirected = case
    change = flip_edges(*case) - adjacency
    pull = gradient.nan_to_num(0).double()
    pull = pull + pull.mT if undirected else pull
    assert (change.abs().sum((1, 2)) <= flips * (2 if undirected else 1)).all()
    assert torch.equal(change[change != 0].double(), pull[change != 0].sign())


@seeded
@given(flip_cases())
def test_flipping_twice_by_one_gradient_changes_nothing_more(case):
    once = flip_edges(*case)
    assert torch.equal(flip_edges(once, *case[1:]), once)


def test_only_the_k_largest_gradients_are_looked_at():
    adjacency = torch.tensor([[[0.0, 1, 0], [0, 0, 1], [0, 0, 0]]])
    gradient = torch.tensor([[[99.0, 9, 3], [-8, 0, -5], [1, 0, 0]]])
    assert torch.equal(flip_edges(adjacency, gradient, 2, False), adjacency)
    assert flip_edges(adjacency, gradient, 4, False).tolist() == [[[0, 1, 1], [0, 0, 0], [0, 0, 0]]]


@st.composite
def tables(draw):
    """Data with continuous, labelled, constant and one-hot columns, and any values in their place."""
    rows, width = draw(st.integers(4, 8)), draw(st.integers(2, 4))
    continuous = draw(tensors((rows, 2), st.floats(-100, 100, width=32)))
    labelled = draw(tensors((rows, 2), st.sampled_from([-3.0, 2.0, 5.0, 40.0])))
    classes = draw(st.lists(st.integers(0, width - 1), min_size=rows - 2, max_size=rows - 2))
    one_hot = torch.eye(width)[[0, width - 1, *classes]]
    data = torch.cat([continuous, labelled, torch.full((rows, 1), 7.5), one_hot], 1)
    return data, draw(tensors((5, data.shape[1]), st.one_of(st.floats(-2, 2, width=32), ANY_FLOAT)))


@seeded
@given(tables())
def test_attributes_stay_in_range_on_labels_and_one_hot(case):
    data, values = case
    projected = project_attributes(values, Domain.of(data))
    assert ((data.amin(0) <= projected) & (projected <= data.amax(0))).all()
    assert all(torch.isin(projected[:, column], data[:, column]).all() for column in range(2, data.shape[1]))
    assert (projected[:, 5:].sum(1) == 1).all()


@seeded
@given(tables())
def test_projecting_twice_changes_nothing_and_the_data_is_left_as_it_is(case):
    data, values = case
    domain = Domain.of(data)
    once = project_attributes(values, domain)
    assert torch.equal(project_attributes(once, domain), once)
    assert torch.equal(project_attributes(data, domain), data)


@seeded
@given(tables())
def test_a_value_goes_to_its_nearest_label(case):
    data, values = case
    wanted = values[:, 2].nan_to_num(0).clamp(-1e3, 1e3)
    distance = (project_attributes(values, Domain.of(data))[:, 2] - wanted).abs()
    assert distance.tolist() == pytest.approx((wanted[:, None] - data[:, 2]).abs().amin(1).tolist(), abs=1e-4)


def test_steps_too_small_for_a_label_add_up():
    domain = Domain.of(torch.tensor([[0.0], [2.0], [4.0]]))
    latent, seen = torch.zeros(1, 1), []
    for _ in range(6):
        latent = step_attributes(latent, torch.tensor(0.7), domain.low, domain.high)
        seen.append(int(project_attributes(latent, domain)))
    assert seen == [0, 2, 2, 2, 4, 4]
