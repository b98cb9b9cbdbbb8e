"""A recipe that makes its own node features: models must be asked with those."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import derive_seed
from gnnguard_audit.core.query import Query
from gnnguard_audit.core.sampling import is_large
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.pool.job import JobContext
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.recipes.inputs import inputs_of
from gnnguard_audit.recipes.observer import Call, find_call
from gnnguard_audit.recipes.owner_run import OwnerRun
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.tasks.checks import as_loaded, check_size
from gnnguard_audit.usercode.base import Code


def with_made_features(pool: Pool, recipe: Recipe | None) -> Dataset:
    """With the features that `train` makes, if the data has none or the recipe's models fail on its own.

    The target has no say in this, or the line-up's probes would depend on it.
    """
    dataset = pool.dataset
    if recipe is None or not isinstance(recipe.train, Code):
        return dataset
    if dataset.random_attributes and not dataset.graph.simple:
        return replace(dataset, source=as_loaded(dataset.source))
    if dataset.random_attributes:
        return _filled(dataset, recipe) if isinstance(recipe.blueprint, Code) else dataset
    if dataset.graph.batch is not None or not dataset.graph.simple or is_large(dataset.graph):
        return dataset
    spare, other = (recipe.job(derive_seed("features", run)) for run in (0, 1))
    fed = inputs_of(pool, spare, other).on(dataset.graph, edges=False)
    if fed.features is dataset.graph.features:
        return dataset
    # A suspect may take either, so it is asked with the data's own features wherever those work.
    model = Checkpoint(recipe.blueprint, pool.results([spare], "Features")[0]).load(dataset)
    if _fits_labels(model, dataset.graph) or not _fits_labels(model, fed):
        return dataset
    return replace(dataset, graph=fed, made_x=True)


def _fits_labels(model: ModuleModel, graph: Query) -> bool:
    dataset, head = model.dataset, model.dataset.head
    labels = dataset.level.scorable(dataset.train, dataset.graph)
    with suppress(AuditError, ValueError), reproducible():
        raw = model.ask(graph.asking(labels.items))
        return head.score(head.logits(raw, head.output_of(raw)), labels.y) > (1 + head.chance(labels.y)) / 2
    return False


def _filled(dataset: Dataset, recipe: Recipe) -> Dataset:
    bare = replace(dataset, source=as_loaded(dataset.source))
    if (seen := _first_input(bare, recipe)) is None:
        return dataset
    x, edge_index, given = seen
    if x.requires_grad:  # the model's own table of embeddings
        return bare
    check_size(str(recipe.train), dataset.graph.nodes, 0, x.shape[1])
    if (features := _everywhere(x.float(), edge_index, dataset)) is not None:
        return replace(bare, graph=dataset.graph.with_features(features), made_x=True)
    if given:
        cause = "the data has no node features, and those that it makes cannot be made for other graphs"
        raise AuditError(recipe.train, cause, "Make them in `load`, as `x`.")
    return bare


def _first_input(dataset: Dataset, recipe: Recipe) -> tuple[Tensor, Tensor, bool] | None:
    """The first features and edges that a module gets in a run, and whether the model itself was given
    those features. None if the run fails before that."""

    def first(real: bool, tensors: list[Tensor]) -> Any:
        return next((t for t in tensors if t.dim() == 2 and t.is_floating_point() == real), None)

    def has_both(call: Call) -> bool:
        return all(first(real, call.tensors + call.inner) is not None for real in (True, False))

    run = recipe.job(0)
    assert isinstance(run, OwnerRun)
    with suppress(AuditError):
        if call := find_call(run, JobContext(dataset, torch.device("cpu"), {}), has_both, earliest=True):
            seen = call.tensors + call.inner
            return first(True, seen), first(False, seen), first(True, call.tensors) is not None
    return None


def _everywhere(x: Tensor, edge_index: Tensor, dataset: Dataset) -> Tensor | None:
    """Extends one batch's features to all nodes, if they are constant, the degree or a one-hot degree."""
    graph = dataset.graph
    if graph.batch is None and len(x) == graph.nodes:
        return x.to_dense()

    def candidates(edges: Tensor, nodes: int) -> list[Tensor]:
        degree = edges[0].bincount(minlength=nodes)
        one_hot = F.one_hot(degree.clamp(max=x.shape[1] - 1), x.shape[1])
        return [x[0].repeat(nodes, 1), degree[:, None].float(), one_hot.float()]

    fits = [torch.equal(made, x) for made in candidates(edge_index, len(x))]
    return candidates(graph.edge_index, graph.nodes)[fits.index(True)] if any(fits) else None
