"""The readers, layers, loops and weight thefts that the kinds share."""

import contextlib
import copy
import io
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATv2Conv, GINEConv, GraphConv, global_add_pool, global_mean_pool
from torch_geometric.utils import from_smiles
from torch_geometric.utils.smiles import e_map, x_map

DATA = Path(os.environ.get("GNNGUARD_DATA", Path(__file__).parents[4] / "shared" / "data"))
SPLITS = ("train", "val", "test")

Theft = Callable[[nn.Module, Any], nn.Module]
Honest = Callable[[Any], nn.Module]
Graphs = dict[str, list[Data]]


def source(name: str) -> Path:
    if not (DATA / name).exists():
        raise FileNotFoundError(f"{DATA / name} is missing. Set GNNGUARD_DATA to the folder of the data.")
    return DATA / name


def read(folder: str, reader: Callable[[str], Any]) -> Any:
    """PyG writes beside the raw files, so the reader is given a temporary copy, and its progress is muted."""
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stderr(io.StringIO()):
        for file in filter(Path.is_file, source(folder).rglob("*")):
            path = root / file.relative_to(DATA)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, path)
        return reader(root)


def shuffled(count: int, seed: int = 0) -> Tensor:
    """The order is the same at every call, and the global generator is not used."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def parts(count: int) -> dict[str, Tensor]:
    """The indices are split 7/1/2."""
    return dict(zip(SPLITS, shuffled(count, 1).tensor_split([count * 7 // 10, count * 8 // 10]), strict=True))


def masks(count: int) -> dict[str, Tensor]:
    none = torch.zeros(count, dtype=torch.bool)
    return {f"{split}_mask": none.index_fill(0, part, True) for split, part in parts(count).items()}


def commonest(x: Tensor, count: int) -> Tensor:
    """These are the indices of the columns that are most often not zero."""
    return (x != 0).sum(0).argsort(descending=True, stable=True)[:count]


def molecules(file: str, labels: list[str], count: int) -> Graphs:
    """A sample of a MoleculeNet table is encoded as PyG's own class does it, without unreadable molecules."""
    table = pd.read_csv(source(f"MoleculeNet/{file}"))
    table = table.iloc[shuffled(len(table))[:count].tolist()]
    graphs = [from_smiles(smiles) for smiles in table["smiles"]]
    for graph, y in zip(graphs, table[labels].to_numpy("float32"), strict=True):
        graph.y = torch.tensor(y).view(1, -1)
    graphs = [graph for graph in graphs if graph.num_nodes]
    return {split: [graphs[i] for i in part] for split, part in parts(len(graphs)).items()}


def movielens_size(scale: float) -> tuple[int, int]:
    """These are the numbers of users and movies. At scale 10 there are over ten times as many ratings."""
    return min(round(120 * scale), 610), min(round(300 * scale), 9724)


def movielens(scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Random users and their most rated movies give the (user, movie) pairs, the ratings and the genres."""
    folder, (user_count, movie_count) = source("MovieLens/raw/ml-latest-small"), movielens_size(scale)
    table = pd.read_csv(folder / "ratings.csv")
    users = pd.Index(table["userId"].unique())
    users = users[shuffled(len(users))[:user_count].tolist()]
    table = table[table["userId"].isin(users)]
    movies = table.groupby("movieId").size().sort_values(ascending=False, kind="stable").index[:movie_count]
    table = table[table["movieId"].isin(movies)]
    ends = users.get_indexer(table["userId"]), movies.get_indexer(table["movieId"])
    genres = pd.read_csv(folder / "movies.csv", index_col="movieId")["genres"].str.get_dummies("|")
    return (
        torch.stack([torch.tensor(end) for end in ends]),
        torch.tensor(table["rating"].to_numpy("float32")),
        torch.tensor(genres.loc[movies].to_numpy("float32")).contiguous(),
    )


class Units(nn.Module):
    """This turns a standardised prediction back into the labels' units."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(0.0))
        self.register_buffer("spread", torch.tensor(1.0))

    def measure(self, y: Tensor) -> None:
        self.mean.copy_(y.mean())
        self.spread.copy_(y.std(correction=0).clamp(min=1e-6))

    def loss(self, answers: Tensor, y: Tensor) -> Tensor:
        """This is the mean squared error on standardised labels."""
        return ((answers - y) / self.spread).square().mean()

    def forward(self, x: Tensor) -> Tensor:
        return x * self.spread + self.mean


class Categories(nn.Module):
    """Each integer column has a table, and their rows are summed."""

    def __init__(self, columns: dict[str, list], width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(len(values), width) for values in columns.values())
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.2)

    def forward(self, x: Tensor) -> Tensor:
        return sum(table(x[:, column]) for column, table in enumerate(self.tables))


MOLECULE_LAYERS = {
    "gine": lambda width: GINEConv(
        nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
    ),
    "gat": lambda width: GATv2Conv(width, width, edge_dim=width, add_self_loops=False),
    "graph": lambda width: GraphConv(width, width),
}


