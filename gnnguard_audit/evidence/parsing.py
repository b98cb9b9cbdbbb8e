"""Reading files that come from the other side of a dispute."""

import json
from pathlib import Path
from typing import Any

from gnnguard_audit.core.errors import AuditError

ASK_AGAIN = "Ask the auditor for a whole copy."


def read_small(path: Path, largest: int) -> bytes:
    if not path.is_file():  # a pipe or a device would be read for ever
        raise AuditError(path, "it is not a file" if path.exists() else "it is missing", "Check the path.")
    try:
        if path.stat().st_size > largest:
            raise AuditError(path, f"it is larger than {largest:,} bytes", "Check that it is the right file.")
        return path.read_bytes()
    except OSError as error:
        raise AuditError(path, f"it cannot be read ({error.strerror})", "Check the file.") from error


def table_of(content: bytes, newest: int, where: object) -> dict[str, Any]:
    """A JSON object whose `format` is `newest` or an earlier one."""
    try:
        table = json.loads(content)
    except ValueError, RecursionError:
        raise AuditError(where, "it is damaged: it is not valid JSON", ASK_AGAIN) from None
    if not isinstance(table, dict) or type(table.get("format")) is not int:
        raise AuditError(where, "it is damaged: it names no format", ASK_AGAIN)
    if not 1 <= table["format"] <= newest:
        cause = f"it has format {table['format']}, and the newest that this release reads is {newest}"
        raise AuditError(where, cause, "Use the release of gnnguard-audit that the report names.")
    return table


def record_of[Record](kind: type[Record], table: Any, where: object, remedy: str = ASK_AGAIN) -> Record:
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_python(table)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise AuditError(where, f"it is not valid ({key and f'{key}: '}{first['msg']})", remedy) from None
