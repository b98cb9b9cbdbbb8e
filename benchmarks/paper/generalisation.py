"""Appendix A.4.3: pirates, and targets, unlike those that the method was made for."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GAE, GCN, global_mean_pool
from torch_geometric.utils import to_dense_adj

from benchmarks.paper.rows import Row
from benchmarks.paper.trial import Half, Trial, jobs_of
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Training
from gnnguard_audit.surrogates.population import Surrogates
from gnnguard_audit.surrogates.thefts import KNOWN_THEFTS, PAPER_THEFTS
from gnnguard_audit.usercode.memory import MemoryCode

EIGENVECTORS, OWN_SIZE = 3, 30


def unseen_pirates(row: Row, pool: Pool) -> dict[str, Any]:
    def trial(learned: Callable[[str], bool], tested: Callable[[str], bool]) -> dict[str, Any]:
        train = [model for model in row.pirates("train") if learned(model.kind)]
        free = row.surrogates.pirates(
            row.target, {"data-free": KNOWN_THEFTS["data-free student"]}, 24, "free"
        )
        test = [model for model in (*row.pirates("test"), *free) if tested(model.kind)]
        halves = Trial(
            Half(pool, [row.target, *jobs_of(train)], jobs_of(row.independents("train"))),
            Half(pool, jobs_of(test), jobs_of(row.independents("test"))[: len(test)]),
            row.seed,
        )
        return halves.run(halves.default)

    def late(kind: str) -> bool:
        return kind in ("GraphSAGE student", "GAT student")

    return {
        "GraphSAGE and GAT students, never learned from": trial(lambda kind: not late(kind), late),
        "Students, with none learned from": trial(
            lambda kind: "student" not in kind, lambda kind: "student" in kind
        ),
        "Data-free students, never learned from": trial(lambda kind: True, lambda kind: kind == "data-free"),
    }


@functools.lru_cache(maxsize=8)
def _eigenvectors(edges: bytes, graphs: bytes) -> Tensor:
    """[nodes, EIGENVECTORS]: the smoothest of each graph's Laplacian, with a sign that no node order
    changes."""
    edge_index = torch.frombuffer(bytearray(edges) + bytes(16), dtype=torch.long)[:-2].view(2, -1)
    sizes = torch.frombuffer(bytearray(graphs), dtype=torch.long)
    batch, parts = torch.repeat_interleave(sizes), []
    for graph, (size, end) in enumerate(zip(sizes.tolist(), sizes.cumsum(0).tolist(), strict=True)):
        adjacency = to_dense_adj(
            edge_index[:, batch[edge_index[0]] == graph] - end + size, max_num_nodes=size
        )[0]
        vectors = torch.linalg.eigh(adjacency.sum(1).diag() - adjacency).eigenvectors[:, :EIGENVECTORS]
        vectors = vectors * vectors.pow(3).sum(0).sign() * size**0.5
        parts.append(nn.functional.pad(vectors, (0, EIGENVECTORS - vectors.shape[1])))
    return torch.cat(parts)


class EigenPooled(nn.Module):
    """A GCN read out by EigenPooling's last step (Ma et al., 2019): each graph's first Fourier
    coefficients."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.encoder, self.head = GCN(features, 32, 3), nn.Linear(32 * EIGENVECTORS, classes)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        basis = _eigenvectors(*(t.cpu().numpy().tobytes() for t in (edge_index, batch.bincount()))).to(
            x.device
        )
        h = self.encoder(x, edge_index).relu()
        return self.head(global_mean_pool((basis.unsqueeze(2) * h.unsqueeze(1)).flatten(1), batch))


def autoencoder(features: int, classes: int) -> nn.Module:
    return GAE(GCN(features, 32, 2, 16))


def other_target(make: Callable[[int, int], nn.Module], pool: Pool, seed: int) -> dict[str, Any]:
    dataset = pool.dataset
    recipe = Recipe(
        MemoryCode.of(functools.partial(make, dataset.graph.width, dataset.head.width)), Training()
    )
    target, surrogates = recipe.job(derive_seed("target", seed)), Surrogates(dataset.task, seed, recipe.job)
    train, test = (
        Half(
            pool,
            [target] * (role == "train") + jobs_of(surrogates.pirates(target, PAPER_THEFTS, OWN_SIZE, role)),
            jobs_of(surrogates.paper_independents(OWN_SIZE, role)),
        )
        for role in ("train", "test")
    )
    trial = Trial(train, test, seed)
    return trial.run(trial.default)
