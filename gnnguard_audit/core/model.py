"""All that the methods know of a model."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.core.query import Query

Tensors = dict[str, Tensor]


class Model(Protocol):
    def ask(self, query: Query) -> Tensor:
        """[items, columns] float32 on the CPU, as the model gave them. Raises AuditError if it cannot."""


@dataclass(frozen=True)
class Replies:
    """A model's answers to several queries, and the calls and rows that they took."""

    answers: dict[str, Tensor | AuditError]
    calls: int
    rows: int
    answered: str | None = None  # a service's: the date of its oldest answer
    fresh_calls: int | None = None  # a service's: the calls that this run made


@dataclass(frozen=True)
class Suspect:
    name: str
    model: Model
    digest: str | None = None  # of its file or weights; a service has none
    weights: Tensors | None = None  # where they can be read, to compare with the target's
    output: Output | None = None  # default: worked out from its answers
    defects: tuple[str, ...] = ()  # signs of breakage seen in the file itself, each with its remedy
    description: str = ""  # what it is, for the report


class UnusableFile(AuditError):
    """Why a model cannot be run, with its weights if they can be read. As a model, it answers nothing."""

    def __init__(self, error: AuditError, digest: str | None = None, weights: Tensors | None = None) -> None:
        super().__init__(*error.args)
        self.digest, self.weights = digest, weights

    def ask(self, query: Query) -> Tensor:
        raise AuditError(*self.args)
