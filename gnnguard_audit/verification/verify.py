"""`gnnguard verify`: a report against its manifest, its signature and its bundle."""

from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.storage import file_digest
from gnnguard_audit.evidence.bundle import open_bundle
from gnnguard_audit.evidence.keys import is_signed
from gnnguard_audit.evidence.manifest import LARGEST, Manifest, parse_manifest
from gnnguard_audit.evidence.parsing import ASK_AGAIN, read_small, record_of, table_of
from gnnguard_audit.evidence.report_files import FILES, MANIFEST, REPORT, SIGNATURE, SOURCE
from gnnguard_audit.findings.evidence import BundleFile
from gnnguard_audit.findings.report import FORMAT, Claims
from gnnguard_audit.settings.evidence import FOLDER, Verification
from gnnguard_audit.verification import registered
from gnnguard_audit.verification.results import Results
from gnnguard_audit.verification.tightened import tightened_rules

LARGEST_REPORT = 500_000_000
# What a file manager leaves in a folder that it has shown.
LITTER = (".DS_Store", "Thumbs.db")


@dataclass(frozen=True)
class _Lineup:
    target_score: float
    twin_scores: list[float]


@dataclass(frozen=True)
class _Accusation:
    p_value: float
    alpha: float
    lineup: _Lineup


@dataclass(frozen=True)
class _WeightTest:
    p_value: float
    alpha: float


@dataclass(frozen=True)
class _AccusationByWeights(_WeightTest):
    weights: _WeightTest


def report_folders(path: Path) -> list[Path]:
    """From one audit's folder, a file in it, or a folder of such folders."""
    if not path.exists():
        raise AuditError(path, "there is no such folder", "Name a report's folder, such as reports/cora.")
    if not path.is_dir():
        if path.name not in FILES:
            raise AuditError(path, "no manifest covers this file", f"Name a folder that has {REPORT}.")
        return [path.parent]
    for candidates in ([path], sorted(path.iterdir())):
        if found := [f for f in candidates if any((f / name).exists() for name in FILES)]:
            return found
    raise AuditError(path, "there is no report there", f"Unpack it, and name the folder that has {REPORT}.")


def verify(folder: Path, asked: Verification) -> Results:
    """What `asked` names and cannot be checked is a failure."""
    results = Results()
    if asked.device != Verification.device and not asked.retrain:
        results.add("--device", False, "Nothing was retrained on it. Give --retrain SPEC as well.")
    with results.attempt():
        if not (folder / MANIFEST).exists():
            raise AuditError(MANIFEST, "it is missing, so nothing can be checked", ASK_AGAIN)
        content = read_small(folder / MANIFEST, LARGEST)
        manifest = parse_manifest(content)
        with results.attempt():
            _check_signature(folder, content, manifest.public_key, asked.public_key, results)
        _check_files(folder, manifest, results)
        bundle = _checked_bundle(folder, manifest.bundle, asked, results) if manifest.bundle else None
        if _is_plain(folder / REPORT):  # its absence has been named
            table = table_of(read_small(folder / REPORT, LARGEST_REPORT), FORMAT, REPORT)
            claims = record_of(Claims, table, REPORT)
            if manifest.bundle is None:
                _check_none_is_needed(claims, asked, results)
            with results.attempt():
                registered.check_report(claims, asked, results)
            _check_findings(claims, bundle, asked, results)
    return results


def _check_signature(
    folder: Path, content: bytes, signer: str | None, pinned: str | None, results: Results
) -> None:
    if signer is None:
        if pinned:
            cause = "the report is NOT SIGNED, and a key was pinned. Its signature may have been stripped"
            raise AuditError("signature", cause, "Ask the auditor for the signed report.")
        results.add("signature", None, "The report is NOT SIGNED. Anyone could have rewritten all its files.")
    elif not _is_plain(folder / SIGNATURE):
        raise AuditError(SIGNATURE, "it is missing, and the manifest names a key that signed it", ASK_AGAIN)
    elif not is_signed(content, read_small(folder / SIGNATURE, LARGEST), signer):
        raise AuditError(SIGNATURE, f"it is not a signature of {MANIFEST}: one was altered", ASK_AGAIN)
    elif pinned is None:
        detail = "Anyone can make a key. Get the auditor's from the auditor, and give it as --key."
        results.add("signature", None, f"It is valid, but its key is NOT PINNED: {signer}. {detail}")
    elif pinned != signer:
        cause = f"it was made with another key than the pinned one: {signer}"
        raise AuditError("signature", cause, "Do not take this report for the auditor's.")
    else:
        results.add("signature", True, f"Signed with the pinned key {signer}.")


def _is_plain(path: Path) -> bool:
    """A link could lead out of the folder."""
    return path.is_file() and not path.is_symlink()


