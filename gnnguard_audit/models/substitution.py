"""Asking a model with other weights in place of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from gnnguard_audit.core.model import Model, Tensors
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.models.pytorch.copies import copy_of

AskWith = Callable[[Query, Tensors], Tensor]
# Those of a batch norm, of pruning and of a spectral norm. Others, such as fixed features, belong to no unit.
TIED_BUFFERS = ("running_mean", "running_var", "weight_mask", "bias_mask", "_u", "_v")


@contextmanager
def substituting(model: Model) -> Iterator[tuple[Tensors, AskWith]]:
    """The weights that can be replaced, and a function that asks with others of their shapes.

    The model itself stays as it is.
    """
    if not isinstance(model, ModuleModel):
        from gnnguard_audit.models.onnx.model import OnnxModel

        assert isinstance(model, OnnxModel)
        stored = model.file.initializers()
        with model.process.overridable(stored) as overrides:

            def ask_file(query: Query, weights: Tensors) -> Tensor:
                overrides.update({name: t.numpy().astype(stored[name].dtype) for name, t in weights.items()})
                return model.ask(query)

            yield {name: torch.tensor(values).float() for name, values in stored.items()}, ask_file
        return
    twin = ModuleModel(copy_of(model.module), model.dataset, model.where, plain=True)
    statistics = {name: t for name, t in twin.module.named_buffers() if name.endswith(TIED_BUFFERS)}
    own = {**dict(twin.module.named_parameters()), **statistics}
    own = {
        name: tensor.detach() for name, tensor in own.items() if tensor.is_floating_point() and tensor.numel()
    }
    held: Tensors = {}

    def ask_module(query: Query, weights: Tensors) -> Tensor:
        for name, tensor in weights.items():
            if held.get(name) is not tensor:
                own[name].copy_(tensor)
        held.update(weights)
        return twin.ask(query)

    yield {name: tensor.to(torch.float32, copy=True) for name, tensor in own.items()}, ask_module
