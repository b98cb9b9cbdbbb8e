"""All that one watched run of a script shows."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.recipes.script.checkpoints import Saved, pattern_for, saved_weights, unsaved
from gnnguard_audit.recipes.script.handover import Handover, TrainingData
from gnnguard_audit.recipes.script.loaders import loaders_seen
from gnnguard_audit.recipes.script.monitoring import monitored
from gnnguard_audit.recipes.script.recipe import Hints
from gnnguard_audit.recipes.script.running import kind_of, started
from gnnguard_audit.recipes.script.training_data import DataNotFound, training_data
from gnnguard_audit.recipes.script.watch import SeenTraining, Watcher, checksum
from gnnguard_audit.tasks.labelled import is_graph
from gnnguard_audit.usercode.generators import TORCH
from gnnguard_audit.usercode.script import ScriptCode
from gnnguard_audit.usercode.seeding import KeptSeed, Seeding


@dataclass(frozen=True, kw_only=True)
class Sighting:
    model: str  # its kind
    name: str  # of its variable
    saves: str | None
    saved_as: str | None  # the name that the file had in this run
    weights: Tensors
    data: TrainingData | DataNotFound
    answer: tuple[int, ...]  # the shape of the model's output
    partners: tuple[str, ...]  # the other modules that its loss went through
    rows: str  # a hash of the rows of that output that the loss used
    uses_all_rows: bool  # of it, in the loss
    seed: KeptSeed | None  # the script's own, that drew the first weights
    indices: frozenset[str]  # the beginning of each whole-number tensor in its variables
    files: tuple[str, ...]  # all that it saved such a model as


def watched_run(
    script: ScriptCode,
    hints: Hints,
    device: torch.device,
    seed: int,
    *,
    unseeded: int | None = None,
    given: tuple[Handover, Any] | None = None,
) -> Sighting:
    """`given` is data to put in the place of the script's own."""
    watcher = Watcher()

    def on_line(frame: Any) -> None:
        if given:
            given[0].change_variables(given[1], frame)
        watcher.holdings.look(frame)

    def on_loader(*made: Any) -> None:
        if given:
            given[0].change_loader(given[1], *made)
        watcher.on_loader(*made)

    def work() -> Sighting:
        began = time.time_ns()
        with started(script, hints.hidden, device, seed, Seeding(secret=script.secret), unseeded) as ready:
            with ExitStack() as stack:
                stack.enter_context(loaders_seen(on_loader))
                stack.enter_context(monitored(on_line, watcher))
                stack.enter_context(register_optimizer_step_post_hook(watcher.after_step))
                ready.run()
            find = partial(saved_weights, script.folder, began, pattern=hints.saves or "*")
            trainings, saved = _audited(watcher.trainings, hints, find, script)
            saves = hints.saves or (pattern_for(saved, hints.target, script) if saved else None)
            file = (
                next(find(trainings[0].module.state_dict(keep_vars=True), pattern=saves), None)
                if saves
                else None
            )
            if saves and not file:
                raise unsaved(script, saves)
            training = _that_made(file, trainings, script)
            try:
                data: Any = training_data(training, watcher.loaders, hints.graph, script)
            except DataNotFound as error:
                data = error.with_traceback(None)
            return Sighting(
                model=kind_of(training.module),
                name=training.names[0],
                saves=saves,
                saved_as=file.name if file else None,
                weights=file.weights if file else weights_of(training.module),
                data=data,
                answer=training.shape,
                partners=tuple(
                    each.names[0]
                    for each in watcher.trainings
                    if each.module in training.beside and not hasattr(training.module, "decode")
                ),
                rows=digest([rows for rows in training.rows.values() if not rows.all()]),
                uses_all_rows=all(rows.all() for rows in training.rows.values()),
                seed=ready.kept.get(TORCH),
                indices=_indices(training),
                files=tuple(each.name for each in saved),
            )

    return script.confined(work, view=True, keep_data=True)


def _that_made(file: Saved | None, trainings: Sequence[SeenTraining], where: object) -> SeenTraining:
    """A script may keep the best of several, or an average of one's stages."""
    if file is None:
        return trainings[-1]
    wanted = checksum({name: file.weights[name] for name, _ in trainings[0].module.named_parameters()})
    if made := [each for each in trainings if wanted in each.stages]:
        return made[0]
    if len({digest(each.rows, [id(loader.dataset) for loader in each.loaders]) for each in trainings}) > 1:
        cause = f"it trains on several splits, and {file.name} is not from one step of any"
        raise AuditError(where, cause, "Give it the `args` that make it train on the target's split alone.")
    return trainings[-1]


def beginning(index: torch.Tensor) -> str:
    """Links come first in a list of pairs, and the non-links after them may differ from run to run."""
    return digest(index.flatten()[:24])


def _indices(training: SeenTraining) -> frozenset[str]:
    tensors = (held.value for held in training.held if isinstance(held.value, torch.Tensor))
    return frozenset(beginning(tensor) for tensor in tensors if tensor.dtype == torch.long)


def _audited(
    trainings: Sequence[SeenTraining], hints: Hints, find: Any, where: object
) -> tuple[list[SeenTraining], list[Saved]]:
    """The trainings of the model that the target is, and the files that hold such a model."""
    if not trainings:
        cause = "it was not seen to train a torch module with a torch optimizer"
        raise AuditError(
            where,
            cause,
            "Give it the `args` that make it train, and move away any checkpoint that it resumes from.",
        )
    kinds: dict[str, list[SeenTraining]] = {}
    for training in trainings:
        kinds.setdefault(kind_of(training.module), []).append(training)
    saved = {kind: list(find(each[0].module.state_dict(keep_vars=True))) for kind, each in kinds.items()}
    named = os.path.basename(hints.target)
    tests = (
        lambda kind: any(hints.model in each.names for each in kinds[kind]),
        lambda kind: any(os.path.basename(file.name) == named for file in saved[kind]),
        lambda kind: any(is_graph(value) or _is_structure(value) for value in kinds[kind][0].fed),
        lambda kind: bool(saved[kind]),
    )
    left = list(kinds)
    for test in tests:
        left = list(filter(test, left)) or left
    if len(left) > 1 or (hints.model and not tests[0](left[0])):
        lines = " or ".join(
            f'`variable = "{kinds[kind][0].names[0]}"`' for kind in (kinds if hints.model else left)
        )
        cause = f"it trains no model in `{hints.model}`" if hints.model else "it trains several models"
        raise AuditError(where, cause, f"Under [target], say which the target is: add {lines}.")
    return kinds[left[0]], saved[left[0]]


def _is_structure(value: Any) -> bool:
    return value.layout != torch.strided or not value.is_floating_point()
