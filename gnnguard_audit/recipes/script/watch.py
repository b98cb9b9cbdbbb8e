"""Watching a whole run of a script: which modules it trains, on what, and what it saves."""

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import default_collate

from gnnguard_audit.core.model import Tensors
from gnnguard_audit.recipes.observer import global_graphs
from gnnguard_audit.recipes.owner_run import trains
from gnnguard_audit.recipes.script.loaders import Site, making_code
from gnnguard_audit.recipes.script.monitoring import ANSWERING, own_frames
from gnnguard_audit.recipes.script.variables import Held, Holdings, variables
from gnnguard_audit.tasks.labelled import is_graph


@dataclass(eq=False)
class Loader:
    site: Site
    code: list[str]  # the names of its variables, and then the code that made it
    itself: Any
    dataset: Any
    sampler: Any
    gives_graphs: bool = False


@dataclass(eq=False)
class SeenTraining:
    """One module's training by one optimizer, or by several that take turns.

    If it goes on from the weights of an earlier one, it has that one's rows and loaders too.
    """

    module: nn.Module
    fed: list[Any]  # the arguments of its first call
    held: list[Held]  # at its first step
    graphs: dict[int, Any]  # copies of those that are graphs, by the id of the original
    names: list[str]  # of the variables that hold the module
    optimizers: set[Optimizer] = field(default_factory=set)
    steps: int = 0
    loaders: list[Loader] = field(default_factory=list)  # that gave it batches
    # Those that the loss used, by the output's key and size.
    rows: dict[tuple[Any, int], Tensor] = field(default_factory=dict)
    stages: set[float] = field(default_factory=set)  # the checksum of its weights after each step
    shape: tuple[int, ...] = ()  # of its first output
    beside: set[nn.Module] = field(default_factory=set)  # the others that were called for the same steps


