"""What a watched run finds, and what it says where that is ambiguous."""

import pytest
import torch

from benchmarks.scripts.projects import PROJECTS
from gnnguard_audit.case.script import OTHER
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.data.generated import node_graph
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.recipes.recipe import weight_distance
from gnnguard_audit.settings.arguments import seed_in
from tests.scripts.support import LOSS, SECRET, audit_of, sources_of, with_target, write
from tests.support import GRAPH, LINK

DATA = node_graph(120, features=30)


def obstacle(audit):
    return PrivacyAudit(audit.open(), audit.request.settings.privacy).study.obstacle


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("tensors", (150, 0, 450)), ("typed", (150, 0, 450)), ("lightning", (100, 30, 70))],
)
def test_the_splits_are_found_the_replay_is_exact_and_items_can_be_withheld(tmp_path, name, sizes):
    project = PROJECTS[name]
    project.write_spec(tmp_path, SECRET, project.run(tmp_path, SECRET))
    case = (audit := audit_of(tmp_path, "case")).open()
    assert (
        tuple(len(part or ()) for part in (case.dataset.train, case.dataset.val, case.dataset.test)) == sizes
    )
    replay, twin = case.pool.results([case.twins.replay, case.twins.spare])
    assert weight_distance(replay, case.target.existing.weights) < 1e-3 < weight_distance(replay, twin)
    assert obstacle(audit) == ""


def test_the_training_items_are_those_that_the_loss_uses(tmp_path):
    write(tmp_path, loss=LOSS.format("data.train_mask | data.val_mask"))
    found = sources_of(tmp_path).dataset()
    assert found.source.train_mask.equal(DATA.train_mask | DATA.val_mask)
    assert found.val is None


def test_a_forward_that_reads_a_global_graph_answers_on_any_other(tmp_path):
    model = """
        class Net(GCN):
            def forward(self):
                return super().forward(data.x, data.edge_index)
        model = Net(30, 16, 2, 5)"""
    loss = "    loss = F.cross_entropy(model()[data.train_mask], data.y[data.train_mask])"
    write(tmp_path, model=model, loss=loss)
    case = (audit := with_target(tmp_path)).open()
    assert PrivacyAudit(case, audit.request.settings.privacy).study.references.fed_as_asked()
    whole, bare = case.dataset.graph, case.dataset.graph.without_edges()
    assert not case.target.model.ask(whole).allclose(case.target.model.ask(bare))


def test_a_split_that_is_drawn_after_the_model_is_the_targets_in_every_twin(tmp_path):
    optimizer = "rows = torch.randperm(120)[:40]; optimizer = torch.optim.Adam(model.parameters(), lr=0.05)"
    write(
        tmp_path,
        optimizer=optimizer,
        loss=LOSS.format("rows"),
        save="model.convs[1].bias.data.fill_(rows.sum())",
    )
    case = with_target(tmp_path).open()
    first, second = case.pool.results(case.twins.numbered(1, 3))
    assert first["convs.1.bias"][0] == second["convs.1.bias"][0] == case.dataset.train.items.sum()
    assert not first["convs.0.bias"].equal(second["convs.0.bias"])


def test_a_script_that_ignores_what_it_is_given_gets_no_reference_models(tmp_path):
    write(tmp_path, loss=LOSS.format(":40"))
    audit = with_target(tmp_path)
    for name in ("recipe", "memorization"):
        assert audit.check(name).passed is None
        assert "No items can be withheld from train.py" in audit.check(name).detail
    assert audit.report.cost.models_trained < 3


def test_graphs_in_lists_need_no_loader(tmp_path):
    data = """
        from torch_geometric.data import Batch
        parts = small_graphs(60)
        batch = Batch.from_data_list(parts['train'])"""
    model = """
        from torch_geometric.nn import global_mean_pool
        class Net(GCN):
            def forward(self, data):
                return global_mean_pool(super().forward(data.x, data.edge_index), data.batch)
        model = Net(8, 16, 2, 3)"""
    write(
        tmp_path,
        task=GRAPH,
        data=data,
        model=model,
        loss="    loss = F.cross_entropy(model(batch), batch.y)",
    )
    audit = with_target(tmp_path)
    assert (len(audit.open().dataset.train), obstacle(audit)) == (42, "")


TWO_MODELS = """
    rival = GCN(30, 8, 3, 5)
    other = torch.optim.Adam(rival.parameters())
    rival(data.x, data.edge_index).sum().backward(); other.step()
    model = GCN(30, 16, 2, 5)"""
