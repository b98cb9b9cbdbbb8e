"""From node embeddings to one embedding a graph."""

from torch import Tensor, nn

from gnnguard_audit.networks.network import ForwardPass, Network
from gnnguard_audit.settings.recipe import Architecture

CLUSTERS = 4


class MeanPool(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()

    def read(self, run: ForwardPass, h: Tensor) -> Tensor:
        return run.graph.pool(h)


class DiffPool(MeanPool):
    """One level of DiffPool (Ying et al., 2018), without its auxiliary losses.

    A convolution assigns the nodes softly to clusters; another runs on the graph of clusters.
    """

    def __init__(self, hidden: int) -> None:
        super().__init__(hidden)
        self.assign = nn.Linear(hidden, CLUSTERS)
        self.neighbours = nn.Linear(hidden, hidden)
        self.root = nn.Linear(hidden, hidden, bias=False)

    def read(self, run: ForwardPass, h: Tensor) -> Tensor:
        graph = run.graph
        scores = graph.propagate(run.linear(self.assign, h), "gcn")
        shares = scores.mT.softmax(-2).mT.contiguous()  # faster along the longer axis
        clusters = graph.pool_clusters(shares, h) * CLUSTERS
        links = graph.pool_clusters(shares, graph.propagate(shares, "sum"))
        mixed = (links / (links.sum(-1, keepdim=True) + 1e-3)) @ clusters
        out = run.linear(self.neighbours, mixed.flatten(-3, -2))
        out = run.linear(self.root, clusters.flatten(-3, -2), out, relu=True)
        return out.unflatten(-2, (-1, CLUSTERS)).sum(-2) / CLUSTERS


class AttentionPool(MeanPool):
    """SimGNN's: each node weighted by its agreement with a context made from the graph's mean."""

    def __init__(self, hidden: int) -> None:
        super().__init__(hidden)
        self.context = nn.Linear(hidden, hidden, bias=False)

    def read(self, run: ForwardPass, h: Tensor) -> Tensor:
        context = run.linear(self.context, run.graph.pool(h)).tanh()
        return run.graph.pool_clusters(run.graph.agreement(h, context).sigmoid(), h).squeeze(-2)


POOLS = {"mean": MeanPool, "diff": DiffPool, "simgnn": AttentionPool}


class PooledNetwork(Network):
    def __init__(self, architecture: Architecture, features: int) -> None:
        super().__init__(architecture, features, None)
        self.pool = POOLS[architecture.pooling](architecture.hidden)
