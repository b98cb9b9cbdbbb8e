"""Specs as people type them, and as they get them wrong."""

from pathlib import Path

import pytest

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.settings.spec import LARGEST, read_spec

CLEAN = """\
task = "node-classification"
[data]
load = "code/owner.py:load"
[target]
file = "models/target.pt"
architecture = { kind = "sage" }
training = { epochs = 5, lr = 1 }
[[suspects]]
name = "vendor"
file = "models/new.onnx"
expect = "no-evidence"
"""
SUSPECT = CLEAN[CLEAN.index("[[suspects]]") :]


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "a.audit.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_spec(path)

    return read


def test_values_and_defaults(read):
    spec = read(CLEAN)
    assert (spec.task, spec.seed, spec.ownership.alpha, spec.privacy) == (
        "node-classification",
        None,
        0.01,
        None,
    )
    assert (spec.target.training.epochs, spec.suspects[0].file) == (5, "models/new.onnx")


@pytest.mark.parametrize("remote", ['service = "client.py:ask"', 'queries = "q.npz"\nanswers = "a.npz"'])
def test_the_data_is_sent_to_no_one_by_default(read, remote):
    text = CLEAN.replace('file = "models/new.onnx"', remote)
    with pytest.raises(AuditError, match="would be sent the owner's data"):
        read(text)
    assert read(f'{text}[ownership]\nprobe_data = "real"').ownership.probe_data == "real"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("node-classification", "Node_Classification").replace("no-evidence", "No evidence"),
        CLEAN.replace('"sage"', '"GraphSAGE"'),
        CLEAN.replace("/", "\\\\"),
        CLEAN.replace("/", "\\").replace('"', "'"),
    ],
    ids=["bom", "crlf", "cr", "case", "graphsage", "escaped slashes", "literal slashes"],
)
def test_other_spellings_give_the_same_spec(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "[ownership]\nalfa = 0.1", r"ownership.alfa: there is no such key. Did you mean `alpha`\?"),
        (CLEAN.replace("[target]", "[Target]"), "Did you mean `target`"),
        (CLEAN + "alpha = 0.1", r"suspects\[1\].alpha: .* It belongs in \[ownership\]"),
        (CLEAN + "seed = 3", "Move it to the top"),
        (CLEAN.replace("[[suspects]]", "[suspects]"), r"Write \[\[suspects\]\]"),
        (CLEAN.replace("no-evidence", "derivd"), "Did you mean `derived`"),
        (CLEAN + "[ownership]\nalpha = 5", "ownership.alpha: 5 is not allowed. .* 0.25"),
        (CLEAN + "[privacy]\nmax_memorization_rate = 25", "max_memorization_rate"),
        (CLEAN + "[privacy]\nmax_memorization_rate = true", "Give a number"),
        (CLEAN + "[privacy]\nmax_memorization_rate = nan", "max_memorization_rate"),
        (CLEAN + SUSPECT, "2 are named 'vendor'"),
        (CLEAN.replace(SUSPECT, ""), "it would check nothing"),
        (CLEAN.replace(SUSPECT, "[ownership]"), "it would check nothing"),
        ("", "task: it is missing. Add one of: node-classification"),
        (CLEAN.replace("models/new", "models\\new"), r"suspects\[1\].file: .* Write paths with /"),
        (CLEAN.replace("code/owner", "code\\owner"), "line 3.* Write paths with /"),
        (CLEAN.replace('"vendor"', "“vendor”"), "line 9.* straight"),
        (CLEAN.replace(":load", ""), "file.py:function"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "#" * LARGEST, "larger than 1 MB"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("suspects = 3\ndata = []\n", "suspects: 3 is not allowed"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_mistake_is_named_with_its_remedy(read, text, message):
    with pytest.raises(AuditError, match=message) as raised:
        read(text)
    assert str(raised.value).startswith("a.audit.toml")


def test_all_mistakes_come_at_once(read):
    text = CLEAN.replace("epochs", "epoch").replace("node-cl", "time-cl") + SUSPECT + "[privacy]\nlimit = 1"
    with pytest.raises(AuditError) as raised:
        read(text)
    keys = {problem.where for problem in raised.value.problems}
    assert keys == {"task", "target.training.epoch", "suspects", "privacy.limit"}


def test_the_examples_are_valid():
    tasks = {read_spec(path).task for path in (Path(__file__).parents[1] / "audits").rglob("*.audit.toml")}
    assert len(tasks) == 5


def test_the_parties_and_a_suspects_origin_are_read_as_people_type_them(read):
    spec = read(
        CLEAN
        + "obtained_on = 2026-12-03\nobtained_from = 'D:\\exhibits'\n"
        + '[report]\ncase = 2714\nauditor = """Example Ltd\n1 High Street"""\n'
    )
    assert (spec.report.case, spec.report.auditor) == ("2714", "Example Ltd\n1 High Street")
    assert (spec.suspects[0].obtained_on, spec.suspects[0].obtained_from) == ("2026-12-03", "D:\\exhibits")