TWO_FILES = """
    torch.save(model.state_dict(), 'a.pt')
    model.reset_parameters()
    torch.save(model.state_dict(), 'b.pt')"""


@pytest.mark.parametrize(
    ("parts", "line"),
    [({"model": TWO_MODELS, "save": ""}, 'variable = "model"'), ({"save": TWO_FILES}, 'saves = "a.pt"')],
)
def test_the_line_that_a_message_shows_settles_it(tmp_path, parts, line):
    write(tmp_path, **parts)
    with pytest.raises(AuditError) as failure:
        sources_of(tmp_path).dataset()
    assert f"`{line}`" in failure.value.remedy
    write(tmp_path, target=line, **parts)
    settled = sources_of(tmp_path).script.seen.weights
    write(tmp_path, model=parts.get("model", "model = GCN(30, 16, 2, 5)"))
    assert digest(settled) == digest(sources_of(tmp_path).script.seen.weights)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (
            {"seed": "torch.manual_seed(42)"},
            "the seed that is set at train.py, line 4, which is not the declared",
        ),
        ({"args": ("-s", SECRET)}, "one of its `args` is the seed"),
        (
            {
                "args": (),
                "seed": "",
                "loss": LOSS.format("rows"),
                "loop": "rows = torch.randperm(120)[:40]\nfor _ in range(3):",
            },
            "another split each time",
        ),
        ({"loop": "for epoch in range(0):"}, "not seen to train"),
        (
            {
                "model": "model, head = GCN(30, 16, 2), torch.nn.Linear(16, 5)",
                "optimizer": "optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()])",
                "loss": LOSS.format("data.train_mask").replace(
                    "model(data.x, data.edge_index)", "head(model(data.x, data.edge_index))"
                ),
            },
            "its answers come from `model` and `head`",
        ),
    ],
)
def test_what_cannot_be_audited_is_refused(tmp_path, parts, cause):
    write(tmp_path, **parts)
    with pytest.raises(AuditError, match=cause):
        sources_of(tmp_path).dataset()


def test_a_split_that_no_seed_fixes_is_refused_although_the_weights_have_one(tmp_path):
    loop = "import numpy; rows = numpy.random.permutation(120)[:40]\nfor epoch in range(8):"
    write(tmp_path, loop=loop, loss=LOSS.format("rows"))
    found = sources_of(tmp_path).script
    torch.save(found.elsewhere, tmp_path / "model.pt")
    with pytest.raises(AuditError, match="a replay from the owner's seed does not give the target"):
        audit_of(tmp_path).open()


def test_a_seed_in_the_script_is_not_taken_for_a_secret(tmp_path):
    write(tmp_path, args=(), seed=f"torch.manual_seed({SECRET})")
    twins = with_target(tmp_path).open().twins
    assert (twins.secret, twins.fixed_seed.place) == (None, "train.py, line 4")


def test_a_changed_settings_file_is_watched_anew(tmp_path):
    write(tmp_path, loss=LOSS.format(":int(open('rows.txt').read())"))
    for rows in (30, 50):
        (tmp_path / "rows.txt").write_text(str(rows))
        assert len(sources_of(tmp_path).dataset().train) == rows


@pytest.mark.parametrize(
    ("args", "seed"),
    [
        ("--lr 0.1 --seed 7", 7),
        ("--random_seed=7", 7),
        ("model=gcn train.seed=7", 7),
        ("--split-seed 7", None),
        ("--seed 7.5", None),
        ("--seeds 7", None),
    ],
)
def test_the_seed_is_read_from_its_flag(args, seed):
    assert seed_in(args.split()) == seed


def test_twins_are_the_same_checkpoint_of_a_series_as_the_target(tmp_path):
    save = "    torch.save(model.state_dict(), f'epoch{epoch}_loss{loss:.3f}.pt')"
    write(tmp_path, file="epoch2_loss0.123.pt", save=save)
    sources = sources_of(tmp_path)
    assert sources.script.seen.saves == "epoch2_loss*.pt"
    twin = sources.script.recipe.job(5).run(JobContext(sources.dataset(), torch.device("cpu"), {}))
    write(tmp_path, loop="for epoch in range(3):")
    short = (
        sources_of(tmp_path).script.recipe.job(5).run(JobContext(sources.dataset(), torch.device("cpu"), {}))
    )
    assert digest(twin.tensors) == digest(short.tensors)


