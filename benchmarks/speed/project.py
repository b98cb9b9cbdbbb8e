"""The audit that users really run: their own `train` on Cora, at the defaults, against three suspects."""

import runpy
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from benchmarks.datasets import RESULTS, citation

SPEC, SEED = "cora.audit.toml", 3719460582
OWNER = """
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GCN

def load():
    return Data(**torch.load("cora.pt"))

def build():
    return GCN(1433, 64, 2, 7, dropout=0.5)

def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(60):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        F.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
"""
HEAD = f"""
task = "node-classification"
seed = 0

[data]
load = "owner.py:load"

[target]
file = "target.safetensors"
build = "owner.py:build"
train = "owner.py:train"
seed = {SEED}
"""
SUSPECT = """
[[suspects]]
name = "{0}"
file = "{0}.safetensors"
build = "owner.py:build"
expect = "{1}"
"""
VERDICTS = {"student": "derived", "tuned": "derived", "rerun": "no-evidence"}


def write_project(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    data = citation("Cora")
    torch.save(data.to_dict(), folder / "cora.pt")
    (folder / "owner.py").write_text(OWNER)
    (folder / SPEC).write_text(HEAD + "".join(SUSPECT.format(*pair) for pair in VERDICTS.items()))
    owner = runpy.run_path(str(folder / "owner.py"))

    def fitted(model: torch.nn.Module, wanted: torch.Tensor, epochs: int, lr: float) -> torch.nn.Module:
        optimizer = torch.optim.Adam(model.parameters(), lr=lr)
        for _ in range(epochs):
            optimizer.zero_grad()
            F.cross_entropy(model.train()(data.x, data.edge_index), wanted).backward()
            optimizer.step()
        return model

    models = {}
    for name, seed in (("target", SEED), ("tuned", SEED), ("rerun", SEED + 1)):
        torch.manual_seed(seed)
        owner["train"](models.setdefault(name, owner["build"]()), data)
    with torch.no_grad():
        taught = models["target"].eval()(data.x, data.edge_index).softmax(1)
    models["student"] = fitted(owner["build"](), taught, 100, 0.01)
    fitted(models["tuned"], data.y, 10, 0.001)
    for name, model in models.items():
        save_file(model.state_dict(), folder / f"{name}.safetensors")


def cora_project() -> Path:
    """Its folder. The cache in it is kept between runs."""
    if not (folder := RESULTS / "cora").joinpath("student.safetensors").exists():
        write_project(folder)
    return folder
