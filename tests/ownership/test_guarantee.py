"""The cases that would break the line-up's guarantee, and what the audit does in each."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN

from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.findings.common import Rate
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.data_edits import Resplit, Subset
from gnnguard_audit.surrogates.fit import Distillation, Fit
from gnnguard_audit.tasks.probes import LINEAR
from gnnguard_audit.usercode.memory import MemoryCode
from tests.ownership.support import (
    RECIPE,
    SEED,
    audit,
    builder,
    check,
    pool_for,
    replayed_audit,
    suspect,
    usual_audit,
)
from tests.support import NODE, dataset_for

TARGET, STRANGER = RECIPE.job(SEED), RECIPE.job(100)


def build():
    return GCN(100, 32, 2, 5, dropout=0.3)


def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02, weight_decay=5e-4)
    for _ in range(30):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()


def in_plain_pyg(seed):
    with seeded(seed):
        train(model := build(), dataset_for(NODE).source)
    return ExistingModel(RECIPE.blueprint, weights_of(model))


@pytest.mark.parametrize(
    "true",
    [
        lambda seed: RECIPE.job(seed, Resplit(1)),
        lambda seed: RECIPE.job(seed, Subset(0.95, 1)),
        lambda seed: replace(RECIPE, train=replace(RECIPE.train, epochs=60)).job(seed),
        lambda seed: replace(RECIPE, train=replace(RECIPE.train, weight_decay=2e-3)).job(seed),
    ],
    ids=["split", "5% of the labels", "epochs", "weight decay"],
)
def test_a_false_recipe_or_split_is_refused_and_accuses_nobody(true):
    finding = audit(true(SEED), alpha=0.01).judge(suspect(true(100)))
    assert finding.verdict == "inconclusive"
    assert "declared recipe, data or split" in finding.reason
    assert finding.columns is None


def test_a_target_from_plain_pyg_is_an_ordinary_twin_and_its_seed_replays():
    finding = audit(target := in_plain_pyg(SEED), target={"seed": SEED}).judge(suspect(target))
    assert finding.verdict == "derived"
    assert check(finding, "the owner can remake the target").passed
    assert not any("came first" in item for item in finding.not_checked)


def test_one_label_less_than_declared_accuses_no_more_strangers_than_alpha_allows():
    def real(seed):
        return RECIPE.job(seed, Subset(1 - 1 / len(dataset_for(NODE).train), 3))

    for target in ({}, {"seed": SEED}):
        slipped = audit(real(SEED), target=target, alpha=0.01)
        verdicts = [slipped.judge(suspect(real(seed))).verdict for seed in range(100, 130)]
        assert verdicts.count("derived") <= 1


def test_a_replay_stands_in_the_targets_place():
    tuned = Fit(RECIPE.blueprint, Training(epochs=1, lr=1e-3), 1, start=TARGET)
    of_replay, of_tuned = (
        audit(job, target={"seed": SEED}).judge(suspect(STRANGER)) for job in (TARGET, tuned)
    )
    assert of_tuned.lineup == of_replay.lineup
    assert (of_tuned.lineup.ranked, of_tuned.lineup.second_rank) == ("replay", None)


def test_a_seed_that_gave_only_the_first_weights_has_the_target_ranked_twice():
    recipe = replace(RECIPE, blueprint=replace(RECIPE.blueprint, dropout=0.85))
    with seeded(SEED):
        model = GCN(100, 32, 2, 5, dropout=0.85)
    with seeded(1):  # the dropout masks of another device
        train(model, dataset_for(NODE).source)
    target = ExistingModel(recipe.blueprint, weights_of(model))
    started = audit(target, recipe, target={"seed": SEED})
    assert started.judge(suspect(target)).cause == "unit-order"
    finding = started.judge(replace(suspect(target), weights=None))
    assert (finding.verdict, finding.cause) == ("derived", "ranked-twice")
    assert check(finding, "the owner can remake the target").passed is None
    assert "which came first is not shown" in finding.reason


def test_a_narrow_first_place_is_derived_with_a_replay_and_suspected_without():
    stranger, target = (suspect(job).model for job in (STRANGER, TARGET))

    def mixed(share):
        return Suspect(
            "mix", SimpleNamespace(ask=lambda query: stranger.ask(query).lerp(target.ask(query), share))
        )

    replayed, causes = replayed_audit(), []
    for share in torch.linspace(0, 0.5, 21).tolist():
        causes.append(tuple(each.judge(mixed(share)).cause for each in (usual_audit(), replayed)))
    assert causes[0] == ("cleared", "cleared")
    assert ("ranked-once", "replay-ranked") in causes
    assert causes[-1] == ("ranked-twice", "replay-ranked")


def test_the_probes_do_not_depend_on_what_the_target_can_answer():
    class Fragile(GCN):
        def forward(self, x, edge_index):
            broken = not edge_index.numel() and self.convs[1].bias[0] == 0.25
            return super().forward(x, edge_index) * (torch.nan if broken else 1)

    recipe = Recipe(MemoryCode.of(lambda: Fragile(100, 32, 2, 5, dropout=0.3)), RECIPE.train)
    weights = {name: tensor.clone() for name, tensor in suspect(recipe.job(SEED)).weights.items()}
    weights["convs.1.bias"][0] = 0.25
    assert LINEAR in audit(ExistingModel(recipe.blueprint, weights), recipe).references._probes.queries(
        dataset_for(NODE)
    )


class Transductive(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes, self.gcn = torch.nn.Embedding(300, 4), GCN(104, 16, 2, 5)

    def forward(self, x, edge_index):
        return self.gcn(torch.cat([x, 0.1 * self.nodes.weight], 1), edge_index)


def test_a_model_that_takes_only_its_own_graph_gets_the_line_up_and_a_fingerprint_on_it():
    recipe = Recipe(MemoryCode.of(Transductive), Training(epochs=20, lr=0.03))
    tied = audit(recipe=recipe, alpha=0.1, independents=8)
    finding = tied.judge(suspect(recipe.job(SEED)))
    assert all(check.passed is not False for check in finding.health)
    assert (finding.verdict, finding.univerifier.flagged) == ("derived", True)
    assert tied.references.fingerprint.in_place


def test_a_model_that_gives_nan_on_lone_nodes_is_judged_on_the_other_probes():
    class ByDegree(GCN):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index) * edge_index.numel() / edge_index.numel()

    recipe = Recipe(MemoryCode.of(lambda: ByDegree(100, 32, 2, 5, dropout=0.3)), RECIPE.train)
    careful = audit(recipe=recipe, alpha=0.1)
    verdicts = [careful.judge(suspect(recipe.job(seed))).verdict for seed in (SEED, 100)]
    assert verdicts == ["derived", "no-evidence"]


def test_a_stranger_with_the_same_guessable_seed_is_not_accused():
    target = in_plain_pyg(42)
    finding = audit(target).judge(suspect(target))
    assert finding.verdict == "inconclusive"
    assert "guessable seed" in finding.reason
    assert "identical" in finding.reason
    assert audit(target).judge(suspect(RECIPE.job(100))).verdict == "no-evidence"


@pytest.mark.usefixtures("whole_seed_search")
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(("seed", "draws"), [(42, 300), (2718, 0), (20230101, 50)])
def test_a_guessable_start_never_accuses(seed, draws, declared):
    with seeded(seed):
        torch.rand(draws)
        train(model := build(), dataset_for(NODE).source)
    target = ExistingModel(RECIPE.blueprint, weights_of(model))
    finding = audit(target, target={"seed": seed} if declared else {}).judge(suspect(target))
    assert (finding.verdict, finding.cause) == ("inconclusive", "secret-start")


def test_a_target_picked_from_several_runs_needs_as_many_times_the_twins():
    finding = audit(target={"selected_from": 2}).judge(suspect(TARGET))
    assert (finding.verdict, finding.p_value, len(finding.lineup.twin_scores)) == ("derived", 2 / 41, 40)


def test_every_finding_names_the_assumption_that_no_test_can_show():
    assert any(
        "dated record" in assumption for assumption in usual_audit().judge(suspect(TARGET)).assumptions
    )


def test_a_convex_recipe_has_no_power_and_clears_nobody():
    convex = Recipe(Architecture(kind="gcn", layers=1), Training(epochs=300, lr=0.05, weight_decay=1e-2))
    finding = audit(recipe=convex, alpha=0.02, pirates=16).judge(
        suspect(builder(5).student(convex.job(SEED), "sage"))
    )
    power = Rate.of(*(sum(getattr(p.caught, part) for p in finding.power) for part in ("count", "total")))
    assert finding.verdict == "inconclusive"
    assert power.rate < 0.2


def test_a_shared_ancestor_that_the_recipe_starts_from_accuses_no_sibling():
    ancestor = suspect(RECIPE.job(77)).weights

    def pretrained():
        model = build()
        model.load_state_dict(ancestor)
        return model

    recipe = Recipe(MemoryCode.of(pretrained), replace(RECIPE.train, epochs=15))
    shared = audit(recipe=recipe)
    assert shared.judge(suspect(recipe.job(SEED))).verdict == "derived"
    assert shared.judge(suspect(RECIPE.job(77))).verdict == "no-evidence"
    assert (
        sum(shared.judge(suspect(recipe.job(seed))).verdict != "no-evidence" for seed in range(100, 110)) <= 2
    )


def test_an_accuser_who_distilled_the_target_from_the_suspect_gets_no_accusation():
    victim = RECIPE.job(100)
    forged = Fit(RECIPE.blueprint, RECIPE.train, SEED, distillation=Distillation(victim))
    assert audit(forged, target={"seed": SEED}).judge(suspect(victim)).verdict == "inconclusive"


def test_a_true_run_with_a_little_of_the_suspect_mixed_in_does_not_show_direction():
    victim = RECIPE.job(100)
    forged = Fit(
        RECIPE.blueprint, Training(epochs=2, lr=1e-3), SEED, start=TARGET, distillation=Distillation(victim)
    )
    finding = audit(forged, target={"seed": SEED}).judge(suspect(victim))
    assert finding.verdict != "derived" or any("came first" in item for item in finding.not_checked)


@pytest.mark.parametrize("model", [TARGET, STRANGER], ids=["copy", "stranger"])
def test_a_seed_that_did_not_make_the_target_is_inconclusive(model):
    finding = audit(target={"seed": SEED + 1}).judge(suspect(model))
    assert (finding.verdict, finding.cause) == ("inconclusive", "replay")
    assert "replay" in finding.reason


def test_without_a_replay_the_direction_is_said_not_to_be_shown():
    assert any("came first" in item for item in usual_audit().judge(suspect(TARGET)).not_checked)


def test_a_smaller_alpha_adds_twins_only_while_the_target_ranks_first():
    strict, cost = audit(alpha=0.008), pool_for(NODE).cost
    honest = strict.judge(suspect(RECIPE.job(100)))
    before = cost.models_trained
    copy = strict.judge(suspect(TARGET))
    assert (honest.verdict, len(honest.lineup.twin_scores)) == ("no-evidence", 20)
    assert (copy.verdict, copy.p_value) == ("derived", 1 / 126)
    assert cost.models_trained - before >= 25


def test_power_is_that_at_the_real_alpha_though_later_twins_are_not_trained():
    usual, strict = (audit(alpha=alpha).judge(suspect(STRANGER)) for alpha in (0.01, 0.0005))
    assert len(usual.lineup.twin_scores) == len(strict.lineup.twin_scores) == 20
    caught = [sum(power.caught.count for power in finding.power) for finding in (usual, strict)]
    assert caught[1] < caught[0]
