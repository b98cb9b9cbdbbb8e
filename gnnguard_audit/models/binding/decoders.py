"""Calling a link predictor's `decode` in the form that it expects."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch_geometric.nn import Linear

from gnnguard_audit.core.schema import Schema
from gnnguard_audit.models.binding.binder import value_of
from gnnguard_audit.models.binding.parameters import Parameters, parameters_of
from gnnguard_audit.models.binding.roles import RELATION, attribute_for, is_named
from gnnguard_audit.models.binding.uncarried import UncarriedError

SCORERS = ("predict", "score", "predictor", "link_predictor", "decoder", "classifier")


class Decoder(NamedTuple):
    call: Any
    parameters: Parameters


def decoder_of(module: Any) -> Decoder:
    inner, parameters = getattr(module, "decoder", None), parameters_of(module.decode)
    if not parameters and isinstance(inner, nn.Module):  # PyG's `GAE.decode` passes everything on
        parameters = parameters_of(inner.forward)
    return Decoder(module.decode, parameters)


@contextmanager
def scoring_layers(module: nn.Module, width: int) -> Iterator[set[str]]:
    """The names of the layers that give one score, or one answer, and that have not run so far."""
    unused: set[str] = set()
    with ExitStack() as stack:
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear | nn.Bilinear | Linear) and _outputs(layer) in (1, width):
                unused.add(name)
                stack.enter_context(layer.register_forward_hook(lambda *_, own=name: unused.discard(own)))
        yield unused


def _outputs(layer: Any) -> int:
    return layer.out_channels if isinstance(layer, Linear) else layer.out_features


def spare_decoder(module: nn.Module, unused: set[str]) -> Decoder:
    """What scores the embeddings of a model with no `decode`. Their product would be another model's
    answer."""
    for part in filter(callable, (getattr(module, name, None) for name in SCORERS)):
        parameters = parameters_of(part.forward if isinstance(part, nn.Module) else part)
        if sum(required for _, required in parameters) > 1:
            return Decoder(part, parameters)
    raise TypeError(
        f"its `forward` gives embeddings and leaves the scoring layer `{min(unused)}` unused: add a method"
        " `decode(z, edge_label_index)` that scores the pairs"
    )


def decoded(decoder: Decoder, z: Any, pairs: Tensor, relations: Tensor | None, schema: Schema) -> Any:
    """`z` is the nodes' embeddings, or a dict of them by type."""
    decode, names = decoder.call, [name for name, required in decoder.parameters if required][1:]
    if related := [name for name in names if attribute_for(name, ["edge_type"]) or is_named(name, RELATION)]:
        if relations is None:
            raise UncarriedError("edge_type")
        if len(names) == 1:
            return decode(z, value_of("triples", {"edge_label_index": pairs, RELATION: relations}))
        values = list(pairs) if len(names) == 3 else [pairs]
        values.insert(names.index(related[0]), relations)
        return decode(z, *values)
    first, second = (z[end] for end in schema.asked[::2]) if isinstance(z, dict) else (z, z)
    if names and re.fullmatch(r"([zhx]|emb[a-z]*)(_\w+|\d|[jv])", names[0]):  # the other end's embeddings
        return decode(first, second, pairs) if len(names) == 2 else decode(first[pairs[0]], second[pairs[1]])
    if len(names) == 2:
        return decode(z, pairs, pairs[:, :0]) if "neg" in names[1] else decode(z, *pairs)
    return decode(z, pairs)
