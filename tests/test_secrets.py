"""Seeds that stay out of the spec, and files that stay out of git."""

import errno
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gnnguard_audit.cli import main
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.evidence import keys
from gnnguard_audit.evidence.provenance import seed_hash
from gnnguard_audit.settings import secrets_file
from gnnguard_audit.settings.secrets_file import NAME, SecretsFile
from gnnguard_audit.settings.spec import read_spec
from gnnguard_audit.starter.models import make_models
from tests.projects import SECRET_SEED, TINY, report_of, run_pytest
from tests.repository import staged
from tests.test_plugin import MODEL, OWNER, SEED, edit

DRAWN = 7140298365512309871
SPEC = f"""
task = "node-classification"
data.load = "owner.py:load"
[target]
file = "target.safetensors"
{MODEL}
training = {{ epochs = 20, lr = 0.03 }}
[[suspects]]
name = "rival"
file = "twin.safetensors"
{MODEL}
"""
OUTPUTS = f"""
[[suspects]]
name = "far"
queries = "mail/#queries [1].npz"
answers = "mail/!answers.npz"
[[suspects]]
name = "service"
service = "owner.py:ask"
answers = "kept"
{TINY}
probe_data = "synthetic"
fingerprint = "the fingerprint"
[privacy]
models = 8
scores = "*.csv"
"""
SERVICE = "\ndef ask(x, edge_index):\n    return x[:, :5]\n"
OWN = {"owner.py", "case.audit.toml", "target.safetensors", "twin.safetensors", "nodes.csv", "kept/notes.txt"}


def run(folder, *arguments):
    return run_pytest(folder, *SECRET_SEED, *arguments)


def in_git(folder):
    names = staged(folder)
    return {n for n in names if not n.startswith("reports/") and ".gitignore" not in n and ".pyc" not in n}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A project after its first run. Its cache's folder and its key were there before."""
    folder = tmp_path_factory.mktemp("secrets")
    for name in ("kept", ".gnnguard-cache"):
        (folder / name).mkdir()
    for name in ("kept/notes.txt", "nodes.csv"):
        (folder / name).write_text("mine")
    (folder / "owner.py").write_text(OWNER + SERVICE)
    (folder / "case.audit.toml").write_text(SPEC)
    (folder / NAME).write_text(f'# mine\n[targets."./target.safetensors"]\nseed = {SEED}')
    make_models(folder / "case.audit.toml")
    (folder / "case.audit.toml").write_text(SPEC + OUTPUTS)
    keys.generate(folder / "auditor.key")[1].unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(secrets_file, "new_seed", lambda: DRAWN)
        run(folder, "--gnnguard-key=auditor.key", "-k", "ownership or scores")
    with np.load(folder / "mail/#queries [1].npz") as queries:
        answers = {key[:-2]: queries[key][:, :5] for key in queries if key.endswith("/x")}
    np.savez(folder / "mail/!answers.npz", **answers)
    return folder


@pytest.fixture
def project(first, tmp_path):
    return shutil.copytree(first, tmp_path / "another name")


def test_git_stages_the_users_files_and_no_secret(project):
    assert all((project / name).exists() for name in (NAME, "the fingerprint", "*.csv"))
    assert len(list((project / "kept").iterdir())) > 2
    assert in_git(project) == OWN
    shared = b"".join((project / name).read_bytes() for name in staged(project))
    assert (SEED.encode() in shared, b"%d" % DRAWN in shared) == (False, False)


def test_any_run_restores_the_rules_and_the_mode(project):
    for folder in (".", "mail", "kept", ".gnnguard-cache"):
        (project / folder / ".gitignore").unlink()
    (project / NAME).chmod(0o644)
    run(project, "--gnnguard-key=auditor.key", "-k", "rival")
    assert in_git(project) == OWN
    assert (project / NAME).stat().st_mode & 0o777 == 0o600


def test_a_renamed_project_keeps_its_seed_its_fingerprint_and_its_queries(first, project):
    (project / "case.audit.toml").rename(project / "other.audit.toml")
    run(project, "-k", "far")
    report = report_of(project, "other")
    assert report["settings"]["seed_hash"] == seed_hash(DRAWN)
    assert (report["settings"]["target"]["seed_given"], report["cost"]["models_trained"]) == (True, 0)
    assert report["ownership"][0]["digest"], report["ownership"][0]["reason"]
    for name in (NAME, "the fingerprint", "mail/#queries [1].npz"):
        assert (project / name).read_bytes() == (first / name).read_bytes()
    assert "# mine" in (project / NAME).read_text()


