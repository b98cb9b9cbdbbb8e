"""Reading PyTorch files: as data alone, or with their code where the spec trusts them."""

import pickle
import warnings
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import safetensors.torch
import torch
from torch import nn

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.files import read_inert, reading
from gnnguard_audit.models.formats import Format
from gnnguard_audit.usercode.files import FileCode

Main = Path | Callable[[str], Any] | None  # a file, or what gives its classes by name
TRUST = (
    "Ask for an ONNX file or a state dict. If you trust its author with your machine, add `trust = true`"
    " beside `file`."
)


class _Skipped:
    """Stands in for a checkpoint's notes, so that not even their harmless classes are called."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _Table:
    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


# What training scripts keep beside the weights: arguments, paths, dates, versions and NumPy metrics.
_NOTES = (
    *("argparse.Namespace", "types.SimpleNamespace", "datetime.datetime", "datetime.timedelta"),
    *(f"pathlib.{local}{kind}Path" for local in ("", "_local.") for kind in ("Posix", "Windows")),
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"numpy.{core}.numeric._frombuffer" for core in ("core", "_core")),
    *("numpy.dtype", "numpy.ndarray", "torch.torch_version.TorchVersion"),
    *("datetime.date", "datetime.timezone", "builtins.range"),
)
_TABLES = (
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)
_STAND_INS = [*((_Skipped, name) for name in _NOTES), *((_Table, name) for name in _TABLES)]


def read_pytorch(path: Path, kind: Format, trust: bool, folder: Path, script: Main = None) -> Any:
    """A module, or whatever holds the weights. `script` defines the classes saved from `__main__`."""
    if kind == "safetensors":
        with reading(path, "safetensors"):
            return safetensors.torch.load(path.read_bytes())
    if trust:
        remedy = "Check that it is whole, and that the file which defines its classes lies beside the spec."
        with reading(path, f"a {kind} file", remedy), warnings.catch_warnings(action="ignore"):
            return _run(path, kind, folder, script)
    if kind != "PyTorch":
        raise AuditError(path, f"{kind} files can run their author's code, so it was not opened", TRUST)
    return read_inert(path, _STAND_INS, TRUST)


def _run(path: Path, kind: Format, folder: Path, script: Main) -> Any:
    with path.open("rb") as file, ExitStack() as imports:
        if kind == "TorchScript":
            return torch.jit.load(file, map_location="cpu")
        if kind == "exported program":
            return _callable_by_name(torch.export.load(file))
        homes = [folder.resolve(), path.resolve().parent]

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                if module == "__main__" and callable(script):
                    return script(name)
                # The user's own classes are imported as the spec's code is: apart from any other spec's.
                local = [home / f"{module.replace('.', '/')}.py" for home in homes]
                for source in [script] if module == "__main__" else local:
                    if isinstance(source, Path) and source.is_file():
                        return imports.enter_context(FileCode.load(f"{source}:{name}", homes[0]).active())
                return super().find_class(module, name)

        finder = SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
        return torch.load(file, map_location="cpu", weights_only=False, pickle_module=finder)


def _callable_by_name(program: Any) -> nn.Module:
    """An exported program takes each argument only as its example was given: by position, or by name."""
    module, named = program.module(), program.call_spec.in_spec.child(1).context

    def rearranged(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        positional = [value for name, value in kwargs.items() if name not in named]
        return (*args, *positional), {name: kwargs[name] for name in named}

    module.register_forward_pre_hook(rearranged, prepend=True, with_kwargs=True)
    return module
