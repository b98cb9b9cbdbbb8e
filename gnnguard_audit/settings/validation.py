"""Users' tables as settings records, with every mistake named at once."""

import dataclasses
import difflib
import json
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pydantic

from gnnguard_audit.core.errors import AuditError

Location = tuple[str | int, ...]

# Strict, or `max_memorization_rate = true` would be a limit of 1.
_RULES = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
_KINDS = {
    "dataclass_type": "a table",
    "tuple_type": "a list, in [brackets]",
    "string_type": 'text, in "quotes"',
    "int_type": "a whole number, without quotes or a decimal point",
    "float_type": "a number, without quotes or a % sign",
    "bool_type": "true or false, without quotes",
}
_SYNONYMS = {"graphsage": "sage", "diffpool": "diff", "probabilities": "probs"}
SHOWN = 50


class InvalidSettings(AuditError):
    def __init__(self, where: object, problems: Sequence[AuditError]) -> None:
        super().__init__(where, f"{len(problems)} problem{'s' * (len(problems) > 1)}", "")
        self.problems = tuple(problems)

    def __str__(self) -> str:
        more = [f"and {len(self.problems) - SHOWN} more"] * (len(self.problems) > SHOWN)
        lines = [*self.problems[:SHOWN], *more]
        return f"{self.where} has {self.cause}:" + "".join(f"\n  {line}" for line in lines)


def validated[Record](
    kind: type[Record], table: Mapping[str, Any], where: object, known: Sequence[AuditError] = ()
) -> Record:
    """`table` as a `kind`. The `known` problems are raised together with any that are found here."""
    # Only as a part of another type does a plain dataclass take a configuration.
    adapter = pydantic.TypeAdapter(tuple[kind], config=_RULES)  # type: ignore[valid-type]
    try:
        (record,) = adapter.validate_json(json.dumps([_spelled(table, kind)], default=_jsonable))
    except pydantic.ValidationError as error:
        found = _problems(kind, error.errors())
        raise InvalidSettings(where, [*known, *found]) from None
    if known:
        raise InvalidSettings(where, known)
    return record


def key_name(location: Location) -> str:
    """Tables of a list are counted from 1, as their writer would."""
    return "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in location).lstrip(".")


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value.item() if hasattr(value, "item") else str(value)


def _leaves(kind: Any) -> list[Any]:
    """The types inside any unions and tuples."""
    inner = () if typing.get_origin(kind) is Literal else typing.get_args(kind)
    return [leaf for part in inner for leaf in _leaves(part)] or [kind]


def _keys(kind: Any) -> dict[str, Any]:
    records = [leaf for leaf in _leaves(kind) if isinstance(leaf, type) and dataclasses.is_dataclass(leaf)]
    return {f.name: typing.get_type_hints(r)[f.name] for r in records for f in dataclasses.fields(r)}


def _choices(kind: Any) -> list[str]:
    return [c for leaf in _leaves(kind) for c in typing.get_args(leaf) if isinstance(c, str)]


def _spelled(value: Any, kind: Any) -> Any:
    """With each choice in its own spelling: `GCN` is `gcn`, and `No evidence` is `no-evidence`."""
    if isinstance(value, Mapping):
        keys = _keys(kind)
        return {key: _spelled(item, keys.get(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled(item, kind) for item in value]
    if isinstance(value, str):
        return next((choice for choice in _choices(kind) if _letters(choice) == _letters(value)), value)
    return value


def _letters(text: str) -> str:
    letters = "".join(filter(str.isalnum, text)).casefold()
    return _SYNONYMS.get(letters, letters)


def _kind_at(kind: Any, location: Location) -> Any:
    for part in location:
        kind = kind if isinstance(part, int) else _keys(kind).get(part)
    return kind


def _problems(root: type, errors: Sequence[Any]) -> list[AuditError]:
    """A value that fits no type of a union has an error for each, with that type at the end of its
    location."""
    problems: dict[Location, AuditError] = {}
    for details in errors:
        location = details["loc"][1:]
        if len(location) > 1 and location[-1] in ("int", "str") and details["type"].endswith("_type"):
            location = location[:-1]
        problem = _problem(root, location, details)
        if earlier := problems.get(location):
            problem = AuditError(
                earlier.where,
                earlier.cause,
                f"{earlier.remedy[:-1]}; or {problem.remedy.removeprefix('Give ')}",
            )
        problems[location] = problem
    return list(problems.values())


def _problem(root: type, location: Location, details: Any) -> AuditError:
    key, kind, given = key_name(location) or "the spec", details["type"], details["input"]
    if kind == "unexpected_keyword_argument":
        return AuditError(key, "there is no such key", _key_remedy(root, location))
    if kind == "value_error":
        cause, _, remedy = str(details["ctx"]["error"]).partition(". ")
        return AuditError(key, cause, remedy or "Mend that table.")
    choices = _choices(_kind_at(root, location))
    if kind == "missing":
        return AuditError(
            key, "it is missing", f"Add one of: {', '.join(choices)}." if choices else "Add it."
        )
    shown = "a table" if isinstance(given, dict) else json.dumps(given, ensure_ascii=False)[:80]
    if kind == "literal_error":
        return AuditError(key, f"{shown} is not a choice", _nearest(str(given), choices))
    if kind == "tuple_type" and isinstance(given, dict):
        return AuditError(key, "this is one table, not a list of them", f"Write [[{key}]] above each.")
    remedy = f"Give {_KINDS[kind]}." if kind in _KINDS else f"It {details['msg'].partition(' ')[2]}."
    return AuditError(key, f"{shown} is not allowed", remedy)


def _key_remedy(root: type, location: Location) -> str:
    """A key that is known elsewhere is most often under the wrong heading."""
    name, keys = str(location[-1]), _keys(_kind_at(root, location[:-1]))
    if name in _keys(root):
        return "Move it to the top, above the first [table]."
    homes = [f"[{table}]" for table, kind in _keys(root).items() if name in _keys(kind)]
    return f"It belongs in {' or '.join(homes)}." if homes else _nearest(name, list(keys))


def _nearest(word: str, choices: Sequence[str]) -> str:
    close = difflib.get_close_matches(word.casefold(), choices, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(choices)}."
