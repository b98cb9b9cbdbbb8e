"""What `gnnguard inspect` says of a model file."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.heads import MAX_CLASSES, Binary, Classes
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.core.task import Task
from gnnguard_audit.findings.common import Check
from gnnguard_audit.models.binding.onnx_inputs import BoundPort, bind_ports
from gnnguard_audit.models.binding.outputs import UnclearOutput
from gnnguard_audit.models.binding.roles import PAIRS
from gnnguard_audit.models.formats import format_of
from gnnguard_audit.models.health import ask_all, health_queries, judge_health
from gnnguard_audit.models.onnx.feeds import declared_layout
from gnnguard_audit.models.onnx.file import OnnxFile
from gnnguard_audit.models.onnx.model import OnnxModel
from gnnguard_audit.models.onnx.process import Stopped
from gnnguard_audit.models.pytorch.checkpoints import state_dicts
from gnnguard_audit.models.pytorch.file import read_pytorch
from gnnguard_audit.settings.sources import ModelSource
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.labelled import all_rows

LISTED = 40
WORDS = {True: "passed", False: "FAILED", None: "not run"}
NODES, DEGREE, GRAPHS, MAX_VALUES = 48, 4, 12, 200_000_000
TASKS = (
    "node-classification",
    "graph-classification",
    "link-prediction",
    "edge-classification",
    "graph-matching",
)


def describe_file(path: Path, *, trust: bool = False) -> str:
    """Raises AuditError for a file that cannot be opened."""
    kind = format_of(path)
    lines = [f"File: {path} ({path.stat().st_size:,} bytes)", f"Format: {kind}"]
    if kind == "ONNX":
        lines += _onnx(OnnxFile(path))
    else:
        saved = read_pytorch(path, kind, trust, Path())
        lines += [f"SHA-256: {file_digest(path)}", *_weights(saved)]
    # Names in the file are its author's text, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() or c == "\n" else "?" for c in line) for line in lines)


def _weights(saved: object) -> Iterator[str]:
    sound = True
    for key, tensors in state_dicts(saved):
        values = sum(tensor.numel() for tensor in tensors.values())
        yield f"Weights{f' under {key}' * bool(key)}: {values:,} values in {len(tensors)} tensors"
        for name, tensor in list(tensors.items())[:LISTED]:
            yield f"  {name}: {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
        if len(tensors) > LISTED:
            yield f"  and {len(tensors) - LISTED} more"
        sound &= all(t.float().isfinite().all() for t in tensors.values() if t.layout == torch.strided)
    yield f"Health: {'every weight is finite' if sound else 'FAILED: some weights are not finite'}."
    needs = "`trust = true`" if isinstance(saved, nn.Module) else "`build` or `architecture`"
    yield f"A spec needs {needs} beside this `file`. The audit then probes the model."


def _onnx(file: OnnxFile) -> Iterator[str]:
    proto = file.proto
    yield f"SHA-256{' (with its external data)' * bool(file.side_files)}: {file.digest}"
    yield f"Made by: {proto.producer_name or 'unknown'} {proto.producer_version}"
    yield "Opset: " + ", ".join(f"{o.domain} {o.version}".strip() for o in proto.opset_import)
    yield f"Weights: {sum(t.numel() for t in file.weights().values()):,} values"
    yield from (f"External data: {side.name}" for side in file.side_files)
    yield from (f"Input {port}" for port in file.inputs)
    yield from (f"Output {port}" for port in file.outputs)
    real = any(port.dtype.kind == "f" and len(port.shape or (0, 0)) > 1 for port in file.inputs)
    further = any(re.search("__|^pos$|edge_type", port.name) for port in file.inputs)
    if file.inputs and (further or not real):
        yield "Health: not probed: only the data can give it valid types, categories or ids. Run an audit."
        return
    unclear, failed = [], []
    for reading in _readings(file):
        if isinstance(reading, AuditError):
            unclear.append(reading)
            continue
        try:
            yield from list(_probed(file, *reading))
            return
        except AuditError as error:
            failed.append(error)
            if isinstance(error, Stopped):
                break
    problem = (failed or unclear)[0]
    yield f"Health: {'FAILED' if failed else 'not probed'}: {problem.cause}. {problem.remedy}"


def _readings(file: OnnxFile) -> Iterator[tuple[Task, Query] | AuditError]:
    """The tasks that the signature could be of, each with a random query. There is no data to go by."""
    widths = [port.size(-1) for port in file.inputs if len(port.shape or ()) > 1 and port.dtype.kind == "f"]
    stored = [
        size for tensor in file.proto.graph.initializer if len(tensor.dims) == 2 for size in tensor.dims
    ]
    fixed = list(dict.fromkeys(filter(None, widths)))
    for features in (fixed or list(dict.fromkeys(stored)))[:3] or [1]:
        attributes = next((width for width in fixed if width != features), None)
        for name in TASKS:
            task = get_task(name)
            try:
                inputs = bind_ports(
                    file.inputs, task.level, _random(task, features, attributes, [], file), {}, file.path
                )
                roles = {entry.role for entry in inputs}
                if (name == "link-prediction") != bool(roles.intersection(PAIRS)):
                    continue
                yield task, _random(task, features, attributes, inputs, file)
            except AuditError as error:
                yield error


def _random(
    task: Task, features: int, attributes: int | None, inputs: list[BoundPort], file: OnnxFile
) -> Query:
    layout, rng = declared_layout(inputs, task.level, 0), generator("inspect")
    graphs = GRAPHS if task.level.unit == "graph" else 1
    # Several graphs share a call with their padding.
    share = 2 * (layout.items or 1) if task.level.unit == "graph" and layout.items != 1 else 1
    nodes = max(2, (layout.nodes or NODES * share) // share)
    edges = (layout.edges or DEGREE * nodes * share) // share
    if graphs * (nodes + edges) * max(features, attributes or 0) > MAX_VALUES:
        raise AuditError(file.path, "its sizes are too large to probe without data", "Run an audit.")
    starts = torch.arange(graphs).repeat_interleave(edges) * nodes
    query = Query.plain(
        torch.rand(graphs * nodes, features, generator=rng),
        torch.randint(nodes, (2, graphs * edges), generator=rng) + starts,
        torch.zeros(0, task.level.arity),
        torch.arange(graphs).repeat_interleave(nodes) if task.level.unit == "graph" else None,
        edge_attr=torch.rand(graphs * edges, attributes, generator=rng) if attributes else None,
    )
    if task.level.item == "edge":
        query = replace(query, schema=replace(query.schema, asked=query.schema.edge_types[0], on_edges=True))
        return query.asking(all_rows(query))
    return query.asking(task.level.sample_items(query, NODES, rng))


def _probed(file: OnnxFile, task: Task, query: Query) -> Iterator[str]:
    # Without data the number of classes is not known, so no output is preferred for its width.
    head = Binary() if task.level.arity == 2 and task.level.item != "edge" else Classes(MAX_CLASSES)
    with closing(OnnxModel(file, ModelSource(), task.level, head, query)) as model:
        try:
            answer = model.ask(query)
        except UnclearOutput as error:
            model.outputs = [port for port in model.outputs if port.name == error.guess]
            answer = model.ask(query)
        probes = health_queries(query, generator("inspect"))
        answers = ask_all(model, probes)
        finite = bool(answer.isfinite().all())
        checks = [
            Check("finite values", finite, f"{'All' if finite else 'Not all'} its answers are finite."),
            *(Check("the file", False, defect) for defect in model.defects()),
            *judge_health(query, answer, probes, answers),
        ]
        yield f"Looks like: {task.name}, from {query.width} features to {answer.shape[1]} values"
        yield "Roles: " + ", ".join(f"{entry.port.name} = {entry.role}" for entry in model.inputs)
        if len(file.outputs) > 1:
            yield (
                f"Probed output: {model.outputs[0].name}. An audit prefers one as wide as the data's labels,"
                " unless `output_name` names another."
            )
        yield f"Sizes: {model.fixed_sizes() or 'any'}"
    yield f"Health, on a random graph: {'FAILED' if any(c.passed is False for c in checks) else 'passed'}"
    yield from (f"  {WORDS[check.passed]} {check.name}: {check.detail}" for check in checks)
