"""Writing an ONNX file that takes graphs of any size, and checking it against PyTorch."""

import io
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.health import alike, changed
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.onnx.file import OnnxFile
from gnnguard_audit.models.onnx.model import OnnxModel
from gnnguard_audit.models.onnx.tracing import traceable
from gnnguard_audit.models.pytorch.copies import copy_of
from gnnguard_audit.settings.sources import ModelSource
from gnnguard_audit.tasks import get_task

OPSET = 18
ITEMS = 23
INSTEAD = "Audit its weights with `build` instead, or rewrite that step."


def export_onnx(
    module: nn.Module, data: Any, path: str | os.PathLike[str], *, task: str | None = None
) -> Path:
    """`data` is what a spec's `load` returns, and tells the task unless `task` names it.

    The module is not changed. Nothing is written unless the file gives the module's answers.
    """
    path = Path(path)
    dataset = data if isinstance(data, Dataset) else get_task(task or _task_of(data)).prepare(data)
    model = ModuleModel(copy_of(module).float(), dataset, type(module).__name__)
    rng = generator("export")
    example = dataset.graph.asking(dataset.level.sample_items(dataset.graph, ITEMS, rng))
    model.ask(example)
    arguments = dataset.level.arguments(example)
    try:
        with _quiet():
            program = torch.onnx.export(
                _Plain(model.module, list(arguments), dataset.head.width).eval(),
                tuple(value.clone() for value in arguments.values()),
                dynamo=True,
                opset_version=OPSET,
                input_names=list(arguments),
                output_names=["output"],
                dynamic_shapes=(
                    tuple({int("index" in name): torch.export.Dim.DYNAMIC} for name in arguments),
                ),
                verbose=False,
            )
    except Exception as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise AuditError(model.where, f"PyTorch cannot export it ({reason})", INSTEAD) from error
    assert program is not None
    # Each node records the source lines, and so the paths, that it came from. The file is for others.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            program.save(draft, external_data=False)
            _check(draft, model, rng)
            draft.replace(path)
    except OSError as error:
        raise AuditError(path, f"it cannot be written ({error.strerror})", "Name another place.") from error
    return path


class _Plain(nn.Module):
    """Any usual form of `forward`, as the task's plain tensors."""

    def __init__(self, model: nn.Module, names: list[str], width: int) -> None:
        super().__init__()
        self.model, self.names, self.width = model, names, width

    def forward(self, *values: Tensor) -> Tensor:
        arguments = dict(zip(self.names, values, strict=True))
        with traceable(self.model, [value for name, value in arguments.items() if name.startswith("batch")]):
            return call(self.model, arguments, self.width)


def _check(path: Path, model: ModuleModel, rng: torch.Generator) -> None:
    dataset, graph = model.dataset, model.dataset.graph
    part = graph.keep_units(torch.arange(graph.units) < max(2, graph.units * 2 // 3))
    part = part.asking(dataset.level.sample_items(part, 3 * ITEMS, rng))
    queries: dict[str, Query] = {"the data": graph, "a part of the data": part}
    try:
        with closing(
            OnnxModel(OnnxFile(path), ModelSource(), dataset.level, dataset.head, graph)
        ) as exported:
            answers = {name: exported.ask(query) for name, query in queries.items()}
            frozen = exported.fixed_sizes()
    except AuditError as error:
        raise AuditError(model.where, f"its export does not work: {error.cause}", INSTEAD) from error
    if frozen:
        remedy = "Use `x.size(0)` for a size, not `len(x)`, `int(...)` or a stored number."
        raise AuditError(model.where, f"its export takes only {frozen}", remedy)
    for name, query in queries.items():
        if not alike(expected := model.ask(query), answers[name]):
            count = (
                changed(expected, answers[name]) if expected.shape == answers[name].shape else len(expected)
            )
            cause = f"{count} of its export's {len(expected)} answers on {name} differ from PyTorch's"
            raise AuditError(model.where, cause, f"It may be random in evaluation mode. {INSTEAD}")


def _task_of(data: Any) -> str:
    if isinstance(data, Data):
        if "train_mask" not in data:
            return "link-prediction"
        return (
            "node-regression"
            if isinstance(data.y, Tensor) and (data.y % 1 > 0).any()
            else "node-classification"
        )
    train = data.get("train") if isinstance(data, Mapping) else None
    if train is None or isinstance(train, Data) or not len(train):
        return "link-prediction"
    return "graph-classification" if isinstance(train[0], Data) else "graph-matching"


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's progress and warnings say nothing that the check does not."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)
