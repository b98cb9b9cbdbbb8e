"""Sends the file functions of Python, NumPy, torch and safetensors to a run's private view.

This is what lets an ordinary save succeed at any path. It guards nothing: the operating system does that.
"""

import _io
import builtins
import errno
import functools
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from gnnguard_audit.usercode.journal import WRITES, Act, Journal, opening
from gnnguard_audit.usercode.process import replaced
from gnnguard_audit.usercode.scratch import Scratch
from gnnguard_audit.usercode.sources import is_installed

DEVICES = ("/dev/", "/proc/")
Parameter = tuple[int, str, Act]  # a path's place among the arguments, its keyword, and what is done to it


def _first(keyword: str, act: Act) -> tuple[Parameter, ...]:
    return ((0, keyword, act),)


_MOVE = ((0, "src", Act.MOVE_AWAY), (1, "dst", Act.REPLACE))
_FUNCTIONS: tuple[tuple[tuple[Any, ...], str, tuple[Parameter, ...]], ...] = (
    ((builtins, io), "open", _first("file", Act.OPEN)),
    ((os,), "open", _first("path", Act.OPEN)),
    ((_io,), "open_code", _first("path", Act.READ)),  # by which Python imports a module
    ((os,), "stat lstat access chdir listxattr getxattr", _first("path", Act.LOOK)),
    ((os,), "listdir scandir", _first("path", Act.LIST)),
    ((os,), "mkdir", _first("path", Act.MAKE_FOLDER)),
    ((os,), "remove unlink rmdir", _first("path", Act.REMOVE)),
    ((os,), "chmod chown utime setxattr", _first("path", Act.APPEND)),
    ((os,), "truncate", _first("path", Act.EDIT)),
    ((os,), "rename replace", _MOVE),
    ((os,), "link", ((0, "src", Act.EDIT), _MOVE[1])),
    ((os,), "symlink", _MOVE[1:]),
    ((shutil,), "rmtree", _first("path", Act.REMOVE)),
    # These open their files in compiled code, or with an `open` that they took at their import.
    ((np,), "savetxt", _first("fname", Act.REPLACE)),
    ((np,), "loadtxt genfromtxt", _first("fname", Act.READ)),
    ((torch, torch.serialization), "save", ((1, "f", Act.REPLACE),)),
    ((torch, torch.serialization, torch.jit), "load", _first("f", Act.READ)),
    ((torch.jit,), "save", ((1, "f", Act.REPLACE),)),
    ((safetensors.torch, safetensors.numpy), "serialize_file", ((1, "filename", Act.REPLACE),)),
    ((safetensors, safetensors.torch, safetensors.numpy), "safe_open", _first("filename", Act.READ)),
)
# They act on a link itself, and not on what it leads to.
_ON_LINKS = {"lstat", "mkdir", "remove", "unlink", "rmdir", "rename", "replace", "symlink", "rmtree"}
# What these ask about files is their own business: whether a copy is onto itself, or what is installed.
_INCIDENTAL = (
    "shutil",
    "importlib",
    "pkgutil",
    "inspect",
    "linecache",
    "contextlib",
    "gnnguard_audit.usercode",
)
_PASSING_ON = ("genericpath", "os", "pathlib")


@dataclass(frozen=True)
class _Run:
    scratch: Scratch
    journal: Journal
    private: Path  # all under it may be written
    bystanders: frozenset[threading.Thread]  # such as a Dask worker's own

    def place(self, given: Any, act: Act, on_link: bool) -> Any:
        """The path to use in place of the one that is given."""
        folder, name = os.path.split(spelled := os.path.join(os.getcwd(), os.fsdecode(given)))
        on_link = on_link and name not in ("", ".", "..")
        meant = Path(os.path.realpath(folder), name) if on_link else Path(os.path.realpath(spelled))
        real = self.scratch.real(meant)
        if real.is_relative_to(self.private) or is_device(str(real)):
            return given
        found = self.scratch.find_whole(real) if act == Act.LIST else self.scratch.find(real)
        # A call that is bound to fail needs no copy of a folder.
        if act in WRITES and not (act == Act.MAKE_FOLDER and os.path.lexists(found)):
            found = self.scratch.take(real, content=act not in (Act.REPLACE, Act.REMOVE))
            if act in (Act.MOVE_AWAY, Act.REMOVE):
                self.scratch.forget(real)
        return given if found == meant else os.fsencode(found) if isinstance(given, bytes) else str(found)


