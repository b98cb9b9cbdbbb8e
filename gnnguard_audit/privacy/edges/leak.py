"""The figures of the `edges` check."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import derive_seed, generator
from gnnguard_audit.findings.privacy import Edges, Estimate
from gnnguard_audit.pool.job import ModelJob
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.privacy import roc
from gnnguard_audit.privacy.design import Cohort, Design
from gnnguard_audit.privacy.edges.influence import influence
from gnnguard_audit.privacy.edges.withholding import CompareEnds, WithoutLinks, likeness, most_pairs, ties_of
from gnnguard_audit.recipes.inputs import Inputs, inputs_of
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.tasks.membership.ties import feature_similarity, without_pairs

RUNS, FEWEST_TIES = 5, 100
NOT_RETRAINED = "The target was only asked without the withheld edges, which misses what its weights hold."
HOLDS_GRAPH = (
    "The target ignores the edges that it is asked on, "
    "and yet its nodes influence their neighbours: it holds "
    "a graph of its own, from which no edge could be withheld. Pass the edges to `forward`."
)


def obstacle(cohort: Cohort) -> str:
    """Why there is nothing to measure, if so."""
    if (ties := ties_of(cohort)) is None:
        return (
            "Edges are checked for models of one graph that answer for its nodes, "
            "or predict which are linked. For labelled edges and rated pairs, "
            "`membership` says who was trained on."
        )
    if (most := max(map(len, ties.relations.values()), default=0)) < FEWEST_TIES:
        return f"The graph links {most} pairs of nodes, and a check of edges needs {FEWEST_TIES}."
    return ""


def reruns(recipe: Recipe, design: Design) -> dict[WithoutLinks, ModelJob]:
    edits = (WithoutLinks(design, number) for number in range(RUNS))
    return {
        edit: recipe.job(derive_seed("privacy", design.seed, "links", edit.round), edit) for edit in edits
    }


def measure(case: Case, design: Design, recipe: Recipe | None) -> Edges:
    """`recipe` is given if its reruns speak for the target. The figures are of the relation that leaks
    most."""
    cohort, ask, rng = design.cohort(case.pool.dataset), case.target_logits, generator("edges", design.seed)
    ties, graph = ties_of(cohort), cohort.graph
    assert ties is not None
    edits, runs, doubt = [WithoutLinks(design, number) for number in range(RUNS)], None, NOT_RETRAINED
    if recipe:
        try:
            runs, doubt = _retrained(case, design, recipe), ""
        except AuditError as error:
            if isinstance(error.__cause__, OSError):  # of the machine, not of the recipe
                raise
            doubt += f" The recipe fails on a graph with fewer edges. {error}"
    retrained = runs is not None
    samples = [edit.sample(ties) for edit in edits]
    with reproducible(), suppress(AuditError):  # a model of fixed shapes takes no other edges
        runs = runs or [
            likeness(ask, ties, without_pairs(graph, edit.keys(ties)), ties.pairs[places])
            for edit, (places, _) in zip(edits, samples, strict=True)
        ]
    large = {name: span for name, span in ties.relations.items() if len(span) >= FEWEST_TIES}
    aucs = {name: auc for name, span in large.items() if runs and (auc := _of_relation(runs, samples, span))}
    relation = max(large, key=lambda name: aucs[name].high if name in aucs else 2)
    auc, span = aucs.get(relation), large[relation]
    linked = ties.pairs[span.start + torch.randperm(len(span), generator=rng)[: most_pairs(graph)]]
    pairs = torch.cat([linked, ties.strangers(max(len(linked), 1000), rng)])
    truth, uses_edges = np.arange(len(pairs)) < len(linked), True
    with reproducible():
        usual = likeness(ask, ties, graph, pairs)
        moved, probes = influence(ask, ties, linked, graph, rng)
        with suppress(AuditError):
            uses_edges = not likeness(ask, ties, graph.without_edges(), pairs).allclose(usual, atol=1e-3)
    if not auc:
        doubt = "The target gives no usable answers on a graph with fewer edges."
    elif auc.low <= 0.5 and not uses_edges and moved and moved.low > 0.5:
        auc, doubt = None, HOLDS_GRAPH
    (places, seen), alike = samples[-1], feature_similarity(pairs, cohort.dataset.graph)
    seen = seen[(places >= span.start) & (places < span.stop)]
    return Edges(
        auc=auc,
        basis="recipe" if retrained else "target",
        attack=ties.attack,
        runs=RUNS - 1,
        seen=int(seen.sum()),
        withheld=int((~seen).sum()),
        relation=relation,
        relations=tuple(filter(None, large)),
        steps=1 if ties.direct[span.start] else 2,
        outsider=roc.auc(usual[:, 0].numpy(), truth),
        control=None if alike is None else roc.auc(alike.numpy(), truth),
        influence=moved,
        probes=probes,
        uses_edges=uses_edges,
        doubt=doubt,
    )


def _of_relation(runs: list[Tensor], samples: list[tuple[Tensor, Tensor]], span: range) -> Estimate | None:
    """Without the pairs that have no finite answer, such as those of a node that has lost all its edges."""
    own, kept = [], []
    for run, (places, seen) in zip(runs, samples, strict=True):
        usable = (places >= span.start) & (places < span.stop) & run.isfinite().all(1)
        own.append(run[usable].numpy())
        kept.append(seen[usable].numpy())
    return told_apart(own, kept) if all(min(each.sum(), (~each).sum()) > 1 for each in kept) else None


def told_apart(runs: Sequence[np.ndarray], seen: Sequence[np.ndarray]) -> Estimate:
    """The mean AUC of a regression on each run's [pairs, measures], which is fitted on the runs before it.

    The first run is only fitted on. Fitting each run on all the others would count every chance likeness of
    two runs twice. Pairs that share a node are not independent, so the interval adds the spread between the
    runs to DeLong's variance, although that spread holds it already.
    """
    ranks, found = [rankdata(run, axis=0) / len(run) - 0.5 for run in runs], []
    for number in range(1, len(runs)):
        fit = LogisticRegression(class_weight="balanced").fit(
            np.vstack(ranks[:number]), np.concat(seen[:number])
        )
        found.append(roc.auc(fit.decision_function(ranks[number]), seen[number]))
    values = np.array([each.value for each in found])
    within = np.mean([max(each.high - each.value, each.value - each.low) ** 2 for each in found])
    mean, margin = float(values.mean()), float(np.sqrt((within + 1.96**2 * values.var(ddof=1)) / len(found)))
    return Estimate(mean, max(0.0, mean - margin), min(1.0, mean + margin))


def _retrained(case: Case, design: Design, recipe: Recipe) -> list[Tensor]:
    jobs = []
    for edit, model in reruns(recipe, design).items():
        # What `train` makes of the data may follow from the edges, as propagated features do.
        fed = inputs_of(case.pool, recipe.job(0, edit), recipe.job(1, edit)) if design.inputs else Inputs()
        jobs.append(CompareEnds(model, edit, fed))
    runs = [result["likeness"] for result in case.pool.results(jobs, "Training without some edges")]
    if not all(run.isfinite().all() for run in runs):
        raise AuditError(
            "the recipe", "its answers are not finite", "Check that it allows a node with no edges."
        )
    return runs
