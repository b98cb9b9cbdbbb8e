"""Which of a model's outputs is its answer."""

import json
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.models.binding.uncarried import StandIn

ANSWER = (
    r"(final_?|class_?)?(logits?|(log_?)?prob(s|abilit.*)?|scores?|pred(s|ictions?)?|out(put)?|y|labels?)"
)


class UnclearOutput(AuditError):
    guess: str


def main_output(output: Any, width: int | None) -> Tensor:
    """Of what a module returns, such as embeddings beside logits, the first that is as wide as an answer.

    Without a `width` the answer is a matrix: ranked ids if there are any, or else embeddings.
    """
    if isinstance(output, Mapping):
        output = list(output.values())
    outputs = output if isinstance(output, tuple | list) else [output]
    tensors = [o for o in outputs if isinstance(o, Tensor)]
    tensors = [tensor for tensor in tensors if not isinstance(tensor, StandIn)] or tensors
    if not tensors:
        raise TypeError(f"it returned {type(output).__name__}, not a tensor")
    if width is None:
        return min(tensors, key=lambda tensor: (tensor.dim() != 2, tensor.is_floating_point()))
    widths = _answer_widths(width)
    fitting = [t for w in widths for t in tensors if t.dim() and (t.shape[-1] if t.dim() > 1 else 1) == w]
    return (fitting or tensors)[0]


def choose_output(answers: dict[str, Tensor], head: Head, kind: Output | None, where: object) -> str:
    """Of an ONNX file's [items, columns] outputs, the answer: as logits, if it comes in several forms."""
    names = list(answers)
    for wanted in (
        lambda name: kind is not None and head.output_of(answers[name]) == kind,
        lambda name: answers[name].shape[1] in _answer_widths(head.width),
        lambda name: re.fullmatch(ANSWER, name.lower()),
    ):
        names = [name for name in names if wanted(name)] or names
    for name in names:
        if all(_follows(answers[other], answers[name]) for other in names):
            return name
    error = UnclearOutput(
        where,
        f"any of its outputs {', '.join(names)} could be its answer",
        f"Check this guess and add it beside `file`:\noutput_name = {json.dumps(names[-1])}",
    )
    error.guess = names[-1]
    raise error


def _answer_widths(width: int) -> tuple[int, ...]:
    """Two classes come as one logit too, and a link as two."""
    return (width, 3 - width) if width <= 2 else (width,)


def _follows(other: Tensor, logits: Tensor) -> bool:
    labels = logits.argmax(1, keepdim=True) if logits.shape[1] > 1 else logits > 0
    forms = (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid(), logits.exp(), labels.float())
    return any(
        form.shape == other.shape and torch.allclose(form, other, atol=1e-3, equal_nan=True) for form in forms
    )
