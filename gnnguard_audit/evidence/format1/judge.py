"""A suspect's verdict, its numbers and the outcomes of its checks, under the keys that report.json has.

The checks of this format have no codes. They are told apart by their order.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnguard_audit.evidence.format1.lineup import ALLOWED_ODDITY, LineUp, Terms, rank
from gnnguard_audit.evidence.format1.reading import competent, read, read_out
from gnnguard_audit.evidence.format1.spaces import Tensors
from gnnguard_audit.evidence.format1.univerifier import Univerifier, rate

Table = dict[str, Any]
Outcomes = list[bool | None]
STATED = ("digest", "calls", "queries", "identical_weights", "bound")
# The finding on a suspect that could not be asked.
UNHEARD: Table = {
    **dict.fromkeys((*STATED, "p_value", "alpha", "output", "performance", "lineup", "univerifier")),
    **{"verdict": "inconclusive", "calls": 0, "queries": 0, "power": [], "health": [], "conditions": []},
}


class Judge:
    def __init__(self, terms: Terms, groups: Callable[[str], Tensors]) -> None:
        self.terms, self.groups, self.lineup = terms, groups, LineUp(terms, groups)
        self.space, self.power = self.lineup.space, functools.cache(self._power)

    def finding(self, statement: Table, given: Tensors) -> Table:
        terms, lineup = self.terms, self.lineup
        output, answers = read(given, statement["output"], self.space, lineup.consensus)
        found = UNHEARD | {key: statement[key] for key in STATED}
        found.update(alpha=terms.alpha, output=output)
        health: Outcomes = [check["passed"] for check in statement["health"]]
        health += [False] * (len(answers) < len(given))
        origin: Outcomes = []
        if terms.has_recipe:
            origin.append(bool(lineup.oddities(lineup.sizes[0])[0] <= ALLOWED_ODDITY))
        sensitivity: Outcomes = [False]
        verdict = "no-evidence"
        if output and answers:
            embeddings = output == "embeddings"
            health += self._competence(answers, embeddings, found)
            probes = answers.keys() & {"linear"} if embeddings else answers.keys() - {"task", "fingerprint"}
            shown = {name: answers[name][None] for name in sorted(probes) if terms.has_recipe}
            finite = self._line_up(shown, output, found) if shown else True
            if "fingerprint" in answers and not embeddings:
                found["univerifier"] = self._univerifier(output).result(answers["fingerprint"])
            tested = shown or (found["univerifier"] and not terms.has_recipe)
            if tested and (measured := self.power(tuple(shown), output)):
                caught, found["power"] = measured
                sensitivity = [False] * (not finite) + caught
            first = (found["p_value"] or 1) <= terms.alpha
            flagged = found["univerifier"] and found["univerifier"]["flagged"]
            if terms.has_recipe and (first or flagged):
                origin += [] if terms.private_recipe else [not lineup.guessed]
                origin += [lineup.replays(shown, output)] if terms.has_seed else []
            verdict = "derived" if first and finite else "suspected" if flagged else verdict
        if verdict == "no-evidence" and (statement["identical_weights"] or statement["like_weights"]):
            health.insert(0, False)
        blockers = health + origin[:1] + sensitivity if verdict == "no-evidence" else origin
        return found | {
            "verdict": "inconclusive" if False in blockers else verdict,
            "health": [{"passed": passed} for passed in health],
            "conditions": [{"passed": passed} for passed in origin + sensitivity],
        }

    def _competence(self, answers: Tensors, embeddings: bool, found: Table) -> Outcomes:
        enough = len(answers.get("task", ())) >= 30
        names = ["task"] if enough else [name for name in answers if name in ("task", "graph")]
        if not (names := names or [name for name in answers if name != "fingerprint"]):
            return []
        logits = torch.cat([answers[name] for name in names])
        consensus = torch.cat([self.lineup.consensus(name) for name in names])
        logits = read_out(logits, consensus) if embeddings else logits
        labels = self.groups("labels")["task"][self.groups("sent")["task"]] if enough else None
        if labels is not None:
            found["performance"] = {
                "items": len(labels),
                "suspect": self.space.score(logits, labels),
                "target": self.space.score(self.lineup.as_sent(self.groups("target"))["task"][0], labels),
                "chance": self.space.chance(labels),
            }
        return [competent(logits, consensus, labels, self.space, 0.2)]

    def _line_up(self, answers: Tensors, output: str, found: Table) -> bool:
        """Returns whether the scores are finite."""
        for size in self.lineup.sizes:
            scores = self.lineup.scores(answers, size, output)[0]
            if (place := int(rank(scores))) > 1:
                break
        target, *twins = scores.nan_to_num(0).tolist()
        found["p_value"] = min(1.0, self.terms.selected_from * place / size)
        found["lineup"] = {"target_score": target, "twin_scores": twins, "rank": place}
        return bool(scores.isfinite().all())

    def _power(self, probes: tuple[str, ...], output: str) -> tuple[Outcomes, list[Table]] | None:
        """Whether a copy is caught, and enough of the thefts; and the share of each kind that is."""
        target, trials, labels = (self.groups(name) for name in ("target", "trials", "labels"))
        if output == "embeddings" and not ("hidden" in target and "hidden" in trials):
            return None
        consensus, caught = trials["task"].nanmedian(0).values, self._caught(trials, probes, output).tolist()
        hits: dict[str, list[bool]] = {}
        for kind, own, hit in zip(self.terms.trial_kinds, trials["task"], caught, strict=True):
            if own.isfinite().all() and competent(own, consensus, labels["task"], self.space, 0.5):
                hits.setdefault(kind, []).append(hit)
        strong = sum(map(sum, hits.values())) >= max(1, 0.2 * sum(map(len, hits.values())))
        power = [{"theft": kind, "caught": rate(outcomes)} for kind, outcomes in hits.items()]
        return [bool(self._caught(target, probes, output)[0]), strong], power

    def _caught(self, models: Tensors, probes: tuple[str, ...], output: str) -> Tensor:
        if not self.terms.has_recipe:
            return self._univerifier(output).flags(models["fingerprint"])
        if output == "embeddings":
            answers = {"linear": models["hidden"]}
        else:
            sent = self.lineup.as_sent(models)
            answers = {name: self.space.as_output(sent[name].nan_to_num(), output) for name in probes}
        return rank(self.lineup.scores(answers, self.lineup.sizes[0], output)) == 1

    def _univerifier(self, output: str) -> Univerifier:
        return Univerifier(self.groups("guard"), self.space, output, self.terms.has_recipe)
