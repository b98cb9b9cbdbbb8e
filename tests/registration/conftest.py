import shutil

import pytest

from gnnguard_audit.registration import training
from gnnguard_audit.settings import secrets_file
from tests.registration.authority import Authority, serving
from tests.registration.support import gnnguard, project, registered


@pytest.fixture(scope="package")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="package")
def owner_key(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    gnnguard(folder, "keygen", "owner.key")
    return folder / "owner.key"


@pytest.fixture(scope="package")
def first_undated(tmp_path_factory):
    """Its seeds are fixed, so that its audit's findings repeat."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "new_seed", lambda: 5830917462058813947)
        patch.setattr(secrets_file, "new_seed", lambda: 4471902268315540817)
        return registered(project(tmp_path_factory.mktemp("undated")), "--train")


@pytest.fixture(scope="package")
def first_dated(first_undated, authority, owner_key, tmp_path_factory):
    folder = shutil.copytree(first_undated, tmp_path_factory.mktemp("dated") / "project")
    with serving(authority.reply) as url:
        return registered(folder, "--key", owner_key, "--tsa", url)


@pytest.fixture
def undated(first_undated, tmp_path):
    """A copy, in another place, of a project whose target was trained and registered."""
    return shutil.copytree(first_undated, tmp_path / "moved")


@pytest.fixture
def dated(first_dated, tmp_path):
    """The same, with its record signed and then dated over loopback."""
    return shutil.copytree(first_dated, tmp_path / "moved")
