"""What the owner's `train` feeds its model, where that is not the data that it was given.

A `train` that first normalises the features makes a model that answers nonsense on the raw ones, and
nonsense shows neither memorization nor theft. The audit then asks its questions on the normalised features.
"""

from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch_geometric.utils import sort_edge_index

from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.query import Query
from gnnguard_audit.pool.job import Job, JobContext, ModelJob, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.recipes.contents import Contents
from gnnguard_audit.recipes.observer import find_call, is_edge_index
from gnnguard_audit.recipes.owner_run import OwnerRun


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
        graph = graph.with_features(tensors.get("x", graph.features))
        return graph.with_edges(tensors["edge_index"]) if edges and "edge_index" in tensors else graph


def inputs_of(pool: Pool, first: ModelJob, second: ModelJob) -> Inputs:
    """What two runs agree on, which is thus no noise. Nor is it membership, if their training sets differ."""
    if not isinstance(first, OwnerRun) or not isinstance(second, OwnerRun):
        return Inputs()
    one, other = pool.results([Fed(first), Fed(second)], "Watching what `train` feeds its model")
    same = {name: value for name, value in one.items() if name in other and torch.equal(value, other[name])}
    return Inputs(digest(same), safetensors.torch.save(same)) if same else Inputs()


@dataclass(frozen=True)
class Fed(Job):
    """The features and edges of the first call in training, if it is on all nodes and they are new."""

    original: OwnerRun

    def run(self, context: JobContext) -> Result:
        graph = context.dataset.graph
        found = (
            graph.batch is None
            and graph.simple
            and find_call(self.original, context, lambda call: bool(call.tensors))
        )
        call = [tensor.detach() for tensor in found.tensors] if found else []
        x = next((tensor for tensor in call if not is_edge_index(tensor)), None)
        if x is None or x.dim() != 2 or len(x) != graph.nodes:
            return Result({})
        x = x.float() if x.is_floating_point() else x
        if not x.equal(graph.features) and Contents(graph).has_rows(
            x
        ):  # a loader has only renumbered the nodes
            return Result({})
        seen = {} if x.equal(graph.features) else {"x": x}
        edges = next(filter(is_edge_index, call), graph.edge_index).long()
        if not sort_edge_index(edges).equal(sort_edge_index(graph.edge_index)):
            seen["edge_index"] = edges
        return Result(seen)
