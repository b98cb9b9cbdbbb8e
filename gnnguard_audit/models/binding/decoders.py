"""Calling a link predictor's `decode` in the form that it expects."""

import re
from typing import Any

from torch import Tensor, nn

from gnnguard_audit.core.schema import Schema
from gnnguard_audit.models.binding.binder import value_of
from gnnguard_audit.models.binding.parameters import parameters_of
from gnnguard_audit.models.binding.roles import RELATION, attribute_for, is_named
from gnnguard_audit.models.binding.uncarried import UncarriedError


def decoded(module: Any, z: Any, pairs: Tensor, relations: Tensor | None, schema: Schema) -> Any:
    """`z` is the nodes' embeddings, or a dict of them by type."""
    decode, inner = module.decode, getattr(module, "decoder", None)
    # PyG's `GAE.decode` passes everything on.
    parameters = parameters_of(decode) or (
        parameters_of(inner.forward) if isinstance(inner, nn.Module) else ()
    )
    names = [name for name, required in parameters if required][1:]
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
