"""The cache follows the files and variables that the owner's code read, and no others."""

import functools
import os
import py_compile
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.surrogates.fit import Distillation, Fit
from gnnguard_audit.usercode import sources
from gnnguard_audit.usercode.memory import MemoryCode
from tests.pool.support import BUILT_IN, After, loaded, owner, run, twins, write

IMPORTS = "import glob, json, os, pathlib, subprocess, pyarrow.parquet as pq, safetensors.torch as st\n"
IN_TRAIN = "def train(model, data): fit(model, data, epochs=int({}))"
WHEN = {
    "at import": "EPOCHS = int({})\ndef train(model, data): fit(model, data, epochs=EPOCHS)",
    "in build": "def build(): return GCN(100, int({}), 2, 5)",
    "in a build that remembers": (
        "import functools\nwidth = functools.cache(lambda: int({}))\n"
        "def build(): return GCN(100, width(), 2, 5)"
    ),
}


def text(name):
    return lambda folder, number: write(folder, {name: str(number)})


def present(name):
    return lambda folder, number: write(folder, {name: ""}) if number == 2 else None


def relinked(folder, number):
    write(folder, {str(number): str(number)})
    (folder / "link").unlink(missing_ok=True)
    (folder / "link").symlink_to(str(number))


# How the code comes by a number, and how the owner sets it. HERE is the project's folder.
FILES = {
    "JSON": ("json.load(open('options.json'))", text("options.json")),
    "above": ("open('../epochs').read()", text("../epochs")),
    "absolute": ("open('HERE/epochs').read()", text("epochs")),
    "beside the source": ("pathlib.Path(__file__).with_name('epochs').read_text()", text("epochs")),
    "a link": ("open('link').read()", relinked),
    "absent at first": ("1 + os.path.exists('longer')", present("longer")),
    "a listing": ("1 + len(glob.glob('stages/*'))", present("stages/second")),
    "safetensors": (
        "st.load_file('start')['n']",
        lambda at, n: save_file({"n": torch.tensor(n)}, at / "start"),
    ),
    "written afterwards": ("[open('epochs').read(), open('epochs', 'w')][0]", text("epochs")),
}
UNSEEN_FILES = {
    "Arrow": (
        "pq.ParquetFile('table').metadata.num_rows",
        lambda folder, number: pq.write_table(pa.table({"a": [0] * number}), folder / "table"),
    ),
    "a program": ("subprocess.check_output(['cat', 'HERE/epochs'])", text("epochs")),
    "absent for a program": ("1 + (os.system('test -e longer') == 0)", present("longer")),
}
VARIABLES = {
    "get": "os.environ.get('OWNER_EPOCHS', 1)",
    "in": "1 + ('OWNER_EPOCHS' in os.environ)",
    "expanded": "1 + (os.path.expandvars('$OWNER_EPOCHS') == '2')",
    "a copy": "dict(os.environ).get('OWNER_EPOCHS', 1)",
    "a prefix": "1 + sum(name.startswith('OWNER_') for name in os.environ)",
}


def family(recipe):
    """A twin, its built-in student, a thief who builds its model, and a model that owes it nothing."""
    twin = recipe.job(0)
    student = Fit(BUILT_IN.blueprint, BUILT_IN.train, 1, distillation=Distillation(twin))
    return [twin, student, Fit(recipe.blueprint, BUILT_IN.train, 1, start=twin), BUILT_IN.job(2)]


def check_followed(root, source, change):
    folder, cache = root / "project", root / ".cache"
    folder.mkdir()
    change(folder, 1)
    first = run(cache, family(owner(folder, IMPORTS + source.replace("HERE", str(folder)))))[0]
    write(folder, {"notes.txt": "new"})
    assert run(cache, family(loaded(folder))) == (first, 0)
    change(folder, 2)
    # The student is asked for alone, so that its teacher's new run is not what reveals the change.
    assert run(cache, family(loaded(folder))[1:2])[1] == 2
    second = run(cache, family(loaded(folder)))[0]
    assert [a == b for a, b in zip(first, second, strict=True)] == [False, False, False, True]


@pytest.fixture
def variable(monkeypatch):
    def change(_, number):
        monkeypatch.setenv("OWNER_EPOCHS", "2") if number == 2 else monkeypatch.delenv("OWNER_EPOCHS", False)

    return change


@pytest.mark.parametrize("file", FILES)
def test_a_file_that_train_reads_is_followed(file, tmp_path):
    check_followed(tmp_path, IN_TRAIN.format(FILES[file][0]), FILES[file][1])


@pytest.mark.usefixtures("with_landlock")
@pytest.mark.parametrize("file", UNSEEN_FILES)
def test_a_file_that_compiled_code_reads_is_followed(file, tmp_path):
    check_followed(tmp_path, IN_TRAIN.format(UNSEEN_FILES[file][0]), UNSEEN_FILES[file][1])


@pytest.mark.usefixtures("without_landlock")
def test_files_are_followed_without_landlock(tmp_path):
    check_followed(tmp_path, IN_TRAIN.format(FILES["safetensors"][0]), FILES["safetensors"][1])


