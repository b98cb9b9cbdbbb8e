"""Who audited what, and for whom. None of it bears on a finding."""

from dataclasses import dataclass, field

_LINE = {"max_length": 500}


@dataclass(frozen=True, kw_only=True)
class Engagement:
    """The `[report]` table."""

    auditor: str | None = field(default=None, metadata=_LINE)
    client: str | None = field(default=None, metadata=_LINE)
    case: str | None = field(default=None, metadata=_LINE)


@dataclass(frozen=True, kw_only=True)
class Origin:
    """Where and when a suspect was obtained, in the auditor's words."""

    obtained_from: str | None = field(default=None, metadata=_LINE)
    obtained_on: str | None = field(default=None, metadata=_LINE)


@dataclass(frozen=True, kw_only=True)
class Descriptions:
    """What was audited, in words and counts."""

    target: str = ""
    recipe: str = ""
    data: str = ""
