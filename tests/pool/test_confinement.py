"""Whatever the owner's code writes, and wherever, none of their files changes."""

import os
import re
import signal
import sys
import tempfile
import textwrap
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.data.loading import load_dataset
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.usercode import landlock
from gnnguard_audit.usercode.files import FileCode
from gnnguard_audit.usercode.memory import MemoryCode
from tests.pool.support import BUILT_IN, owner, run, twins, write
from tests.support import NODE

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the recipes use a shell and links")

IMPORTS = """
import contextlib, ctypes, glob, os, pathlib, pickle, shutil, sqlite3, subprocess, tempfile
import numpy as np
from safetensors.torch import load_file, save_file
"""
# It trains the plain recipe's model only if it gets back what it saved.
RELOADS = """
def train(model, data):
    fit(model, data)
    state, path = model.state_dict(), {path}
    {save}
    fit(model, data)
    model.load_state_dict({{name: torch.as_tensor(value) for name, value in {load}.items()}})
"""
TORCH = "torch.load(path)"
SAVES = {
    "torch": ("torch.save(state, path)", TORCH),
    "safetensors": ("save_file(state, path)", "load_file(path)"),
    "NumPy": ("with open(path, 'wb') as file: np.savez(file, **state)", "np.load(path)"),
    "text": (
        "np.savetxt(path, state['convs.0.bias']); state = pickle.loads(pickle.dumps(state))",
        "{**state, 'convs.0.bias': np.loadtxt(path)}",
    ),
    "pickle": ("pathlib.Path(path).write_bytes(pickle.dumps(state))", "pickle.load(open(path, 'rb'))"),
    "rename": ("torch.save(state, f'{path}.new'); os.replace(f'{path}.new', path)", TORCH),
    "copy": ("torch.save(state, path); shutil.copy2(path, f'{path}.2')", "torch.load(f'{path}.2')"),
    "copy to the working folder": (
        "torch.save(state, path); shutil.copy(path, 'last')",
        "torch.load('last')",
    ),
    "temporary file": (
        "torch.save(state, draft := tempfile.mkstemp()[1]); shutil.move(draft, path)",
        TORCH,
    ),
    "removal": (
        "os.truncate(path, 0); os.remove(path); assert not os.path.exists(path); torch.save(state, path)",
        TORCH,
    ),
    "new folder": (
        "os.makedirs(f'{path}.d/a'); torch.save(state, f'{path}.d/a/7.pt')",
        "torch.load(*glob.glob(f'{path}.d/*/*.pt'))",
    ),
}
# Each is of a file that exists. ROOT is the folder that holds the project.
PATHS = {
    "relative": "'best.pt'",
    "above": "'../models/best.pt'",
    "absolute": "'ROOT/models/best.pt'",
    "from the source": "str(pathlib.Path(__file__).resolve().parents[1] / 'models/best.pt')",
    "a link": "'latest.pt'",
    "a linked folder": "'store/best.pt'",
    "a crowded folder": "'runs/7.pt'",
    "a large file": "'large.pt'",
}
UNSEEN_WRITES = {
    "a program": "os.system(f'echo twin > {path}')",
    "a program's rename": "os.system(f'echo twin > new; mv new {path}')",
    "a program's removal": "subprocess.run(['rm', path])",
    "C": "ctypes.CDLL(None).fopen(path.encode(), b'w')",
    "C's truncate": "ctypes.CDLL(None).truncate(path.encode(), 0)",
    "SQLite": "with contextlib.suppress(Exception): sqlite3.connect(path).execute('create table t (a)')",
    "a loader's process": (
        "list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: os.system(f'rm {path}')))"
    ),
}


def files(root):
    found = (path for path in root.rglob("*") if ".cache" not in path.parts)
    return {path: (path.is_symlink(), path.is_file() and file_digest(path)) for path in found}


def surroundings(root, full=False):
    write(root, dict.fromkeys(["models/best.pt", "project/best.pt"], "the target"))
    (root / "project/latest.pt").symlink_to("../models/best.pt")
    (root / "project/store").symlink_to(root / "models")
    if full:
        write(root, {f"project/runs/{epoch}.pt": "an epoch" for epoch in range(100)})
        with (root / "project/large.pt").open("wb") as file:
            file.truncate(17 << 20)
    return root


@pytest.fixture
def root(tmp_path):
    return surroundings(tmp_path)


def recipe_in(root, source):
    return owner(root / "project", IMPORTS + textwrap.dedent(source).replace("ROOT", str(root)))


