"""Rewriting a `torch.save` file in pickle protocol 2, the only one that torch's safe reader takes.

Opcodes are only translated here, and nothing is built. That reader still decides what may be called.
"""

import io
import pickle
import pickletools
import struct
import zipfile
from pathlib import Path
from typing import IO, Any

PROTOCOL = b"\x80\x02"
LEGACY_PICKLES = 5  # before the tensors' bytes, in a file that is no zip archive
LONGEST_NAME = 200
MAX_PICKLE_BYTES = 2_000_000_000
# The safe reader cannot fill a set, so a set becomes a list or a tuple.
EARLIER = {
    "PROTO": PROTOCOL,
    "EMPTY_SET": pickle.EMPTY_LIST,
    "ADDITEMS": pickle.APPENDS,
    "FROZENSET": pickle.TUPLE,
}


def in_protocol_2(path: Path) -> IO[bytes]:
    """The file itself, or a copy in memory if it has a later protocol."""
    copy = io.BytesIO()
    with path.open("rb") as file:
        if (head := file.read(2)) == b"PK":
            changed = _copy_archive(file, copy)
        elif changed := _is_later(head):
            content = head + file.read()
            stream = io.BytesIO(content)
            for _ in range(LEGACY_PICKLES):
                if stream.tell() < len(content):
                    copy.write(_translated(content, stream))
            copy.write(stream.read())
    copy.seek(0)
    return copy if changed else path.open("rb")


def _is_later(head: bytes) -> bool:
    return head[:1] == pickle.PROTO and head[:2] > PROTOCOL


def _copy_archive(file: IO[bytes], copy: IO[bytes]) -> bool:
    with zipfile.ZipFile(file) as archive:
        name = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
        if name is None or not _is_later(content := archive.read(name)):
            return False
        with zipfile.ZipFile(copy, "w") as new:
            for member in archive.namelist():
                own = _translated(content, io.BytesIO(content)) if member == name else archive.read(member)
                new.writestr(member, own)
    return True


def _translated(content: bytes, stream: IO[bytes]) -> bytes:
    """The pickle that starts where the stream over `content` stands."""
    parts: list[bytes] = []
    texts: list[str | None] = []  # for each part: its text, if it may be half of a global's name
    memo: list[str | None] = []
    size = 0
    argument: Any
    for opcode, argument, start in pickletools.genops(stream):
        name, text = opcode.name, None
        if name == "FRAME":
            continue
        if name == "MEMOIZE":
            memo.append(texts[-1])
            if texts[-1] is not None:  # it is written out wherever it is used
                continue
            part = pickle.LONG_BINPUT + struct.pack("<I", len(memo) - 1)
        elif name.endswith("BINGET") and argument < len(memo) and (text := memo[argument]) is not None:
            part = _text(text)
        elif "BINUNICODE" in name:
            part, text = _text(argument), argument if len(argument) <= LONGEST_NAME else None
        elif name == "STACK_GLOBAL":
            part = _global(*texts[-2:])
            del parts[-2:], texts[-2:]
        elif "BINBYTES" in name or name == "BYTEARRAY8":
            arguments = _text(argument.decode("latin1")) + _text("latin1") + pickle.TUPLE2
            part = _global("_codecs", "encode") + arguments + pickle.REDUCE
            if name == "BYTEARRAY8":
                part = _global("builtins", "bytearray") + part + pickle.TUPLE1 + pickle.REDUCE
        else:
            part = EARLIER.get(name) or content[start : stream.tell()]
        parts.append(part)
        texts.append(text)
        if (size := size + len(part)) > MAX_PICKLE_BYTES:
            raise ValueError("its pickle is too large")
    return b"".join(parts)


def _text(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded


def _global(*names: Any) -> bytes:
    if len(names) != 2 or not all(isinstance(name, str) and "\n" not in name for name in names):
        raise ValueError("its pickle computes the name of a class")
    return pickle.GLOBAL + "".join(f"{name}\n" for name in names).encode()
