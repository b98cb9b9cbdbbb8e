"""A script that cannot be run to its end, and what a script may not do."""

import socket
import sys
import types
from importlib.machinery import ModuleSpec

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.usercode import landlock, stalls
from tests.scripts.support import SECRET, files, sources_of, write

HARM = "open('model.pt', 'w').write('x'); os.remove('notes.txt'); print('seed', sys.argv[2], '\\nloading')"


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 / 0", "it raised ZeroDivisionError: division by zero at train.py, line 6"),
        ("sys.exit(3)", "it exited with 3 at train.py, line 6"),
        ("os._exit(4)", "it exited with 4"),
        ("input('Go on? ')", "it asks for input at train.py, line 6"),
        ("while True: pass", "it took no training step for 1 seconds at train.py, line 6"),
        ("import time; time.sleep(600)", "it hangs: it did nothing for 0.3 seconds at train.py, line 6"),
        ("import urllib.request as r; r.urlopen('http://127.0.0.1:PORT/cora.zip')", "it wants a download"),
    ],
)
def test_the_message_has_the_cause_and_the_last_lines_and_no_file_changes(
    tmp_path, monkeypatch, server, line, cause
):
    if "sleep" in line and not landlock.version():
        pytest.skip("without Landlock a blocked script is waited for")
    if "while" in line:
        monkeypatch.setattr(stalls, "STEPLESS_SECONDS", 1)
    if "sleep" in line:
        monkeypatch.setattr(stalls, "IDLE_SECONDS", 0.3)
    write(tmp_path, data=f"{HARM}\n{line.replace('PORT', str(server.getsockname()[1]))}")
    for name in ("model.pt", "notes.txt"):
        (tmp_path / name).write_text("mine")
    before, main, output = files(tmp_path), sys.modules["__main__"], sys.stdout
    with pytest.raises(AuditError) as failure:
        sources_of(tmp_path).dataset()
    assert cause in str(failure.value)
    assert "Its last lines:\n    seed <seed>\n    loading" in str(failure.value)
    assert str(SECRET) not in str(failure.value)
    assert (files(tmp_path), sys.modules["__main__"], sys.stdout) == (before, main, output)
    with pytest.raises(BlockingIOError):
        server.accept()


def test_a_loop_that_trains_for_ever_ends_at_max_seconds(tmp_path):
    write(tmp_path, loop="while True:", target="max_seconds = 0.5")
    with pytest.raises(AuditError, match=r"did not end within 0\.5 seconds"):
        sources_of(tmp_path).dataset()


@pytest.mark.skipif(landlock.version() < landlock.GUARDS_NETWORK, reason="needs Landlock's rules for TCP")
def test_another_program_reaches_no_server_either(tmp_path, server):
    write(tmp_path, save=f"os.system('bash -c \"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}\"')")
    sources_of(tmp_path).dataset()
    with pytest.raises(BlockingIOError):
        server.accept()


def test_a_tracker_is_off_although_the_script_turns_it_on(tmp_path, monkeypatch):
    modes, wandb = [], types.ModuleType("wandb")
    wandb.__spec__ = ModuleSpec("wandb", None, origin="wandb.py")
    wandb.init, wandb.login = lambda **settings: modes.append(settings["mode"]), None
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    started = "import wandb; wandb.login(); wandb.init(mode='online')"
    write(tmp_path, save=f"{started}; assert os.environ['WANDB_MODE'] == 'disabled'")
    sources_of(tmp_path).dataset()
    assert modes == ["disabled", "disabled"]


def test_a_script_that_would_resume_from_the_target_trains_from_the_start(tmp_path):
    write(tmp_path, loop="for epoch in range(0 if os.path.exists('model.pt') else 8):")
    (tmp_path / "model.pt").write_text("mine")
    assert sources_of(tmp_path).script.seen.saved_as == "model.pt"
    assert (tmp_path / "model.pt").read_text() == "mine"
