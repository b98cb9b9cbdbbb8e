"""The scoring that each format of bundle was made with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gnnguard_audit.core.errors import AuditError
from gnnguard_audit.core.heads import HEADS
from gnnguard_audit.evidence.bundle import Bundle
from gnnguard_audit.evidence.format1 import judge as format1
from gnnguard_audit.evidence.format1.lineup import Terms as Format1Terms
from gnnguard_audit.evidence.format1.spaces import SPACES as FORMAT_1_SPACES
from gnnguard_audit.evidence.parsing import ASK_AGAIN, record_of
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.findings.report import FORMAT, plain
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.record import FixedSettings, SuspectAnswers, SuspectFacts
from gnnguard_audit.ownership.verdict import decide

WIDEST = 1_000_000
SAME_RELEASE = (
    "Use the release of gnnguard-audit that the report names. If this is it, the bundle is not sound."
)


@dataclass(frozen=True)
class Scoring:
    """Findings are as report.json holds them."""

    finding: Callable[[int], dict[str, Any]]  # on the suspect whose statement has that place in the bundle
    unheard: dict[str, Any]  # the finding on a suspect that could not be asked


def scoring_of(bundle: Bundle) -> Scoring:
    return {1: _format_1, FORMAT: _present}[bundle.index.format](bundle)


def _format_1(bundle: Bundle) -> Scoring:
    judge = format1.Judge(_terms(bundle, Format1Terms, "space", FORMAT_1_SPACES), bundle.group)
    statements = bundle.index.statements
    return Scoring(
        lambda place: plain(judge.finding(statements[place], bundle.answers(place))), format1.UNHEARD
    )


def _present(bundle: Bundle) -> Scoring:
    fixed = _terms(bundle, FixedSettings, "head", HEADS)
    statements = record_of(list[SuspectFacts], bundle.index.statements, bundle.name, SAME_RELEASE)
    if bool(fixed.screened) != bundle.index.settings["ownership"]["screening"] or 0 < fixed.screened < len(
        statements
    ):
        raise AuditError(bundle.name, "its verdicts are not screened as the report states", ASK_AGAIN)
    declared = {"seed": fixed.has_seed, "declared": fixed.from_scratch}
    if not all(declared.get(str(facts.start), True) for facts in statements):
        raise AuditError(
            bundle.name, "it takes the target's start as secret, which was not declared", ASK_AGAIN
        )

    def heard(place: int) -> SuspectAnswers:
        return SuspectAnswers(statements[place], bundle.answers(place))

    screened = [heard(place) for place in range(len(statements)) if fixed.screened]
    judge = Judge(fixed, lambda group: bundle.group(str(group)), screened)

    def finding(place: int) -> dict[str, Any]:
        return plain(decide(fixed, statements[place], judge.numbers(heard(place))))

    return Scoring(finding, plain(OwnershipFinding(suspect="", verdict="inconclusive", reason="")))


def _terms(bundle: Bundle, kind: type[Any], key: str, heads: dict[str, Any]) -> Any:
    terms = record_of(kind, bundle.index.terms, bundle.name, SAME_RELEASE)
    sized = 0 < terms.width <= WIDEST and 0 < terms.alpha < 1 <= terms.selected_from <= WIDEST
    if not (sized and getattr(terms, key) in heads):
        raise AuditError(bundle.name, "its terms are not those of any audit", ASK_AGAIN)
    return terms
