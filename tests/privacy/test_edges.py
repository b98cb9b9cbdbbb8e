"""Who is linked to whom."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import HeteroData
from torch_geometric.nn import GCNConv, SAGEConv, SimpleConv
from torch_geometric.utils import to_undirected

from gnnguard_audit.data import generated
from gnnguard_audit.findings.common import Check
from gnnguard_audit.findings.privacy import Attack, Edges, Estimate
from gnnguard_audit.privacy import gates
from gnnguard_audit.privacy.design import Design
from gnnguard_audit.privacy.edges import leak
from gnnguard_audit.privacy.study import Study
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.tasks import get_task
from tests.privacy_support import BUILT_IN, case_for, owners
from tests.support import LINK, NODE, cora, dataset_for

TRUSTED = Check("recipe", True, "")
EDGES = generated.node_graph(300, features=100).edge_index


def measured(dataset, folder, recipe=BUILT_IN):
    case = case_for(dataset, folder, recipe)
    return leak.measure(case, Study(case, PrivacySettings()).design, recipe)


def test_a_gcn_on_cora_leaks_its_edges_and_an_mlp_does_not(tmp_path):
    dataset = get_task(NODE).prepare(cora())
    gcn = measured(dataset, tmp_path)
    mlp = measured(dataset, tmp_path, replace(BUILT_IN, blueprint=Architecture(kind="mlp", hidden=32)))
    assert (gcn.auc.low > 0.6, gcn.outsider.value > 0.88, gcn.influence.low > 0.8) == (True, True, True)
    assert mlp.auc.low < 0.5 < mlp.auc.high
    assert mlp.outsider.low > 0.6  # by homophily alone, which is why the usual figure is no gate
    assert (mlp.influence.value, mlp.uses_edges, mlp.control) == (0.5, False, gcn.control)
    assert [gates.edges(found, 0.6, TRUSTED, "").passed for found in (gcn, mlp)] == [False, True]


def test_a_link_predictor_scores_its_own_links_higher(tmp_path):
    assert measured(dataset_for(LINK), tmp_path, replace(BUILT_IN, train=Training(epochs=80))).auc.low > 0.55


def test_a_target_with_no_recipe_is_measured_and_passes_no_limit(tmp_path):
    found = leak.measure(case_for(dataset_for(NODE), tmp_path), Design(None, 0), None)
    assert (found.basis, found.auc.low > 0.5) == ("target", True)
    assert [gates.edges(found, limit, Check("recipe", None, ""), "").passed for limit in (None, 1)] == [
        True,
        False,
    ]


class Inside(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = GCNConv(100, 5)

    def forward(self, x, edge_index):
        return self.conv(x, EDGES if len(x) == 300 else edge_index)


class Flat(torch.nn.Linear):
    def __init__(self):
        super().__init__(100, 5)

    def forward(self, x, edge_index):
        return super().forward(x)


def fit(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(10):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()


def propagate_and_fit(model, data):
    data.x = SimpleConv("mean", "self_loop")(data.x, data.edge_index)
    fit(model, data)


def test_a_model_that_holds_a_graph_of_its_own_does_not_pass_for_one_that_leaks_none(tmp_path):
    check = gates.edges(measured(dataset_for(NODE), tmp_path, owners(fit, Inside)), 0.6, TRUSTED, "")
    assert (check.passed, "holds a graph of its own" in check.detail) == (False, True)


class Mean(Flat):
    def forward(self, x, edge_index):
        total = SimpleConv("sum")(super().forward(x, edge_index), edge_index)
        return total / edge_index[1].bincount(minlength=len(x))[:, None]


def test_a_model_that_gives_nan_for_a_node_with_no_edges_passes_no_limit(tmp_path):
    data = copy.copy(dataset_for(NODE).source)
    data.edge_index = to_undirected(torch.stack([torch.arange(300), torch.arange(300).roll(1)]))
    found = measured(get_task(NODE).prepare(data), tmp_path, owners(fit, Mean))
    assert (found.basis, gates.edges(found, 1, TRUSTED, "").passed) == ("target", False)


class Clinics(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = SAGEConv((8, 100), 5, root_weight=False)

    def forward(self, x_dict, edge_index_dict):
        return self.conv((x_dict["clinic"], x_dict["user"]), edge_index_dict["clinic", "treats", "user"])


def test_a_relation_that_the_model_ignores_does_not_hide_one_that_it_leaks(tmp_path):
    data, rng = HeteroData(), torch.Generator().manual_seed(0)
    data["user"].update({name: value for name, value in dataset_for(NODE).source if name != "edge_index"})
    data["clinic"].x, data["user", "knows", "user"].edge_index = torch.randn(20, 8, generator=rng), EDGES
    data["clinic", "treats", "user"].edge_index = torch.stack([torch.arange(300) % 20, torch.arange(300)])
    found = measured(get_task(NODE).prepare(data), tmp_path, owners(lambda model, data: None, Clinics))
    assert (found.relation, len(found.relations), found.auc.low > 0.8) == ("clinic treats user", 2, True)


def test_edges_that_train_folds_into_the_features_are_found(tmp_path):
    assert measured(dataset_for(NODE), tmp_path, owners(propagate_and_fit, Flat)).auc.low > 0.6


@pytest.mark.parametrize(
    ("limit", "attack", "passed"), [(0.7, 0.5, True), (0.61, 0.5, False), (0.7, 0.8, False)]
)
def test_a_limit_needs_the_whole_interval_and_holds_for_attacks_on_member_edges(limit, attack, passed):
    auc = Estimate(0.6, 0.58, 0.62)
    found = Edges(
        auc=auc,
        basis="recipe",
        attack="",
        runs=4,
        seen=900,
        withheld=100,
        steps=1,
        outsider=auc,
        control=None,
        influence=None,
        probes=0,
        uses_edges=True,
    )
    other = Attack(
        name="",
        query="",
        auc=Estimate(attack, attack, attack),
        tpr_at_1pct_fpr=None,
        tpr_at_01pct_fpr=None,
        roc=(),
    )
    assert gates.edges(found, limit, TRUSTED, "", [other]).passed is passed
