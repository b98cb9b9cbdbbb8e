"""What the benchmark commands share: their flags, their saved parts and their tables."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import joblib

from benchmarks.datasets import RESULTS
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.settings.runtime import Runtime


def parser(description: str | None, seed: int) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--device", default="cpu")
    flags.add_argument("--processes", type=int, default=joblib.cpu_count())
    flags.add_argument("--seed", type=int, default=seed, help="nothing was tuned on the default")
    flags.add_argument("--only", nargs="+", default=[], metavar="WORD", help="the parts whose names hold one")
    flags.add_argument("--tables", action="store_true", help="print what is finished, and run nothing")
    return flags


def runtime(device: str) -> Runtime:
    """One worker, since the benchmarks run their parts side by side."""
    return Runtime(cache=RESULTS / "cache", workers=1, device=device)


def run_parts(parts: dict[str, Callable[[], Any]], flags: argparse.Namespace) -> dict[str, Any]:
    """Each part's result. One that an earlier run finished is read from its file."""
    files = {name: RESULTS / f"seed-{flags.seed}" / f"{name.replace(' ', '_')}.json" for name in parts}
    wanted = [name for name in parts if not flags.only or any(word in name for word in flags.only)]
    todo = [] if flags.tables else [name for name in wanted if not files[name].exists()]
    jobs = (joblib.delayed(_run)(name, parts[name], files[name]) for name in todo)
    joblib.Parallel(flags.processes, batch_size=1)(jobs)
    return {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}


def _run(name: str, part: Callable[[], Any], file: Any) -> None:
    with reproducible():
        result = part()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.with_suffix(".partial").write_text(json.dumps(result))
    file.with_suffix(".partial").replace(file)
    print(f"finished {name}", flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)

    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)


def share(outcomes: Iterable[Any]) -> str:
    values = [bool(outcome) for outcome in outcomes]
    if not values:
        return "-"
    rate = sum(values) / len(values)
    return f"{rate:.{1 if rate < 0.1 else 0}%} ({sum(values):,}/{len(values):,})"
