"""Which of an ONNX file's outputs is its answer."""

import json
import re

import torch
from torch import Tensor

from gnnguard_audit.errors import AuditError
from gnnguard_audit.settings.recipe import Output
from gnnguard_audit.tasks.spaces import Space

ANSWER = (
    r"(final_?|class_?)?(logits?|(log_?)?prob(s|abilit.*)?|scores?|pred(s|ictions?)?|out(put)?|y|labels?)"
)


def choose_output(answers: dict[str, Tensor], space: Space, kind: Output | None, where: object) -> str:
    """Of [items, columns] candidates, the task's answer: as logits, if it comes in several forms."""
    names = list(answers)
    widths = {space.width, 1, 2} if space.width <= 2 else {space.width}
    for wanted in (
        lambda name: kind is not None and space.output_of(answers[name]) == kind,
        lambda name: answers[name].shape[1] in widths,
        lambda name: re.fullmatch(ANSWER, name.lower()),
    ):
        names = [name for name in names if wanted(name)] or names
    for name in names:
        if all(_follows(answers[other], answers[name]) for other in names):
            return name
    raise AuditError(
        where,
        f"any of its outputs {', '.join(names)} could be its answer",
        f"Check this guess and add it beside `file`:\noutput_name = {json.dumps(names[-1])}",
    )


def _follows(other: Tensor, logits: Tensor) -> bool:
    labels = logits.argmax(1, keepdim=True) if logits.shape[1] > 1 else logits > 0
    forms = (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid(), logits.exp(), labels.float())
    return any(
        form.shape == other.shape and torch.allclose(form, other, atol=1e-3, equal_nan=True) for form in forms
    )
