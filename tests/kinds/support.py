"""Each client's data and trained model, as an audit opens them."""

import contextlib
import functools
import tempfile

import pytest

from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.core.quiet import quiet
from gnnguard_audit.models.attributes import with_what_is_read
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.tasks import get_task
from tests.clients import CLIENTS

SEED = 3719284651
every_client = pytest.mark.parametrize("name", [name for name in CLIENTS if name != "lightning"])


@functools.cache
def data_of(name):
    return CLIENTS[name].load()


@functools.cache
def trained(name, seed=SEED):
    client = CLIENTS[name]
    with seeded(seed), tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet():
        client.train(module := client.build(), client.load())
    return module


@functools.cache
def model_of(name):
    def opened(dataset):
        return ModuleModel(trained(name), dataset)

    return with_what_is_read(
        get_task(CLIENTS[name].task).prepare(data_of(name)), opened, lambda model: model
    )[1]


def dataset_of(name):
    return model_of(name).dataset
