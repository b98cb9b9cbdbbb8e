"""How to get a module to put weights in: a built-in architecture, or the owner's `build`."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from gnnguard_audit.errors import AuditError, describe
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.tasks.base import Dataset
from gnnguard_audit.usercode.base import Code
from gnnguard_audit.usercode.generators import generators_at
from gnnguard_audit.usercode.seeding import SeededRun, Seeding, seeded_run

Blueprint = Architecture | Code
_TEMPLATES: dict[Hashable, nn.Module] = {}


def build(blueprint: Blueprint, dataset: Dataset) -> nn.Module:
    """A new module, drawn from torch's global generator."""
    task = dataset.task
    if isinstance(blueprint, Architecture):
        if blueprint.pooling not in task.poolings:
            cause = f"pooling '{blueprint.pooling}' does not apply to {task.name}"
            raise AuditError("architecture", cause, "Remove that key, or choose another pooling.")
        return task.network(blueprint, dataset.features, dataset.space.width)
    module = blueprint()
    if not isinstance(module, nn.Module):
        cause = f"it returned {type(module).__name__}"
        raise AuditError(blueprint, cause, "`build` must return a new, untrained torch.nn.Module.")
    return module


def untrained_module(blueprint: Blueprint, dataset: Dataset) -> nn.Module:
    """A module to load weights into. Building it leaves the global generators as they were."""
    with generators_at(0):
        return build(blueprint, dataset)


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


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Torch's global CPU generator at a seed, and as it was afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@dataclass(frozen=True, eq=False)
class Weighted:
    """A trained model as plain data."""

    blueprint: Blueprint
    weights: Tensors
    where: str = "a reference model"

    def load(self, dataset: Dataset, device: torch.device | str = "cpu") -> ModuleModel:
        if isinstance(self.blueprint, Architecture):
            module = _replica(_template(self.blueprint, dataset))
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
    key = (architecture, dataset.task.name, dataset.features, dataset.space.width)
    if key not in _TEMPLATES:
        with seeded(0):
            _TEMPLATES[key] = build(architecture, dataset)
    return _TEMPLATES[key]


def _replica(module: nn.Module) -> nn.Module:
    """A built-in module with tensors of its own, to be filled. PyG's constructors parse their own source,
    and `deepcopy` copies what they found: either takes longer than the query that follows."""
    replica = object.__new__(type(module))
    vars(replica).update(
        {k: copy.copy(v) if isinstance(v, dict | set) else v for k, v in vars(module).items()}
    )
    for name, child in module.named_children():
        replica._modules[name] = _replica(child)
    for name, parameter in module.named_parameters(recurse=False):
        replica._parameters[name] = nn.Parameter(torch.empty_like(parameter), parameter.requires_grad)
    for name, buffer in module.named_buffers(recurse=False):
        replica._buffers[name] = buffer.clone()
    return replica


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
