"""Each script in a folder of its own, as its owner would have run it."""

import json
import runpy
import shutil
import sys
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
import torch

from benchmarks.datasets import writable
from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.core.quiet import quiet
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec
from gnnguard_audit.surrogates.thefts import JobBuilder
from gnnguard_audit.usercode.process import replaced

OWNERS = Path(__file__).with_name("owners")
NODE, LINK, GRAPH = "node-classification", "link-prediction", "graph-classification"
SPEC = "case.audit.toml"


@dataclass(frozen=True)
class Project:
    script: str
    task: str
    saves: str  # a pattern for the target's file
    args: str = "--seed {seed}"
    data: str = ""  # the folder of public data that it reads
    more: str = ""  # lines for [target]

    def run(self, folder: Path, seed: int) -> Path:
        """As `python script args` would. Returns the model's file."""
        source = OWNERS / self.script
        folder.mkdir(parents=True, exist_ok=True)
        for file in [source] if source.parent == OWNERS else source.parent.glob("*.py"):
            shutil.copy(file, folder)
        if self.data:
            (folder / "data").mkdir()
            (folder / "data" / self.data).symlink_to(writable(self.data))
        if "run.toml" in self.args:
            (folder / "run.toml").write_text(
                f"seed = {seed}\nsplit = 3\nhidden = 24\nlr = 0.02\nepochs = 25\n"
            )
        argv = [source.name, *self.args.format(seed=seed).split()]
        with (
            chdir(folder),
            replaced(sys, "argv", argv),
            replaced(sys, "path", [str(folder), *sys.path]),
            quiet(),
        ):
            made = runpy.run_path(str(folder / source.name), run_name="__main__")
            sys.modules.pop("layers", None)
        if not list(folder.glob(self.saves)):  # its owner saved the model by hand
            torch.save(made["model"].state_dict(), folder / self.saves)
        return next(folder.glob(self.saves))

    def prepare(self, folder: Path, seed: int, settings: str = "") -> Path:
        """With a copy, a student and a rerun as its suspects. Returns the spec."""
        target, rerun = self.run(folder, seed), self.run(folder / "rival", seed + 5000)
        shutil.copy(target, folder / "copy")
        trust = ", trust = true" * ("trust" in self.more)
        suspects = [
            f'suspects = [{{ name = "copy", file = "copy", expect = "derived"{trust} }},',
            '  { name = "student", file = "student", expect = "derived" },',
            f'  {{ name = "rerun", file = "{rerun.relative_to(folder)}"{trust} }}]',
        ]
        _distil(spec := self.write_spec(folder, seed, target, suspects, settings), seed)
        return spec

    def write_spec(
        self, folder: Path, seed: int, target: Path, suspects: Sequence[str] = (), settings: str = ""
    ) -> Path:
        lines = [
            f'task = "{self.task}"',
            *suspects,
            "[target]",
            f'file = "{target.relative_to(folder)}"',
            f'script = "{Path(self.script).name}"',
            f"args = {json.dumps(self.args.format(seed=seed).split())}",
            *filter(None, [self.more.format(seed=seed), "[privacy]", settings]),
        ]
        (folder / SPEC).write_text("\n".join(lines) + "\n")
        return folder / SPEC


def _distil(spec: Path, seed: int) -> None:
    """A model of the script's own shape that learns from the target's answers, from a start of its own."""
    runtime = Runtime(cache=spec.parent / ".gnnguard-cache", workers=1)
    case = Audit(Request.of(read_spec(spec), "case", spec.parent), runtime).open()
    target = case.target.existing
    student = JobBuilder(case.dataset.task, seed + 9000).student(target, "gcn")
    [weights] = case.pool.results([replace(student, blueprint=target.blueprint)])
    safetensors.torch.save_file(weights, spec.parent / "student")


PROJECTS = {
    "module_level": Project("module_level.py", NODE, "by_hand.pt", data="Planetoid"),
    "flags": Project(
        "flags.py", NODE, "out/gat.pt", "--data CiteSeer --epochs 12 --seed={seed}", "Planetoid"
    ),
    "configured": Project("configured/train.py", NODE, "*.safetensors", "run.toml", "WebKB", "seed = {seed}"),
    "early_stopping": Project("early_stopping.py", NODE, "checkpoints/best-*.pt"),
    "loader": Project("loader.py", GRAPH, "gin.pt", data="TU"),
    "lightning": Project("with_lightning.py", GRAPH, "lightning_logs/*/checkpoints/*.ckpt", "seed={seed}"),
    "link_split": Project("link_split.py", LINK, "links.pt"),
    "typed": Project("typed.py", NODE, "typed.pt"),
    "tensors": Project("tensors.py", NODE, "gcn_*.pt"),
    "regression": Project(
        "regression.py", "graph-regression", "whole.pt", data="MoleculeNet", more="trust = true"
    ),
    "autoencoder": Project("autoencoder.py", LINK, "gae.pt", data="Planetoid"),
    "encoder": Project("encoder.py", "embedding", "encoder.pt"),
}
