"""Each verdict again, from a bundle alone. No model and no code of the owner is run."""

import itertools
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from gnnguard_audit import provenance
from gnnguard_audit.errors import AuditError, describe
from gnnguard_audit.evidence.bundle import Bundle
from gnnguard_audit.evidence.comparison import differences
from gnnguard_audit.evidence.parsing import ASK_AGAIN, record_of
from gnnguard_audit.evidence.results import Results
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.findings.report import Claims, plain
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.record import Interview, Statement, Terms
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.tasks import spaces

SHOWN, WIDEST = 4, 1_000_000
SAME_RELEASE = (
    "Use the release of gnnguard-audit that the report names. If this is it, the bundle is not sound."
)


def recompute(claims: Claims, bundle: Bundle, results: Results) -> None:
    _compare_records(claims, bundle, results)
    terms = _terms(bundle)
    statements = record_of(list[Statement], bundle.index.statements, bundle.name, SAME_RELEASE)
    heard = {(s.name, s.digest): place for place, s in enumerate(statements)}
    try:
        with reproducible():
            judge = Judge(terms, bundle.group)
            for entry in claims.ownership:
                if (place := heard.pop((entry["suspect"], entry.get("digest")), None)) is None:
                    _unheard(entry, results)
                else:
                    numbers = judge.numbers(Interview(statements[place], bundle.answers(place)))
                    _compare(entry, decide(terms, statements[place], numbers), results)
    except AuditError:
        raise
    except Exception as error:
        cause = f"no verdict can be worked out from it ({describe(error)})"
        raise AuditError(bundle.name, cause, SAME_RELEASE) from error
    for name, _ in heard:
        results.add(f"suspect {name}", False, "The bundle holds its answers, and report.json leaves it out.")


def _terms(bundle: Bundle) -> Terms:
    terms = record_of(Terms, bundle.index.terms, bundle.name, SAME_RELEASE)
    space = getattr(spaces, terms.space, None)
    known = isinstance(space, type) and issubclass(space, spaces.Space)
    if not (known and 0 < terms.width <= WIDEST and 0 < terms.alpha < 1 <= terms.selected_from <= WIDEST):
        raise AuditError(bundle.name, "its terms are not those of any audit", ASK_AGAIN)
    return terms


def _compare_records(claims: Claims, bundle: Bundle, results: Results) -> None:
    index = bundle.index
    reported = {"hashes": claims.hashes, "settings": claims.settings}
    kept = {"hashes": index.hashes, "settings": index.settings}
    if reported != kept:
        found = next(differences(reported, kept), "a setting differs")
        results.add("record", False, f"report.json differs from the bundle: {found}.")
    elif claims.settings.get("seed_hash") != provenance.seed_hash(index.seed):
        results.add("record", False, "The bundle's seed is not the one whose hash is in report.json.")
    elif changed := list(_changed_terms(index.terms, claims.settings)):
        results.add(
            "record", False, f"The verdicts use another {', '.join(changed)} than report.json states."
        )
    else:
        results.add("record", True, "The report's hashes and settings, and its seed, are the bundle's.")


def _changed_terms(terms: dict[str, Any], settings: dict[str, Any]) -> Iterator[str]:
    for table in (settings.get("target"), settings.get("ownership")):
        if isinstance(table, dict):
            yield from (key for key in table if key in terms and terms[key] != table[key])


def _compare(entry: dict[str, Any], finding: OwnershipFinding, results: Results) -> None:
    reported = {field.name: entry.get(field.name) for field in fields(finding)}
    found = list(itertools.islice(differences(reported, plain(finding)), SHOWN + 1))
    p_value = "" if finding.p_value is None else f" (p = {finding.p_value:.3g})"
    detail = f"{finding.verdict}{p_value}, recomputed from the bundle."
    if found:
        detail += f" report.json differs: {'; '.join(found[:SHOWN])}{'; and more' * (len(found) > SHOWN)}."
    results.add(f"suspect {finding.suspect}", not found, detail)


def _unheard(entry: dict[str, Any], results: Results) -> None:
    """Only a suspect that could not be asked has no interview, and nothing can be found about it."""
    name, nothing = (
        f"suspect {entry['suspect']}",
        OwnershipFinding(suspect="", verdict="inconclusive", reason=""),
    )
    if all(
        entry.get(key) == value for key, value in plain(nothing).items() if key not in ("suspect", "reason")
    ):
        results.add(name, None, "inconclusive. It was never asked, so there is nothing to recompute.")
    else:
        results.add(name, False, "report.json has a finding on it, and the bundle has none of its answers.")
