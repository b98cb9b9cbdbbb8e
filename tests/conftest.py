import pytest


@pytest.fixture(scope="session", autouse=True)
def short_seed_search():
    """The whole search takes seconds for each accused target. The tests of that search put it back."""
    from gnnguard_audit.ownership.lineup import guesses

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guesses, "searched_seeds", lambda year: [])
        patch.setattr(guesses, "USUAL", (0, 42))
        yield


@pytest.fixture
def whole_seed_search(monkeypatch):
    from gnnguard_audit.ownership.lineup import guessable, guesses

    for name in ("searched_seeds", "USUAL"):
        monkeypatch.setattr(guesses, name, getattr(guessable, name))
