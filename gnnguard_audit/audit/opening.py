"""From a request to the case that both audits work on."""

from dataclasses import replace
from typing import Any

from gnnguard_audit.audit.request import Request
from gnnguard_audit.case.case import Case
from gnnguard_audit.case.description import described
from gnnguard_audit.case.own_output import with_own_output
from gnnguard_audit.case.reproduce import reproduced
from gnnguard_audit.confidential import sent_queries
from gnnguard_audit.evidence import provenance
from gnnguard_audit.findings.texts import without_seed
from gnnguard_audit.models.attributes import with_what_is_read
from gnnguard_audit.pool.pool import Pool, Progress
from gnnguard_audit.pool.workers import check_device
from gnnguard_audit.recipes.made_features import with_made_features
from gnnguard_audit.registration.fit import check_fit, record_for
from gnnguard_audit.settings.runtime import Runtime
from gnnguard_audit.settings.secrets_file import SecretsFile
from gnnguard_audit.settings.spec import Settings


def open_case(request: Request, runtime: Runtime, progress: Progress | None) -> tuple[Case, dict[str, Any]]:
    """The case, and the fields of a report that say what it is."""
    # First, so that no seed is drawn in place of a registered one that is missing.
    record = record_for(request.record, request.settings.seed, request.target_seed)
    asked = _settings(request)
    if not runtime.scheduler:
        check_device(runtime.device)
    loaded, open_target = request.load(runtime)
    first, target = with_what_is_read(loaded, open_target, lambda opened: opened.model)
    dataset, orders = first, target.orders
    if request.data and request.data.load:
        dataset, orders = reproduced(request.data, request.folder, first, target, runtime, progress)
    with Pool(dataset, runtime, progress) as pool:
        dataset = with_made_features(pool, target.recipe)
    with Pool(dataset, runtime, progress) as pool:
        dataset = with_own_output(pool, target)
    if dataset is not first:
        target = open_target(dataset)
    target = replace(target, orders=orders, registered=record.registered if record else None)
    case = Case(dataset, target, Pool(dataset, runtime, progress), asked.seed, request.folder)
    settings = provenance.settings(case, asked)
    hashes = provenance.hashes(case, settings)
    if record and request.record:
        check_fit(record, request.record, hashes, without_seed(settings, request.target_seed))
    return case, {
        "settings": settings,
        "hashes": hashes,
        "versions": provenance.versions(runtime.device),
        "descriptions": described(case),
        "registration": record.registration if record else None,
    }


def _settings(request: Request) -> Settings:
    asked, folder = request.settings, request.folder
    if (seed := asked.seed) is None:
        seed = SecretsFile(folder).audit_seed(sent_queries(folder, request.sources))
    return Settings(task=asked.task, seed=seed, ownership=asked.ownership, privacy=asked.privacy)
