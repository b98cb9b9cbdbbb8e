"""A group of the panel's suspects, and their verdicts in each way that they can be met."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gnnguard_audit.core.hashing import generator
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.findings.ownership import OwnershipFinding
from gnnguard_audit.ownership.fingerprint.trained import AnswerFingerprint
from gnnguard_audit.ownership.judge import Judge
from gnnguard_audit.ownership.record import SuspectAnswers, SuspectFacts
from gnnguard_audit.ownership.references import ReferenceAnswers
from gnnguard_audit.ownership.suspects import OwnershipAudit
from gnnguard_audit.ownership.verdict import decide
from gnnguard_audit.ownership.weights.units import shuffled
from gnnguard_audit.surrogates.population import Reference

FACTS = SuspectFacts(name="")


@dataclass(frozen=True)
class Suspects:
    models: Sequence[Reference]
    weights: list[Tensors]
    answers: Tensors
    asked: list[str]  # the probes that a suspect is sent
    rows: list[dict[str, Any]]

    @staticmethod
    def of(models: Sequence[Reference], references: ReferenceAnswers) -> Suspects:
        jobs, pool = tuple(model.job for model in models), references.case.pool
        answers = references.answers(jobs, inside=False)
        answers |= pool.results([AnswerFingerprint(jobs, references.fingerprint)])[0]
        rows = [{"kind": model.kind, "student": model.teacher is not None} for model in models]
        return Suspects(models, pool.results(jobs), answers, list(references.queries), rows)

    def note(self, key: str, values: Iterable[Any]) -> None:
        for row, value in zip(self.rows, values, strict=True):
            row[key] = value

    def verdict(self, judge: Judge, index: int, disguise: Callable[[Tensor], Tensor] = Tensor.clone) -> str:
        """From its answers alone."""
        return _finding(judge, self._heard(index, disguise)).verdict

    def judge_as_files(self, audit: OwnershipAudit, judge: Judge) -> None:
        for index, row in enumerate(self.rows):
            finding = _finding(judge, audit.with_weights(self._heard(index), self.weights[index]))
            row |= {
                "verdict": finding.verdict,
                "cause": finding.cause,
                "near": _is_near(finding),
                "p": finding.lineup and finding.lineup.p_value,
                "score": finding.univerifier and finding.univerifier.score,
            }

    def judge_shuffled(self, audit: OwnershipAudit, judge: Judge) -> None:
        """Those that keep the target's weights, with their hidden units in a random order."""
        for index, row in enumerate(self.rows):
            if not row["student"]:
                weights = shuffled(self.weights[index], audit.references.weights.layers, generator(index))
                row["shuffled"] = _finding(judge, audit.with_weights(self._heard(index), weights)).verdict

    def judge_weights_alone(self, audit: OwnershipAudit) -> None:
        """With no recipe, `derived` does not depend on the answers, so none is given."""
        judge = Judge(audit.references.fixed, audit.references)
        for row, weights in zip(self.rows, self.weights, strict=True):
            finding = _finding(judge, audit.with_weights(SuspectAnswers(FACTS, {}), weights))
            row |= {"no recipe": finding.verdict, "no recipe p": finding.p_value}

    def _heard(self, index: int, disguise: Callable[[Tensor], Tensor] = Tensor.clone) -> SuspectAnswers:
        return SuspectAnswers(FACTS, {name: disguise(self.answers[name][index]) for name in self.asked})


def _is_near(finding: OwnershipFinding) -> bool:
    """Whether it is worth judging again without the seed, which moves the target's rank by a few places."""
    lineup, flagged = finding.lineup, bool(finding.univerifier and finding.univerifier.flagged)
    return flagged or bool(lineup and (lineup.answers_rank or lineup.rank) <= 10)


def _finding(judge: Judge, heard: SuspectAnswers) -> OwnershipFinding:
    return decide(judge.fixed, heard.facts, judge.numbers(heard))
