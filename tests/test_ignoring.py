"""Ignore rules, as git reads them."""

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.gitignore import CACHE_ENTRIES, ignore_file, private_folder, refuse_tracked
from tests.repository import staged


def test_a_rule_hides_its_file_and_no_other(tmp_path):
    secret = ["#a.csv", "!b.csv", "c*.csv", "d?.csv", "e[12].csv", "f\\g.csv", "h ", " i", "分 数", "j\nk"]
    mine = ["cat.csv", "do.csv", "e1.csv", "fg.csv", "h", "i", "j", "k", "sub/#a.csv", "#a.csv.txt"]
    (tmp_path / "sub").mkdir()
    for name in secret:
        ignore_file(tmp_path / name)
    for name in secret + mine:
        (tmp_path / name).touch()
    assert staged(tmp_path) == {".gitignore", *mine}


@pytest.mark.parametrize(
    "rules", [b"*.log", b"*.log\r\n", b"\xef\xbb\xbf*.log\n# caf\xe9", b"/scores.csv\n*.log\n!*.csv\n"]
)
def test_the_users_rules_are_kept_and_added_to_once(tmp_path, rules):
    file = tmp_path / ".gitignore"
    file.write_bytes(rules)
    for name in ("scores.csv", "nodes.csv", "a.log"):
        (tmp_path / name).touch()
    ignore_file(tmp_path / "scores.csv")
    once = file.read_bytes()
    ignore_file(tmp_path / "scores.csv")
    assert file.read_bytes() == once
    assert once.startswith(rules)
    assert staged(tmp_path) == {".gitignore", "nodes.csv"}


def test_a_rule_outranks_the_parents_and_follows_a_link(tmp_path):
    (tmp_path / ".gitignore").write_text("!*.csv\n")
    (tmp_path / "link.csv").symlink_to("out/real.csv")
    ignore_file(tmp_path / "out/../link.csv")
    (tmp_path / "out/real.csv").touch()
    assert staged(tmp_path) == {".gitignore", "out/.gitignore"}


def test_a_folder_that_the_user_shares_keeps_their_files_in_git(tmp_path):
    for name in ("empty", "shared"):
        (tmp_path / name).mkdir()
    (tmp_path / "shared/thesis.result").touch()
    for name in ("new", "empty", "shared"):
        private_folder(tmp_path / name, *CACHE_ENTRIES)
        (tmp_path / name / f"{'a' * 64}.result").touch()
    assert staged(tmp_path) == {"shared/.gitignore", "shared/thesis.result"}
    assert (tmp_path / "new").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("kind", ["a link", "UTF-16"])
def test_rules_that_git_would_not_read_are_refused_and_left_alone(tmp_path, kind):
    staged(tmp_path)
    file = tmp_path / ".gitignore"
    if kind == "a link":
        file.symlink_to("shared-rules")
    file.write_text("*.log\n", encoding="utf-16" if kind == "UTF-16" else "utf-8")
    before = file.read_bytes()
    with pytest.raises(AuditError, match=f"it is {kind}"):
        ignore_file(tmp_path / "scores.csv")
    assert file.read_bytes() == before


def test_a_tracked_file_is_refused(tmp_path):
    (tmp_path / "scores.csv").touch()
    staged(tmp_path)
    (tmp_path / "s*.csv").touch()
    refuse_tracked(tmp_path / "s*.csv")
    with pytest.raises(AuditError, match="git rm --cached"):
        refuse_tracked(tmp_path / "scores.csv")