class MoleculeNet(nn.Module):
    """Residual layers run over embedded atoms and bonds. The "graph" layers ignore the bonds' features."""

    def __init__(
        self, outputs: int, width: int = 32, depth: int = 2, layer: str = "gine", regression: bool = False
    ) -> None:
        super().__init__()
        self.atoms = Categories(x_map, width)
        self.bonds = None if layer == "graph" else Categories(e_map, width)
        self.convs = nn.ModuleList(MOLECULE_LAYERS[layer](width) for _ in range(depth))
        self.head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, outputs))
        self.units = Units() if regression else nn.Identity()

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor) -> Tensor:
        x, bonds = self.atoms(x), None if self.bonds is None else self.bonds(edge_attr)
        for conv in self.convs:
            x = x + conv(x, edge_index, bonds).relu()
        pooled = torch.cat([global_mean_pool(x, batch), global_add_pool(x, batch) / 20], dim=1)
        return self.units(self.head(pooled))


def fit(model: nn.Module, loss: Callable[[], Tensor], steps: int, lr: float, decay: float = 0) -> nn.Module:
    """Adam's rate rises over the first tenth of the steps and falls to zero over the second half."""
    optimizer = torch.optim.Adam(model.parameters(), lr, weight_decay=decay, fused=True)
    model.train()
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * min(1, 10 * (step + 1) / steps, 2 * (steps - step) / steps)
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def fit_molecules(
    model: nn.Module,
    graphs: list[Data],
    loss: Callable[[Tensor, Tensor], Tensor],
    epochs: int,
    lr: float,
    reshuffle: bool = True,
) -> nn.Module:
    """Without `reshuffle` the first epoch's batches are used again, which saves the time to collate."""
    loader = DataLoader(graphs, batch_size=48, shuffle=True)
    batches: Iterator[Data] = (
        itertools.chain.from_iterable(itertools.repeat(loader)) if reshuffle else itertools.cycle(loader)
    )

    def step() -> Tensor:
        batch = next(batches)
        return loss(model(batch.x, batch.edge_index, batch.edge_attr, batch.batch), batch.y)

    return fit(model, step, epochs * len(loader), lr)


def some(count: int, share: float) -> Tensor:
    """A random share of the indices is drawn from the global generator."""
    return torch.randperm(count)[: max(1, round(count * share))]


def some_of(mask: Tensor, share: float) -> Tensor:
    nodes = mask.nonzero().view(-1)
    return nodes[some(len(nodes), share)]


def some_graphs(graphs: list[Data], share: float) -> list[Data]:
    return [graphs[i] for i in some(len(graphs), share)]


def copied(target: nn.Module, data: Any = None) -> nn.Module:
    return copy.deepcopy(target).eval()


@torch.no_grad()
def ask(target: nn.Module, *inputs: Any) -> Tensor:
    """A copy answers, so that not even the target's mode changes."""
    return copied(target)(*inputs)


def answered(
    target: nn.Module, data: Graphs, share: float, disguise: Callable[[Tensor], Tensor]
) -> list[Data]:
    """A share of the molecules of all splits is labelled with the target's disguised answers."""
    graphs = some_graphs([graph for split in data.values() for graph in split], share)
    batch = next(iter(DataLoader(graphs, len(graphs))))
    answers = disguise(ask(target, batch.x, batch.edge_index, batch.edge_attr, batch.batch))
    return [
        Data(graph.x, graph.edge_index, graph.edge_attr, y)
        for graph, y in zip(graphs, answers.split(1), strict=True)
    ]


def _matrices(model: nn.Module) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.dim() > 1]


@torch.no_grad()
def pruned(target: nn.Module, data: Any = None, share: float = 0.5) -> nn.Module:
    """The smallest entries of each matrix and table are set to zero."""
    model = copied(target)
    for weight in _matrices(model):
        weight.view(-1)[weight.abs().view(-1).argsort()[: int(weight.numel() * share)]] = 0
    return model


def weight_thefts(tune: Callable[[nn.Module, Any, float], Any]) -> dict[str, Theft]:
    """`tune(model, data, lr)` trains in place, briefly, on half of the training labels."""

    def fine_tuned(target: nn.Module, data: Any) -> nn.Module:
        model = copied(target)
        tune(model, data, 0.003)
        return model

    def pruned_and_tuned(target: nn.Module, data: Any) -> nn.Module:
        model = pruned(target, share=0.8)
        # Pruned weights get no gradient, so they stay at zero.
        hooks = [weight.register_hook(partial(torch.mul, weight != 0)) for weight in _matrices(model)]
        tune(model, data, 0.02)
        for hook in hooks:
            hook.remove()
        return model

    return {
        "copy": copied,
        "fine-tuned": fine_tuned,
        "pruned-50": pruned,
        "pruned-80-tuned": pruned_and_tuned,
    }


def honest(make: Callable[[], nn.Module], train: Callable[[nn.Module, Any], None]) -> Honest:
    def trained(data: Any) -> nn.Module:
        model = make()
        train(model, data)
        return model

    return trained
