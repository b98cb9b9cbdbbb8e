"""Whether wrong labels, planted in each kind's data, are found; and whether an untrained model leaks."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from benchmarks.kinds.trial import Kind, case_of
from gnnguard_audit.core.conversion import store_of
from gnnguard_audit.core.dataset import Dataset, Labels
from gnnguard_audit.core.hashing import generator, seeded
from gnnguard_audit.core.heads import auc
from gnnguard_audit.data.splits import with_split
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.tasks.labelled import label_name
from gnnguard_audit.tasks.links import link_keys, links_of, pairs_of

PLANTED, FEWEST, MODELS = 0.03, 20, 16


def untrained(kind: Kind) -> dict[str, Any]:
    """The attack on a model with its first weights. It needs no reference model."""
    dataset, build = _dataset(kind), kind.owner.build
    with seeded(kind.seed_of("untrained")):
        ModuleModel(module := build(), dataset).ask(dataset.graph)  # gives lazy layers their sizes
    # An encoder's members are its edges, so some have to be held out.
    data = with_split(kind.data, dataset.task, 0, False, "") if dataset.test is None else kind.data
    case = case_of(data, kind.owner.TASK, module, kind.seed, kind.device, build=build)
    audit = PrivacyAudit(case, PrivacySettings())
    audit.check("membership")
    attack = audit.finding().membership.chosen
    return {"auc": attack and [attack.auc.value, attack.auc.low, attack.auc.high]}


def planted(kind: Kind) -> dict[str, Any]:
    owner = kind.owner
    data, wrong = _with_wrong_labels(
        _dataset(kind), copy.deepcopy(kind.data), generator("planted", kind.seed)
    )

    # The panel's recipes are short or regularised, and memorize little.
    build, train = getattr(owner, "build_large", owner.build), owner.overfit
    with seeded(kind.seed_of("planted")):
        train(module := build(), copy.deepcopy(data))
    case = case_of(data, owner.TASK, module, kind.seed, kind.device, build=build, train=train)
    audit = PrivacyAudit(case, PrivacySettings(models=MODELS, kernels=False))
    if not (recipe := audit.check("recipe")).passed:
        return {"refused": recipe.detail}
    scores, cohort = audit.scores(), audit.study.cohort
    keys = (cohort.membership.keys(case.dataset, items) for items in (cohort.labels.items, wrong))
    marked, value = (
        torch.isin(*keys)[cohort.member],
        torch.tensor(scores.memorization[scores.member].to_numpy()),
    )
    return {
        "planted": (value[marked] > 0.5).tolist(),
        "others": (value[~marked] > 0.5).tolist(),
        "separation": auc(value, marked),
    }


def _dataset(kind: Kind) -> Dataset:
    owner = kind.owner
    return case_of(
        kind.data, owner.TASK, kind.run("target", 0), kind.seed, kind.device, build=owner.build
    ).dataset


def _with_wrong_labels(dataset: Dataset, data: Any, rng: torch.Generator) -> tuple[Any, Tensor]:
    """The data with some wrong training labels, or with some false links, and those items."""
    graph, train = dataset.graph, dataset.train
    rows = torch.randperm(len(train), generator=rng)[: max(FEWEST, int(PLANTED * len(train)))]
    if dataset.level.lists_pairs(graph) and not dataset.head.numeric:
        return data, _add_links(dataset, data["train"], len(rows), rng)
    items, y = train.items[rows], _wrong(dataset, train[rows], rng)
    if graph.batch is not None:
        for number, label in zip(items[:, 0].tolist(), y, strict=True):
            data["train"][number].y = label.view_as(data["train"][number].y)
        return data, items
    pairs = isinstance(data, Mapping)
    store = store_of(data["train"] if pairs else data, graph.schema.asked)
    store[label_name(store, pairs)][rows if pairs else items[:, 0] - graph.ends[0].start] = y
    return data, items


def _wrong(dataset: Dataset, labels: Labels, rng: torch.Generator) -> Tensor:
    """Another class; one of several labels turned; or a number three standard deviations off."""
    y, head = labels.y, dataset.head
    if head.numeric:
        return y + 3 * dataset.train.y.std() * torch.where(y < dataset.train.y.mean(), 1, -1)
    if head.has_classes:
        return (y + torch.randint(1, head.width, y.shape, generator=rng)) % head.width
    column = torch.multinomial((~y.isnan()).float(), 1, generator=rng)
    return y.scatter(1, column, 1 - y.gather(1, column))


def _add_links(dataset: Dataset, part: Any, count: int, rng: torch.Generator) -> Tensor:
    graph = dataset.graph
    items = dataset.level.sample_items(graph, 20 * count, rng)
    known = link_keys(torch.cat([dataset.labelled.items, links_of(graph)]), graph)
    items = items[~torch.isin(link_keys(items, graph), known)][:count]
    new = pairs_of(items, graph)
    if new.relations is None:
        part.edge_label_index = torch.cat([part.edge_label_index, new.ends], 1)
        part.edge_index = torch.cat([part.edge_index, new.ends, new.ends.flip(0)], 1)
    else:
        part.edge_index = torch.cat([part.edge_index, new.ends], 1)
        part.edge_type = torch.cat([part.edge_type, new.relations])
    return items