@pytest.mark.parametrize("how", VARIABLES)
def test_a_variable_that_train_reads_is_followed(how, tmp_path, variable):
    check_followed(tmp_path, IN_TRAIN.format(VARIABLES[how]), variable)


@pytest.mark.parametrize("when", WHEN)
def test_what_is_read_before_train_is_followed(when, tmp_path):
    check_followed(tmp_path, WHEN[when].format(FILES["JSON"][0]), FILES["JSON"][1])


@pytest.mark.parametrize("confinement", ["with_landlock", "without_landlock"])
def test_a_module_that_train_imports_from_its_compiled_file_is_followed(confinement, tmp_path, request):
    def change(folder, number):
        write(folder, {"stages/long.py": f"EPOCHS = {number}{' ' * number}"})
        py_compile.compile(folder / "stages/long.py")

    request.getfixturevalue(confinement)
    check_followed(
        tmp_path, IN_TRAIN.format("__import__('.'.join(['stages', 'lo' + 'ng'])).long.EPOCHS"), change
    )


def test_an_installed_library_and_those_that_it_imports_are_followed(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    monkeypatch.setattr(sources, "_PREFIXES", (*sources._PREFIXES, f"{site}/"))

    def change(_, number):
        write(
            site,
            {
                "acme/__init__.py": "from acme_base import EPOCHS",
                "acme_base.py": f"EPOCHS = {number}{' ' * number}",
            },
        )
        monkeypatch.syspath_prepend(site)
        for name in ("acme", "acme_base"):
            monkeypatch.delitem(sys.modules, name, raising=False)

    check_followed(
        tmp_path, "def train(model, data):\n import acme\n fit(model, data, epochs=acme.EPOCHS)", change
    )


def test_a_variable_that_the_import_reads_is_followed(tmp_path, variable):
    source = f"WIDTH = int({VARIABLES['get']})\ndef build(): return GCN(100, WIDTH, 2, 5)"
    check_followed(tmp_path, source, variable)


def test_a_function_in_memory_is_followed(tmp_path, variable):
    file = tmp_path / "scale"

    @functools.cache
    def scale():
        return float(Path(file).read_text())

    def train(model, data):
        next(model.parameters()).data.fill_(scale() * int(os.getenv("OWNER_EPOCHS", "1")))

    def trained():
        return run(tmp_path / "cache", twins(Recipe(BUILT_IN.blueprint, MemoryCode.of(train)), 2))

    file.write_text("1")
    first = trained()
    assert trained() == (first[0], 0)
    file.write_text("3")
    second = trained()
    variable(tmp_path, 2)
    assert len({*first[0], *second[0], *trained()[0]}) == 6


def test_what_a_run_writes_and_what_libraries_poll_retrain_nothing(tmp_path, monkeypatch):
    source = """
        import os, shutil, tqdm
        from safetensors.torch import load_file, save_file
        def train(model, data):
            os.makedirs("logs/today", exist_ok=True); os.environ.copy(); shutil.get_terminal_size()
            for _ in tqdm.trange(1): fit(model, data)
            print("done", file=open("logs/run.txt", "a"))
            save_file(model.state_dict(), "best"); shutil.copy("best", "last")
            model.load_state_dict(load_file("last"))
    """
    cache = tmp_path / ".cache"
    first = run(cache, twins(owner(tmp_path, source), 1))[0]
    write(tmp_path, dict.fromkeys(["logs/today/a", "logs/run.txt", "best", "last", "other.py"], "1"))
    for name in ("PYTEST_CURRENT_TEST", "COLUMNS", "UNRELATED"):
        monkeypatch.setenv(name, "77")
    assert run(cache, twins(loaded(tmp_path), 1)) == (first, 0)


@pytest.mark.parametrize("file", ["JSON", "beside the source"])
def test_a_copy_of_a_project_shares_models_only_while_it_reads_the_same(file, tmp_path):
    (source, change), cache = FILES[file], tmp_path / "cache"
    here, there = tmp_path / "here", tmp_path / "there"
    change(here, 1)
    first = run(cache, twins(owner(here, IMPORTS + IN_TRAIN.format(source)), 1))[0]
    shutil.copytree(here, there)
    assert run(cache, twins(loaded(there), 1)) == (first, 0)
    change(there, 2)
    assert run(cache, twins(loaded(there), 1))[0] != first
    assert run(cache, twins(loaded(here), 1)) == (first, 0)


def test_the_cache_holds_no_variables_value(tmp_path, monkeypatch):
    monkeypatch.setenv("OWNER_TOKEN", "a private value")
    run(tmp_path / "cache", twins(owner(tmp_path, "import os\nTOKEN = os.environ['OWNER_TOKEN']"), 1))
    content = b"".join(file.read_bytes() for file in (tmp_path / "cache").iterdir())
    assert b"OWNER_TOKEN" in content
    assert b"a private value" not in content


def test_a_file_that_is_edited_during_a_run_is_refused(tmp_path):
    source, change = FILES["JSON"]
    change(tmp_path, 1)
    recipe = owner(tmp_path, IMPORTS + IN_TRAIN.format(source))
    with pytest.raises(AuditError, match=r"options\.json, which changed while the audit was running"):
        run(tmp_path / ".cache", twins(recipe), progress=After(1, lambda: change(tmp_path, 2)))
