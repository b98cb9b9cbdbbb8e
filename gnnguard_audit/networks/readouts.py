"""The built-in network of each level: a stock encoder, and a readout from its embeddings to the answers."""

import torch
from torch import Tensor, nn

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.schema import NODE
from gnnguard_audit.networks.encoding import SurrogateArchitecture, encoding_for
from gnnguard_audit.networks.network import ForwardPass, Network
from gnnguard_audit.networks.operations import EdgeListGraph
from gnnguard_audit.networks.pooling import PooledNetwork
from gnnguard_audit.settings.recipe import Architecture
from gnnguard_audit.tasks.encoders import directions

SLICES, BINS = 8, 16
# By `Level.item`. The other levels have no pooling.
POOLINGS = {"graph": ("mean", "diff"), "graph pair": ("mean", "diff", "simgnn")}


def check_applies(architecture: Architecture, dataset: Dataset) -> None:
    item, graph = dataset.level.item, dataset.graph
    if architecture.pooling not in POOLINGS.get(item, ("mean",)):
        cause = f"pooling '{architecture.pooling}' does not apply to {dataset.task.name}"
        raise AuditError("architecture", cause, "Remove that key, or choose another pooling.")
    if isinstance(architecture, SurrogateArchitecture):
        return
    if item == "edge" or graph.schema.typed or "x" not in graph.attributes(NODE):
        cause = "PyG's stock models take one type of node with features `x`, and do not label edges"
        raise AuditError("architecture", cause, "Declare this model by `build`.")


def new_network(architecture: Architecture, dataset: Dataset) -> Network:
    """An untrained one, drawn from torch's global generator."""
    check_applies(architecture, dataset)
    embedding = architecture.embedding or architecture.hidden
    features, width, triples = sizes_of(architecture, dataset)
    match dataset.level.item:
        case "node":
            return NodeNetwork(architecture, features, width)
        case "embedding pair":
            return EncoderNetwork(architecture, features, embedding)
        case "node pair" if not (triples and isinstance(architecture, SurrogateArchitecture)):
            return LinkNetwork(architecture, features, embedding)
        case "node pair" | "edge":
            return EdgeNetwork(architecture, features, embedding, width)
        case "graph":
            return GraphNetwork(architecture, features, width)
    return GraphPairNetwork(architecture, features)


def sizes_of(architecture: Architecture, dataset: Dataset) -> tuple[int, int, bool]:
    """The widths of a network's inputs and answers, and whether its items have a third number."""
    graph, encoding = dataset.graph, encoding_for(architecture, dataset)
    features = encoding.width if encoding else graph.width
    return features, dataset.head.width, graph.items.shape[1] == 3


class NodeNetwork(Network):
    def answer(self, run: ForwardPass) -> Tensor:
        return run.graph.pick(run.encode(self), 0)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        return ForwardPass(EdgeListGraph(x, edge_index, edge_weight=edge_weight)).encode(self)


class LinkNetwork(Network):
    """A stock encoder, and the dot product of its embeddings as the logit."""

    def answer(self, run: ForwardPass) -> Tensor:
        nodes = run.encode(self)
        return run.graph.dots(nodes.unsqueeze(-2), nodes)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_label_index: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        graph = EdgeListGraph(x, edge_index, items=edge_label_index.T, edge_weight=edge_weight)
        return self.answer(ForwardPass(graph))[:, 0]


class EncoderNetwork(NodeNetwork):
    """Its `forward` gives the embeddings."""

    needs_all_nodes = True

    def answer(self, run: ForwardPass) -> Tensor:
        nodes = directions(run.encode(self))
        return run.graph.dots(nodes.unsqueeze(-2), nodes)


