"""An ONNX file behind the model boundary."""

import itertools
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.task import Level
from gnnguard_audit.models.binding.onnx_inputs import bind_ports, typed_slots
from gnnguard_audit.models.binding.outputs import choose_output
from gnnguard_audit.models.binding.roles import PAIRS, is_named
from gnnguard_audit.models.health import alike
from gnnguard_audit.models.onnx import feeds
from gnnguard_audit.models.onnx.file import OnnxFile
from gnnguard_audit.models.onnx.layout import Layout, Padded, TooLarge, pad, pieces
from gnnguard_audit.models.onnx.process import REEXPORT, Limits, OnnxProcess, RunError
from gnnguard_audit.settings.sources import ModelSource

DYNAMIC = "Ask for an export with dynamic sizes, such as `export_onnx` writes."
CALLS_OF_TIME = 20  # a query that is split into many calls gets the time of this many
TRIAL_ITEMS = 128
SEARCHES, GUESSES, CONSTANTS = 2, 40, 4
# Padding to a guessed size stays below this many values, or the example's own size.
GUESSED_VALUES = 50_000_000

Layouts = tuple[Layout, ...]  # one for each side


class OnnxModel:
    """`example` is the data's own graph: it tells the inputs apart, and is asked once to look for defects."""

    def __init__(self, file: OnnxFile, source: ModelSource, level: Level, head: Head, example: Query) -> None:
        self.file, self.source, self.level, self.head, self.example = file, source, level, head, example
        names = [port.name for port in file.inputs]
        roles = {
            *(source.inputs or {}).values(),
            *(s.role for s in typed_slots(names, list(example.tensors()), example.schema).values()),
        }
        # A file with no input of any type takes a heterogeneous graph as one plain graph.
        self.untyped = (
            example.schema.typed
            and not roles & example.tensors().keys()
            and any(is_named(n, r) for n in names for r in ("x", "edge_index"))
        )
        example = example.untyped() if self.untyped else example
        self.inputs = bind_ports(file.inputs, level, example, source.inputs or {}, file.path)
        self.outputs = [port for port in file.outputs if source.output_name in (None, port.name)]
        if not self.outputs:
            cause = f"it has no output `{source.output_name}`" if file.outputs else "it returns no tensor"
            raise AuditError(file.path, cause, f"Its outputs are: {'; '.join(map(str, file.outputs))}.")
        sides = level.arity if level.unit == "graph" else 1
        self.declared = tuple(feeds.declared_layout(self.inputs, level, side) for side in range(sides))
        self._working: list[Layouts] = []
        self._failed_searches = 0
        usual = Limits.for_messages(example.edges * max(example.width, 256))
        limits = Limits(source.max_seconds or usual.seconds, source.max_memory_gb or usual.memory_gb)
        self.process = OnnxProcess(file, limits)

    def close(self) -> None:
        self.process.close()

    def fixed_sizes(self, nodes: bool = True) -> str | None:
        """What a call is limited to, as far as the queries so far have shown."""
        fixed = (side for layouts in [*self._working, self.declared] for side in layouts)
        return next((str(side) for side in fixed if (nodes and side.nodes) or side.edges or side.items), None)

    def defects(self) -> tuple[str, ...]:
        found = []
        try:
            with self.process.watching():
                self.ask(self.example.asking(self.example.items[:TRIAL_ITEMS]))
        except AuditError as error:
            # It may still answer graphs with no edges, and those must not clear it.
            found.append(str(error))
        if self.process.overwrote:
            found.append(
                "A scatter in the file overwrites values where it should add them, so messages are lost."
                " Exports at opset 15 or lower do that, and exports of `index_add` or of a mean"
                " `scatter_reduce`. Ask for an export at opset 18 that uses `scatter_add`."
            )
        for entry in self.inputs:
            name, given = entry.port.name, self.source.inputs or {}
            if entry.role == "adjacency" and name not in given and not self.file.normalises(name):
                side = f"_{entry.side + 1}" * (len(self.declared) > 1)
                found.append(
                    f"The file does not normalise `{name}`, and may expect it normalised. It was given the"
                    f' plain matrix. Add `inputs = {{ {json.dumps(name)} = "adjacency{side}" }}` beside'
                    f' `file` if that is right, or the role "adjacency_gcn{side}" if not.'
                )
        return tuple(found)

    def ask(self, query: Query) -> Tensor:
        self.process.check_alive()
        query = query.untyped() if self.untyped else query
        failures: list[Exception] = []
        for layouts in self._layouts(failures):
            try:
                answer = self._answer(query, layouts)
            except (RunError, TooLarge, AuditError) as error:
                self.process.check_alive()
                failures.append(error)
                continue
            if layouts not in self._working:
                self._working.append(layouts)
            return answer
        raise self._explained(failures, query)

    def _layouts(self, failures: list[Exception]) -> Iterator[Layouts]:
        """What has worked, what the file declares, and then the sizes that it may have frozen unsaid."""
        known = list(dict.fromkeys([*self._working, self.declared]))
        yield from known
        if not any(isinstance(failure, RunError) for failure in failures):
            return
        if (spare := tuple(replace(layout, spare=True) for layout in self.declared)) not in known:
            yield spare
        if self._failed_searches < SEARCHES:
            yield from (guess for guess in itertools.islice(self._guesses(), GUESSES) if guess not in known)
            self._failed_searches += 1

    def _guesses(self) -> Iterator[Layouts]:
        example, roles = self.example, {entry.role for entry in self.inputs}
        widths = {size for tensor in self.file.proto.graph.initializer for size in tensor.dims}
        largest = max(GUESSED_VALUES // max(1, example.width), example.nodes, example.edges)
        sizes = [size for size in self.file.sizes() if size <= largest]
        constants = sorted(sizes, key=lambda size: size in widths)[:CONSTANTS]
        rows = [port.size(0) for port in self.outputs if port.size(0)]
        options: dict[str, Sequence[int | None]] = {
            "nodes": [example.nodes, *constants] if self.level.unit == "node" else constants,
            "edges": [example.edges, *constants],
        }
        if self.level.unit == "graph":
            options = {"items": [*rows, 1, *constants, 2], **options}
        elif roles.intersection(PAIRS):
            options["items"] = [*rows, *constants, 1]
        free = [axis for axis in options if getattr(self.declared[0], axis) is None]
        for count in range(1, len(free) + 1):
            for axes in itertools.combinations(free, count):
                for values in itertools.product(*(dict.fromkeys(options[axis]) for axis in axes)):
                    frozen = dict(zip(axes, values, strict=True))
                    yield tuple(replace(layout, **frozen) for layout in self.declared)  # type: ignore[arg-type]

    def _answer(self, query: Query, layouts: Layouts) -> Tensor:
        deadline = time.monotonic() + CALLS_OF_TIME * self.process.limits.seconds
        parts = list(pieces(query, layouts))
        order = torch.cat([places for places, _ in parts]).argsort()

        def answers(second: bool, exact: dict[int, Tensor]) -> Tensor:
            rows = []
            for index, (_, graphs) in enumerate(parts):
                if time.monotonic() > deadline:
                    cause = f"it takes {layouts[0]}, and ran past its time limit on one query"
                    raise self.process.stop(cause, f"{DYNAMIC} Or raise `max_seconds`.")
                sides = [pad(graph, layout, second) for graph, layout in zip(graphs, layouts, strict=True)]
                rows.append(exact[index] if index in exact else self._call(sides))
                if not any(side.changed for side in sides):
                    exact[index] = rows[-1]
            if len({row.shape[1] for row in rows}) > 1:
                raise RunError("the width of its answers changes from call to call")
            return torch.cat(rows)[order]

        exact: dict[int, Tensor] = {}
        first = answers(False, exact)
        # A random model differs from itself too. That is for the health probes to report, and is no
        # reason to stop asking it.
        if (
            len(exact) < len(parts)
            and not alike(first, answers(True, exact))
            and alike(first, answers(False, exact))
        ):
            cause = (
                f"a query of {query.nodes:,} nodes must be padded for it, and its answers depend on the"
                " padding, as with a graph-wide norm, pooling without a batch or a baked-in graph"
            )
            raise AuditError(self.file.path, cause, DYNAMIC)
        return first

    def _call(self, sides: list[Padded]) -> Tensor:
        outputs = self.process.run(feeds.encode(self.inputs, sides, self.level))
        answers, misfit = {}, None
        for port in self.outputs:
            try:
                answers[port.name] = feeds.decode(outputs[port.name], port, self.inputs, self.level, sides[0])
            except (ValueError, RuntimeError) as error:
                misfit = error
        if not answers:
            raise RunError(str(misfit))
        name = choose_output(answers, self.head, self.source.output, self.file.path)
        self.outputs = [port for port in self.outputs if port.name == name]
        return answers[name]

    def _explained(self, failures: list[Exception], query: Query) -> AuditError:
        failure = next((f for f in failures if isinstance(f, AuditError)), failures[0])
        if isinstance(failure, AuditError):
            return failure
        size = f"a query of {query.nodes:,} nodes and {query.edges:,} edges"
        if isinstance(failure, TooLarge):
            cause = f"it takes {self.fixed_sizes() or self.declared[0]}, and {size} cannot be cut to that"
            return AuditError(self.file.path, cause, DYNAMIC)
        half = "float16" in describe(failure).lower()
        remedy = "onnxruntime cannot scatter in float16: ask for a float32 export." if half else REEXPORT
        return AuditError(self.file.path, f"it failed on {size} ({failure})", remedy)
