"""A training script, run unchanged as `python script.py args` would run it."""

import functools
import importlib
import io
import logging
import math
import os
import re
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    ExitStack,
    chdir,
    contextmanager,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FrameType, ModuleType
from typing import IO, Any, Self

from torch.optim.optimizer import register_optimizer_step_post_hook

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.settings.arguments import SEED, with_placeholder, without_long_numbers
from gnnguard_audit.usercode import landlock
from gnnguard_audit.usercode.base import Code, place_in, remedy_for
from gnnguard_audit.usercode.confinement import real_text, view_of
from gnnguard_audit.usercode.imports import Imports
from gnnguard_audit.usercode.network import disconnected, trackers_off
from gnnguard_audit.usercode.process import replaced
from gnnguard_audit.usercode.sources import (
    SETTINGS,
    content_hash,
    files_under,
    local_sources,
    named_settings,
    read,
    text_of,
    version_of,
)
from gnnguard_audit.usercode.stalls import Stalled, Watchdog
from gnnguard_audit.usercode.threads import in_thread

LAST_LINES, WIDEST = 8, 200
# PyG's code for the script's own layers is the same for the same source, and slow to make.
_GENERATED: dict[str, dict[str, ModuleType]] = {}


@dataclass(frozen=True)
class ScriptCode(Code):
    """Neither its hash nor its `args` hold the owner's seed: 32 bits are soon found from a hash."""

    path: Path = field(compare=False)
    args: tuple[str, ...] = field(compare=False)  # as a report may show them
    arguments: tuple[str, ...] = field(compare=False, repr=False)  # as it is given them
    secret: int | None = field(compare=False, repr=False)
    version: str = field(compare=False)
    max_seconds: float | None = field(compare=False)

    @staticmethod
    def load(
        name: str,
        folder: Path,
        args: Sequence[str] = (),
        secret: int | None = None,
        depends: Sequence[str] = (),
        max_seconds: float | None = None,
    ) -> ScriptCode:
        folder = folder.resolve()
        path, args = (folder / name).resolve(), with_placeholder(args, secret)
        if secret is None and any(SEED in argument for argument in args):
            remedy = "Declare it as `seed` under [target], or in the secrets file."
            raise AuditError(name, f"`args` holds {SEED}, and the target has no seed", remedy)
        sources = local_sources([path], [path.parent, folder])
        given = (folder / argument.rpartition("=")[2] for argument in args if argument.endswith(SETTINGS))
        others = [
            *filter(os.path.isfile, given),
            *(p for each in depends for p in files_under(folder / each)),
        ]
        files = tuple(sorted({*sources, *named_settings(sources, folder), *map(Path.resolve, others)}))
        version = version_of(files)
        shown = tuple(without_long_numbers(argument, args) for argument in args)
        arguments = tuple(argument.replace(SEED, str(secret)) for argument in args)
        identity = digest(sorted((file.name, _public_hash(file, secret)) for file in files), path.name, shown)
        return ScriptCode(identity, name, files, folder, path, shown, arguments, secret, version, max_seconds)

    def moved(self, place: Callable[[Path], Path]) -> Self:
        files = tuple(map(place, self.files))
        return replace(self, files=files, folder=place(self.folder), path=place(self.path))

    def anew(self) -> nullcontext[None]:
        return nullcontext()

    @contextmanager
    def active(self) -> Iterator[Callable[[], Any]]:
        """Gives the function that runs it, once. Until this ends, the script is `__main__`."""
        self.check_version(self.version)
        importlib.invalidate_caches()
        imports = Imports([self.path.parent, self.folder], self.files, view_of)
        imports.generated = _GENERATED.setdefault(self.digest, {})
        main = ModuleType("__main__")
        main.__file__ = str(view_of(self.path))
        with ExitStack() as stack:
            stack.enter_context(chdir(view_of(self.folder)))
            stack.enter_context(imports.entered())
            stack.enter_context(_unattended())
            stack.enter_context(trackers_off(self.files))
            stack.enter_context(replaced(sys, "argv", [main.__file__, *self.arguments]))
            stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
            sys.modules["__main__"] = main
            yield functools.partial(self._run, main)

    def _run(self, main: ModuleType) -> None:
        """In a further thread, so that this one can tidy up after a script that hangs."""
        watchdog, frames = Watchdog(self.max_seconds), list[tuple[FrameType, int]]()
        idents: list[int] = []

        def execute() -> None:
            idents.append(threading.get_ident())
            landlock.connect_nowhere()
            exec(compile(read(self.path), str(main.__file__), "exec", dont_inherit=True), vars(main))

        def check() -> None:
            try:
                watchdog.check()
            except Stalled:
                running = [frame for ident, frame in sys._current_frames().items() if ident in idents]
                frames.extend(reversed([step for frame in running for step in traceback.walk_stack(frame)]))
                raise

        # Only Landlock could keep a thread that is left behind from the user's files.
        patience = 1 if landlock.version() else math.inf
        with disconnected() as refused, register_optimizer_step_post_hook(watchdog.step):
            try:
                in_thread(execute, check=check, patience=patience).result()
            except Stalled as error:
                remedy = "If it needs that long, set `max_seconds` under [target] to the time of a whole run."
                raise self._failure(str(error), frames, remedy) from None
            except (Exception, SystemExit) as error:
                if not isinstance(error, SystemExit) or error.code not in (None, 0):
                    cause, remedy = _explained(error, bool(refused))
                    raise self._failure(
                        cause, list(traceback.walk_tb(error.__traceback__)), remedy
                    ) from error

    def _failure(self, cause: str, frames: Sequence[tuple[FrameType, int]], remedy: str) -> AuditError:
        lines = "".join(f"\n    {line[:WIDEST]}" for line in _last_lines())
        parts = f"{cause}{place_in(frames)}", f"{remedy} {f'Its last lines:{lines}' if lines else ''}"
        seeds = [*self.arguments, str(self.secret)]
        return AuditError(self, *(without_long_numbers(real_text(part), seeds).strip() for part in parts))


