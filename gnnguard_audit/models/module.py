"""A torch module behind the model boundary."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query
from gnnguard_audit.models.binding.matrices import MatrixError
from gnnguard_audit.models.binding.torch_inputs import call
from gnnguard_audit.models.binding.uncarried import UncarriedError
from gnnguard_audit.networks import fast
from gnnguard_audit.networks.encoding import SurrogateArchitecture, encoding_for
from gnnguard_audit.networks.network import ForwardPass, Network
from gnnguard_audit.networks.operations import EdgeListGraph

# Hundreds of models answer the same few queries, so a query's arguments are made once for each device.
_ARGUMENTS: WeakKeyDictionary[Query, dict[Hashable, tuple[Query, Tensors]]] = WeakKeyDictionary()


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
        self.untyped = False  # it takes a heterogeneous graph as one plain graph
        self._answered = False  # which settles that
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
        return self.dataset.own_output or self.dataset.head.output_of(self.ask(self.dataset.sample))

    def ask(self, query: Query) -> Tensor:
        with torch.no_grad():
            return self.forward(query).cpu()

    def forward(self, query: Query) -> Tensor:
        """`ask` on the device, with gradients, in the module's present mode."""
        dataset = self.dataset
        try:
            if (
                isinstance(self.module, Network)
                and (answers := self._built_in(self.module, query)) is not None
            ):
                return answers
            try:
                return self._called(query, self.untyped)
            except UncarriedError:
                raise
            except Exception:
                if query.schema.typed and not self._answered:
                    with suppress(Exception):
                        answers, self.untyped = self._called(query, True), True
                        return answers
                raise
        except (UncarriedError, MatrixError) as error:
            raise error.explained(self.where) from error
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
                self.where,
                str(error),
                "Check that the model and the data belong together. If it trained on some columns of `y`, let"
                " `load` keep only those.",
            ) from error

    def _built_in(self, network: Network, query: Query) -> Tensor | None:
        """None where it is to be called by its `forward`."""
        if encoding := encoding_for(network.architecture, self.dataset):
            query = encoding.query(query)
        # The fast path leaves out the nodes that are far from the items.
        if not self.plain and (
            not network.needs_all_nodes or isinstance(network.architecture, SurrogateArchitecture)
        ):
            from gnnguard_audit.networks.fast.stack import answer

            return answer(network, query, self.device)
        if encoding is None:
            return None
        graph = query.to(self.device)
        plain = EdgeListGraph(
            graph.features.to_dense(), graph.edge_index, graph.batch, graph.items, graph.edge_weight
        )
        return network.answer(ForwardPass(plain))

    def _called(self, query: Query, untyped: bool) -> Tensor:
        made = {} if query.features.requires_grad else _ARGUMENTS.setdefault(query, {})
        level, key = self.dataset.level, (self.device, untyped, self.dataset.level.item)
        if key not in made:
            # A copy, so that the entry does not keep its own key alive.
            own = (query.untyped() if untyped else query).to(self.device)
            made[key] = own, level.arguments(own)
        own, arguments = made[key]
        # Copies, because a `forward` that writes to its input would change the next model's query.
        arguments = {
            k: v.to(self.dtype if v.is_floating_point() else v.dtype, copy=True) for k, v in arguments.items()
        }
        answers = level.rows(own, call(self.module, arguments, self.dataset.head.width, own.schema)).float()
        self._answered = True
        return answers


def weights_of(module: nn.Module) -> Tensors:
    """The module's state, as separate contiguous CPU tensors."""
    state = module.state_dict()
    return {
        k: v.detach().to("cpu", copy=True).contiguous() for k, v in state.items() if isinstance(v, Tensor)
    }
