"""Probes for a model that runs and answers wrongly, as a broken export does.

A working graph model gives the same answers when it is asked again, when the edges come in another
order, and when the nodes are numbered in another way. It need not use the edges at all.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Generator, Tensor

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.model import Model
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.random_graphs import shuffled_peers
from gnnguard_audit.findings.common import Check

# An answer has changed if it moved by this share of the answers' spread. A few may: rounding in the
# last digit tips a label, a quantised value or a rounded output over an edge.
MOVE, FEW = 0.02, 0.03

REPEATED, REORDERED = "repeated query", "reordered edges"
RELABELLED, REWIRED = "relabelled nodes", "changed edges"
# What each probe does, and what its failure means.
INVARIANCES = {
    REPEATED: (
        "the same query was asked again",
        "The model is random: dropout was left on, or noise is added. Ask for an export in evaluation mode.",
    ),
    REORDERED: (
        "the edges were listed in reverse",
        "It overwrites messages where it should add them, as exports of `index_add` and exports at opset 15"
        " or lower do. Ask for an export at opset 18 that uses `scatter_add`.",
    ),
    RELABELLED: (
        "the nodes were renumbered",
        "A graph is baked into the model, as `cached=True` does, or it reads the nodes' positions. Ask for"
        " an export that takes the graph as an input, made with `cached=False`.",
    ),
}
PROBES = (*INVARIANCES, REWIRED)


def health_queries(query: Query, rng: Generator) -> dict[str, Query]:
    """Each has the sizes of `query`, so a model that can answer that can answer these."""
    same = (replace(query), query.keep_edges(torch.arange(query.edges).flip(0)))
    if query.schema.indexed:  # a node is known by its number alone
        return dict(zip(INVARIANCES, same, strict=False))
    probes = (*same, query.renumbered(shuffled_peers(query, rng)))
    rewired = probes[-1].with_features(query.features)
    rewired = rewired if query.schema.on_edges else rewired.asking(query.items)
    return {**dict(zip(INVARIANCES, probes, strict=True)), REWIRED: rewired}


def ask_all(model: Model, queries: Mapping[str, Query]) -> dict[str, Tensor | AuditError]:
    answers: dict[str, Tensor | AuditError] = {}
    for name, query in queries.items():
        try:
            answers[name] = model.ask(query)
        except AuditError as error:
            answers[name] = error
    return answers


def answers_on(model: Model, query: Query) -> bool:
    """A model that divides by a node's degree, or by the sum of its features, may give NaN."""
    try:
        return bool(len(query.items)) and not model.ask(query).isnan().any()
    except AuditError:
        return False


def judge_health(
    query: Query, answer: Tensor, queries: Mapping[str, Query], answers: Mapping[str, Tensor | AuditError]
) -> tuple[Check, ...]:
    """`answer` may have come in a larger batch, which a graph-wide norm can tell. So the other probes are
    held against the repeat; and a model is not random if it gives the repeat's answers a second time."""
    repeat = answers[REPEATED]
    if not isinstance(repeat, Tensor) or repeat.shape != answer.shape:
        return tuple(_judge(name, answer, answers[name]) for name in queries)
    checks = {name: _judge(name, answer if name == REPEATED else repeat, answers[name]) for name in queries}
    if query.batch is not None and not checks[REPEATED].passed and checks[REORDERED].passed:
        detail = "Its answers depend on what else is in the batch, and on one batch they do not change."
        checks[REPEATED] = Check(REPEATED, True, detail)
    return tuple(checks.values())


def allowing_for(target: Model, query: Query, checks: tuple[Check, ...], rng: Generator) -> tuple[Check, ...]:
    """Where the target learns a vector for each node, so may a working suspect: renumbering shows nothing."""
    if not any(check.name == RELABELLED and check.passed is False for check in checks):
        return checks
    if alike(target.ask(query), target.ask(health_queries(query, rng)[RELABELLED])):
        return checks
    excused = Check(RELABELLED, None, "Its answers depend on the nodes' numbers, and so do the target's.")
    return tuple(excused if check.name == RELABELLED else check for check in checks)


def changed(first: Tensor, second: Tensor) -> int:
    """How many of the [items, columns] answers differ by more than rounding."""
    same_gaps = (first.isfinite() == second.isfinite()).all(1)
    first, second = (answer.double().nan_to_num(0, 0, 0) for answer in (first, second))
    spread = (first - first.mean(0)).norm(dim=1).mean()
    precision = 4e-3 if (first.half() == first).all() and (first != first.round()).any() else 1e-5
    allowed = MOVE * spread + precision * first.norm(dim=1)
    return int((((first - second).norm(dim=1) > allowed) | ~same_gaps).sum())


def alike(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and changed(first, second) <= FEW * len(first)


def _judge(name: str, answer: Tensor, other: Tensor | AuditError) -> Check:
    if isinstance(other, AuditError):
        # Other edges may be past what a file of fixed sizes can take; the other probes never are.
        return Check(name, None if name == REWIRED else False, f"It gave no answer. {other}")
    if other.shape != answer.shape:
        shapes = f"{list(other.shape)} here, and {list(answer.shape)} for the same items before"
        return Check(name, False, f"Its answers have the shape {shapes}. Check the model's outputs.")
    count = f"{changed(answer, other):,} of {len(answer):,} answers changed when"
    if name == REWIRED:
        note = " It ignores the edges, as an MLP does; that alone is no fault." * alike(answer, other)
        return Check(name, True, f"{count} the edges were moved to other nodes.{note}")
    action, meaning = INVARIANCES[name]
    if alike(answer, other):
        return Check(name, True, f"{count} {action}.")
    return Check(name, False, f"{count} {action}. {meaning}")
