"""A recipe that makes its own node features: models must be asked with those."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch_geometric.data import Data

from gnnguard_audit.data.checks import check_size
from gnnguard_audit.errors import AuditError
from gnnguard_audit.hashing import derive_seed
from gnnguard_audit.models.blueprint import Weighted
from gnnguard_audit.pool.job import Bench, Job, Result
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.pool.recipe import Recipe
from gnnguard_audit.tasks.base import Dataset
from gnnguard_audit.usercode.base import Code


class _Seen(BaseException):
    """Ends the run, past any `except Exception` in it."""


def with_made_features(pool: Pool, recipe: Recipe | None) -> Dataset:
    """The pool's data set itself, unless the owner's code fills in its features or cannot do with them.

    The target has no say in this, or the line-up's probes would depend on it.
    """
    dataset = pool.dataset
    if recipe is None or not isinstance(recipe.train, Code):
        return dataset
    if dataset.random_attributes:
        return _filled(dataset, recipe) if isinstance(recipe.blueprint, Code) else dataset
    if dataset.graph.batch is None and (made := pool.results([Rescaled(recipe)], "Features")[0]):
        return replace(dataset, graph=replace(dataset.graph, x=made["x"]), made_x=True)
    return dataset


@dataclass(frozen=True)
class Rescaled(Job):
    """The features that `train` makes of a graph's, if a spare run fits its labels on those alone."""

    recipe: Recipe

    def run(self, bench: Bench) -> Result:
        dataset, graph, space = bench.dataset, bench.dataset.graph, bench.dataset.space
        if (seen := _first_input(dataset, self.recipe)) is None:
            return Result({})
        x = seen[0].detach().to_dense().float().contiguous()
        if len(x) != graph.nodes or torch.equal(x, graph.x):
            return Result({})
        spare = self.recipe.job(derive_seed("features")).run(bench)
        model = Weighted(self.recipe.blueprint, spare.tensors).load(dataset)
        labels = dataset.task.scorable(dataset.train, graph)

        def fits(features: Tensor) -> bool:
            with suppress(AuditError, ValueError):
                raw = model.ask(replace(graph, x=features, items=labels.items))
                score = space.score(space.logits(raw, space.output_of(raw)), labels.y)
                return score > (1 + space.chance(labels.y)) / 2
            return False

        return Result({"x": x} if not fits(graph.x) and fits(x) else {}, spare.epochs)


def _filled(dataset: Dataset, recipe: Recipe) -> Dataset:
    bare = replace(dataset, source=_as_loaded(dataset.source))
    if (seen := _first_input(bare, recipe)) is None:
        return dataset
    x, edge_index, given = seen
    if x.requires_grad:  # the model's own table of embeddings
        return bare
    check_size(str(recipe.train), dataset.graph.nodes, 0, x.shape[1])
    if (features := _everywhere(x.float(), edge_index, dataset)) is not None:
        return replace(bare, graph=replace(dataset.graph, x=features), made_x=True)
    if given:
        cause = "the data has no node features, and those that it makes cannot be made for other graphs"
        raise AuditError(recipe.train, cause, "Make them in `load`, as `x`.")
    return bare


def _as_loaded(source: Any) -> Any:
    if isinstance(source, Mapping):
        return {name: _as_loaded(part) for name, part in source.items()}
    if isinstance(source, list | tuple):
        return type(source)(map(_as_loaded, source))
    if isinstance(source, Data) and "random_x" in source:
        source = copy.copy(source)
        source.num_nodes = len(source.x)
        del source.x, source.random_x
    return source


def _first_input(dataset: Dataset, recipe: Recipe) -> tuple[Tensor, Tensor, bool] | None:
    """The first features and edges that a module gets in a run, and whether the model itself was given
    those features. None if the run fails before that."""
    calls: list[list[Tensor]] = []

    def first(real: bool, among: list[list[Tensor]]) -> Any:
        return next((t for tensors in among for t in tensors if t.is_floating_point() == real), None)

    def look(_: nn.Module, arguments: tuple[Any, ...]) -> None:
        values = (v for a in arguments for v in ((a.x, a.edge_index) if isinstance(a, Data) else (a,)))
        calls.append([value for value in values if isinstance(value, Tensor) and value.dim() == 2])
        if first(True, calls) is not None and first(False, calls) is not None:
            raise _Seen

    try:
        with suppress(AuditError), register_module_forward_pre_hook(look):
            recipe.job(0).run(Bench(dataset, torch.device("cpu"), {}))
    except _Seen:
        return first(True, calls), first(False, calls), first(True, calls[:1]) is not None
    return None


def _everywhere(x: Tensor, edge_index: Tensor, dataset: Dataset) -> Tensor | None:
    """The features of all the data's nodes, where those of one batch show how they are made."""
    graph = dataset.graph
    if graph.batch is None and len(x) == graph.nodes:
        return x.to_dense()

    def candidates(edges: Tensor, nodes: int) -> list[Tensor]:
        degree = edges[0].bincount(minlength=nodes)
        one_hot = F.one_hot(degree.clamp(max=x.shape[1] - 1), x.shape[1])
        return [x[0].repeat(nodes, 1), degree[:, None].float(), one_hot.float()]

    fits = [torch.equal(made, x) for made in candidates(edge_index, len(x))]
    return candidates(graph.edge_index, graph.nodes)[fits.index(True)] if any(fits) else None
