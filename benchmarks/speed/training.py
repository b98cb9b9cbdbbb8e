"""One recipe, many seeds."""

import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.datasets import NODE, load
from benchmarks.plain import train_node_classifier
from benchmarks.speed.timing import Row, apart, cold_pool, compared, now
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.usercode.files import FileCode

GCN, TRAINING = Architecture(kind="gcn", hidden=64, layers=3, dropout=0.5), Training(weight_decay=5e-4)
SEEDS, STACKED, OWNERS_RUNS = 10, 128, 12
OWNER = """
import torch
from torch_geometric.nn import GCN

def build():
    return GCN(1433, 64, 3, 7, dropout=0.5)

def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(100):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
"""


def _accuracy(logits: list[torch.Tensor], name: str) -> str:
    data = load(NODE, name).source
    scores = [100 * float((row.cpu().argmax(1) == data.y)[data.test_mask].float().mean()) for row in logits]
    return f"{statistics.mean(scores):.1f}% ± {statistics.stdev(scores):.1f} over {len(scores)} seeds"


def _ours(device: str, name: str, seed: int) -> Row:
    dataset = load(NODE, name)
    jobs = [Recipe(GCN, TRAINING).job(seed + i) for i in range(SEEDS if device == "cpu" else STACKED)]
    with cold_pool(dataset, device) as pool:
        pool.ensure([Recipe(GCN, Training(epochs=2)).job(i) for i in range(2)])
        began = now(device)
        trained = pool.results(jobs)
        seconds = (now(device) - began) / len(jobs)
    logits = [Checkpoint(GCN, weights).load(dataset).ask(dataset.graph) for weights in trained]
    return {"seconds": seconds, "accuracy": _accuracy(logits, name)}


def _plain(device: str, name: str, seed: int) -> Row:
    data = load(NODE, name).source_on(device)
    train_node_classifier(data, GCN, Training(epochs=2), 0)
    began = now(device)
    models = [train_node_classifier(data, GCN, TRAINING, seed + i) for i in range(SEEDS)]
    seconds = (now(device) - began) / SEEDS
    return {"seconds": seconds, "accuracy": _accuracy([m(data.x, data.edge_index) for m in models], name)}


def built_in(device: str, name: str, seed: int) -> list[Row]:
    ours, plain = (apart(side, device, name, seed) for side in (_ours, _plain))
    note = f"accuracy {ours['accuracy']}; plain {plain['accuracy']}"
    return [compared(f"One 3-layer GCN, {name}", ours, plain, note)]


def _by_owner(device: str, workers: int, seed: int) -> Row:
    dataset = load(NODE, "Cora-public")
    with TemporaryDirectory() as folder, cold_pool(dataset, device, workers) as pool:
        Path(folder, "owner.py").write_text(OWNER)
        recipe = Recipe(*(FileCode.load(f"owner.py:{name}", Path(folder)) for name in ("build", "train")))
        found = {}
        for key, seeds in (("start", range(workers)), ("seconds", range(workers, workers + OWNERS_RUNS))):
            began = time.perf_counter()
            pool.ensure([recipe.job(seed + i) for i in seeds])
            found[key] = time.perf_counter() - began
    return found


def owners_recipe(device: str, workers: int, seed: int) -> list[Row]:
    """By the time on the wall, so it needs an idle machine."""
    one, many = (apart(_by_owner, device, count, seed) for count in (1, workers))
    work = f"{OWNERS_RUNS} runs of the owner's own `train`"
    efficiency, start = one["seconds"] / many["seconds"] / workers, many["start"] - one["start"]
    return [
        compared(f"{work}, 1 worker", one),
        compared(
            f"{work}, {workers} workers", many, note=f"scales at {efficiency:.0%}; start-up {start:.1f} s"
        ),
    ]
