"""The flags, and their ini keys."""

from pathlib import Path

import pytest

from gnnguard_audit.settings.runtime import Runtime

REPORTS = Path("reports")
_OPTIONS = {
    "reports": ("DIR", f"where reports are written (default: {REPORTS})"),
    "cache": ("DIR", f"where trained reference models are kept (default: {Runtime.cache})"),
    "workers": ("N", "processes that train them (default: the usable cores)"),
    "device": ("DEVICE", "the torch device, such as cuda (default: cpu)"),
    "scheduler": ("ADDRESS", "a Dask scheduler to train them on"),
}


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("gnnguard", "audits of graph neural networks")
    for name, (metavar, text) in _OPTIONS.items():
        group.addoption(f"--gnnguard-{name}", metavar=metavar, help=text)
        parser.addini(f"gnnguard_{name}", text)


def reports_folder(config: pytest.Config) -> Path:
    return _folder(config, "reports", REPORTS)


def runtime(config: pytest.Config) -> Runtime:
    workers = _value(config, "workers")
    if workers and not (workers.isdecimal() and int(workers) > 0):
        raise pytest.UsageError(f"--gnnguard-workers is {workers!r}. Give a whole number, 1 or more.")
    return Runtime(
        cache=_folder(config, "cache", Runtime.cache),
        workers=int(workers) if workers else None,
        device=_value(config, "device").lower() or Runtime.device,
        scheduler=_value(config, "scheduler") or None,
    )


def _value(config: pytest.Config, name: str) -> str:
    key = f"gnnguard_{name}"
    return str(config.getoption(key) or config.getini(key)).strip()


def _folder(config: pytest.Config, name: str, default: Path) -> Path:
    """A path in an ini file is relative to that file; any other, to where pytest was started."""
    value, base = _value(config, name), config.invocation_params.dir
    if value and config.inipath and not config.getoption(f"gnnguard_{name}"):
        base = config.inipath.parent
    return (base / Path(value or default).expanduser()).resolve()
