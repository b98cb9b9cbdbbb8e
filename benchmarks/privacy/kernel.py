"""The tangent kernel on Cora, against a backward pass for each node in plain PyG."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.privacy import plain
from benchmarks.privacy.common import AUTHORS, Row, graph, saved, show, split
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.privacy.alignment import SAMPLE
from gnnguard_audit.privacy.kernel import tangent_kernel

REPEATS = 3


def _fastest(compute: Callable[[], Tensor]) -> tuple[Tensor, float]:
    seconds = []
    for _ in range(REPEATS):
        began, kernel = time.process_time(), compute()
        seconds.append(time.process_time() - began)
    return kernel, min(seconds)


def measure() -> list[Row]:
    dataset = split(graph("Cora"), 0)
    data, nodes = dataset.source, torch.arange(SAMPLE) * 10
    with reproducible():
        module = plain.fit(AUTHORS.blueprint, AUTHORS.train, data, data.train_mask, 0)
        expected, loop = _fastest(lambda: plain.tangent_kernel(module, data, nodes))
        models = {
            "PyG module, as an owner's": ModuleModel(module, dataset),
            "built-in": Checkpoint(AUTHORS.blueprint, module.state_dict()).load(dataset),
        }
        rows = []
        for name, model in models.items():
            kernel, seconds = _fastest(
                lambda m=model: tangent_kernel(m, dataset.graph.asking(nodes[:, None]))
            )
            rows.append(
                {
                    "Model": name,
                    "Loop, CPU s": f"{loop:.2f}",
                    "Product, CPU s": f"{seconds:.2f}",
                    "Ratio": f"{loop / seconds:.1f}",
                    "Largest difference, relative": f"{(kernel - expected).abs().max() / expected.max():.0e}",
                }
            )
    return rows


def main() -> None:
    show(f"Tangent kernel of {SAMPLE} nodes", [saved("kernel", measure)])
