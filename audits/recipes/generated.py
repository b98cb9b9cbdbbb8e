"""A graph like a citation network, made on the spot."""

from gnnguard_audit.data.generated import node_graph


def load():
    return node_graph(800)
