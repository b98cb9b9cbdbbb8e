"""Reading a suspect's answers through the cheap disguises, and seeing that it does the task at all.

The `consensus` is the mean of all the members, so none of this favours the target.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from gnnguard_audit.core.heads import Head
from gnnguard_audit.core.model import Tensors
from gnnguard_audit.core.outputs import Output
from gnnguard_audit.ownership.record import FINGERPRINT, SuspectAnswers
from gnnguard_audit.tasks.probes import MAIN, TASK
from gnnguard_audit.tasks.ranking import as_places

# To do the task is to cover this share of the way from chance to the members' score, and significantly.
LEAST_SKILL, LEAST_AGREEMENT = 0.2, 0.2
# A theft that keeps less than this share has failed: it is a poor model, and no longer the target's.
THEFT_SKILL = 0.5
USUAL_K = 10


def read(
    suspect: SuspectAnswers, head: Head, consensus: Callable[[str], Tensor]
) -> tuple[Output | None, Tensors, dict[str, str]]:
    """The kind of output; the usable answers, as logits unless they are embeddings; and why the rest are
    not."""
    # Minus infinity is the logarithm of a zero probability.
    usable = {n: raw for n, raw in suspect.answers.items() if raw.numel() and (raw < torch.inf).all()}
    unreadable = dict.fromkeys(
        suspect.answers.keys() - usable.keys(), "Its answers are not all finite numbers."
    )
    if not usable:
        return None, {}, unreadable
    # The fingerprint was learned from the target, so it has no say in how the line-up's answers are read.
    neutral = [raw for name, raw in usable.items() if name != FINGERPRINT] or list(usable.values())
    alike = torch.cat([raw for raw in neutral if raw.shape[1] == neutral[0].shape[1]])
    output, answers = suspect.facts.output or head.output_of(alike), {}
    for name, raw in usable.items():
        try:
            whole = output in ("embeddings", "top_k")
            logits = raw if whole else head.logits(raw.double(), output)
            if not logits.isfinite().all():
                raise ValueError("its answers are not all finite")
            answers[name] = logits
        except ValueError as error:
            unreadable[name] = f"Read as {output}, {error}."
    if output == "top_k":
        return output, {name: as_places(raw) for name, raw in answers.items()}, unreadable
    usual = {name: consensus(name) for name in answers if name != FINGERPRINT}
    if usual and output != "embeddings":
        # A working model may answer anything on made-up graphs, so only the real data shows its classes.
        real = {name: usual[name] for name in (TASK, MAIN) if name in usual}
        answers = _in_class_order(_in_range(answers, usual), real or usual)
    return output, {name: logits.float() for name, logits in answers.items()}, unreadable


def _in_range(answers: Tensors, consensus: Tensors) -> Tensors:
    """Without a factor or an offset so large that the answers' differences would be lost in rounding."""
    own, usual = (torch.cat([source[name] for name in consensus]).double() for source in (answers, consensus))
    middle = own.median() if own.shape[1] == 1 else 0.0
    spread = float((own - middle).abs().mean()) or 1.0
    if 1e-3 < spread < 1e3 and (
        own.shape[1] > 1 or abs(middle - usual.median()) < 5 * max(spread, float(usual.std()))
    ):
        return answers
    centre = usual.median() if own.shape[1] == 1 else 0.0
    factor = float((usual - centre).abs().mean()) / spread
    return {name: ((logits - middle) * factor + centre).clamp(-1e6, 1e6) for name, logits in answers.items()}


def _in_class_order(answers: Tensors, consensus: Tensors) -> Tensors:
    """[items, width] logits with the classes renumbered, or a score's sign turned, if that clearly fits
    better."""
    own, usual = (torch.cat([source[name] for name in consensus]).double() for source in (answers, consensus))
    if len(own) < 8:
        return answers
    own, usual = own - own.mean(0), usual - usual.mean(0)
    fit = (usual.T @ own) / (own.norm() * usual.norm()).clamp(min=1e-30)
    margin = max(0.1, 2 / math.sqrt(len(own)))
    if own.shape[1] == 1:
        return {name: -logits for name, logits in answers.items()} if fit < -margin else answers
    order = torch.from_numpy(linear_sum_assignment(fit.numpy(), maximize=True)[1])
    if fit[:, order].trace() < fit.trace() + margin:
        return answers
    return {name: logits[:, order] for name, logits in answers.items()}


def as_output(logits: Tensor, output: Output, head: Head) -> Tensor:
    """A reference model's logits as they would be read had it given that kind of output."""
    if output == "top_k":  # of a usual length
        places = as_places(logits)
        return as_places(places * (places >= (USUAL_K + 1.5) ** -0.5))
    if output == "labels":
        return head.logits(head.targets(head.hard(logits)), output)
    return head.logits(head.soft(logits), output) if output == "probs" else logits


@dataclass(frozen=True)
class Competence:
    passed: bool
    by_labels: bool  # otherwise by its agreement with the members
    value: float  # the task's metric, or the correlation
    needed: float


def competence(
    logits: Tensor, consensus: Tensor, labels: Tensor | None, head: Head, skill: float = LEAST_SKILL
) -> Competence:
    """By the labels where the members themselves clearly beat chance on them. Where they do not, as with a
    rare class, or where no labelled item was sent, by agreement with the members."""
    error = 1 / math.sqrt(len(logits))
    if labels is not None:
        chance = head.chance(labels)
        lead = head.score(consensus, labels) - chance
        if lead > 3 * error:
            score, needed = head.score(logits, labels), chance + max(skill * lead, error)
            return Competence(score > needed, True, score, needed)
    own, usual = (head.soft(answers).double() for answers in (logits, consensus))
    own, usual = own - own.mean(0), usual - usual.mean(0)
    agreement = float((own * usual).sum() / (own.norm() * usual.norm()).clamp(min=1e-30))
    needed = max(LEAST_AGREEMENT, min(0.6, 2 * error))
    return Competence(agreement > needed, False, agreement, needed)


def competent(answers: Tensor, labels: Tensor | None, head: Head, skill: float) -> Tensor:
    """`competence` of each of [models, items, width], against their median."""
    consensus = answers.nanmedian(0).values
    finite = answers.isfinite().all(2).all(1)
    return finite & torch.tensor(
        [competence(a.nan_to_num(), consensus, labels, head, skill).passed for a in answers]
    )


def read_out(embeddings: Tensor, consensus: Tensor) -> Tensor:
    """Logits from [items, any width] embeddings: each half by a ridge fit of the other to the consensus."""
    inputs = (embeddings - embeddings.mean(0)).double()
    mean, logits = consensus.mean(0), torch.empty_like(consensus)
    for half in (0, 1):
        known, wanted = inputs[1 - half :: 2], (consensus[1 - half :: 2] - mean).double()
        gram = known.T @ known
        ridge = (1e-3 * gram.diagonal().mean() + 1e-30) * torch.eye(len(gram))
        logits[half::2] = (
            inputs[half::2] @ torch.linalg.solve(gram + ridge, known.T @ wanted)
        ).float() + mean
    return logits
