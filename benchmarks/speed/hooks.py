"""What each private hook and compiled loop saves: a cold ownership audit without it, beside one with all."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from unittest import mock

from benchmarks.speed.audits import audit_and_student
from benchmarks.speed.compiling import warm_up
from benchmarks.speed.data import load
from benchmarks.speed.timing import Row, apart, cold_pool, now
from gnnguard_audit.networks.fast.compiled import attention, linear, products
from gnnguard_audit.networks.fast.sparse import SparseGraph
from gnnguard_audit.networks.operations import GraphOperations
from gnnguard_audit.surrogates import trainer

PAIRS = {name: getattr(GraphOperations, name) for name in ("dots", "contrast", "histogram", "agreement")}


@contextmanager
def _without_edge_loops() -> Iterator[None]:
    with mock.patch.object(products, "LARGEST", 0), mock.patch.object(attention, "LARGEST", 0):
        yield


SWITCHES: dict[str, AbstractContextManager[Any]] = {
    "nothing": nullcontext(),
    "the recorded epoch": mock.patch.object(trainer, "RECORDED_EPOCHS", 10**9),
    "the compiled linear layer": mock.patch.object(linear, "LARGEST", 0),
    "the compiled loops over edges": _without_edge_loops(),
    "the compiled loops over pairs": mock.patch.multiple(SparseGraph, **PAIRS),
}


def _audits(device: str, task: str, name: str, seed: int) -> Row:
    dataset, found = load(task, name), {}
    warm_up(dataset, device)
    for off, switch in SWITCHES.items():
        if "pairs" in off and dataset.level.arity == 1:
            continue
        with switch, cold_pool(dataset, device) as pool:
            audit, student = audit_and_student(pool, seed)
            began = now(device)
            audit.judge(student)
            found[off] = now(device) - began
    return found


def weighed(device: str, task: str, name: str, seed: int) -> list[Row]:
    found = apart(_audits, device, task, name, seed)
    return [
        {
            "work": f"Ownership, {task}, without {off}",
            "product": found[off],
            "note": f"{found['nothing']:.1f} s with it, which saves {1 - found['nothing'] / found[off]:.0%}",
        }
        for off in list(SWITCHES)[1:]
        if off in found
    ]
