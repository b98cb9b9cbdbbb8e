"""What a twin on Cora costs by a script, and by the functions of the same file."""

import shutil
import statistics
import subprocess
import sys
import time

from benchmarks.datasets import RESULTS, writable
from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec

SCRIPT = """
import sys, torch, torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCN
from torch_geometric.transforms import NormalizeFeatures

def load():
    return Planetoid({root!r}, "Cora", transform=NormalizeFeatures())[0]

def build():
    return GCN(1433, 16, 2, 7, dropout=0.5)

def train(model, data):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range({epochs}):
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()

if __name__ == "__main__":
    torch.manual_seed(int(sys.argv[2]))
    data, model = load(), build()
    train(model, data)
    torch.save(model.state_dict(), "gcn.pt")
"""
HEAD = 'task = "node-classification"\nseed = 1\n[privacy]\n[target]\nfile = "gcn.pt"\nseed = {seed}\n'
RECIPES = (
    'script = "gcn.py"\nargs = ["--seed", "{{seed}}"]\n',
    'build = "gcn.py:build"\ntrain = "gcn.py:train"\n[data]\nload = "gcn.py:load"\n',
)
TWINS = 8


def twin_times(seed: int) -> list[tuple[int, float, float, float]]:
    """Median CPU seconds of twins that take turns, for the usual 200 epochs and for a very short run."""
    rows = []
    for epochs in (200, 20):
        folder = RESULTS / "scripts" / f"twins-{epochs}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "gcn.py").write_text(SCRIPT.format(root=writable("Planetoid"), epochs=epochs))
        subprocess.run([sys.executable, "gcn.py", "--seed", str(seed)], cwd=folder, check=True)
        cases = []
        for recipe in RECIPES:
            (spec := folder / "gcn.audit.toml").write_text((HEAD + recipe).format(seed=seed))
            runtime = Runtime(cache=folder / ".gnnguard-cache", workers=1)
            cases.append(Audit(Request.of(read_spec(spec), "gcn", folder), runtime).open())
        seconds: list[list[float]] = [[], []]
        for number in range(1, TWINS + 1):
            for case, own in zip(cases, seconds, strict=True):
                twins = case.twins.numbered(number, number + 1)
                began = time.process_time()
                case.pool.ensure(twins)
                own.append(time.process_time() - began)
        script, functions = map(statistics.median, seconds)
        rows.append((epochs, script, functions, script / functions))
    return rows
