"""Keys, manifests and bundles as files, and what is damaged or made to mislead."""

import io
import json
import math
import shutil
import zipfile

import pytest
import torch
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gnnguard_audit.cli import main
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.evidence import keys
from gnnguard_audit.evidence.bundle import open_bundle
from gnnguard_audit.evidence.manifest import Manifest, parse_manifest
from gnnguard_audit.evidence.pieces import packed, unpacked
from gnnguard_audit.evidence.store import Store
from gnnguard_audit.findings.evidence import BundleFile
from gnnguard_audit.verification.comparison import differences
from tests.evidence_support import golden

MANIFEST = Manifest(
    files=dict.fromkeys(["report.json", "ownership.html"], "0" * 64),
    bundle=BundleFile("case.bundle", "1" * 64),
    public_key="2" * 64,
).content()


@pytest.fixture
def stored(tmp_path_factory):
    return golden(tmp_path_factory)


def test_tensors_keep_their_order_type_and_shared_memory_does_no_harm():
    values = torch.arange(6.0).reshape(2, 3)
    tensors = {
        "z": values,
        "a:b": values.T,
        "m": values > 2,
        "e": values[:0],
        **dict.fromkeys("jihgfdcb", values),
    }
    again = unpacked(packed(tensors))
    assert list(again) == list(tensors)
    torch.testing.assert_close(again, tensors, rtol=0, atol=0)


def test_every_byte_of_a_manifest_counts():
    for place, byte in enumerate(MANIFEST):
        with pytest.raises(AuditError, match=r"^manifest\.json"):
            parse_manifest(MANIFEST[:place] + bytes([byte ^ 1]) + MANIFEST[place + 1 :])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MANIFEST[:100], "not valid JSON"),
        (b"[" * 50_000, "not valid JSON"),
        (b"[]", "names no format"),
        (b" " * 200_000, "larger than"),
        (MANIFEST.replace(b'"format": 1', b'"format": 2'), "has format 2"),
        (MANIFEST.replace(b'"ownership.html"', b'"../auditor.pub"'), "not the name of a file"),
        (MANIFEST.replace(b'"report.json"', b'"other.json"'), "does not list report.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest_gets_a_clear_error(tmp_path, capsys, content, message):
    (tmp_path / "manifest.json").write_bytes(content)
    assert main(["verify", str(tmp_path)]) == 1
    assert message in capsys.readouterr().out


def rewritten(path, changes, compression=zipfile.ZIP_STORED):
    with (
        zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old,
        zipfile.ZipFile(path, "w", compression) as new,
    ):
        for name, content in ({name: old.read(name) for name in old.namelist()} | changes).items():
            if content is not None:
                new.writestr(name, content)


def with_absurd_size(path):
    whole = path.read_bytes()
    sizes = whole.rindex(b"PK\x01\x02") + 20
    path.write_bytes(whole[:sizes] + b"\xff\xff\xff\x7f" * 2 + whole[sizes + 8 :])


def with_absurd_tensor(path):
    header = json.dumps({"a": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}}).encode()
    rewritten(path, {"answers/0.safetensors": len(header).to_bytes(8, "little") + header})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'"thief"', b'"other"')), "cannot be read"),
        (lambda path: rewritten(path, {}, zipfile.ZIP_DEFLATED), "compressed"),
        (lambda path: rewritten(path, {"../outside": "x"}), "not those that its index lists"),
        (lambda path: rewritten(path, {"bundle.json": None}), "lacks bundle.json"),
        (lambda path: rewritten(path, {"bundle.json": '{"format": 99}'}), "has format 99"),
        (lambda path: rewritten(path, {"bundle.json": '{"format": 1}'}), "not valid"),
        (with_absurd_size, "claim more bytes"),
        (with_absurd_tensor, "answers/0.safetensors is not valid"),
    ],
)
def test_a_bad_bundle_gets_a_clear_error(stored, tmp_path, make, message):
    (bundle,) = stored.glob("gnnguard-evidence/no-recipe-*")
    make(shutil.copy(bundle, tmp_path / "bad.bundle"))
    with pytest.raises(AuditError, match=message), open_bundle(tmp_path / "bad.bundle") as bundle:
        bundle.answers(0)


@pytest.mark.parametrize(
    ("reported", "computed", "same"),
    [
        ({"score": 2.0}, {"score": 2.00001}, True),
        ({"score": 2.0}, {"score": 2.01}, False),
        ({"score": math.nan}, {"score": 2.0}, False),
        ({"p_value": 0.01}, {"p_value": 0.010001}, False),
        ({"rank": 1000}, {"rank": 1001}, False),
        ({"scores": [1.0]}, {"scores": [1.0, 2.0]}, False),
        ({}, {"lineup": {"rank": 1}}, False),
        ({"twice": {"p_value": 0.01}}, {"twice": {"p_value": 0.0101}}, False),
    ],
)
def test_only_rounding_is_forgiven(reported, computed, same):
    assert (not list(differences(reported, computed))) == same


def test_keygen_makes_a_private_key_and_overwrites_none(tmp_path, capsys):
    path = tmp_path / "keys/auditor.key"
    assert main(["keygen", str(path)]) == 0
    assert path.stat().st_mode & 0o777 == 0o600
    public, secret = keys.load_public(f"{path}.pub"), path.read_bytes()
    assert public in capsys.readouterr().out
    assert keys.is_signed(b"text", keys.load_private(path).sign(b"text"), public)
    assert main(["keygen", str(path)]) == 1
    assert path.read_bytes() == secret
    path.unlink()
    assert main(["keygen", str(path)]) == 1
    assert keys.load_public(f"{path}.pub") == public


@pytest.mark.parametrize(
    ("key", "encryption", "message"),
    [
        (ec.generate_private_key(ec.SECP256R1()), serialization.NoEncryption(), "not an Ed25519 key"),
        (keys.Key.generate(), serialization.BestAvailableEncryption(b"word"), "has a password"),
    ],
)
def test_another_kind_of_key_is_named(tmp_path, key, encryption, message):
    (tmp_path / "key").write_bytes(key.private_bytes(keys.PEM, serialization.PrivateFormat.PKCS8, encryption))
    with pytest.raises(AuditError, match=message):
        keys.load_private(tmp_path / "key")


@pytest.mark.parametrize("pin", ["abc", __file__])
def test_a_pin_that_is_no_key_is_never_taken_for_no_pin(stored, pin):
    assert main(["verify", str(stored / "reports/nodes"), "--key", pin]) == 1


def test_an_empty_pin_is_refused(stored):
    with pytest.raises(SystemExit, match="2"):
        main(["verify", str(stored / "reports/nodes"), "--key", ""])


def test_a_folder_with_no_report_does_not_pass(tmp_path, capsys):
    assert main(["verify", str(tmp_path)]) == main(["verify", str(tmp_path / "absent")]) == 1
    assert "there is no report there" in capsys.readouterr().err


def test_a_users_own_gitignore_is_added_to_once(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    for run in "ab":
        Store(tmp_path, run).put(b"piece")
    assert (tmp_path / ".gitignore").read_text().split() == ["mine", "*.bundle", "unfinished-*/"]
