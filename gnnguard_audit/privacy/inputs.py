"""What the owner's `train` feeds its model, where that is not the data that it was given.

A `train` that first normalises the features makes a model that answers nonsense on the raw ones, and
nonsense shows no memorization. The audit then asks its questions on the normalised features.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch_geometric.data import Data

from gnnguard_audit.hashing import digest
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.pool.job import Bench, Job, ModelJob, Result
from gnnguard_audit.pool.owner import OwnerRun
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.query import Query


@dataclass(frozen=True)
class Inputs:
    """Features or edges that stand in for the data's own."""

    digest: str = ""
    packed: bytes = field(default=b"", compare=False, repr=False)

    def __bool__(self) -> bool:
        return bool(self.digest)

    def on(self, graph: Query, edges: bool = True) -> Query:
        if not self:
            return graph
        tensors = safetensors.torch.load(self.packed)
        graph = replace(graph, x=tensors.get("x", graph.x))
        return graph.with_edges(tensors["edge_index"]) if edges and "edge_index" in tensors else graph


def inputs_of(pool: Pool, first: ModelJob, second: ModelJob) -> Inputs:
    """What two runs on different training sets agree on, which is thus neither noise nor membership."""
    if not isinstance(first, OwnerRun) or not isinstance(second, OwnerRun):
        return Inputs()
    one, other = pool.results([Fed(first), Fed(second)], "Watching what `train` feeds its model")
    same = {name: value for name, value in one.items() if name in other and torch.equal(value, other[name])}
    return Inputs(digest(same), safetensors.torch.save(same)) if same else Inputs()


class _Seen(BaseException):
    """Ends the owner's loop, past any `except Exception` in it."""


@dataclass(frozen=True)
class Fed(Job):
    """The arguments of the first call after the first step, if it is on all nodes and they are new."""

    original: OwnerRun

    def run(self, bench: Bench) -> Result:
        graph, seen = bench.dataset.graph, Tensors()

        def record(module: nn.Module, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
            values = [*positional, *named.values()]
            if values and isinstance(values[0], Data):
                values = [values[0].x, values[0].edge_index]
            tensors = [value.detach().cpu() for value in values if isinstance(value, Tensor)]
            if tensors and tensors[0].shape == graph.x.shape:
                x = tensors[0].to_dense()
                seen["x"] = x.float() if x.is_floating_point() else x
                if len(tensors) > 1 and tensors[1].dtype == torch.long and tensors[1].shape[:-1] == (2,):
                    seen["edge_index"] = tensors[1]
            raise _Seen

        def watch(module: nn.Module, optimizer: Optimizer, step: int) -> None:
            if step:
                raise _Seen
            module.register_forward_pre_hook(record, with_kwargs=True)

        if graph.batch is None:
            with suppress(_Seen):
                self.original.run(bench, watch)
        return Result({name: value for name, value in seen.items() if not value.equal(getattr(graph, name))})
