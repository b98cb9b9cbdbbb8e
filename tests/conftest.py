import gc

import pytest

DRAWING = ("test_pages", "test_report", "test_privacy_audit")

# Whole audits whose parts other tests cover too. They would take `make test` over ten minutes.
SLOW = (
    "clears_its_rivals[generated]",
    "clears_its_rivals[tasks/molecules]",
    "clears_its_rivals[tasks/recommender]",
    "test_an_export_is_caught_as_a_copy[graph-matching]",
    "test_an_export_is_caught_as_a_copy[node-regression]",
    "through_its_disguise_and_twins_are_not[conformers",
    "test_an_export_is_caught_as_a_copy[graph-classification]",
    "and_privacy_runs[link_split]",
    "test_xdist_writes_one_whole_report",
    "test_beside_a_replay_like_weights_join_the_line_up",
    "test_two_workers_find_the_same_as_one",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test ARGS='-m slow'`")


def pytest_itemcollected(item):
    if any(name in item.name for name in SLOW):
        item.add_marker("slow")


def pytest_collection_finish():
    """The libraries' objects are never garbage, and searching them would slow every test."""
    gc.freeze()


def pytest_unconfigure():
    """Triton would list each frozen object as a leak."""
    gc.unfreeze()


@pytest.fixture(scope="module", autouse=True)
def frozen_leftovers():
    """Nor is what earlier tests have imported or cached, and each audit ends with a collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def short_seed_search():
    """The whole search takes seconds for each accused target. The tests of that search put it back."""
    from gnnguard_audit.ownership.lineup import guesses

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guesses, "searched_seeds", lambda year: [])
        patch.setattr(guesses, "USUAL", (0, 42))
        yield


@pytest.fixture(scope="module", autouse=True)
def empty_charts(request):
    """Laying out its charts takes a quarter of a small audit. The tests of pages do that."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem not in DRAWING:
            patch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write("<svg></svg>"))
        yield


@pytest.fixture
def whole_seed_search(monkeypatch):
    from gnnguard_audit.ownership.lineup import guessable, guesses

    for name in ("searched_seeds", "USUAL"):
        monkeypatch.setattr(guesses, name, getattr(guessable, name))
