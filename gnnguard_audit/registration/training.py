"""`gnnguard register --train`: making the target by the job that will replay it."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from gnnguard_audit.case.case import Target
from gnnguard_audit.case.own_output import with_own_output
from gnnguard_audit.case.reproduce import for_new_run
from gnnguard_audit.case.sources import Sources
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.models.attributes import with_what_is_read
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.lineup.guessable import is_guessable
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.pool.workers import check_device
from gnnguard_audit.recipes.made_features import with_made_features
from gnnguard_audit.recipes.twins import Twins
from gnnguard_audit.registration.files import write_new
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.secrets_file import NAME, SecretsFile, new_seed
from gnnguard_audit.settings.sources import TargetSource
from gnnguard_audit.settings.spec import Spec
from gnnguard_audit.usercode.seeding import ScriptOrder, Seeding

_EXISTS = "Name a new `file`, or register this one without --train."


def check_trainable(spec: Spec, folder: Path) -> None:
    """A seed that an earlier run of the command drew is used again. Any other is another model's."""
    source = spec.target
    if not (source.train or source.training or source.script):
        remedy = "Give `script`, `train` or `training` under [target], or register its file without --train."
        raise AuditError("--train", "the spec has no recipe to train the target by", remedy)
    drawn = SecretsFile(folder).drawn_seed(source.file)
    if drawn is None and os.path.lexists(folder / source.file):
        raise AuditError(source.file, "it exists already, and --train overwrites nothing", _EXISTS)
    if source.seed != drawn:
        cause = f"it has a seed already, in the spec or in {NAME}, and --train needs a fresh one"
        raise AuditError(source.file, cause, "Name a new `file`, and give it no `seed`.")


def secret_seed(source: TargetSource, folder: Path) -> int:
    """It is kept before any work, so that no model can exist without its seed."""
    secrets = SecretsFile(folder)
    # A script gets it as an argument, and NumPy takes no seed of more than 32 bits.
    while is_guessable(seed := new_seed() % 2**32 if source.script else new_seed()):
        pass
    secrets.add_target(source.file, seed, drawn=True)
    if (kept := secrets.drawn_seed(source.file)) is None:
        raise AuditError(source.file, f"it was given a seed in {NAME} meanwhile", "Name a new `file`.")
    return kept


def train_target(spec: Spec, seed: int, folder: Path, runtime: Runtime) -> bool:
    """Returns False if the file is there already, from an earlier run that got no further."""
    check_device(runtime.device)
    source, path = spec.target, folder / spec.target.file
    sources = Sources(replace(spec, target=replace(source, seed=seed)), folder, runtime)
    dataset, blank = with_what_is_read(sources.dataset(), sources.untrained, lambda opened: opened.model)
    dataset, weights = _trained(spec, seed, dataset, blank, folder, runtime)
    if not all(tensor.isfinite().all() for tensor in weights.values() if tensor.is_floating_point()):
        cause = "its training diverged: some weights are not finite"
        raise AuditError(source.file, cause, "Mend the recipe, and run the command again.")
    with tempfile.TemporaryDirectory(prefix="gnnguard-") as scratch:
        draft = Path(scratch, path.name)
        _save(blank, weights, dataset, draft)
        if (made := _as_opened(sources, replace(source, file=str(draft)), dataset)) is None:
            cause = "the audit cannot find this model's weights in an ONNX file, and a replay needs them"
            raise AuditError(source.file, cause, f"Name a .safetensors file, both in the spec and in {NAME}.")
        if not os.path.lexists(path):
            write_new(path, draft.read_bytes())
            return True
    if _as_opened(sources, source, dataset) != made:
        raise AuditError(source.file, "it exists, and is not what the recipe gives from its seed", _EXISTS)
    return False


def _trained(
    spec: Spec, seed: int, dataset: Dataset, blank: Target, folder: Path, runtime: Runtime
) -> tuple[Dataset, Tensors]:
    """The data is prepared as an audit prepares it, so the audit finds this run in the cache."""
    recipe, plain, first = blank.recipe, Seeding(secret=seed), dataset
    assert recipe is not None
    assert blank.existing is not None
    order = ScriptOrder(plain, plain)
    if spec.data.load and not spec.target.script:
        dataset, order = for_new_run(spec.data, folder, first, recipe, seed)
    # Data that follows from the seed is confirmed by the last kind of replay.
    job = recipe.replays(seed, order.replay)[0 if dataset is first else -1]
    with Pool(dataset, runtime) as pool:
        dataset = with_made_features(pool, recipe)
    with Pool(dataset, runtime) as pool:
        if fixed := Twins(pool, recipe, blank.existing, None, (order,), 0).fixed_seed:
            cause = "the seed that is set there gives every run the same first weights, so none is secret"
            raise AuditError(fixed.place, cause, "Remove that seed, and run the command again.")
        dataset = with_own_output(pool, blank)
    with Pool(dataset, runtime) as pool:
        return dataset, pool.results([job])[0]


def _save(blank: Target, weights: Tensors, dataset: Dataset, path: Path) -> None:
    assert blank.existing is not None
    if path.suffix.lower() == ".safetensors":
        safetensors.torch.save_file(weights, path)
    elif path.suffix.lower() == ".onnx":
        from gnnguard_audit.models.onnx.export import export_onnx

        export_onnx(Checkpoint(blank.existing.blueprint, weights).load(dataset).module, dataset, path)
    else:
        with path.open("wb") as file:
            torch.save(weights, file)


def _as_opened(sources: Sources, source: TargetSource, dataset: Dataset) -> str | None:
    """The hash of the weights that an audit would read from the file."""
    existing = sources.target(dataset, source).existing
    return digest(existing.weights) if existing else None
