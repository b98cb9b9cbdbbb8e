"""Makes the model files of an example spec, so that none has to be shipped. A file's name says what it is."""

import functools
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from gnnguard_audit.core.hashing import derive_seed, seeded
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.models.blueprint import Blueprint, Checkpoint, build
from gnnguard_audit.models.module import ModuleModel, weights_of
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.spec import Spec, read_spec
from gnnguard_audit.usercode.files import FileCode
from gnnguard_audit.usercode.seeding import Seeding


def make_models(path: Path) -> None:
    """Those that are missing. A file is whole or absent."""
    spec = read_spec(path)
    files = [path.parent / source.file for source in (spec.target, *spec.suspects) if source.file]
    if not (missing := [file for file in files if not file.exists()]):
        return
    examples = _ExampleModels(spec, path.parent)
    for file in missing:
        file.parent.mkdir(parents=True, exist_ok=True)
        with reproducible(), seeded(derive_seed("example", file.stem)):
            module = examples.make(file.stem).eval()
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            made = Path(scratch, file.name)
            if file.suffix == ".onnx":
                from gnnguard_audit.models.onnx.export import export_onnx

                export_onnx(module, examples.dataset, made)
            else:
                safetensors.torch.save_file(weights_of(module), made)
            made.replace(file)


class _ExampleModels:
    def __init__(self, spec: Spec, folder: Path) -> None:
        target = spec.target
        self.dataset = load_dataset(spec.task, spec.data, folder)
        self.blueprint: Blueprint = target.architecture or FileCode.load(str(target.build), folder)
        self.train = target.training or FileCode.load(str(target.train), folder)
        # A stock model cannot read every kind of data, so a recipe's file may have a student's design too.
        file = str(target.build).rpartition(":")[0]
        own = target.build and "def build_student(" in (folder / file).read_text(encoding="utf-8")
        self.student: Blueprint = (
            FileCode.load(f"{file}:build_student", folder) if own else Architecture(kind="sage")
        )
        self.seed = derive_seed("example owner") if target.seed is None else target.seed

    def make(self, kind: str) -> nn.Module:
        owner = functools.partial(self._run, Recipe(self.blueprint, self.train))
        rival = derive_seed("example rival", kind)
        makers = {
            "target": lambda: owner(self.seed).module,
            "copy": lambda: owner(self.seed).module,
            "fine-tuned": lambda: self._fine_tuned(owner(self.seed)),
            "pruned": lambda: _pruned(owner(self.seed).module),
            "student": lambda: self._student(owner(self.seed)),
            "twin": lambda: owner(rival).module,
            "gat": lambda: self._run(Recipe(Architecture(kind="gat", hidden=32), Training()), rival).module,
            "other-student": lambda: self._student(owner(rival)),
        }
        return makers[kind]()

    def _run(self, recipe: Recipe, seed: int) -> ModuleModel:
        result = recipe.job(seed, seeding=Seeding(secret=seed)).run(
            JobContext(self.dataset, torch.device("cpu"), {})
        )
        return Checkpoint(recipe.blueprint, result.tensors).load(self.dataset)

    def _fine_tuned(self, model: ModuleModel) -> nn.Module:
        """On labels that the owner did not train on. For classifiers."""
        labels = self.dataset.val or self.dataset.held_out
        query = self.dataset.graph.asking(labels.items)
        optimizer = torch.optim.Adam(model.module.parameters(), lr=0.001)
        for _ in range(10):
            optimizer.zero_grad()
            F.cross_entropy(model.forward(query), labels.y).backward()
            optimizer.step()
        return model.module

    def _student(self, teacher: ModuleModel) -> nn.Module:
        """A model of another design that has seen only the teacher's answers."""
        answers = teacher.logits(self.dataset.graph).detach()
        student = ModuleModel(build(self.student, self.dataset), self.dataset)
        student.ask(self.dataset.graph)  # gives lazy layers their sizes
        optimizer = torch.optim.Adam(student.module.parameters(), lr=0.01)
        for _ in range(200):
            optimizer.zero_grad()
            F.mse_loss(student.logits(self.dataset.graph), answers).backward()
            optimizer.step()
        return student.module


def _pruned(module: nn.Module) -> nn.Module:
    for weight in (parameter.data for parameter in module.parameters() if parameter.dim() > 1):
        weight[weight.abs() < weight.abs().quantile(0.3)] = 0
    return module
