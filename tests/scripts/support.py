"""A small script to vary, and its audit."""

import json
import textwrap

import torch

from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.case.sources import Sources
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec
from tests.support import NODE

SECRET = 2718281828
HEAD = """\
import os, sys, torch, torch.nn.functional as F
from torch_geometric.nn import GCN
from gnnguard_audit.data.generated import node_graph, small_graphs
"""
LOSS = "    loss = F.cross_entropy(model(data.x, data.edge_index)[{0}], data.y[{0}])"
PARTS = {
    "seed": "torch.manual_seed(int(sys.argv[2]))",
    "data": "data = node_graph(120, features=30)",
    "model": "model = GCN(30, 16, 2, 5)",
    "optimizer": "optimizer = torch.optim.Adam(model.parameters(), lr=0.05)",
    "loop": "for epoch in range(8):",
    "loss": LOSS.format("data.train_mask"),
    "step": "    optimizer.zero_grad(); loss.backward(); optimizer.step()",
    "save": "torch.save(model.state_dict(), 'model.pt')",
}


def write(folder, args=("--seed", SECRET), target="", more="", task=NODE, file="model.pt", **parts):
    """Each part takes the place of the line of its name."""
    lines = (textwrap.dedent(text).strip() if "\n" in text else text for text in (PARTS | parts).values())
    (folder / "train.py").write_text(HEAD + "\n".join(lines) + "\n")
    table = f'file = "{file}"\nscript = "train.py"\nargs = {json.dumps(list(map(str, args)))}\n'
    (folder / "s.audit.toml").write_text(
        f'task = "{task}"\nseed = 0\n[privacy]\nmodels = 8\n[target]\n{table}{target}\n{more}'
    )


def audit_of(folder, name="s"):
    request = Request.of(read_spec(folder / f"{name}.audit.toml"), name, folder)
    return Audit(request, Runtime(cache=folder / ".cache", workers=1))


def sources_of(folder):
    """They need no target's file."""
    return Sources(read_spec(folder / "s.audit.toml"), folder, Runtime(cache=folder / ".cache", workers=1))


def with_target(folder):
    """The audit, once the target is there as the watched run made it."""
    torch.save(sources_of(folder).script.seen.weights, folder / "model.pt")
    return audit_of(folder)


def files(folder):
    return {p: file_digest(p) for p in folder.rglob("*") if p.is_file() and ".cache" not in p.parts}
