"""An audit in which plain PyG really trains and runs every model. It checks the scaling from samples."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from unittest import mock

import torch
from torch import Tensor

from benchmarks.speed.descent import train_one_by_one
from benchmarks.speed.stock import one_by_one, stock_answer
from gnnguard_audit.core.query import Query
from gnnguard_audit.networks.fast import stack
from gnnguard_audit.networks.network import Network
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.surrogates import fit


@contextmanager
def plain_pyg() -> Iterator[None]:
    """Within it, jobs in this process use nothing of `networks/fast/` but the dense readouts."""
    stacked = Ensemble.__call__

    def asked(network: Network, query: Query, device: torch.device) -> Tensor:
        return stock_answer(network, query.to(device))

    @cache
    def looped(ensemble: Ensemble) -> Callable[[Fingerprint], Tensor]:
        return one_by_one([model.load(ensemble.dataset, ensemble.device).module for model in ensemble.models])

    def on_fingerprint(ensemble: Ensemble, fingerprint: Fingerprint) -> Tensor:
        if fingerprint.in_place:  # each model is then asked as usual
            return stacked(ensemble, fingerprint)
        return ensemble.dataset.head.logits(looped(ensemble)(fingerprint), "logits")

    with (
        mock.patch.object(fit, "train_stack", train_one_by_one),
        mock.patch.object(stack, "answer", asked),
        mock.patch.object(Ensemble, "__call__", on_fingerprint),
    ):
        yield
