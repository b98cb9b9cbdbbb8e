"""A user's folder, and pytest run in it.

Pytester would drop from `sys.modules` whatever a run had imported, and torch does not survive that.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

TINY = "\n[ownership]\nalpha = 0.1\npirates = 8\nindependents = 8\nsteps = 2\n"
# The check for unraisable exceptions would collect the garbage of the whole outer run, five times.
PLUGINS = ("-p", "no:hypothesispytest", "-p", "no:unraisableexception", "-p", "tests.fixed_seed")
ARGUMENTS = ("--gnnguard-workers=1", "-rA", "--import-mode=importlib", *PLUGINS)
SECRET_SEED = ("-p", "no:tests.fixed_seed")  # an audit with no seed then draws one, as a user's does
ROOT = Path(__file__).parents[1]


@dataclass
class Ran:
    status: int
    output: str

    def outcomes(self):
        """Of each test, by the last part of its name."""
        lines = (line.split() for line in self.output.splitlines() if line.startswith(("PASSED", "FAILED")))
        return {words[1].partition("::")[2]: words[0].lower() for words in lines}


def run_pytest(folder, *arguments):
    output = io.StringIO()
    with contextlib.chdir(folder), contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        status = pytest.main([*ARGUMENTS, "--capture=sys", *map(str, arguments)])
    return Ran(status, output.getvalue())


def run_python(folder, *arguments):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True, timeout=900)
    return Ran(done.returncode, done.stdout + done.stderr)


def report_of(folder, name):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(Path(folder, "reports", name, "report.json").read_text(), parse_constant=refuse)


def verdicts_of(folder, name):
    return {entry["suspect"]: entry["verdict"] for entry in report_of(folder, name)["ownership"]}
