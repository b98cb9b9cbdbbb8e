"""Data that the target was surely trained on, and what loading it does to the random generators."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from gnnguard_audit.case.case import Target
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.data.loading import Loaded, run_load
from gnnguard_audit.models.blueprint import build
from gnnguard_audit.pool.pool import Pool, Progress
from gnnguard_audit.recipes.recipe import Recipe, weight_distance
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.sources import DataSource
from gnnguard_audit.usercode.generators import TORCH
from gnnguard_audit.usercode.seeding import ScriptOrder, SeededRun, Seeding

# A replay confirms the data if it is this near the target, as a share of its distance from the same run on
# the data of another load.
CONFIRMING = 0.2


def reproduced(
    source: DataSource,
    folder: Path,
    first: Dataset,
    target: Target,
    runtime: Runtime,
    progress: Progress | None,
) -> tuple[Dataset, tuple[ScriptOrder, ...]]:
    """The data, and `Target.orders`. `first` is what `load` gave from another random state."""
    seed, recipe = target.seed, target.recipe
    if seed is None or recipe is None:
        again = run_load(first.task, source, folder, derive_seed("load again"))
        if again.dataset.digest != first.digest:
            raise _unrepeatable(source, "no `seed` under [target] replays the recipe on it")
        return first, (ScriptOrder(_own_start(again, None), _built_after(again, None).twins),)
    loads = list(_loads(source, folder, first, recipe, seed))
    if all(loaded.dataset.digest == first.digest for loaded, _ in loads):
        plain = _own_start(loads[0][0], seed)
        return first, tuple(dict.fromkeys([ScriptOrder(plain, plain), *(order for _, order in loads)]))
    assert target.existing is not None
    for loaded, order in loads:
        job, runs = recipe.replays(seed, order.replay)[-1], []
        for dataset in (loaded.dataset, first):
            with Pool(dataset, runtime, progress) as pool:
                runs += pool.results([job], "Confirming the data")
        if weight_distance(runs[0], target.existing.weights) < CONFIRMING * weight_distance(*runs):
            return loaded.dataset, (order,)
    raise _unrepeatable(source, "a replay from the owner's seed does not give the target")


def for_new_run(
    source: DataSource, folder: Path, first: Dataset, recipe: Recipe, seed: int
) -> tuple[Dataset, ScriptOrder]:
    """The data and the order that `reproduced` tries first, to train a target that it will confirm."""
    loads = list(_loads(source, folder, first, recipe, seed))
    loaded, order = loads[0]
    if any(each.dataset.digest != first.digest for each, _ in loads):
        return loaded.dataset, order
    plain = _own_start(loaded, seed)
    return first, ScriptOrder(plain, plain)


def _loads(
    source: DataSource, folder: Path, first: Dataset, recipe: Recipe, seed: int
) -> Iterator[tuple[Loaded, ScriptOrder]]:
    """The usual orders of a script. It sets its seed above the file's own statements, just before `load`, or
    just before a `build` that `load` follows."""
    load = partial(run_load, first.task, source, folder, seed, secret=seed)
    at_top = load()
    yield at_top, _built_after(at_top, seed)
    if not at_top.moved:
        return
    before_load = load(after_import=SeededRun.begin_build)
    yield before_load, _built_after(before_load, seed)

    def seed_and_build(run: SeededRun) -> None:
        run.begin_build()
        build(recipe.blueprint, first)

    last = load(after_import=seed_and_build)
    yield (
        last,
        ScriptOrder(*(Seeding(secret=seed, before_train=states) for states in (last.fixed, last.moved))),
    )


def _built_after(loaded: Loaded, seed: int | None) -> ScriptOrder:
    twins = Seeding(secret=seed, before_build=loaded.fixed, fixed_by=loaded.torch_seed)
    return ScriptOrder(twins, replace(twins, before_build=loaded.moved))


def _own_start(loaded: Loaded, seed: int | None) -> Seeding:
    """For a model that was built from a seed of its own, whatever seed `load` gives to torch."""
    return Seeding(secret=seed, before_build=tuple(state for state in loaded.fixed if state[0] != TORCH))


def _unrepeatable(source: DataSource, why: str) -> AuditError:
    cause = f"it returns other data or another split each time, and {why}"
    remedy = (
        "Make it return the data and the split that the target was trained on, from a saved copy or from"
        " the seed that drew them."
    )
    return AuditError(source.load, cause, remedy)
