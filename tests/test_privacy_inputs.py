"""Preprocessing inside `train` is followed, or no limit passes."""

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv
from torch_geometric.utils import dropout_edge

from gnnguard_audit.privacy import conditions
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.recipes.contents import Contents
from gnnguard_audit.settings.privacy import PrivacySettings
from tests.privacy_support import Net, Pooled, audited, case_for, outcomes, owners
from tests.support import GRAPH, LINK, NODE, dataset_for


class Coder(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.conv = GCNConv(features, 8)

    def encode(self, x, edge_index, edge_weight=None):
        return self.conv(F.dropout(x, 0.2, self.training), edge_index, edge_weight)

    def decode(self, z, pairs):
        return (z[pairs[0]] * z[pairs[1]]).sum(1)


def coder():
    return Coder(dataset_for(LINK).graph.width)


def descend(model, loss):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for step in range(3):
        optimizer.zero_grad()
        loss(step).backward()
        optimizer.step()


def changed(data, change):
    return data.clone().update(change(data))


def on_nodes(model, data):
    descend(model, lambda _: F.nll_loss(model(data)[data.train_mask], data.y[data.train_mask]))


def whole(model, data, change):
    on_nodes(model, changed(data, change))


def subgraph(model, data, change):
    on_nodes(model, changed(data, change).subgraph(data.train_mask))


def renumbered(model, data, change):
    on_nodes(model, changed(data, change).subgraph(torch.arange(data.num_nodes).flip(0)))


def augmented(model, data, change):
    for _ in range(2):
        whole(model, data, change)
        model(data)


def batches(model, data, change):
    loader = [changed(batch, change) for batch in DataLoader(data["train"], batch_size=8, shuffle=True)]
    descend(
        model,
        lambda i: F.cross_entropy(model(loader[i].x, loader[i].edge_index, loader[i].batch), loader[i].y),
    )


def encoded(model, data, change):
    part = changed(data["train"], change)
    graph = part.x, part.edge_index, part.edge_weight
    descend(model, lambda _: F.softplus(-model.decode(model.encode(*graph), part.edge_label_index)).mean())


CHANGES = {
    "none": lambda data: {},
    "scaled": lambda data: {"x": 20 * data.x - 1},
    "split's mean": lambda data: {"x": data.x - data.x[data.train_mask].mean(0)},
    "noise": lambda data: {"x": data.x + torch.randn_like(data.x)},
    "dropped edges": lambda data: {"edge_index": dropout_edge(data.edge_index)[0]},
    "other edges": lambda data: {"edge_index": torch.stack([data.edge_index[0], data.edge_index[1].flip(0)])},
    "weights": lambda data: {"edge_weight": torch.full((data.num_edges,), 0.1)},
}


def case_of(loop, change, folder):
    task, build = {batches: (GRAPH, lambda: Pooled(8)), encoded: (LINK, coder)}.get(loop, (NODE, Net))
    transform = CHANGES[change]
    return case_for(
        dataset_for(task), folder, owners(lambda model, data: loop(model, data, transform), build)
    )


@pytest.mark.parametrize(
    ("loop", "change", "outcome"),
    [
        (whole, "split's mean", "refused"),
        (whole, "dropped edges", "unchanged"),
        (subgraph, "none", "unchanged"),
        (subgraph, "scaled", "refused"),
        (subgraph, "other edges", "refused"),
        (renumbered, "none", "unchanged"),
        (augmented, "noise", "unchanged"),
        (batches, "none", "unchanged"),
        (batches, "scaled", "refused"),
        (encoded, "none", "unchanged"),
        (encoded, "scaled", "followed"),
        (encoded, "other edges", "refused"),
        (encoded, "weights", "refused"),
    ],
)
def test_preprocessing_is_followed_or_refused(loop, change, outcome, tmp_path):
    references = PrivacyAudit(case_of(loop, change, tmp_path), PrivacySettings()).study.references
    accepted = "followed" if references.design.inputs else "unchanged"
    assert (accepted if conditions.feeds_data(references).passed else "refused") == outcome


def test_no_figure_is_given_and_no_limit_passes_on_the_wrong_inputs(tmp_path):
    limits = {"max_memorization_rate": 0.99, "max_auc": 0.999}
    audit = audited(case_of(subgraph, "scaled", tmp_path), kernels=False, **limits)
    assert [outcomes(audit)[name] for name in ("recipe", "memorization", "membership")] == [False] * 3
    assert (audit.finding().memorization.rate, audit.finding().membership.auc) == (None, None)
    assert "into `load`" in audit.check("membership").detail


def test_a_model_that_makes_its_own_features_is_not_refused():
    graph = dataset_for(NODE).graph
    assert Contents(graph).has_call([graph.edge_index])
    assert not Contents(graph).has_call([graph.edge_index, torch.rand(graph.edge_index.shape[1])])
