"""Copies of a module that the user holds in memory."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from gnnguard_audit.core.errors import AuditError, describe


def copy_of(module: nn.Module) -> nn.Module:
    """A copy on the CPU, also of a module that keeps an activation from its last forward pass."""
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = module.module
    kept: dict[int, Any] = {
        id(value): value.detach().clone()
        for part in module.modules()
        for held in vars(part).values()
        for value in (held if isinstance(held, tuple | list) else [held])
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        return copy.deepcopy(module, kept).cpu()
    except Exception as error:
        cause = f"it cannot be copied ({describe(error)})"
        raise AuditError(type(module).__name__, cause, "Give its state dict and `build` instead.") from error


@torch.no_grad()
def untrained(template: nn.Module) -> nn.Module:
    """What `build` would give. No trained value may stay, or an independent would be a pirate."""
    module = copy_of(template)
    for part in reversed(list(module.modules())):
        if callable(reset := getattr(part, "reset_parameters", None)):
            reset()
    for new, old in zip(module.parameters(), template.parameters(), strict=True):
        if new.numel() > 1 and new.is_floating_point() and new.equal(old) and old.std() > 0:
            new.normal_(float(old.mean()), float(old.std()))
    return module
