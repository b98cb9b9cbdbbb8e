"""How to get a module to put weights in: a built-in architecture, or the owner's `build`."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import nn
from torch_geometric.nn import MessagePassing

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.hashing import seeded
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.readouts import check_applies, new_network, sizes_of
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.generators import generators_at
from gnnguard_audit.usercode.seeding import SeededRun, Seeding, seeded_run

Blueprint = Architecture | Code
_TEMPLATES: dict[Hashable, nn.Module] = {}


def build(blueprint: Blueprint, dataset: Dataset, drawn: bool = True) -> nn.Module:
    """A new module. Its weights are from torch's global generator, if they have to be `drawn`."""
    if isinstance(blueprint, Architecture):
        return new_network(blueprint, dataset)
    module = blueprint() if drawn else blueprint.any_result()
    if not isinstance(module, nn.Module):
        cause = f"it returned {type(module).__name__}"
        raise AuditError(blueprint, cause, "`build` must return a new, untrained torch.nn.Module.")
    return module


def untrained_module(blueprint: Blueprint, dataset: Dataset) -> nn.Module:
    """A module to load weights into. Building it leaves the global generators as they were."""
    with generators_at(0):
        return build(blueprint, dataset, drawn=False)


@contextmanager
def running(parts: Sequence[object], seed: int, seeding: Seeding) -> Iterator[SeededRun]:
    """One run of a recipe, up to its `build`. Those parts that are the owner's code are imported anew."""
    codes = [part for part in parts if isinstance(part, Code)]
    with ExitStack() as stack:
        for code in codes:
            stack.enter_context(code.anew())
        run = stack.enter_context(seeded_run(seed, seeding))
        for code in reversed(codes):
            with code.reporting(), code.active():
                pass
        run.begin_build()
        yield run


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A trained model as plain data."""

    blueprint: Blueprint
    weights: Tensors
    where: str = "a reference model"

    def load(self, dataset: Dataset, device: torch.device | str = "cpu") -> ModuleModel:
        if isinstance(self.blueprint, Architecture):
            module = _copied(_template(self.blueprint, dataset))
        else:
            module = untrained_module(self.blueprint, dataset)
        try:
            module.load_state_dict(self.weights)
        except RuntimeError as error:
            maker = "`architecture`" if isinstance(self.blueprint, Architecture) else str(self.blueprint)
            raise AuditError(
                self.where,
                f"the weights do not fit the model ({_misfit(module, self.weights) or describe(error)})",
                f"Make {maker} describe the model that these weights were saved from.",
            ) from error
        return ModuleModel(module, dataset, self.where, device)


def _template(architecture: Architecture, dataset: Dataset) -> nn.Module:
    check_applies(architecture, dataset)
    key = (architecture, dataset.task.name, *sizes_of(architecture, dataset))
    if key not in _TEMPLATES:
        with seeded(0):
            _TEMPLATES[key] = build(architecture, dataset)
    return _TEMPLATES[key]


def _copied(network: nn.Module) -> nn.Module:
    """Each of PyG's layers keeps a parse of its own source. Making or copying that takes longer than the
    query that follows, so the copy shares it."""
    parsed = [part.inspector for part in network.modules() if isinstance(part, MessagePassing)]
    return copy.deepcopy(network, {id(inspector): inspector for inspector in parsed})


def _misfit(module: nn.Module, weights: Tensors) -> str:
    state = module.state_dict()
    groups = {
        "missing from the file": [name for name in state if name not in weights],
        "not in the model": [name for name in weights if name not in state],
        "of another shape": [
            f"{name} is {list(weights[name].shape)}, and the model has {list(tensor.shape)}"
            for name, tensor in state.items()
            if name in weights and not nn.parameter.is_lazy(tensor) and weights[name].shape != tensor.shape
        ],
    }
    return "; ".join(
        f"{title}: {', '.join(names[:3])}" + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        for title, names in groups.items()
        if names
    )
