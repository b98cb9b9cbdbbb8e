"""The jobs that try to guess the seed that the target began from."""

from datetime import date

from gnnguard_audit.ownership.lineup.guessable import COMMONEST, USUAL, named_seeds, searched_seeds
from gnnguard_audit.ownership.lineup.seed_search import Search, Template
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.pool.keys import codes_in
from gnnguard_audit.recipes.twins import FirstWeights, Twins
from gnnguard_audit.usercode.sources import text_of

SEARCH_SPAN, SEEDS_A_JOB = 1 << 13, 1000
# A script may seed once and then train many models, so a seed that it names is followed this far.
NAMED_REACH, MOST_NAMED = 1 << 25, 8


def guessed_runs(twins: Twins) -> list[ModelJob]:
    """The commonest seeds in the secret's place. With no secret, also the run that follows on from any seed
    that `load` sets."""
    jobs = [twins.from_seed(seed) for seed in COMMONEST]
    if twins.secret is None and twins.order.replay.fixed_by:
        jobs.append(twins.recipe.job(0, seeding=twins.order.replay))
    return jobs


def searches(twins: Twins) -> list[Search]:
    """For guessable seeds, for any that `load` sets, and for those that the recipe's files name."""
    template, others = _template(twins), searched_seeds(date.today().year)
    kept = [order.replay.fixed_by.value for order in twins.orders if order.replay.fixed_by]
    parts = (tuple(others[start : start + SEEDS_A_JOB]) for start in range(0, len(others), SEEDS_A_JOB))
    files = {file for code in codes_in([twins.recipe]) for file in code.files}
    named = sorted({seed for file in files for seed in named_seeds(text_of(file))})
    return [
        Search(template, (*USUAL, *kept, *named[MOST_NAMED:])),
        *(Search(template, (seed,), reach=NAMED_REACH) for seed in named[:MOST_NAMED]),
        *(Search(template, part, SEARCH_SPAN) for part in parts),
    ]


def declared_search(twins: Twins) -> Search:
    assert twins.secret is not None
    return Search(_template(twins), (twins.secret,))


def _template(twins: Twins) -> Template:
    return Template(FirstWeights(twins.spare), twins.spare, twins.spare_seed, twins.target)
