"""Whole audits of the kinds that have no example in `audits/`."""

import copy
import functools
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.case.loading import suspect_from_memory, target_from_memory
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import Asked
from gnnguard_audit.settings.validation import validated
from gnnguard_audit.tasks import get_task
from tests.clients import CLIENTS
from tests.kinds.support import SEED, data_of, trained

SMALL = {"alpha": 0.1, "pirates": 8, "independents": 8, "steps": 2}


def audit_of(name, folder, data=None, target=None, **recipe):
    client = CLIENTS[name]
    table = {"task": client.task, "seed": 1, "ownership": SMALL, "privacy": {"models": 8, "kernels": False}}
    recipe = {"build": client.build, "train": client.train} | recipe
    request = Request(
        name=name,
        settings=validated(Asked, table, name),
        folder=folder,
        load=lambda runtime: (
            get_task(client.task).prepare(data or data_of(name)),
            functools.partial(target_from_memory, target or trained(name), runtime=runtime, **recipe),
        ),
        suspects={},
    )
    return Audit(request, Runtime(cache=folder / "cache", workers=1))


def judged(audit, model):
    return audit.judge("s", lambda data, runtime: suspect_from_memory("s", model, data, Path(), runtime))


class Disguised(torch.nn.Module):
    def __init__(self, inner, change):
        super().__init__()
        self.inner, self.change = inner, change


class InOtherUnits(Disguised):
    def forward(self, z, pos, batch):
        return self.inner(z, pos, batch) * torch.tensor([900.0, 0.01]) + 273


class Rotated(Disguised):
    def forward(self, x, edge_index):
        return 5 * self.inner.encoder(x, edge_index) @ self.change + 1


@pytest.mark.parametrize(
    ("name", "disguise"),
    [
        ("conformers", lambda model: InOtherUnits(model, None)),
        (
            "dgi",
            lambda model: Rotated(model, torch.linalg.qr(torch.randn(40, 16, generator=generator())).Q.T),
        ),
        ("transe", lambda model: model),
        ("hetero-transactions", lambda model: model),
    ],
)
def test_a_copy_is_caught_through_its_disguise_and_twins_are_not(name, disguise, tmp_path):
    audit = audit_of(name, tmp_path, seed=SEED)
    copied, *twins = (
        judged(audit, m) for m in (disguise(trained(name)), *(trained(name, s) for s in range(5, 10)))
    )
    assert (copied.verdict, copied.lineup.ranked, copied.lineup.rank) == ("derived", "replay", 1)
    assert copied.univerifier.pirate_log_odds
    # All five meet the same ten twins, so their chances of about a tenth are not independent.
    assert sum(twin.verdict == "derived" for twin in twins) <= 3


@pytest.mark.parametrize(
    "name", ["several-graphs", "sparse", "clusters", "distmult", "ratings", "transactions"]
)
def test_the_recipe_is_followed_and_membership_is_measured(name, tmp_path):
    audit = audit_of(name, tmp_path)
    assert [audit.check(check).passed for check in ("recipe", "memorization", "membership")] == [True] * 3
    assert audit.scores().member.sum() == audit.report.privacy.population.members


@pytest.mark.filterwarnings("ignore")  # Lightning's advice
def test_lightning_trains_twins_in_silence_and_leaves_no_logs(tmp_path, monkeypatch, capfd):
    pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)
    audit = audit_of("lightning", tmp_path, seed=SEED)
    twins = audit.open().twins
    replay = twins.pool.results([twins.replay])[0]
    assert all(torch.equal(replay[name], value) for name, value in trained("lightning").state_dict().items())
    assert (capfd.readouterr().err, [path.name for path in tmp_path.iterdir()]) == ("", ["cache"])


def fit_closely(model, data):
    """On standardised labels, if they are numbers, and for long enough to learn any of them."""
    optimizer, y = torch.optim.Adam(model.parameters(), lr=0.03), data.y[data.train_mask]
    known, numbers = ~y.isnan(), bool((y.nan_to_num() % 1).any())
    y = (y - y.nanmean(0)) / (y - y.nanmean(0)).square().nanmean(0).sqrt() if numbers else y
    loss = torch.nn.functional.mse_loss if numbers else torch.nn.functional.binary_cross_entropy_with_logits
    for _ in range(120):
        optimizer.zero_grad()
        loss(model(data.x, data.edge_index)[data.train_mask][known], y[known]).backward()
        optimizer.step()


@pytest.mark.parametrize("name", ["node-labels", "node-targets"])
def test_one_planted_label_among_several_is_memorized_and_an_untrained_model_shows_no_leak(name, tmp_path):
    data = copy.deepcopy(data_of(name))
    planted = (data.train_mask & ~data.y[:, 0].isnan()).nonzero()[:8, 0]
    own = data.y[planted, 0]
    data.y[planted, 0] = 1 - own if name == "node-labels" else own + 4 * own.std() * (-1) ** planted
    with seeded(1):
        untrained = CLIENTS[name].build()
        fit_closely(target := copy.deepcopy(untrained), data)
    scores = audit_of(name, tmp_path, data, target, train=fit_closely).scores().set_index("node")
    assert scores.memorized[planted.tolist()].mean() >= 0.75
    assert scores.memorization[planted.tolist()].mean() > scores.memorization.mean()
    control = audit_of(name, tmp_path, data, untrained, train=None)
    control.check("membership")
    assert control.report.privacy.membership.chosen.auc.low < 0.5


def test_beside_a_replay_like_weights_join_the_line_up_and_without_one_they_do_not(tmp_path):
    """The suspect answers as a twin does, and holds the target's weights unused."""
    stolen = weights_of(trained("rgcn"))

    @contextmanager
    def opened(data, runtime):
        with suspect_from_memory("s", trained("rgcn", 5), data, Path(), runtime) as suspect:
            yield replace(suspect, weights=stolen)

    replayed, unseeded = (audit_of("rgcn", tmp_path, seed=s).judge("s", opened).lineup for s in (SEED, None))
    assert (replayed.rank, unseeded.answers_rank) == (1, None)
    assert replayed.target_score > unseeded.target_score
