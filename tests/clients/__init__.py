"""Tiny projects, written as users of PyG write them, for the tests to run through the product."""

from . import edges, encoders, links, molecules, nodes, typed
from .base import Client

CLIENTS: dict[str, Client] = {
    name: client
    for theme in (molecules, nodes, typed, links, edges, encoders)
    for name, client in theme.CLIENTS.items()
}
