"""A torch module behind the model boundary."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gnnguard_audit.errors import AuditError, describe
from gnnguard_audit.models.boundary import Tensors
from gnnguard_audit.models.builtin.network import Network
from gnnguard_audit.models.builtin.run import Run
from gnnguard_audit.models.builtin.sparse import SparseGraph
from gnnguard_audit.models.calling import call
from gnnguard_audit.models.uncarried import UncarriedError
from gnnguard_audit.query import Query
from gnnguard_audit.settings.recipe import Output
from gnnguard_audit.tasks.base import Dataset

# Hundreds of models answer the same few queries, so a query is prepared once.
_PREPARED: WeakKeyDictionary[Query, dict[Any, Any]] = WeakKeyDictionary()


class ModuleModel:
    """Takes the module over: it is moved to the device and put in evaluation mode."""

    def __init__(
        self,
        module: nn.Module,
        dataset: Dataset,
        where: str = "the model",
        device: torch.device | str = "cpu",
    ) -> None:
        self.dataset, self.where, self.device = dataset, where, torch.device(device)
        self.module = module.to(device)
        self.dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        self._output: Output | None = "logits" if isinstance(module, Network) else dataset.own_output
        for part in module.modules():
            part.training = False
            # A convolution that caches its first graph would answer every later query on that one.
            if getattr(part, "cached", False) is True:
                vars(part).update(
                    {name: None for name in vars(part) if name.startswith("_cached")}, cached=False
                )

    def ask(self, query: Query) -> Tensor:
        with torch.no_grad():
            return self.forward(query).cpu()

    def forward(self, query: Query) -> Tensor:
        """`ask` on the device, with gradients, in the module's present mode."""
        task = self.dataset.task
        try:
            if isinstance(self.module, Network):
                return self.module.answer(Run(self._prepared(query)))
            on_device, arguments = self._prepared(query)
            # Copies, because a `forward` that writes to its input would change the next model's query.
            arguments = {
                k: v.to(self.dtype if v.is_floating_point() else v.dtype, copy=True)
                for k, v in arguments.items()
            }
            output = call(self.module, arguments, self.dataset.space.width, self.dataset.attributes)
            return task.rows(on_device, output).float()
        except UncarriedError as error:
            raise AuditError(self.where, str(error), error.remedy) from error
        except Exception as error:
            raise AuditError(
                self.where,
                f"it failed on a {task.name} query of {query.nodes} nodes ({describe(error)})",
                "Check that it is a model of this task and these features, and the form of its `forward`.",
            ) from error

    def logits(self, query: Query) -> Tensor:
        """For a model of the owner's, whose answers must be the task's own."""
        space = self.dataset.space
        try:
            if self._output is None:
                self._output = space.output_of(self.ask(self.dataset.graph))
            return space.logits(self.forward(query), self._output)
        except ValueError as error:
            raise AuditError(
                self.where, str(error), "Check that the model and the data belong together."
            ) from error

    def _prepared(self, query: Query) -> Any:
        depth = self.module.architecture.layers if isinstance(self.module, Network) else None
        forms = {} if query.x.requires_grad else _PREPARED.setdefault(query, {})
        key = (depth, self.device)
        if key not in forms:
            # Made from a copy, so that the entry does not keep its own key alive.
            copy = query.to("cpu" if depth else self.device)
            forms[key] = (
                SparseGraph(copy, depth, self.device) if depth else (copy, self.dataset.task.arguments(copy))
            )
        return forms[key]


def weights_of(module: nn.Module) -> Tensors:
    """The module's state, as separate contiguous CPU tensors."""
    state = module.state_dict()
    return {
        k: v.detach().to("cpu", copy=True).contiguous() for k, v in state.items() if isinstance(v, Tensor)
    }
