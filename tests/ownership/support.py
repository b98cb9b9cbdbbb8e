"""Small audits over models that the pool makes, sharing one cache."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.surrogates.thefts import JobBuilder
from tests.support import NODE, dataset_for

SEED = 730194826
RECIPE = Recipe(
    Architecture(kind="gcn", hidden=32, dropout=0.3), Training(epochs=30, lr=0.02, weight_decay=5e-4)
)
SMALL = {"alpha": 0.05, "pirates": 8, "independents": 16, "steps": 3}


@functools.cache
def cache():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def pool_for(task):
    return Pool(dataset_for(task), Runtime(cache=cache(), workers=1))


def builder(seed, task=NODE):
    return JobBuilder(dataset_for(task).task, seed)


def suspect(job, task=NODE, name="suspect"):
    weights = pool_for(task).results([job])[0]
    return Suspect(name, Checkpoint(job.blueprint, weights).load(dataset_for(task)), weights=weights)


def audit(job=None, recipe=RECIPE, task=NODE, target=None, folder=Path(), **settings):
    """Of the model that `job` makes, declared to come from `recipe`."""
    made = suspect(job := job or recipe.job(SEED), task)
    fields = {
        "model": made.model,
        "digest": "t",
        "existing": ExistingModel(job.blueprint, made.weights),
        "recipe": recipe,
    }
    case = Case(dataset_for(task), Target(**fields | (target or {})), pool_for(task), folder=folder)
    return OwnershipAudit(case, OwnershipSettings(**SMALL | settings))


@functools.cache
def usual_audit():
    return audit()


@functools.cache
def replayed_audit():
    return audit(target={"seed": SEED})


class Behind:
    """A model behind a function of its answers, which keeps what it was asked."""

    def __init__(self, model, disguise=lambda answers: answers):
        self.model, self.disguise, self.asked = model, disguise, []

    def ask(self, query):
        self.asked.append(query)
        return self.disguise(self.model.ask(query)).float()


def disguised(job, disguise):
    return Suspect("suspect", Behind(suspect(job).model, disguise))


def check(finding, name):
    return next(found for found in (*finding.conditions, *finding.health) if found.name == name)
