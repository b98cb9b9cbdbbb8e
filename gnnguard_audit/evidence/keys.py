"""The auditor's Ed25519 key."""

import os
import re
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.evidence.parsing import read_small

Key = Ed25519PrivateKey
PEM = serialization.Encoding.PEM
LARGEST = 100_000


def public_text(key: Key) -> str:
    return key.public_key().public_bytes_raw().hex()


def generate(path: Path) -> tuple[Key, Path]:
    """A new key in `path`, and the file of its public half."""
    key, public = Key.generate(), path.with_name(f"{path.name}.pub")
    for file in (path, public):
        if os.path.lexists(file):
            raise AuditError(file, "it exists already", "A key is never overwritten: name another file.")
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as opened:
        opened.write(secret)
    with public.open("xb") as opened:
        opened.write(key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo))
    return key, public


def load_private(path: Path) -> Key:
    remedy = "Name the private file that `gnnguard keygen` wrote, not the one that ends in .pub."
    try:
        key = serialization.load_pem_private_key(read_small(path, LARGEST), None)
    except TypeError:
        raise AuditError(path, "the key has a password", "Give a copy that has none.") from None
    except ValueError, UnsupportedAlgorithm:
        raise AuditError(path, "it is not a private key in PEM", remedy) from None
    if not isinstance(key, Key):
        raise AuditError(path, "it is not an Ed25519 key", remedy)
    return key


def load_public(given: str) -> str:
    """A public key's 64 digits, from those or from the name of its file."""
    if re.fullmatch(r"[0-9a-fA-F]{64}", given.strip()):
        return given.strip().lower()
    remedy = "Give the auditor's .pub file, or the 64 digits that `gnnguard keygen` printed."
    try:
        key = serialization.load_pem_public_key(read_small(Path(given).expanduser(), LARGEST))
    except ValueError, UnsupportedAlgorithm:
        raise AuditError(given, "it is not a public key in PEM", remedy) from None
    if not isinstance(key, Ed25519PublicKey):
        raise AuditError(given, "it is not an Ed25519 key", remedy)
    return key.public_bytes_raw().hex()


def is_signed(content: bytes, signature: bytes, public_key: str) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(signature, content)
    except InvalidSignature, ValueError:
        return False
    return True