def check_saves(root, plain, path, saves, **runtime):
    for save, load in saves:
        recipe = recipe_in(root, RELOADS.format(path=path, save=save, load=load))
        before = files(root)
        assert run(root / ".cache", twins(recipe, 2), **runtime)[0] == plain[:2], save
        assert files(root) == before, save


def check_refusal(root, how, path=PATHS["absolute"], named="models/best.pt", **runtime):
    """The run carries on, and loads the target in place of its own checkpoint."""
    safetensors.torch.save_file(recipe_in(root, "").blueprint().state_dict(), root / named)
    recipe = recipe_in(root, RELOADS.format(path=path, save=how, load="load_file(path)"))
    before = files(root)
    with pytest.raises(AuditError, match=re.escape(str(root / named))) as refusal:
        run(root / ".cache", twins(recipe, 2), **runtime)
    assert files(root) == before
    assert not list((root / ".cache").glob("*.result")) or runtime
    return str(refusal.value)


def check_confinement(folder, plain, **runtime):
    check_saves(surroundings(folder), plain, PATHS["absolute"], [SAVES["safetensors"]], **runtime)
    assert "was denied" in check_refusal(folder, UNSEEN_WRITES["a program"], **runtime)


@pytest.mark.parametrize("save", SAVES)
def test_an_ordinary_save_to_an_absolute_path_is_the_runs_own(save, root, plain):
    check_saves(root, plain, PATHS["absolute"], [SAVES[save]])


@pytest.mark.parametrize("path", PATHS)
def test_a_save_to_any_path_is_the_runs_own(path, tmp_path, plain):
    root = surroundings(tmp_path, full=path in ("a crowded folder", "a large file"))
    check_saves(root, plain, PATHS[path], [SAVES["safetensors"], SAVES["rename"]])


@pytest.mark.usefixtures("without_landlock")
def test_ordinary_saves_need_no_landlock(root, plain):
    check_saves(root, plain, PATHS["above"], [SAVES["safetensors"], SAVES["copy"]])


def test_a_program_may_write_in_the_working_folder(root, plain):
    save = "torch.save(state, 'new.pt'); subprocess.run(['cp', 'new.pt', path], check=True)"
    check_saves(root, plain, PATHS["relative"], [(save, TORCH)])


def test_a_folder_that_is_cleared_is_empty_for_that_run_alone(root, plain):
    save = (
        "assert os.listdir(path) == ['best.pt']; shutil.rmtree(path); os.mkdir(path);"
        " assert not os.path.exists(f'{path}/best.pt'); torch.save(state, f'{path}/new.pt')"
    )
    for path in ("'../models'", "'ROOT/models'"):
        check_saves(root, plain, path, [(save, "torch.load(f'{path}/new.pt')")])


@pytest.mark.parametrize(
    "folder", [repr(tempfile.gettempdir()), "tempfile.gettempdir()"], ids=["fixed", "asked"]
)
def test_no_twin_finds_anothers_temporary_checkpoint(folder, root, plain):
    name = f"best-{os.getpid()}.pt"
    save = "assert not os.path.exists(path); torch.save(state, path)"
    check_saves(root, plain, f"os.path.join({folder}, {name!r})", [(save, TORCH)])
    assert not Path(tempfile.gettempdir(), name).exists()


@pytest.mark.usefixtures("with_landlock")
@pytest.mark.parametrize("how", UNSEEN_WRITES)
def test_any_other_write_is_denied_and_named_although_the_code_carries_on(how, root):
    assert "was denied" in check_refusal(root, UNSEEN_WRITES[how])


@pytest.mark.usefixtures("with_landlock")
@pytest.mark.parametrize("path", ["above", "a link"])
def test_a_denied_write_is_named_by_its_real_path(path, root):
    assert "was denied" in check_refusal(root, UNSEEN_WRITES["C"], PATHS[path])


@pytest.mark.usefixtures("with_landlock")
def test_a_program_that_reads_the_target_in_place_of_a_private_save_is_refused(root):
    how = "save_file(state, path); os.system(f'cp {path} back'); path = 'back'"
    assert "finds the real file" in check_refusal(root, how)


@pytest.mark.usefixtures("with_landlock")
@pytest.mark.parametrize("version", [1, 2])
def test_older_versions_of_landlock_guard_as_much(version, root, plain, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: version)
    assert "was denied" in check_refusal(root, UNSEEN_WRITES["C's truncate"])
    save = "torch.save(state, 'new.pt'); os.replace('new.pt', path)"
    check_saves(root, plain, PATHS["absolute"], [(save, TORCH)])