def test_a_run_that_does_not_save_the_targets_counterpart_is_an_error(tmp_path):
    write(
        tmp_path,
        save=f"torch.initial_seed() in ({SECRET}, {OTHER}) and torch.save(model.state_dict(), 'model.pt')",
    )
    case = with_target(tmp_path)
    with pytest.raises(AuditError, match=r"one of its runs saved no weights as model\.pt"):
        case.open()


FIT = """
    def fit(model, rows):
        optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
        for _ in range(3):
            loss = F.cross_entropy(model(data.x, data.edge_index)[rows], data.y[rows])
            optimizer.zero_grad(); loss.backward(); optimizer.step()
        return model
    """


@pytest.mark.parametrize(
    ("training", "rows"),
    [
        ("fit(model, range(30)); fit(GCN(30, 16, 2, 5), range(30, 70))", 30),
        ("fit(model, range(30)); fit(model, range(30, 70))", 70),
    ],
    ids=["the first of two folds", "two phases"],
)
def test_the_training_items_are_all_that_the_saved_weights_came_from(tmp_path, training, rows):
    write(tmp_path, optimizer=FIT + training, loop="", loss="", step="")
    assert sources_of(tmp_path).dataset().train.items[:, 0].tolist() == list(range(rows))


def test_no_run_resumes_from_a_checkpoint_that_the_owners_run_left(tmp_path):
    write(tmp_path)
    torch.save(fresh := sources_of(tmp_path).script.seen.weights, tmp_path / "last.pt")
    model = """
        model = GCN(30, 16, 2, 5)
        if os.path.exists('last.pt'):
            model.load_state_dict(torch.load('last.pt'))"""
    write(tmp_path, model=model, save="torch.save(model.state_dict(), 'last.pt')")
    assert digest(sources_of(tmp_path).script.seen.weights) == digest(fresh)


@pytest.mark.parametrize(
    ("seed", "kept"),
    [
        ("torch.default_generator.manual_seed(1948571273)", 1948571273),
        ("torch.set_rng_state(torch.Generator().manual_seed(5).get_state())", 5),
        ("with torch.random.fork_rng():\n    torch.manual_seed(0)", None),
    ],
)
def test_a_seed_counts_however_it_was_set_and_only_while_it_holds(tmp_path, seed, kept):
    write(tmp_path, args=(), seed=seed)
    found = with_target(tmp_path).open().twins.fixed_seed
    assert (found and found.value) == kept


LINKS = """
    from torch_geometric.transforms import RandomLinkSplit
    data, val_data, test_data = RandomLinkSplit(0.1, 0.3, is_undirected=True)(node_graph(120, features=30))
    pairs, labels = data.edge_label_index, data.edge_label
    {}data.edge_index = torch.cat([data.edge_index, torch.arange(120).repeat(2, 1)], 1)"""


@pytest.mark.parametrize(("copy", "works"), [("", True), ("data = data.clone(); ", False)])
def test_links_that_were_taken_out_of_their_graph_are_withheld_or_said_not_to_be(tmp_path, copy, works):
    loss = "    loss = F.mse_loss(model(data.x, data.edge_index)[pairs].prod(0).sum(1), labels)"
    write(tmp_path, task=LINK, data=LINKS.format(copy), loss=loss)
    assert (obstacle(with_target(tmp_path)) == "") is works


def test_a_graph_that_was_replaced_is_no_rival_of_the_new_one(tmp_path):
    split = "import torch_geometric.transforms as T; data = T.RandomNodeSplit(num_val=7, num_test=50)(data)"
    write(tmp_path, data=f"data = node_graph(120, features=30)\n{split}")
    assert len(sources_of(tmp_path).dataset().val) == 7


def test_labels_may_be_listed_by_split_as_in_a_knowledge_graph(tmp_path):
    data = """
        data = node_graph(120, features=30)
        data.train_idx, data.test_idx = torch.arange(120).chunk(2)
        data.train_y, data.test_y = data.pop('y').chunk(2)
        del data.train_mask, data.val_mask, data.test_mask"""
    loss = "    loss = F.cross_entropy(model(data.x, data.edge_index)[data.train_idx], data.train_y)"
    write(tmp_path, data=data, loss=loss)
    audit = with_target(tmp_path)
    assert (len(audit.open().dataset.test), obstacle(audit)) == (60, "")