def test_queries_whose_seed_is_lost_are_not_replaced(project):
    (project / NAME).unlink()
    assert "follow from a seed that is not kept here" in run(project, "-k", "far").output
    assert not (project / NAME).exists()


def test_a_file_of_the_users_that_is_named_by_mistake_stays_in_git(project):
    (project / "*.csv").unlink()
    edit(project, "*.csv", "nodes.csv")
    assert "holds no scores" in run(project, "-k", "scores").output
    assert in_git(project) == OWN


def test_scores_are_not_written_to_a_file_that_git_tracks(project):
    (project / ".gitignore").unlink()
    (project / "*.csv").write_text("node,attack_score\n")
    staged(project)
    assert "git rm --cached" in run(project, "-k", "scores").output
    assert (project / "*.csv").read_text() == "node,attack_score\n"


def test_collecting_and_retraining_write_no_secret(project, monkeypatch):
    (project / NAME).write_text(declared := f'[targets."target.safetensors"]\nseed = {SEED}')
    (project / ".gitignore").unlink()
    monkeypatch.chdir(project)
    assert run(project, "--collect-only").status == 0
    assert main(["verify", "reports/case", "--retrain", "case.audit.toml", "--twins", "1"]) == 0
    assert ((project / NAME).read_text(), (project / ".gitignore").exists()) == (declared, False)


def test_seeds_in_the_spec_come_first_and_need_no_file(tmp_path):
    spec = tmp_path / "case.audit.toml"
    spec.write_text("seed = 7" + SPEC.replace("[target]", "[target]\nseed = 0"))
    run(tmp_path)
    assert not list(tmp_path.glob(f"*{NAME}*"))
    SecretsFile(tmp_path).add_target("target.safetensors", 5)
    assert (read_spec(spec).seed, read_spec(spec).target.seed) == (7, 0)


def test_runs_side_by_side_get_one_long_private_seed(tmp_path):
    together = threading.Barrier(8)

    def seed(_):
        together.wait()
        return SecretsFile(tmp_path).audit_seed()

    with ThreadPoolExecutor(8) as pool:
        (drawn,) = set(pool.map(seed, range(8)))
    (tmp_path / "other").mkdir()
    assert 2**32 < drawn != SecretsFile(tmp_path / "other").audit_seed()
    assert (tmp_path / NAME).stat().st_mode & 0o777 == 0o600
    assert in_git(tmp_path) == set()


def test_a_seed_that_cannot_be_kept_is_not_used(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("gnnguard_audit.core.storage.write_atomically", refuse)
    with pytest.raises(AuditError, match=r"cannot be kept there \(Read-only file system\).*`seed`"):
        SecretsFile(tmp_path).audit_seed()


@pytest.mark.parametrize(
    "text",
    [
        'seed = "{}"',
        "seed = {} 1",
        "sed = {}",
        "[target]\nseed = {}",
        "[targets.a.pt]\nseed = {}",
        "seed = -{}",
    ],
)
def test_a_mistake_in_the_file_is_named_and_no_seed_is_quoted_or_replaced(tmp_path, text):
    (tmp_path / NAME).write_text(text.format(SEED))
    with pytest.raises(AuditError, match="Write `seed = N`") as raised:
        SecretsFile(tmp_path).audit_seed()
    assert SEED not in str(raised.value)
    assert (tmp_path / NAME).read_text() == text.format(SEED)


def test_a_file_as_windows_saves_it_is_read_and_added_to(tmp_path):
    (tmp_path / NAME).write_bytes(b"\xef\xbb\xbf[targets.'models\\a.pt']\r\nseed = 5")
    secrets = SecretsFile(tmp_path)
    secrets.add_target("b.pt", 6)
    assert secrets.audit_seed() == secrets.audit_seed()
    assert [secrets.target_seed(name) for name in ("models/a.pt", "b.pt", "c.pt")] == [5, 6, None]
