"""Which seeds count as guessable, and finding one in trained weights."""

import pytest
import torch
from torch_geometric.nn import GCN

from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.ownership.lineup.guessable import USUAL, is_guessable, searched_seeds
from gnnguard_audit.ownership.lineup.guesses import Reruns
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.usercode.memory import MemoryCode
from tests.ownership.support import RECIPE, SEED, pool_for
from tests.support import NODE, dataset_for


@pytest.mark.parametrize(
    "seed",
    [
        0,
        99_999,
        20230101,
        1012023,
        31121999,
        230101,
        202301011230,
        1234567,
        987654321,
        424242,
        10**6,
        2**32 + 42,
    ],
)
def test_a_short_seed_a_date_or_a_pattern_is_guessable(seed):
    assert is_guessable(seed)


@pytest.mark.parametrize("seed", [SEED, 918273645, 3150897264, 7123456789012345678])
def test_a_long_random_seed_is_not(seed):
    assert not is_guessable(seed)


def test_the_search_covers_short_seeds_and_recent_dates():
    assert {*range(3000), 3407, 20230101, 20271231, 123456789} <= {*USUAL, *searched_seeds(2027)}


def normal_start():
    model = GCN(100, 32, 2, 5)
    for conv in model.convs:
        torch.nn.init.normal_(conv.lin.weight, std=0.2)
    return model


@pytest.mark.usefixtures("whole_seed_search")
@pytest.mark.parametrize(
    "blueprint", [RECIPE.blueprint, MemoryCode.of(normal_start)], ids=["uniform", "normal"]
)
def test_the_seed_of_the_first_weights_is_found_and_no_other(blueprint):
    recipe, pool = Recipe(blueprint, RECIPE.train), pool_for(NODE)
    existing = ExistingModel(blueprint, pool.results([recipe.job(3407)])[0])
    target = Target(model=None, digest="", existing=existing, recipe=recipe)
    search = Reruns(Case(dataset_for(NODE), target, pool)).searches({})[0]
    strengths = pool.results([search])[0]["strength"].tolist()
    assert [seed for seed, strength in zip(search.seeds, strengths, strict=True) if strength >= 1] == [3407]
