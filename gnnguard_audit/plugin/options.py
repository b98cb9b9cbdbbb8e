"""The flags, and their ini keys."""

from pathlib import Path

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.settings.evidence import FOLDER
from gnnguard_audit.settings.runtime import Runtime

REPORTS = Path("reports")
_OPTIONS = {
    "reports": ("DIR", f"where reports are written (default: {REPORTS})"),
    "cache": ("DIR", f"where trained reference models are kept (default: {Runtime.cache})"),
    "evidence": ("DIR", f"where confidential bundles are kept, or `none` (default: {FOLDER})"),
    "key": ("FILE", "the private key that signs the reports (default: they are not signed)"),
    "workers": ("N", "processes that train them (default: the usable cores)"),
    "device": ("DEVICE", "the torch device, such as cuda (default: cpu)"),
    "scheduler": ("ADDRESS", "a Dask scheduler to train them on"),
}

FLAGS = {f"--gnnguard-{name}" for name in _OPTIONS}


def add(parser: pytest.Parser) -> None:
    group = parser.getgroup("gnnguard", "audits of graph neural networks")
    for name, (metavar, text) in _OPTIONS.items():
        group.addoption(f"--gnnguard-{name}", metavar=metavar, help=text)
        parser.addini(f"gnnguard_{name}", text, default=None)


def check(config: pytest.Config) -> None:
    """An empty value comes from a variable that is not set, and must not pass for the default."""
    for name in _OPTIONS:
        flag, key = config.getoption(f"gnnguard_{name}"), config.getini(f"gnnguard_{name}")
        if (flag, key) != (None, None) and not _value(config, name):
            where = f"gnnguard_{name}" if flag is None else f"--gnnguard-{name}"
            raise pytest.UsageError(f"{where} is empty. Give it a value, or leave it out.")


def reports_folder(config: pytest.Config) -> Path:
    return _folder(config, "reports", REPORTS)


def evidence_folder(config: pytest.Config) -> Path | None:
    return None if _value(config, "evidence").lower() == "none" else _confidential(config, "evidence", FOLDER)


def key_file(config: pytest.Config) -> Path | None:
    return _confidential(config, "key", Path()) if _value(config, "key") else None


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
    values = (config.getoption(f"gnnguard_{name}"), config.getini(f"gnnguard_{name}"), "")
    return str(next(value for value in values if value is not None)).strip()


def _confidential(config: pytest.Config, name: str, default: Path) -> Path:
    """People zip the reports' folder and mail it, unless that folder is the project itself."""
    path, reports = _folder(config, name, default), reports_folder(config)
    if path.is_relative_to(reports) and not config.invocation_params.dir.resolve().is_relative_to(reports):
        cause = "it is confidential, and lies among the reports, which are for handing on"
        raise AuditError(path, cause, f"Name a place outside {reports} with --gnnguard-{name}.")
    return path


def _folder(config: pytest.Config, name: str, default: Path) -> Path:
    """A path in an ini file is relative to that file; any other, to where pytest was started."""
    value, base = _value(config, name), config.invocation_params.dir
    if value and config.inipath and not config.getoption(f"gnnguard_{name}"):
        base = config.inipath.parent
    return (base / Path(value or default).expanduser()).resolve()
