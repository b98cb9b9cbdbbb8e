"""The memory of one pytest process over many audits, each of its own data and suspect. Ten share a
target, and so their reference models.

python -m benchmarks.speed.many_audits specs|fixture [AUDITS]
"""

import contextlib
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

OWNER = """
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GCN

def load():
    rng = torch.Generator().manual_seed(0)
    x, place = torch.randn(1000, 100, generator=rng), torch.arange(1000)
    edges = torch.randint(1000, (2, 2000), generator=rng)
    return Data(x, edges, y=x[:, :5].argmax(1), train_mask=place < 500, test_mask=place >= 500)

def model(seed):
    torch.manual_seed(seed)
    return GCN(100, 16, 2, 5)
"""
SPEC = """
task = "node-classification"
seed = 0
data.load = "owner.py:load"
ownership = {{ alpha = 0.1, pirates = 8, independents = 8, steps = 2 }}

[target]
file = "{0}.pt"
architecture = {{ kind = "gcn", hidden = 16, layers = 2 }}
training = {{ epochs = 3 }}

[[suspects]]
name = "rival {0}"
file = "rival.pt"
architecture = {{ kind = "gcn", hidden = 16, layers = 2 }}
expect = "inconclusive"
"""
TESTS = """
import pytest
from owner import load, model

@pytest.mark.parametrize("number", range({0}))
def test_audit(gnnguard, number):
    gnnguard.audit(
        str(number), task="node-classification", data=load(), target=model(number // 10), seed=0,
        architecture={{"kind": "gcn", "hidden": 16, "layers": 2}}, training={{"epochs": 3}},
        ownership={{"alpha": 0.1, "pirates": 8, "independents": 8, "steps": 2}},
    ).judge("rival", model(-1))
"""


class Watch:
    def __init__(self) -> None:
        self.megabytes: list[float] = []

    def pytest_runtest_logfinish(self) -> None:
        self.megabytes.append(psutil.Process().memory_info().rss / 1e6)


def write_specs(count: int) -> None:
    import runpy

    import torch

    model = runpy.run_path("owner.py")["model"]
    torch.save(model(-1).state_dict(), "rival.pt")
    for number in range(count):
        torch.save(model(number // 10).state_dict(), f"{number}.pt")
        Path(f"{number:03}.audit.toml").write_text(SPEC.format(number))


def main(way: str, count: int) -> None:
    watch = Watch()
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("owner.py").write_text(OWNER)
        if way == "specs":
            write_specs(count)
        else:
            Path("test_audits.py").write_text(TESTS.format(count))
        with Path("output").open("w") as output, contextlib.redirect_stdout(output):
            status = pytest.main(["-q", "--gnnguard-workers=1"], [watch])
        if status:
            raise SystemExit(Path("output").read_text()[-4000:])
    # The first audits import and compile, and the last one ends the module.
    settled = watch.megabytes[count // 6 : -1]
    slope = statistics.linear_regression(range(len(settled)), settled).slope
    print(f"{count} audits, {way}: from {settled[0]:.0f} to {settled[-1]:.0f} MB, {slope:.2f} MB an audit")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 120)
