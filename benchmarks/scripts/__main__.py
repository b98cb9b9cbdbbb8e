"""Twelve training scripts, each audited through pytest as it is, at the default settings. Then the time of a
twin by a script against the same twin by functions."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from typing import Any

from benchmarks.datasets import RESULTS
from benchmarks.harness import parser, run_parts, table
from benchmarks.scripts.projects import PROJECTS
from benchmarks.scripts.twin_time import twin_times


def audited(name: str, seed: int) -> dict[str, Any]:
    folder = RESULTS / "scripts" / name
    shutil.rmtree(folder, ignore_errors=True)
    spec, began = PROJECTS[name].prepare(folder, seed), time.perf_counter()
    command = [sys.executable, "-m", "pytest", spec.name, "--gnnguard-workers=1", f"--rootdir={folder}"]
    with (folder / "pytest.log").open("w") as log:
        subprocess.run(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT, check=False)
    report = json.loads((folder / "reports/case/report.json").read_text())
    return {
        "lines": len(spec.read_text().splitlines()),
        "verdicts": [finding["verdict"] for finding in report["ownership"]],
        "privacy": {check["name"]: check["passed"] for check in report["privacy_checks"]},
        "seconds": time.perf_counter() - began,
    }


def main() -> None:
    flags = parser(__doc__, seed=3862049371).parse_args()
    parts = {f"scripts {name}": partial(audited, name, flags.seed) for name in PROJECTS}
    results = run_parts({**parts, "scripts twin time": partial(twin_times, flags.seed)}, flags)
    times = results.pop("scripts twin time", None)
    rows = (
        [
            name.removeprefix("scripts "),
            found["lines"],
            *found["verdicts"],
            ", ".join(check for check, passed in found["privacy"].items() if passed),
            round(found["seconds"]),
        ]
        for name, found in results.items()
    )
    print(
        table(
            ["Script", "Spec's lines", "Copy", "Student", "Rerun", "Privacy checks passed", "Seconds"], rows
        )
    )
    if times:
        print(table(["Epochs", "By script, s", "By functions, s", "Ratio"], times))


if __name__ == "__main__":
    main()
