"""A level's flat tensors in the forms that PyG's models take, and their answers by type back again."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from gnnguard_audit.core.conversion import transposed_adjacency
from gnnguard_audit.core.schema import Schema
from gnnguard_audit.models.binding.binder import Arguments, value_of
from gnnguard_audit.models.binding.uncarried import StandIn


def by_type(arguments: Arguments, schema: Schema) -> dict[str, Any]:
    """Each attribute of a heterogeneous graph as one dict, like `x_dict`."""
    inputs: dict[str, Any] = {}
    for name, value in arguments.items():
        attribute, kind = schema.parse(name)
        if kind is None:
            inputs[name] = value
        else:
            inputs.setdefault(attribute, {})[kind] = value
    return inputs


def as_data(graph: Mapping[str, Any], schema: Schema) -> Any:
    more = {**dict(schema.constants), **{name: StandIn.of(name) for name in schema.absent}}
    if schema.sparse:
        graph = {**graph, "adj_t": sparse_edges(graph, schema)}
    if schema.typed:
        return _typed_data(graph, more, schema)
    if "batch" in graph:
        return Batch(**graph, ptr=value_of("ptr", graph), **more)
    return Data(**graph, **more, **{} if "x" in graph else {"num_nodes": value_of("num_nodes", graph)})


def sparse_edges(graph: Mapping[str, Any], schema: Schema) -> Any:
    """`adj_t`, or a dict of them."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # CSR tensors are "in beta"
        if not schema.typed:
            size = [value_of("num_nodes", graph)] * 2
            return transposed_adjacency(graph["edge_index"], graph.get("edge_weight"), size).to_sparse_csr()
        counts, weights = _node_counts(graph, schema), graph.get("edge_weight", {})
        return {
            kind: transposed_adjacency(
                index, weights.get(kind), [counts[e] for e in kind[::-2]]
            ).to_sparse_csr()
            for kind, index in graph["edge_index"].items()
        }


def of_asked_type(output: Any, graph: Mapping[str, Any], schema: Schema) -> Any:
    """Of outputs by type, those of the predicted one. Where pairs are asked, all the nodes' embeddings."""
    if isinstance(output, tuple | list) and _users_and_items(output, graph, schema):
        if not schema.typed:
            return torch.cat(list(output))
        output = dict(zip(schema.asked[::2], output, strict=True))
    if schema.typed and isinstance(output, tuple | list):
        return [of_asked_type(part, graph, schema) for part in output]
    if not schema.typed or not isinstance(output, Mapping):
        return output
    if schema.asked in output:
        return output[schema.asked]
    if isinstance(schema.asked, str) or not all(end in output for end in schema.asked[::2]):
        return output
    ends, like = schema.asked[::2], output[schema.asked[0]]
    counts = _node_counts(graph, schema).items()
    return torch.cat(
        [output[k] if k in ends else like.new_zeros(count, like.shape[1]) for k, count in counts]
    )


def _users_and_items(output: Sequence[Any], graph: Mapping[str, Any], schema: Schema) -> bool:
    """Whether it is the embeddings of a recommender's users, and those of its items."""
    tensors = [part for part in output if isinstance(part, Tensor) and not isinstance(part, StandIn)]
    if isinstance(schema.asked, str) or [part.dim() for part in tensors] != [2, 2] or len(output) != 2:
        return False
    sizes = [part.shape[0] for part in tensors]
    if not schema.typed:
        return bool(schema.first_target) and sum(sizes) == value_of("num_nodes", graph)
    return schema.asked[0] != schema.asked[2] and sizes == [
        _node_counts(graph, schema)[end] for end in schema.asked[::2]
    ]


def _typed_data(graph: Mapping[str, Any], more: Mapping[str, Any], schema: Schema) -> HeteroData:
    data = HeteroData()
    kind: Any
    for kind, count in _node_counts(graph, schema).items():
        data[kind].num_nodes = count
    for name, values in graph.items():
        for kind, value in values.items() if isinstance(values, dict) else [(schema.asked, values)]:
            data[kind][name] = value
    for name, value in more.items():
        for store in data.stores if isinstance(value, StandIn) else data.stores[:1]:
            if name not in store:  # a type with no features has its `node_id` in any case
                store[name] = value
    if "batch" in graph:
        data.num_graphs = value_of("num_graphs", graph)
    return data


def _node_counts(graph: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    stores: list[dict[Any, Tensor]] = [values for values in graph.values() if isinstance(values, dict)]
    return {kind: next(s[kind].shape[0] for s in stores if kind in s) for kind in schema.node_types}