def _public_hash(file: Path, secret: int | None) -> str:
    """The seed may stand in the script, or in its settings."""
    text = text_of(file)
    return digest(with_placeholder([text], secret)) if text else content_hash(file)


def _explained(error: BaseException, refused: bool) -> tuple[str, str]:
    again = "It has to run as it is from the spec's folder, with these `args`."
    if refused:
        remedy = "Run it once yourself, so that all it downloads is on disk."
        return f"it wants a download or a server, and an audit gives it no network: {describe(error)}", remedy
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return (
            "it asks for input",
            "Nobody can answer hundreds of runs. Give it `args` that make it ask nothing.",
        )
    if isinstance(error, SystemExit):
        return f"it exited with {error.code!r}", again
    return f"it raised {describe(error)}", remedy_for(error, again)


@functools.cache
def _output(process: int) -> IO[str]:
    """A real file, as scripts expect. A library's log keeps it from one run to the next."""
    return tempfile.TemporaryFile("a+", buffering=1, encoding="utf-8", errors="replace")


def _last_lines() -> list[str]:
    (output := _output(os.getpid())).flush()
    size = os.fstat(output.fileno()).st_size
    text = os.pread(output.fileno(), 1 << 14, max(0, size - (1 << 14))).decode(errors="replace")
    # A progress bar draws itself again after each carriage return.
    lines = (line.rstrip().rpartition("\r")[2] for line in re.sub(r"\x1b\[[\d;?]*\w", "", text).split("\n"))
    return [line for line in lines if line.strip()][-LAST_LINES:]


@contextmanager
def _unattended() -> Iterator[None]:
    """With no terminal, no windows and none of pytest's warning filters."""
    if _output(os.getpid()).closed:
        _output.cache_clear()
    (output := _output(os.getpid())).seek(0)
    output.truncate()
    os.environ["MPLBACKEND"] = "agg"
    with suppress(KeyError):
        sys.modules["matplotlib"].use("agg")
    warnings.resetwarnings()
    warnings.simplefilter("ignore")
    logging.root.handlers = []
    with (
        redirect_stdout(output),
        redirect_stderr(output),
        replaced(sys, "stdin", io.StringIO()),
        replaced(os, "_exit", _exit_of(os.getpid(), os._exit)),
    ):
        yield


def _exit_of(process: int, real: Callable[[int], Any]) -> Callable[[int], Any]:
    return lambda status: sys.exit(status) if os.getpid() == process else real(status)
