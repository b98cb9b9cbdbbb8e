"""A pytest plugin that gives the seed 0 to each audit that has none, so that its findings repeat."""

import pytest

from gnnguard_audit.settings.secrets_file import SecretsFile


def pytest_configure(config):
    patch = pytest.MonkeyPatch()
    patch.setattr(SecretsFile, "audit_seed", lambda *arguments: 0)
    config.add_cleanup(patch.undo)
