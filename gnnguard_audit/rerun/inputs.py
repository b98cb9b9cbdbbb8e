"""Hashes of all that a finding follows from, but for what the owner's code reads as it runs."""

import functools
import sys
from dataclasses import replace
from datetime import date
from pathlib import Path

from gnnguard_audit.case.case import Case
from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.hashing import digest
from gnnguard_audit.core.model import Model, Suspect
from gnnguard_audit.findings.report import Report
from gnnguard_audit.models.module import ModuleModel
from gnnguard_audit.networks.network import Network
from gnnguard_audit.pool.versions import PACKAGE, source_digest
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.settings.sources import SuspectSource
from gnnguard_audit.settings.spec import Spec


@functools.cache
def software() -> str:
    """All of this package's source, and the name and version of each installed library."""
    folders = (Path(entry) for entry in sys.path)
    installed = {path.name for folder in folders for path in folder.glob("*.*-info")}
    return digest(source_digest(PACKAGE, skipped=set()), installed, sys.version)


def of_case(case: Case, spec: Spec, report: Report) -> str:
    """`report` has the hashes of the data, the target, its code and the settings."""
    target = case.target
    return digest(
        software(),
        case.pool.scope,
        report.hashes,
        (spec.data, spec.target, case.dataset.ids),
        (case.seed, target.seed, target.orders, target.registered),
        _answers(target.model, case),
        date.today().year,  # the search for guessable seeds goes up to it
    )


def of_suspect(suspect: Suspect, source: SuspectSource, case: Case, report: Report) -> str | None:
    """None where its file and its code do not fix its answers: a service may change at any time, and a
    trusted file may run any code."""
    if not source.file or source.trust or source.preprocess or isinstance(suspect.model, AuditError):
        return None
    try:
        answers = _answers(suspect.model, case)
    except AuditError:
        return None
    keys = replace(source, expect=None, obtained_from=None, obtained_on=None)
    return digest(keys, suspect.digest, suspect.weights, report.suspect_code[source.name], answers)


def _answers(model: Model, case: Case) -> str | None:
    """Nothing follows what a module reads in its `forward`, so it is asked once. A built-in one reads
    nothing."""
    if not isinstance(model, ModuleModel) or isinstance(model.module, Network):
        return None
    with reproducible():
        return digest(model.ask(case.dataset.sample))
