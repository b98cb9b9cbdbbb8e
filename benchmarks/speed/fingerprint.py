"""One joint step over 200 models: their answers, the Univerifier's update, and the fingerprint's."""

import torch

from benchmarks.datasets import load
from benchmarks.speed.stock import one_by_one
from benchmarks.speed.timing import Row, apart, compared, timed
from gnnguard_audit.core.hashing import derive_seed, generator
from gnnguard_audit.models.blueprint import Checkpoint, build
from gnnguard_audit.models.module import weights_of
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import first_fingerprint
from gnnguard_audit.ownership.fingerprint.joint import FingerprintOptimizer, UniverifierTrainer
from gnnguard_audit.ownership.plan import schedule_for
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.surrogates.thefts import JobBuilder

MODELS, STEPS = 200, 8  # the edges of each graph move once in as many steps


def _side(device: str, task: str, name: str, settings: OwnershipSettings, seed: int, plain: bool) -> Row:
    dataset, rng = load(task, name), generator(seed)
    architectures = [JobBuilder(dataset.task, derive_seed(seed, i)).architecture() for i in range(MODELS)]
    if plain:
        answer = one_by_one([build(a, dataset).to(device) for a in architectures])
    else:
        models = [Checkpoint(a, weights_of(build(a, dataset))) for a in architectures]
        answer = Ensemble(models, dataset, torch.device(device))
    schedule = schedule_for(dataset.task, settings)
    fingerprint = first_fingerprint(dataset, schedule.shape, rng).to(device)
    optimizer = FingerprintOptimizer(fingerprint, dataset, schedule)
    pirate = torch.arange(MODELS, device=device) % 2 == 0
    trainer = UniverifierTrainer(answer(fingerprint), pirate, schedule, seed)

    def step() -> None:
        nonlocal fingerprint
        variable = optimizer.variable(fingerprint)
        features = trainer.verifier.features(answer(variable), refit=True)
        trainer.fit(features, schedule.verifier_steps, schedule.noise)
        trainer.pull(features, schedule.noise)
        fingerprint = optimizer.moved(variable)

    return {"seconds": timed(step, device, STEPS), "shape": tuple(fingerprint.present.shape)}


def joint_step(device: str, task: str, name: str, settings: OwnershipSettings, seed: int) -> list[Row]:
    ours, plain = (apart(_side, device, task, name, settings, seed, side) for side in (False, True))
    note = "{} x {} nodes".format(*ours["shape"])
    return [compared(f"Fingerprint step, {name}, {settings.preset} preset", ours, plain, note)]