_RUNS: list[_Run] = []


def is_device(path: str) -> bool:
    return path.startswith(DEVICES) and not path.startswith("/dev/shm/")


@contextmanager
def redirected(scratch: Scratch, journal: Journal, private: Path) -> Iterator[None]:
    """For the threads that start from now on."""
    with ExitStack() as stack:
        for modules, names, parameters in _FUNCTIONS:
            for module, name in ((m, n) for m in modules for n in names.split() if hasattr(m, n)):
                stack.enter_context(replaced(module, name, _Redirected(module, name, parameters)))
        _RUNS.append(_Run(scratch, journal, private, frozenset(threading.enumerate())))
        stack.callback(_RUNS.pop)
        yield


class _Redirected:
    """A module that is imported during one run may keep this for the next, so it looks the run up. It is
    no function, since a class that keeps a function would pass itself as the first argument."""

    def __init__(self, module: Any, name: str, parameters: tuple[Parameter, ...]) -> None:
        self.function: Callable[..., Any] = getattr(module, name)
        self.module, self.name, self.parameters = module, name, parameters
        functools.update_wrapper(self, self.function, updated=())

    def __getattr__(self, name: str) -> Any:
        return getattr(self.function, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.module, self.name)

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        run = _RUNS[-1] if _RUNS else None
        if not run or run.journal.is_hushed or threading.current_thread() in run.bystanders:
            return self.function(*positional, **named)
        # `inspect` resolves the path of every module, one step at a time. The result is redirected anyway.
        if self.name == "lstat" and "realpath" in sys._getframe(1).f_code.co_name:
            return self.function(*positional, **named)
        arguments: dict[Any, Any] = dict(enumerate(positional)) | named
        if not (paths := self._paths(arguments)):
            return self.function(*positional, **named)
        with run.journal.hushed():
            for key, act in paths.items():
                if act not in (Act.LOOK, Act.LIST) or not self._is_incidental():
                    run.journal.add(act, os.path.join(os.getcwd(), os.fsdecode(arguments[key])))
                arguments[key] = run.place(arguments[key], act, self.name in _ON_LINKS)
            placed = [arguments.pop(index) for index in range(len(positional))]
            try:
                return self.function(*placed, **arguments)
            except OSError as error:
                # Landlock's first version lets no file move to another folder, even within the view.
                if error.errno == errno.EXDEV and self.parameters == _MOVE:
                    return shutil.move(*placed, **arguments)
                if error.filename and paths.keys() == {0}:
                    error.filename = os.fspath(positional[0])
                raise

    def _paths(self, arguments: dict[Any, Any]) -> dict[Any, Act]:
        """The arguments that are to be redirected, and what the call does to each."""
        if any(str(key).endswith("dir_fd") and value is not None for key, value in arguments.items()):
            return {}
        if self.parameters[0][2] == Act.LIST and not arguments:
            arguments["path"] = "."
        paths: dict[Any, Act] = {}
        for place, keyword, act in self.parameters:
            key = place if place in arguments else keyword
            if isinstance(path := arguments.get(key), str | bytes | os.PathLike) and os.fspath(path):
                # An opener makes the call itself.
                if act == Act.OPEN and not arguments.get("opener"):
                    act = _opening(arguments.get(1, arguments.get("mode" if self.module != os else "flags")))
                if act != Act.OPEN and (act in WRITES or not is_installed(os.fsdecode(path))):
                    paths[key] = act
        return paths

    def _is_incidental(self) -> bool:
        caller = sys._getframe(2)
        while caller.f_back and caller.f_globals.get("__name__") in _PASSING_ON:
            if caller.f_code.co_name == "resolve":
                return True
            caller = caller.f_back
        module = f"{caller.f_globals.get('__name__')}."
        # `copytree` lists what it copies.
        incidental = any(module.startswith(f"{name}.") for name in _INCIDENTAL) and self.name != "scandir"
        return incidental or self.name == "lstat"


def _opening(mode: str | int | None) -> Act:
    if isinstance(mode, int):
        return opening(mode)
    acts = {"w": Act.REPLACE, "x": Act.REPLACE, "a": Act.APPEND, "+": Act.EDIT}
    return next((act for letter, act in acts.items() if letter in (mode or "")), Act.READ)
