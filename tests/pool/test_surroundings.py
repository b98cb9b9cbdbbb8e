"""A full temporary folder, a system without links, and libraries in unusual places."""

import errno
import os
import runpy
import shutil
from pathlib import Path

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.usercode import sources
from gnnguard_audit.usercode.view import KeptView
from tests.pool.support import owner, run, twins, write


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    def cut_short(source, copy):
        Path(copy).touch()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    recipe = owner(tmp_path / "project")
    monkeypatch.setattr(shutil, "copy2", cut_short)
    with pytest.raises(AuditError, match=r"copied into the temporary folder.*No space.*set TMPDIR"):
        run(tmp_path / "cache", twins(recipe, 1))


def test_a_data_folder_that_cannot_be_linked_is_named(tmp_path, monkeypatch):
    def forbidden(source, link):
        code = errno.EEXIST if Path(source).is_file() else errno.EPERM
        raise OSError(code, os.strerror(code))

    recipe = owner(tmp_path / "project", files={"raw/edges.csv": ""})
    monkeypatch.setattr(os, "symlink", forbidden)
    with pytest.raises(AuditError, match=r"project/raw: it cannot be linked.*symbolic links"):
        run(tmp_path / "cache", twins(recipe, 1))


def test_a_library_on_the_python_path_is_not_the_owners_code(tmp_path, monkeypatch):
    libraries, own = ["trainer/loop.py", "single.py"], ["project/model.py", "edited/__init__.py"]
    records = {
        "trainer-1.dist-info/RECORD": "trainer/__init__.py,,\nsingle.py,,\n../../bin/fit.py,,\n",
        "edited-1.dist-info/RECORD": "__editable__.edited-1.pth,,\n",
        "project.egg-info/SOURCES.txt": "project/model.py\n",
    }
    write(tmp_path, dict.fromkeys(libraries + own, "") | records)
    monkeypatch.syspath_prepend(tmp_path)
    is_local = runpy.run_path(sources.__file__)["is_local"]
    assert [name for name in libraries + own if is_local(str(tmp_path / name))] == own


def test_a_kept_view_shows_the_users_files_as_they_are_now_and_nothing_of_the_last_run(tmp_path):
    write(folder := tmp_path / "project", dict.fromkeys(["a", "b", "c", "inner/d", "inner/e"], "old"))
    view = KeptView(tmp_path / "view")
    view.arrange(folder, [])
    mirror = Path(f"{view.root}{folder}")
    untouched = (mirror / "inner/e").stat().st_ctime_ns
    write(mirror, {"a": "run", "inner/new": "run"})
    (mirror / "inner/d").unlink()
    write(folder, {"b": "newer"})
    (folder / "c").unlink()
    view.arrange(folder, [])
    found = {str(path.relative_to(mirror)): path.read_text() for path in mirror.rglob("*") if path.is_file()}
    assert found == {"a": "old", "b": "newer", "inner/d": "old", "inner/e": "old"}
    assert (mirror / "inner/e").stat().st_ctime_ns == untouched
