"""Writing an ONNX file that takes graphs of any size, and checking it against PyTorch."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.quiet import quiet
from gnnguard_audit.core.random_graphs import thinned
from gnnguard_audit.core.schema import Schema
from gnnguard_audit.models.attributes import with_what_is_read
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.health import alike, changed
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.onnx.file import OnnxFile
from gnnguard_audit.models.onnx.model import OnnxModel
from gnnguard_audit.models.onnx.tracing import traceable, with_traceable_layers
from gnnguard_audit.models.pytorch.copies import copy_of
from gnnguard_audit.settings.sources import ModelSource
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.guess import task_of

OPSET = 18
ITEMS = 23
INSTEAD = "Audit its weights with `build` instead, or rewrite that step."


def export_onnx(
    module: nn.Module,
    data: Any,
    path: str | os.PathLike[str],
    *,
    task: str | None = None,
    node_type: str | None = None,
    edge_type: Sequence[str] | None = None,
) -> Path:
    """`data` is what a spec's `load` returns, and tells the task unless `task` names it.

    The module is not changed. Nothing is written unless the file gives the module's answers.
    """
    path = Path(path)
    own, name = with_traceable_layers(copy_of(module).float()), type(module).__name__
    if isinstance(data, Dataset):
        return _export(own, name, data, path)
    dataset = get_task(task or task_of(data), node_type, edge_type).prepare(data)
    try:
        return _export(own, name, dataset, path)
    except AuditError as error:
        if task or error.where != name:
            raise
        guess = f"The task was taken to be {dataset.task.name}; if it is another, give `task`."
        raise AuditError(name, error.cause, f"{error.remedy} {guess}") from error


def _export(own: nn.Module, name: str, data: Dataset, path: Path) -> Path:
    dataset, model = with_what_is_read(
        data, lambda dataset: ModuleModel(own, dataset, name), lambda opened: opened
    )
    rng = generator("export")
    example = dataset.sample.asking(dataset.level.sample_items(dataset.sample, ITEMS, rng))
    model.ask(example)
    example = example.untyped() if model.untyped else example
    arguments, schema = dataset.level.arguments(example), replace(example.schema, sparse=False, absent=())
    # The sizes of a table of nodes, and of one graph's attributes, may well be fixed.
    free = torch.export.Dim.DYNAMIC if example.simple and not schema.indexed else torch.export.Dim.AUTO
    try:
        # The exporter's progress and warnings say nothing that the check does not.
        with quiet(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Plain(model.module, list(arguments), dataset.head.width, schema).eval(),
                tuple(value.clone() for value in arguments.values()),
                dynamo=True,
                opset_version=OPSET,
                input_names=list(arguments),
                output_names=["output"],
                dynamic_shapes=(tuple({int("_index" in name): free} for name in arguments),),
                verbose=False,
            )
    except Exception as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise AuditError(model.where, f"PyTorch cannot export it ({reason})", INSTEAD) from error
    assert program is not None
    # Each node records the source lines, and so the paths, that it came from. The file is for others.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    if schema.indexed:  # whoever gets the file has no use for the random features that the data was given
        inputs = program.model.graph.inputs
        inputs[:] = [value for value in inputs if value.uses() or value.is_graph_output()]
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

    def __init__(self, model: nn.Module, names: list[str], width: int, schema: Schema) -> None:
        super().__init__()
        self.model, self.names, self.width, self.schema = model, names, width, schema

    def forward(self, *values: Tensor) -> Tensor:
        arguments = dict(zip(self.names, values, strict=True))
        with traceable(self.model, [value for name, value in arguments.items() if name.startswith("batch")]):
            return call(self.model, arguments, self.width, self.schema)


def _check(path: Path, model: ModuleModel, rng: torch.Generator) -> None:
    dataset, graph = model.dataset, model.dataset.sample
    if graph.schema.indexed:
        part = thinned(graph, rng)
    else:
        part = graph.keep_units((torch.arange(graph.units) % 3 < 2) | (graph.units < 4))
    part = part.asking(dataset.level.sample_items(part, 3 * ITEMS, rng))
    queries: dict[str, Query] = {"the data": graph, "a part of the data": part}
    try:
        with closing(
            OnnxModel(OnnxFile(path), ModelSource(), dataset.level, dataset.head, graph)
        ) as exported:
            answers = {name: exported.ask(query) for name, query in queries.items()}
            frozen = exported.fixed_sizes(nodes=not graph.schema.indexed)
    except AuditError as error:
        raise AuditError(model.where, f"its export does not work: {error.cause}", INSTEAD) from error
    if frozen:
        remedy = "Use `x.size(0)` for a size, not a stored number."
        raise AuditError(model.where, f"its export takes only {frozen}", remedy)
    for name, query in queries.items():
        if not alike(expected := model.ask(query), answers[name]):
            count = (
                changed(expected, answers[name]) if expected.shape == answers[name].shape else len(expected)
            )
            cause = f"{count} of its export's {len(expected)} answers on {name} differ from PyTorch's"
            raise AuditError(model.where, cause, f"It may be random in evaluation mode. {INSTEAD}")
