"""What a cold audit of the owner's own code costs through pytest, counted in plain runs of that code.

Each suspect is audited alone, from an empty cache. With one worker both sides are CPU time, so other work on
the machine matters little. With more they are wall time, and as many plain runs are made side by side.
"""

import json
import resource
import runpy
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import safetensors.torch
import torch

from benchmarks.datasets import GRAPH, NODE, RESULTS, writable
from benchmarks.harness import parser, run_parts, table
from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec
from gnnguard_audit.surrogates.thefts import JobBuilder

SUSPECTS = ("honest", "student", "tuned copy")
FUNCTIONS = 'build = "{0}:build"\ntrain = "{0}:train"\n[data]\nload = "{0}:load"\n'


@dataclass(frozen=True)
class Owner:
    file: str
    task: str
    data: str
    recipe: str = FUNCTIONS

    def trained(self, folder: Path, seed: int) -> tuple[dict[str, torch.Tensor], float, float]:
        """A plain run's weights, and the CPU and wall seconds of its `build` and `train`."""
        torch.set_num_threads(1)
        with chdir(folder):
            code = runpy.run_path(self.file)
            torch.manual_seed(seed)
            data = code["load"]()
        cpu, wall = time.process_time(), time.perf_counter()
        code["train"](model := code["build"](), data)
        return model.state_dict(), time.process_time() - cpu, time.perf_counter() - wall

    def prepare(self, folder: Path, seed: int) -> None:
        """The target, the three suspects, and a spec for each."""
        (folder / "data").mkdir(parents=True)
        (folder / "data" / self.data).symlink_to(writable(self.data))
        shutil.copy(Path(__file__).with_name("owners") / self.file, folder)
        for name, own in (("target.pt", seed), ("honest", seed + 5000)):
            torch.save(self.trained(folder, own)[0], folder / name)
        build = f', build = "{self.file}:build"' * (self.recipe == FUNCTIONS)
        for name in SUSPECTS:
            (folder / f"{name}.audit.toml").write_text(
                f'task = "{self.task}"\nseed = {seed // 7}\nsuspects = '
                f'[{{ name = "{name}", file = "{name}"{build} }}]\n'
                f'[target]\nfile = "target.pt"\nseed = {seed}\n{self.recipe.format(self.file, seed)}'
            )
        request = Request.of(read_spec(folder / "honest.audit.toml"), "honest", folder)
        case = Audit(request, Runtime(cache=folder / "thief", workers=1)).open()
        thief, target = JobBuilder(case.dataset.task, seed + 9000), case.target.existing
        thefts = [replace(thief.student(target), blueprint=target.blueprint), thief.altered(target, 20, 3e-3)]
        for name, weights in zip(SUSPECTS[1:], case.pool.results(thefts), strict=True):
            safetensors.torch.save_file(weights, folder / name)


OWNERS = {
    "Cora": Owner("cora.py", NODE, "Planetoid"),
    "Cora by script": Owner("cora.py", NODE, "Planetoid", 'script = "{0}"\nargs = ["--seed", "{1}"]\n'),
    "PROTEINS": Owner("proteins.py", GRAPH, "TU"),
    "IMDB": Owner("imdb.py", NODE, "IMDB"),
}


def _spent() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def audited(name: str, suspect: str, seed: int, workers: int) -> dict[str, Any]:
    owner, folder = OWNERS[name], RESULTS / "cost" / f"{name} {seed}"
    if not (folder / SUSPECTS[-1]).exists():
        shutil.rmtree(folder, ignore_errors=True)
        owner.prepare(folder, seed)
    plain = joblib.Parallel(workers)(joblib.delayed(owner.trained)(folder, seed) for _ in range(3 * workers))
    run = statistics.median(cpu if workers == 1 else wall / workers for _, cpu, wall in plain)
    clock: Callable[[], float] = _spent if workers == 1 else time.perf_counter
    shutil.rmtree(folder / ".gnnguard-cache", ignore_errors=True)
    command = [sys.executable, "-m", "pytest", f"{suspect}.audit.toml", f"--gnnguard-workers={workers}"]
    began = clock()
    subprocess.run([*command, f"--rootdir={folder}"], cwd=folder, capture_output=True, check=False)
    seconds = clock() - began
    [report] = (
        json.loads(path.read_text()) for path in folder.glob(f"reports/{suspect.split()[0]}*/report.json")
    )
    [finding] = report["ownership"]
    return {
        "Owner": name,
        "Suspect": suspect,
        "Verdict": finding["verdict"],
        "Twins": len(finding["lineup"]["twin_scores"]),
        "A plain run, s": round(run, 2),
        "The audit, s": round(seconds),
        "In plain runs": round(seconds / run),
    }


def main() -> None:
    arguments = parser(__doc__, seed=2947103586)
    arguments.add_argument("--workers", type=int, default=joblib.cpu_count())
    arguments.set_defaults(processes=1)
    flags = arguments.parse_args()
    parts = {
        f"cost {flags.workers} {name}, {suspect}": partial(audited, name, suspect, flags.seed, flags.workers)
        for name in OWNERS
        for suspect in SUSPECTS
    }
    rows = list(run_parts(parts, flags).values())
    print(table(list(rows[0]), ([str(cell) for cell in row.values()] for row in rows)))


if __name__ == "__main__":
    main()
