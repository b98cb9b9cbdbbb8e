"""Section 4.4 and appendix A.4: one thing changed at a time, from a fingerprint of the paper's size."""

from dataclasses import replace
from typing import Any

from torch import nn

from benchmarks.paper.trial import Trial
from gnnguard_audit.ownership.fingerprint.univerifier import Univerifier
from gnnguard_audit.ownership.plan import PRESETS


class Logistic(Univerifier):
    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self.layers = nn.Sequential(nn.Linear(inputs, 2))


class Convolutional(Univerifier):
    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self.layers = nn.Sequential(
            nn.Unflatten(1, (1, inputs)),
            *(nn.Conv1d(1, 8, 3, padding=1), nn.LeakyReLU(), nn.Conv1d(8, 8, 3, padding=1), nn.LeakyReLU()),
            nn.Flatten(),
            nn.Linear(8 * inputs, 2),
        )


def ablations(trial: Trial) -> dict[str, Any]:
    shape = replace(PRESETS["paper"].schedule.shape, start="marginal", pairs=64)
    base = replace(trial.default, shape=shape, kept_out=0.0, steps=60)
    schedules = {
        "Edges and attributes updated (the base)": base,
        "Nothing updated": replace(base, steps=0),
        "Edges only": replace(base, update="edges"),
        "Attributes only": replace(base, update="attributes"),
        "8 items": replace(base, shape=shape.within(8)),
        "128 items": replace(base, shape=replace(shape, nodes=128, graphs=128, pairs=128)),
        "Mean degree 0.5": replace(base, shape=replace(shape, degree=0.5)),
        "Mean degree 8": replace(base, shape=replace(shape, degree=8.0)),
    }
    results = {name: trial.run(schedule) for name, schedule in schedules.items()}
    results |= {f"Learned from {most} + {most} models": trial.run(base, most=most) for most in (10, 30)}
    results["Logistic verifier"] = trial.run(base, Logistic)
    results["Convolutional verifier"] = trial.run(base, Convolutional)
    results['`preset = "paper"`'] = trial.run(PRESETS["paper"].schedule)
    return {name: {key: result[key] for key in ("aruc", "seconds")} for name, result in results.items()}