def _check_files(folder: Path, manifest: Manifest, results: Results) -> None:
    present = {path.name for path in folder.iterdir()}
    for name, sha256 in manifest.files.items():
        if name not in present:
            if name != SOURCE:  # many tools leave hidden files out of an archive
                results.add(name, False, "It is missing.")
        elif not _is_plain(folder / name) or file_digest(folder / name) != sha256:
            results.add(name, False, "It was altered: its hash is not the manifest's.")
        elif name != SOURCE:
            results.add(name, True, "It has the manifest's hash.")
    own = {MANIFEST, manifest.public_key and SIGNATURE, manifest.bundle and manifest.bundle.name}
    for name in sorted(present - manifest.files.keys() - {*own, *LITTER}):
        results.add(name, False, "It was added: the manifest does not list it.")


def _check_none_is_needed(claims: Claims, asked: Verification, results: Results) -> None:
    """An audit with no suspect has no bundle, and may lie among reports whose bundles are in one folder.
    Only a pinned key shows that its suspects were not simply taken out."""
    has_none = asked.public_key and not claims.ownership and asked.bundle and asked.bundle.is_dir()
    if asked.retrain or (asked.bundle and not has_none):
        flag = "--retrain" if asked.retrain else "--bundle"
        detail = "Ask the auditor for a report that was written with one, or leave that out."
        results.add("bundle", False, f"The manifest lists none, so {flag} checked nothing. {detail}")


def _checked_bundle(folder: Path, listed: BundleFile, asked: Verification, results: Results) -> Path | None:
    beside = folder.resolve().parent
    places = [asked.bundle] if asked.bundle else [folder, FOLDER, beside.parent / FOLDER, beside]
    paths = (place / listed.name if place.is_dir() else place for place in places)
    if (path := next((p for p in paths if p.is_file()), None)) is None:
        if asked.bundle or asked.retrain:
            results.add(listed.name, False, "It is missing. Give it, or its folder, as --bundle.")
        else:
            results.add(listed.name, None, "The bundle is not at hand. If you have it, give it as --bundle.")
    elif file_digest(path) != listed.sha256:
        detail = f"It was altered or cut short, or is another report's bundle. This one's is {listed.name}."
        results.add(path.name, False, detail)
    else:
        results.add(path.name, True, "It has the manifest's hash.")
        return path
    return None


def _check_findings(claims: Claims, path: Path | None, asked: Verification, results: Results) -> None:
    if note := tightened_rules(claims):
        results.notes.append(note)
    if not claims.complete:
        results.add("the audit", None, "The report says that not all of it was run.")
    if claims.privacy_checks:
        results.add("privacy", None, "Its findings are not recomputed. Run the audit again to check them.")
    for entry in claims.ownership:
        name, stated = f"suspect {entry['suspect']}", f"{entry['verdict']}, says report.json"
        if entry["verdict"] == "derived" and not _borne_out(entry):
            results.add(name, False, f"{stated}, but its own scores do not bear that out.")
        elif path is None:
            results.add(name, None, f"{stated}. Without the bundle it cannot be recomputed.")
    if path:
        _check_against_bundle(claims, path, asked, results)


def _check_against_bundle(claims: Claims, path: Path, asked: Verification, results: Results) -> None:
    from gnnguard_audit.verification.recompute import recompute

    with open_bundle(path) as bundle:
        with results.attempt():
            registered.check_terms(claims, bundle.index.terms, results)
        before = len(results.failures)
        with results.attempt():
            recompute(claims, bundle, results)
        theirs, ours = claims.versions.get("gnnguard-audit"), metadata.version("gnnguard-audit")
        if len(results.failures) > before and theirs != ours:
            results.add("release", None, f"The report is from {theirs} and this is {ours}, which may differ.")
        if any(facts.get("weights") for facts in bundle.index.statements):
            detail = "Their likeness is taken as recorded. Run the audit on the same files to check it."
            results.add("weights", None, detail)
        if asked.retrain and bundle.index.format != FORMAT:
            cause = "this release trains twins by other rules than the report's, so none was retrained"
            remedy = (
                f"Use the release that wrote it: gnnguard-audit {theirs}, of format {bundle.index.format}."
            )
            raise AuditError("--retrain", cause, remedy)
        if asked.retrain:
            from gnnguard_audit.verification.retrain import retrain

            retrain(bundle, asked.retrain, asked.twins, asked.device, results)
        elif bundle.index.terms.get("has_recipe"):
            results.add("twins", None, "Their answers are taken as recorded. --retrain SPEC tests a sample.")


def _borne_out(entry: dict[str, Any]) -> bool:
    """Even without the bundle, an accusation can be held to the scores that the report itself gives."""
    if entry.get("test") == "weights":
        stated = record_of(_AccusationByWeights, entry, REPORT)
        return stated.p_value == stated.weights.p_value <= stated.weights.alpha <= stated.alpha
    claim = record_of(_Accusation, entry, REPORT)
    rank = 1 + sum(not score < claim.lineup.target_score for score in claim.lineup.twin_scores)
    return rank / (len(claim.lineup.twin_scores) + 1) <= claim.p_value <= claim.alpha