class EdgeNetwork(Network):
    """A surrogate for directed pairs: a product of the two ends' embeddings, beside a small MLP of them.

    An item's third unit is a lone node that stands for its relation, or for its edge's attributes.
    """

    def __init__(self, architecture: Architecture, features: int, embedding: int, width: int) -> None:
        super().__init__(architecture, features, embedding)
        self.roles = nn.ModuleList(nn.Linear(embedding, 2 * embedding) for _ in range(3))
        self.head = nn.Linear(2 * embedding, width)

    def answer(self, run: ForwardPass) -> Tensor:
        nodes, units = run.encode(self), range(run.graph.items.shape[-1])
        parts = [run.graph.pick(run.linear(self.roles[u], nodes), u).chunk(2, -1) for u in units]
        product, total = parts[0][0] * parts[1][0], parts[0][1] + parts[1][1]
        for factor, term in parts[2:]:
            product, total = product * (1 + factor), total + term
        return run.linear(self.head, torch.cat([product, total.relu()], -1))


class GraphNetwork(PooledNetwork):
    def __init__(self, architecture: Architecture, features: int, width: int) -> None:
        super().__init__(architecture, features)
        self.head = nn.Linear(architecture.hidden, width)

    def per_graph(self, run: ForwardPass) -> Tensor:
        return run.linear(self.head, self.pool.read(run, run.encode(self, relu=True)))

    def answer(self, run: ForwardPass) -> Tensor:
        return run.graph.pick(self.per_graph(run), 0)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        return self.per_graph(ForwardPass(EdgeListGraph(x, edge_index, batch, edge_weight=edge_weight)))


class GraphPairNetwork(PooledNetwork):
    """Two pooled embeddings, compared by a small MLP.

    With `pooling = "simgnn"` the comparison is SimGNN's (Bai et al., 2019): a neural tensor network
    on the embeddings, beside a histogram of the similarities between the two graphs' nodes.
    """

    def __init__(self, architecture: Architecture, features: int) -> None:
        super().__init__(architecture, features)
        hidden = architecture.hidden
        self.simgnn = architecture.pooling == "simgnn"
        if self.simgnn:
            self.tensor = nn.Linear(hidden, SLICES * hidden, bias=False)
            self.block = nn.Linear(2 * hidden, SLICES)
        self.compare = nn.Linear(SLICES + BINS if self.simgnn else 2 * hidden, hidden)
        self.head = nn.Linear(hidden, 1)

    def answer(self, run: ForwardPass) -> Tensor:
        if self.architecture.pooling == "mean":
            features = run.graph.contrast(run.mean_embedding(self))
        else:
            nodes = run.encode(self)
            graphs = self.pool.read(run, nodes)
            features = self._relate(run, nodes, graphs) if self.simgnn else run.graph.contrast(graphs)
        return run.linear(self.head, run.linear(self.compare, features, relu=True)).sigmoid()

    def _relate(self, run: ForwardPass, nodes: Tensor, graphs: Tensor) -> Tensor:
        # Each half of `block` reads one graph, so it is applied for each graph and not for each pair.
        first, second = run.weight(self.block.weight).chunk(2, -1)
        slices = run.linear(self.tensor, graphs).unflatten(-1, (SLICES, -1)) + second.unsqueeze(-3)
        alone = graphs @ first.mT + run.row(self.block.bias)
        relation = (run.graph.dots(slices, graphs) + run.graph.pick(alone, 0)).relu_()
        counts = run.graph.histogram(nodes.detach(), BINS)
        return torch.cat([relation, counts / counts.sum(-1, keepdim=True).clamp(min=1)], -1)

    def forward(
        self,
        x_1: Tensor,
        edge_index_1: Tensor,
        batch_1: Tensor,
        x_2: Tensor,
        edge_index_2: Tensor,
        batch_2: Tensor,
        edge_weight_1: Tensor | None = None,
        edge_weight_2: Tensor | None = None,
    ) -> Tensor:
        edge_index = torch.cat([edge_index_1, edge_index_2 + x_1.shape[0]], 1)
        batch, weights = torch.cat([2 * batch_1, 2 * batch_2 + 1]), None
        if edge_weight_1 is not None and edge_weight_2 is not None:
            weights = torch.cat([edge_weight_1, edge_weight_2])
        graph = EdgeListGraph(torch.cat([x_1, x_2]), edge_index, batch, edge_weight=weights)
        first = torch.arange(0, graph.count, 2, device=x_1.device)
        graph.items = torch.stack([first, first + 1], 1)
        return self.answer(ForwardPass(graph))[:, 0]
