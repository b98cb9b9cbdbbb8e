"""A user's modules, kept out of `sys.modules` between calls: two specs may each have a `model.py`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from gnnguard_audit.usercode.process import contained, replaced
from gnnguard_audit.usercode.reads import Reads
from gnnguard_audit.usercode.seeding import generators_for_import
from gnnguard_audit.usercode.sources import is_generated, is_local_module
from gnnguard_audit.usercode.switches import Switches, changes, switch, switches

GENERATED = ("_propagate", "_edge_updater")  # how the names of the modules that PyG writes end
_ENTERED: list[Imports] = []


class Imports:
    def __init__(
        self, roots: Iterable[Path], files: Iterable[Path], place: Callable[[Path], Path] = Path
    ) -> None:
        self.place = place  # where a file is imported from
        self.roots = [str(place(root)) for root in roots]
        self.names = {file.parent.name if file.stem == "__init__" else file.stem for file in files}
        self.modules: dict[str, ModuleType] = {}
        self.generated: dict[str, ModuleType] = {}  # PyG's code for the user's own layers
        self.scripts: set[Path] = set()  # those that have been run
        self.reads: Reads = {}
        self.switched: Switches = {}  # what the scripts set, which holds whenever their code runs

    @contextmanager
    def entered(self) -> Iterator[None]:
        if _ENTERED[-1:] == [self]:
            yield
            return
        mine = self.names | {name.partition(".")[0] for name in self.modules}
        beginnings = tuple(mine)  # a quick test first, since there are thousands of modules
        hidden = {
            name: sys.modules.pop(name)
            for name in [n for n in list(sys.modules) if n.startswith(beginnings) or n.endswith(GENERATED)]
            if (name.partition(".")[0] in mine and name != "__main__" and is_local_module(sys.modules[name]))
            or _of_users_layer(name)
        }
        before, path = set(sys.modules), sys.path[:]
        sys.modules.update(self.modules | self.generated)
        sys.path[:] = [*self.roots, *path]
        _ENTERED.append(self)
        try:
            # Bytecode is trusted by its second and its size, so it could outlive a quick edit.
            with contained(), replaced(sys, "dont_write_bytecode", True):
                switch(self.switched)
                yield
        finally:
            _ENTERED.pop()
            self.roots = [str(entry) for entry in sys.path if entry in self.roots or entry not in path]
            new = [(name, sys.modules[name]) for name in set(sys.modules) - before]
            # All are told apart before any is removed: a bare folder's path is found through its parent.
            self.modules |= {name: module for name, module in new if is_local_module(module)}
            self.generated |= {name: module for name, module in new if _of_users_layer(name)}
            for name in (self.modules | self.generated).keys() - before:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
            sys.path[:] = path

    def script(self, path: Path, version: str) -> ModuleType:
        """The file's module, run if it has not been. Call it while entered."""
        # A file named like a library must not replace it.
        for name in (path.stem, f"{path.stem}_{version[:12]}"):
            if name not in sys.modules:
                break
            if getattr(sys.modules[name], "__file__", None) == str(path):
                return sys.modules[name]
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        before = switches()
        try:
            with generators_for_import():
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        self.switched |= changes(before, switches())
        return module


def _of_users_layer(name: str) -> bool:
    return (
        name.endswith(GENERATED)
        and not name.startswith("torch_geometric.")
        and is_generated(vars(sys.modules[name]))
    )
