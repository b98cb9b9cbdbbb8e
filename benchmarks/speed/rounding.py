"""What rounding the recorded answers costs in power, and what it saves.

python -m benchmarks.speed.rounding [CASE ...]

The audit's own thefts stand as suspects, with their exact answers, before an exact and a rounded line-up.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch

from benchmarks.harness import runtime, table
from benchmarks.speed.project import SPEC, cora_project
from gnnguard_audit.audit import Audit, Request
from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.data import generated
from gnnguard_audit.evidence.pieces import packed
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.lineup.ranks import rank
from gnnguard_audit.ownership.lineup.start import likeness
from gnnguard_audit.ownership.record import FINGERPRINT, Recorded
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.pool.job import ExistingModel
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.spec import read_spec
from gnnguard_audit.tasks import get_task
from gnnguard_audit.tasks.probes import MAIN, TASK

SEED = 730194826
GCN = Recipe(Architecture(kind="gcn", hidden=32), Training(epochs=40, lr=0.02, weight_decay=5e-4))
CONVEX = Recipe(
    Architecture(kind="gcn", layers=1, dropout=0), Training(epochs=200, lr=0.05, weight_decay=0.01)
)
CASES: dict[str, tuple[str, Callable[[], Any], Recipe]] = {
    "nodes": ("node-classification", lambda: generated.node_graph(3000, features=100), GCN),
    "convex": ("node-classification", lambda: generated.node_graph(3000, features=100), CONVEX),
    "links": ("link-prediction", lambda: generated.link_graph(600), GCN),
    "graphs": ("graph-classification", lambda: generated.small_graphs(200), GCN),
    "pairs": ("graph-matching", lambda: generated.graph_pairs(60, pairs=400), GCN),
}
HEADER = [
    "Case",
    "MB, exact",
    "MB, recorded",
    "Twins' spread",
    "Error over that spread",
    "Correlation of novelty",
    "Thefts first by logits",
    "By labels",
    "Median lead, s.d.",
    "Power as the audit states it",
    "Likeness of a replay 1% off",
]


def compared(name: str, references: ReferenceAnswers) -> list[str]:
    """Each cell from the seventh on has the exact figure, and then the rounded one."""
    fixed, rounding, exact = references.fixed, references.rounding, functools.cache(references._make)
    used: dict[str, tuple[Tensors, Tensors]] = {}

    @functools.cache
    def rounded(group: Any) -> Tensors:
        used[str(group)] = exact(group), rounding(group, exact(group))
        return used[str(group)][1]

    thefts, sides, members, novelty = exact(Recorded.TRIALS), [], [], []
    probes = tuple(sorted(exact(Recorded.SENT).keys() & thefts.keys() - {TASK, FINGERPRINT}))
    for groups, read in ((exact, lambda models: models), (rounded, rounding.rounded)):
        judge = Judge(fixed, groups)
        size = judge.line_up.sizes[-1]
        members.append(runs := judge.line_up.members(size)[MAIN])
        novelty.append(judge.line_up._whole_scorer(size).novelty())
        logits, labels = (
            judge.line_up.scores(judge.as_heard(thefts, probes, output), size, output)
            for output in ("logits", "labels")
        )
        lead = (logits[:, 0] - logits[:, 1:].amax(1)) / logits[:, 1:].std(1)
        stated = judge.caught(groups(Recorded.TRIALS), probes, "logits", size)
        spread = (members[0] - members[0].mean(0)).square().mean().sqrt()
        replay = members[0][:1] + 0.01 * spread * torch.randn(runs[:1].shape, generator=generator("replay"))
        sides.append(
            [
                *(f"{int(first.sum())}/{len(first)}" for first in (rank(logits) == 1, rank(labels) == 1)),
                f"{lead.median():.2f}",
                f"{int(stated.sum())}/{len(stated)}",
                f"{likeness(read({MAIN: replay})[MAIN], runs)[0, 0]:.4f}",
            ]
        )
    before = sum(values.nbytes for whole, _ in used.values() for values in whole.values())
    after = sum(len(packed(kept)) for _, kept in used.values())
    error = (members[1] - members[0]).square().mean().sqrt() / spread
    agreement = torch.corrcoef(torch.stack(novelty))[0, 1]
    cells = [" → ".join(pair) for pair in zip(*sides, strict=True)]
    return [
        name,
        f"{before / 1e6:.1f}",
        f"{after / 1e6:.1f}",
        f"{spread:.2g}",
        f"{error:.1%}",
        f"{agreement:.3f}",
        *cells,
    ]


def built_in(name: str) -> list[str]:
    task, source, recipe = CASES[name]
    dataset = get_task(task).prepare(source())
    with Pool(dataset, runtime("cpu")) as pool:
        weights = pool.results([recipe.job(SEED)])[0]
        model, existing = (
            Checkpoint(recipe.blueprint, weights).load(dataset),
            ExistingModel(recipe.blueprint, weights),
        )
        target = Target(model=model, digest="", existing=existing, recipe=recipe, seed=SEED)
        settings = OwnershipSettings(alpha=0.04, pirates=24, independents=24, steps=0)
        return compared(name, ReferenceAnswers(Case(dataset, target, pool), settings))


def cora() -> list[str]:
    folder = cora_project()
    spec, here = read_spec(folder / SPEC), Runtime(cache=folder / Runtime.cache, workers=1)
    with closing(Audit(Request.of(spec, "cora", folder), here)) as audit:
        return compared("cora", ReferenceAnswers(audit.open(), spec.ownership))


if __name__ == "__main__":
    with reproducible():
        names = sys.argv[1:] or ["cora", *CASES]
        print(table(HEADER, [cora() if name == "cora" else built_in(name) for name in names]))
