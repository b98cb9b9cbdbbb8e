"""A torch module behind the model boundary."""

from functools import cached_property
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.binding.uncarried import UncarriedError
from gnnguard_audit.networks import fast
from gnnguard_audit.networks.network import Network

# Hundreds of models answer the same few queries, so a query's arguments are made once for each device.
_ARGUMENTS: WeakKeyDictionary[Query, dict[torch.device, tuple[Query, Tensors]]] = WeakKeyDictionary()


class ModuleModel:
    """Takes the module over: it is moved to the device and put in evaluation mode.

    With `plain`, a built-in network is called by its `forward`, as any other module is.
    """

    def __init__(
        self,
        module: nn.Module,
        dataset: Dataset,
        where: str = "the model",
        device: torch.device | str = "cpu",
        plain: bool = False,
    ) -> None:
        self.dataset, self.where, self.device = dataset, where, torch.device(device)
        self.module, self.plain = module.to(device), plain or not fast.available()
        self.dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)
        for part in module.modules():
            part.training = False
            # A convolution that caches its first graph would answer every later query on that one.
            if getattr(part, "cached", False) is True:
                vars(part).update(
                    {name: None for name in vars(part) if name.startswith("_cached")}, cached=False
                )

    @cached_property
    def output(self) -> Output:
        """The target and its twins share the data set's `own_output`."""
        if isinstance(self.module, Network):
            return "logits"
        return self.dataset.own_output or self.dataset.head.output_of(self.ask(self.dataset.graph))

    def ask(self, query: Query) -> Tensor:
        with torch.no_grad():
            return self.forward(query).cpu()

    def forward(self, query: Query) -> Tensor:
        """`ask` on the device, with gradients, in the module's present mode."""
        dataset = self.dataset
        try:
            if isinstance(self.module, Network) and not self.plain:
                from gnnguard_audit.networks.fast.stack import answer

                return answer(self.module, query, self.device)
            on_device, arguments = self._arguments(query)
            # Copies, because a `forward` that writes to its input would change the next model's query.
            arguments = {
                k: v.to(self.dtype if v.is_floating_point() else v.dtype, copy=True)
                for k, v in arguments.items()
            }
            output = call(self.module, arguments, dataset.head.width, dataset.attributes)
            return dataset.level.rows(on_device, output).float()
        except UncarriedError as error:
            raise AuditError(self.where, str(error), error.remedy) from error
        except Exception as error:
            raise AuditError(
                self.where,
                f"it failed on a {dataset.task.name} query of {query.nodes} nodes ({describe(error)})",
                "Check that it is a model of this task and these features, and the form of its `forward`.",
            ) from error

    def logits(self, query: Query) -> Tensor:
        """For a model of the owner's, whose answers must be the task's own."""
        try:
            output = self.output
            return self.dataset.head.logits(self.forward(query), output)
        except ValueError as error:
            raise AuditError(
                self.where, str(error), "Check that the model and the data belong together."
            ) from error

    def _arguments(self, query: Query) -> tuple[Query, Tensors]:
        made = {} if query.features.requires_grad else _ARGUMENTS.setdefault(query, {})
        if self.device not in made:
            copy = query.to(self.device)  # so that the entry does not keep its own key alive
            made[self.device] = copy, self.dataset.level.arguments(copy)
        return made[self.device]


def weights_of(module: nn.Module) -> Tensors:
    """The module's state, as separate contiguous CPU tensors."""
    state = module.state_dict()
    return {
        k: v.detach().to("cpu", copy=True).contiguous() for k, v in state.items() if isinstance(v, Tensor)
    }
