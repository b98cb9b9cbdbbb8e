"""Whole audits, with a built-in recipe."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any
from unittest import mock

from benchmarks.datasets import LINK, MATCH, NODE
from benchmarks.plain import stock_model, train_node_classifier
from benchmarks.speed.compiling import warm_up
from benchmarks.speed.data import load
from benchmarks.speed.in_full import plain_pyg
from benchmarks.speed.membership import check as plain_membership
from benchmarks.speed.replay import EPOCHS, Pass, Replay
from benchmarks.speed.timing import Row, apart, cold_pool, compared, now, timed
from benchmarks.speed.training import GCN, TRAINING
from gnnguard_audit.case.case import Case, Target
from gnnguard_audit.core.dataset import Dataset
from gnnguard_audit.core.hashing import derive_seed, digest
from gnnguard_audit.core.model import Suspect
from gnnguard_audit.data.generated import node_graph
from gnnguard_audit.models.blueprint import Checkpoint
from gnnguard_audit.ownership.fingerprint.ensemble import Ensemble
from gnnguard_audit.ownership.fingerprint.graphs import Fingerprint
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool import workers
from gnnguard_audit.pool.job import ExistingModel, ModelJob
from gnnguard_audit.pool.pool import Pool
from gnnguard_audit.privacy import membership
from gnnguard_audit.privacy.checks import PrivacyAudit
from gnnguard_audit.privacy.design import Design
from gnnguard_audit.recipes.recipe import Recipe
from gnnguard_audit.settings.ownership import OwnershipSettings
from gnnguard_audit.settings.privacy import PrivacySettings
from gnnguard_audit.settings.recipe import Architecture, Training
from gnnguard_audit.surrogates.thefts import JobBuilder
from gnnguard_audit.surrogates.usual import usual_models
from gnnguard_audit.tasks import get_task

SHORT = Training(epochs=10, weight_decay=5e-4)
# Node classification gets the defaults. The other tasks' models take longer, so they get fewer.
REDUCED = OwnershipSettings(alpha=0.1, pirates=16, independents=16)
SMALL = OwnershipSettings(alpha=0.1, pirates=8, independents=8)


def recipe_for(dataset: Dataset) -> Recipe:
    task = dataset.task
    return (
        Recipe(GCN, TRAINING)
        if task.name == NODE
        else Recipe(usual_models(task).shapes[0], usual_models(task).training)
    )


def _trained(pool: Pool, job: ModelJob) -> tuple[Any, ExistingModel]:
    [weights] = pool.results([job])
    return Checkpoint(job.blueprint, weights).load(pool.dataset), ExistingModel(job.blueprint, weights)


def _case(pool: Pool, recipe: Recipe, seed: int) -> Case:
    model, existing = _trained(pool, recipe.job(derive_seed("target", seed)))
    target = Target(model=model, digest=digest(existing.weights), existing=existing, recipe=recipe)
    return Case(pool.dataset, target, pool, seed)


def _student(case: Case) -> Suspect:
    """A suspect that is not cleared early, so that the whole line-up is trained."""
    assert case.target.existing
    task = case.dataset.task
    kind = "gcn" if task.name == LINK else "sage"  # a GraphSAGE student of Cora's links may learn nothing
    job = JobBuilder(task, case.seed).student(case.target.existing, kind, signal="logits")
    return Suspect("student", _trained(case.pool, job)[0])


def audit_and_student(pool: Pool, seed: int) -> tuple[OwnershipAudit, Suspect]:
    case = _case(pool, recipe_for(pool.dataset), seed)
    return OwnershipAudit(case, OwnershipSettings() if pool.dataset.task.name == NODE else REDUCED), _student(
        case
    )


def _ownership(device: str, task: str, name: str, seed: int) -> Row:
    dataset, jobs, spent, passes, steps = load(task, name), [], Counter[str](), Counter[Pass](), []
    work, answer = workers.work, Ensemble.__call__
    shown: dict[bool, Fingerprint] = {}  # the last one on a new graph, and the last one in place
    warm_up(dataset, device)

    def recorded(*arguments: Any) -> Any:
        jobs.extend(arguments[2])
        began, results = now(device), work(*arguments)
        spent[type(jobs[-1]).__name__] += now(device) - began
        return results

    def counted(ensemble: Ensemble, fingerprint: Fingerprint) -> Any:
        gradients = fingerprint.x.requires_grad, fingerprint.adjacency.requires_grad
        steps.append(any(gradients))
        shown[fingerprint.in_place] = Fingerprint(**{k: v.detach() for k, v in fingerprint.tensors().items()})
        for model in ensemble.models:
            design = replace(model.blueprint, dropout=0.0)
            passes[type(jobs[-1]).__name__, fingerprint.in_place, design, *gradients] += 1
        return answer(ensemble, fingerprint)

    with (
        mock.patch.object(workers, "work", recorded),
        mock.patch.object(Ensemble, "__call__", counted),
        cold_pool(dataset, device) as pool,
    ):
        audit, suspect = audit_and_student(pool, seed)
        jobs.clear()
        spent.clear()
        began, finding = now(device), audit.judge(suspect)
        found = {"seconds": now(device) - began, "verdict": finding.verdict, "steps": sum(steps)}
        found |= {"jobs": jobs.copy(), "spent": spent.copy(), "passes": passes.copy()}
        found["warm"] = timed(
            lambda: OwnershipAudit(audit.case, audit.references.settings).judge(suspect), device
        )
        if task == NODE:
            found |= _onnx_suspects(audit)
    references = audit.references
    most = {"most steps": references.plan.schedule.steps + 1, "stages": references.sizes}
    return found | most | {"fingerprints": shown}


def _onnx_suspects(audit: OwnershipAudit) -> Row:
    """By the time on the wall, since the model runs in a process of its own."""

    from gnnguard_audit.case.loading import suspect_from_memory
    from gnnguard_audit.models.onnx.export import export_onnx

    dataset, found = audit.case.dataset, {}
    for kind in ("gcn", "sage"):
        with TemporaryDirectory() as folder:
            architecture, path = replace(GCN, kind=kind), Path(folder, "suspect.onnx")
            model = stock_model(architecture, dataset.graph.width, dataset.head.width)
            model.load_state_dict(_trained(audit.case.pool, Recipe(architecture, TRAINING).job(1))[1].weights)
            export_onnx(model, dataset, path)
            began = perf_counter()
            with suspect_from_memory(kind, path, dataset, Path(folder), audit.case.pool.runtime) as suspect:
                audit.judge(suspect)
            found[kind] = perf_counter() - began
    return found


def _plain_ownership(device: str, task: str, name: str, ours: Row, by_pair: bool = False) -> Row:
    dataset = load(task, name)
    spent = Replay(dataset, device, by_pair).seconds(ours["jobs"], ours["fingerprints"], ours["passes"])
    # The statistics, and all else that is no matter of running models, cost what they do in the product.
    found = {
        "seconds": ours["seconds"] + sum(spent[kind] - ours["spent"][kind] for kind in spent),
        "spent": spent,
    }
    for kind in ("gcn", "sage") if task == NODE else ():
        data, architecture = dataset.source_on(device), replace(GCN, kind=kind)
        found[kind] = timed(lambda d=data, a=architecture: train_node_classifier(d, a, TRAINING, 0), device)
    return found


def ownership(device: str, task: str, name: str, seed: int, in_full: bool = False) -> list[Row]:
    ours = apart(_ownership, device, task, name, seed)
    plain = apart(_plain_ownership, device, task, name, ours)
    models = sum(job.trains for job in ours["jobs"])
    shares = ", ".join(
        f"{kind} {ours['spent'][kind]:.1f} s to {cost:.0f} s" for kind, cost in plain["spent"].items()
    )
    note = f"{models} models, `{ours['verdict']}`; plain from {EPOCHS} epochs of each kind; {shares}"
    rows = [
        compared(f"Ownership, cold, {task}, {name}", ours, plain, note),
        compared(f"Ownership, warm, {task}, {name}", ours, key="warm"),
        {
            "saving": f"{task}, {name}",
            "fingerprint steps": f"{ours['steps']} of {ours['most steps']}",
            "twins": f"{ours['stages'][0] - 1} of {ours['stages'][-1] - 1}",
        },
    ]
    if task == MATCH:
        paired = apart(_plain_ownership, device, task, name, ours, True)
        rows.insert(1, compared(rows[0]["work"], ours, paired, "plain trains on a batch of pairs"))
    if in_full:
        full = apart(_in_full, device, task, name, seed)
        share = full["seconds"] / plain["seconds"]
        note = f"plain run in full: {full['note']}; {share:.0%} of the scaled figure"
        rows.insert(1, compared(rows[0]["work"], ours, full, note))
    for kind in ("gcn", "sage") if task == NODE else ():
        note = "plain: training one such model"
        rows.append(compared(f"One more ONNX suspect, {kind}, {name}", ours, plain, note, key=kind))
    return rows


def _in_full(device: str, task: str, name: str, seed: int) -> Row:
    dataset = load(task, name)
    with plain_pyg(), cold_pool(dataset, device) as pool:
        audit, suspect = audit_and_student(pool, seed)
        before, began = pool.cost.models_trained, now(device)
        verdict = audit.judge(suspect).verdict
        note = f"{pool.cost.models_trained - before} models, `{verdict}`"
        return {"seconds": now(device) - began, "note": note}


def _checks(case: Case, device: str, **settings: Any) -> Row:
    audit = PrivacyAudit(case, PrivacySettings(**settings))
    return {name: timed(lambda n=name: audit.check(n), device) for name in audit.settings.checks()}


def _privacy(device: str, name: str, seed: int) -> Row:
    dataset = load(NODE, name)
    warm_up(dataset, device)
    with cold_pool(dataset, device) as pool:
        case = _case(pool, recipe_for(dataset), seed)
        cold = _checks(case, device)
        with mock.patch.object(membership, "attack_scores", wraps=membership.attack_scores) as attacked:
            warm = _checks(case, device)
        target, answers = attacked.call_args.args[:2]
        cohort = Design(None, seed).cohort(dataset)
    traits = {trait: values.numpy() for trait, values in cohort.traits.items()}
    graph = cohort.graph.features.numpy(), cohort.graph.edge_index.numpy(), cohort.labels.items[:, 0].numpy()
    existing = target, answers, cohort.member.numpy(), traits, graph
    return cold | {"seconds": sum(cold.values()), "warm": sum(warm.values()), "answers": existing}


def _plain_privacy(device: str, name: str, answers: tuple[Any, ...]) -> Row:
    from benchmarks.privacy.plain import audit

    _, seconds = audit(load(NODE, name), GCN, TRAINING)
    # That audit's attacks have no rehearsal, control or intervals, so they are not the same work.
    seconds["membership"] = timed(lambda: plain_membership(*answers))
    return seconds | {"seconds": sum(seconds.values())}


def privacy(device: str, name: str, seed: int) -> list[Row]:
    ours = apart(_privacy, device, name, seed)
    plain = apart(_plain_privacy, "cpu", name, ours["answers"])
    checks = [key for key in plain if key in ours and key not in ("seconds", "MB")]
    return [
        compared(f"Privacy, cold, {name}", ours, plain, "plain run in full, on the CPU"),
        *(compared(f"Privacy, cold, {name}: {check}", ours, plain, key=check) for check in checks),
        compared(f"Privacy, warm, {name}", ours, key="warm"),
    ]


def _large(device: str, nodes: int, seed: int) -> Row:
    dataset = get_task(NODE).prepare(node_graph(nodes, classes=10, features=128, degree=7, seed=seed))
    with cold_pool(dataset, device) as pool:
        case = _case(pool, Recipe(Architecture(kind="gcn", dropout=0.5), SHORT), seed)
        copy = Suspect("copy", case.target.model)
        began, finding = now(device), OwnershipAudit(case, SMALL).judge(copy)
        found = {"ownership": now(device) - began, "privacy": sum(_checks(case, device).values())}
    size = f"{dataset.graph.edge_index.shape[1]:,} edges, {pool.cost.models_trained} models in both audits"
    return found | {"note": f"{size}, a copy is `{finding.verdict}`"}


def large(device: str, nodes: int, seed: int) -> list[Row]:
    ours = apart(_large, device, nodes, seed)
    return [
        compared(f"Ownership, {nodes:,} nodes", ours, note=ours["note"], key="ownership"),
        compared(f"Privacy, {nodes:,} nodes", ours, key="privacy"),
    ]