class Watcher:
    def __init__(self) -> None:
        self.trainings: list[SeenTraining] = []
        self.loaders: list[Loader] = []
        self.holdings = Holdings()
        self._loader: Loader | None = None
        self._outermost: tuple[int, nn.Module, list[Any]] | None = None  # the call in progress, by its frame
        self._before: dict[nn.Module, float] = {}  # the checksum at its last call
        # Since the last step: each module's first call, and the rows of its answers that had a gradient.
        self._calls: dict[nn.Module, tuple[list[Any], Loader | None]] = {}
        self._rows: list[tuple[nn.Module, Any, Tensor]] = []

    def on_loader(self, site: Site, _: int, arguments: dict[str, Any]) -> None:
        loader = Loader(
            site, making_code(), arguments["self"], arguments["dataset"], arguments.get("sampler")
        )
        unbatched = arguments.get("batch_size", 1) is None and not arguments.get("batch_sampler")
        collate = arguments.get("collate_fn") or (
            torch.utils.data.default_convert if unbatched else default_collate
        )

        def noting(items: Any) -> Any:
            batch = collate(items)
            self._loader = loader
            loader.gives_graphs = any(map(is_graph, batch if isinstance(batch, tuple | list) else [batch]))
            return batch

        arguments["collate_fn"] = noting
        self.loaders.append(loader)

    def on_call(self, frame: FrameType) -> None:
        """The arguments are read now, since a `forward` binds their names anew."""
        if torch.is_grad_enabled() and not _is_inner(frame) and (module := _module_of(frame)) is not None:
            self._outermost = id(frame), module, _fed(frame)
            self._before[module] = checksum(dict(module.named_parameters()))

    def on_answer(self, frame: FrameType, answer: Any) -> None:
        if self._outermost and self._outermost[0] == id(frame):
            (_, module, fed), self._outermost = self._outermost, None
            for key, output in _outputs(answer):
                if output.requires_grad and output.dim():
                    output.register_hook(partial(self._on_gradient, module, key, fed, self._loader))

    def _on_gradient(
        self, module: nn.Module, key: Any, fed: list[Any], loader: Loader | None, gradient: Any
    ) -> None:
        self._calls.setdefault(module, (fed, loader))
        if gradient is not None:
            self._rows.append((module, key, gradient))

    def after_step(self, optimizer: Optimizer, *_: Any) -> None:
        for module, (fed, loader) in self._calls.items():
            if not trains(optimizer, module):
                continue
            training = next((each for each in reversed(self.trainings) if each.module is module), None)
            if training is None or (optimizer not in training.optimizers and training.steps > 1):
                training = self._begun(module, fed)
                for earlier in (each for each in self.trainings if self._before[module] in each.stages):
                    training.rows, training.loaders = dict(earlier.rows), list(earlier.loaders)
                self.trainings.append(training)
            training.stages.add(checksum(dict(module.named_parameters())))
            training.optimizers.add(optimizer)
            training.steps += 1
            training.beside.update(other for other in self._calls if other is not module)
            if loader and loader not in training.loaders:
                training.loaders.append(loader)
            for key, gradient in (each[1:] for each in self._rows if each[0] is module):
                used = gradient.to_dense().reshape(len(gradient), -1).ne(0).any(1).cpu()
                training.rows[key, len(used)] = used | training.rows.get((key, len(used)), False)
                training.shape = training.shape or tuple(gradient.shape)
        done = [module for module in self._calls if trains(optimizer, module)]
        self._calls = {module: call for module, call in self._calls.items() if module not in done}
        self._rows = [each for each in self._rows if each[0] in self._calls][-64:]

    def _begun(self, module: nn.Module, fed: list[Any]) -> SeenTraining:
        names, live = [], set()
        for frame in reversed(list(own_frames())):
            self.holdings.look(frame, new_line=False)
            for route, value in variables(frame):
                live.add(id(value))
                for loader in (each for each in self.loaders if each.itself is value):
                    loader.code.insert(0, ".".join(map(str, route)))
                parts = value.named_modules() if isinstance(value, nn.Module) else iter(())
                names += [
                    ".".join(map(str, (*route, name))).rstrip(".") for name, part in parts if part is module
                ]
        held = [replace(each, is_bound=key in live) for key, each in self.holdings.by_id.items()]
        graphs = [value for value in (*(each.value for each in held), *fed) if is_graph(value)]
        copies = {id(graph): _frozen(graph) for graph in graphs}
        return SeenTraining(module, fed, held, copies, names or [type(module).__name__])


def checksum(weights: Tensors) -> float:
    known = (tensor for tensor in weights.values() if not nn.parameter.is_lazy(tensor))
    return sum(float(tensor.detach().cpu().double().abs().sum()) for tensor in known)


def _frozen(graph: Any) -> Any:
    """Only its labels and masks are copied whole, since a script may hold many large graphs."""
    return copy.copy(graph).apply(lambda t: t.clone() if t.dim() == 1 and not t.requires_grad else t)


def _module_of(frame: FrameType) -> nn.Module | None:
    code = frame.f_code
    value = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    return value if isinstance(value, nn.Module) and next(value.parameters(), None) is not None else None


def _is_inner(frame: FrameType) -> bool:
    outer = frame.f_back
    while outer and not (outer.f_code.co_name in ANSWERING and _module_of(outer) is not None):
        outer = outer.f_back
    return outer is not None


def _outputs(answer: Any, key: Any = None) -> Iterator[tuple[Any, Tensor]]:
    if isinstance(answer, Tensor):
        yield key, answer
    elif isinstance(answer, dict | tuple | list):
        for name, part in answer.items() if isinstance(answer, dict) else ((key, part) for part in answer):
            yield from _outputs(part, name)


def _fed(frame: FrameType) -> list[Any]:
    names, more, named, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in (*names[1:], more, named) if name]
    given += [frame.f_globals[name] for name in global_graphs(frame.f_code, frame.f_globals)]
    return list(_flat(given))


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | tuple | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _flat(part)
    elif isinstance(value, Tensor) or is_graph(value):
        yield value