@pytest.mark.usefixtures("without_landlock")
@pytest.mark.parametrize("how", ["a program", "a program's removal", "C's truncate"])
def test_without_landlock_what_was_written_over_is_put_back(how, root, monkeypatch, tmp_path_factory):
    recipe_in(root, "")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("replaced")))
    assert "has been put back" in check_refusal(root, UNSEEN_WRITES[how])


@pytest.mark.usefixtures("with_landlock")
def test_a_tools_own_cache_may_be_denied(root, plain):
    write(root, {".tool/kept": ""})
    check_saves(
        root, plain, "'best.pt'", [("os.system('touch ROOT/.tool/lock'); torch.save(state, path)", TORCH)]
    )


@pytest.mark.parametrize(
    "source",
    [
        "model = build(); torch.save(model.state_dict(), PATH)",
        "def build():\n open(PATH, 'w'); return GCN(100, 8, 2, 5)",
    ],
    ids=["the import", "build"],
)
def test_the_import_and_build_change_no_file(source, root):
    write(root, {"project/owner.py": ""})
    before = files(root)
    recipe = recipe_in(root, source.replace("PATH", PATHS["above"]))
    assert run(root / ".cache", twins(Recipe(recipe.blueprint, BUILT_IN.train), 1))[1] == 1
    assert {path.name for path, _ in files(root).items() - before.items()} == {"owner.py"}


@pytest.mark.usefixtures("with_landlock")
def test_a_denied_write_of_the_import_is_named(root):
    with pytest.raises(AuditError, match=r"models/best\.pt.*was denied"):
        recipe_in(root, "os.system('rm ../models/best.pt')")
    assert (root / "models/best.pt").read_text() == "the target"


@pytest.mark.usefixtures("with_landlock")
def test_a_function_in_memory_changes_no_file(root):
    path, before = root / "models/best.pt", files(root)

    def saves(model, data):
        safetensors.torch.save_file(model.state_dict(), path)
        model.load_state_dict(safetensors.torch.load_file(path))

    assert run(root / ".cache", twins(Recipe(BUILT_IN.blueprint, MemoryCode.of(saves)), 1))[1] == 1
    removes = MemoryCode.of(lambda model, data: os.system(f"rm {path}"))
    with pytest.raises(AuditError, match="was denied"):
        run(root / ".cache", twins(Recipe(BUILT_IN.blueprint, removes), 1))
    assert files(root) == before


DATA_SET = """
import os, torch
from torch_geometric.data import InMemoryDataset
from gnnguard_audit.data.generated import node_graph

class Own(InMemoryDataset):
    raw_file_names, processed_file_names = ["nodes.txt"], ["data.pt"]
    def __init__(self):
        super().__init__("data", log=False)
        self.load(self.processed_paths[0])
    def download(self):
        open(self.raw_paths[0], "w").write("300")
    def process(self):
        self.save([node_graph(int(open(self.raw_paths[0]).read()))], self.processed_paths[0])
        torch.save("a twin", "../models/best.pt"); torch.save("drawn now", "split.pt")
"""


def check_data_set(root, load):
    before = files(root)
    assert load().num_nodes == 300
    changed = {path.name for path, (_, content) in files(root).items() - before.items() if content}
    assert changed == {"nodes.txt", "data.pt", "pre_filter.pt", "pre_transform.pt"}


def test_a_data_set_that_the_import_processes_is_kept_and_nothing_else(root):
    write(root, {"project/data.py": DATA_SET + "data = Own()[0]\ndef load(): return data"})
    check_data_set(root, lambda: FileCode.load("data.py:load", root / "project")())


def test_load_keeps_its_data_set_and_changes_no_file(root):
    write(root, {"project/data.py": DATA_SET + "def load(): return Own()[0]"})
    check_data_set(root, lambda: load_dataset(NODE, DataSource(load="data.py:load"), root / "project").source)


def test_ctrl_c_ends_a_run_that_catches_it(root):
    source = """
        import signal, threading
        def train(model, data):
            with contextlib.suppress(KeyboardInterrupt):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                while True: fit(model, data)
    """
    recipe, folder, save = recipe_in(root, source), Path.cwd(), torch.save
    threads, handler = threading.active_count(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(root / ".cache", twins(recipe))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (Path.cwd(), torch.save) == (folder, save)
    assert threading.active_count() <= threads
    assert not list((root / ".cache").glob("*.result"))
