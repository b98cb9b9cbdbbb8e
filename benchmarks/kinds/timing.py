"""A cold audit of one kind through `pytest`, with one worker and a small pool."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from benchmarks.datasets import ROOT
from benchmarks.kinds.trial import Kind
from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.tasks import get_task

RECIPE = """
import torch
from benchmarks.kinds.owners import {name} as owner

train = owner.train

def load():
    return torch.load("data.pt", weights_only=False)

def build():
    return owner.build_at({scale}) if hasattr(owner, "build_at") else owner.build()
"""
SPEC = """
task = "{task}"
seed = 1
data.load = "recipe.py:load"
target = {{ file = "m.safetensors", build = "recipe.py:build", train = "recipe.py:train", seed = {seed} }}
suspects = [{{ name = "copy", file = "m.safetensors", build = "recipe.py:build", expect = "derived" }}]
ownership = {{ alpha = 0.05, pirates = 16, independents = 16, steps = 10 }}
privacy.models = 8
"""


def write_project(kind: Kind, scale: float, folder: Path) -> dict[str, Any]:
    """Returns the data's size and the seconds of one run of `train`."""
    owner, seed = kind.owner, kind.seed_of("timed")
    torch.save(data := owner.load(scale), folder / "data.pt")
    graph = get_task(owner.TASK).prepare(data).graph
    with seeded(seed):
        module, began = (
            owner.build_at(scale) if hasattr(owner, "build_at") else owner.build(),
            time.process_time(),
        )
        owner.train(module, data)
    one_run = time.process_time() - began
    safetensors.torch.save_file(weights_of(module), folder / "m.safetensors")
    (folder / "recipe.py").write_text(RECIPE.format(name=kind.name, scale=scale))
    (folder / "timed.audit.toml").write_text(SPEC.format(task=owner.TASK, seed=seed))
    return {"nodes": graph.nodes, "edges": graph.edges, "one run": one_run}


def timed(kind: Kind, scale: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        found, began = write_project(kind, scale, folder := Path(name)), time.perf_counter()
        command = [sys.executable, "-m", "pytest", "--gnnguard-workers=1"]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
        seconds = time.perf_counter() - began
        report = json.loads((folder / "reports/timed/report.json").read_text())
    return found | {"seconds": seconds, "verdict": report["ownership"][0]["verdict"]}
