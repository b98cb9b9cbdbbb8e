"""Setting down all that a verdict was worked out from."""

from dataclasses import asdict

from gnnguard_audit.evidence.pieces import packed
from gnnguard_audit.evidence.store import Store
from gnnguard_audit.findings.evidence import Recording, StoredAnswers
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.pool.workers import reproducible


@reproducible()
def record(audit: OwnershipAudit, suspect: str, store: Store, earlier: Recording | None) -> Recording:
    """What judging that suspect has added to `earlier`."""
    heard, references = audit.answers_by_suspect[suspect], audit.references
    known = earlier.groups if earlier else {}
    # The cache gives a group's tensors in another order each time, which would make another bundle.
    groups = {
        name: store.put(packed(dict(sorted(made.items()))))
        for name, made in references.made.items()
        if name not in known
    }
    stored = StoredAnswers(asdict(heard.facts), store.put(packed(heard.answers)))
    return Recording(
        seed=audit.case.seed,
        terms=asdict(references.fixed),
        groups=groups,
        suspects={(suspect, heard.facts.digest): stored},
    )
