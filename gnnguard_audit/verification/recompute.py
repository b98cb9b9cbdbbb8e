"""Each verdict again, from a bundle alone. No model and no code of the owner is run."""

import itertools
from collections.abc import Iterator
from typing import Any

from gnnguard_audit.core.errors import AuditError, describe
from gnnguard_audit.evidence import provenance
from gnnguard_audit.evidence.bundle import Bundle
from gnnguard_audit.evidence.parsing import ASK_AGAIN
from gnnguard_audit.findings.report import Claims
from gnnguard_audit.pool.workers import reproducible
from gnnguard_audit.verification.comparison import differences, without_prose
from gnnguard_audit.verification.results import Results
from gnnguard_audit.verification.scoring import SAME_RELEASE, scoring_of

SHOWN = 4
TERMS = {"seed_given": "has_seed"}  # the settings that have another name there


def recompute(claims: Claims, bundle: Bundle, results: Results) -> None:
    if claims.format != bundle.index.format:
        cause = f"it has format {bundle.index.format}, and report.json has format {claims.format}"
        raise AuditError(bundle.name, cause, ASK_AGAIN)
    _compare_records(claims, bundle, results)
    try:
        heard = {(s["name"], s["digest"]): place for place, s in enumerate(bundle.index.statements)}
        if len(heard) < len(bundle.index.statements):
            raise AuditError(bundle.name, "it holds two sets of answers of one suspect", ASK_AGAIN)
        with reproducible():
            scoring = scoring_of(bundle)
            for entry in claims.ownership:
                if (place := heard.pop((entry["suspect"], entry.get("digest")), None)) is None:
                    _unheard(entry, scoring.unheard, results)
                else:
                    _compare(entry, scoring.finding(place), results)
    except AuditError:
        raise
    except Exception as error:
        cause = f"no verdict can be worked out from it ({describe(error)})"
        raise AuditError(bundle.name, cause, SAME_RELEASE) from error
    for name, _ in heard:
        results.add(f"suspect {name}", False, "The bundle holds its answers, and report.json leaves it out.")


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
            stated = {TERMS.get(key, key): value for key, value in table.items()}
            yield from (key for key in stated if key in terms and terms[key] != stated[key])


def _differences(entry: dict[str, Any], finding: dict[str, Any]) -> Iterator[str]:
    return differences(without_prose({key: entry.get(key) for key in finding}), without_prose(finding))


def _compare(entry: dict[str, Any], finding: dict[str, Any], results: Results) -> None:
    found = list(itertools.islice(_differences(entry, finding), SHOWN + 1))
    p_value = "" if finding["p_value"] is None else f" (p = {finding['p_value']:.3g})"
    detail = f"{finding['verdict']}{p_value}, recomputed from the bundle."
    if found:
        detail += f" report.json differs: {'; '.join(found[:SHOWN])}{'; and more' * (len(found) > SHOWN)}."
    results.add(f"suspect {entry['suspect']}", not found, detail)


def _unheard(entry: dict[str, Any], nothing: dict[str, Any], results: Results) -> None:
    """Only a suspect that could not be asked has no answers, and nothing can be found about it."""
    name = f"suspect {entry['suspect']}"
    if any(_differences(entry, {key: nothing[key] for key in nothing.keys() - {"suspect", "cause"}})):
        results.add(name, False, "report.json has a finding on it, and the bundle has none of its answers.")
    else:
        results.add(name, None, "inconclusive. It was never asked, so there is nothing to recompute.")
