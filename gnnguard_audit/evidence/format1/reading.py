"""A suspect's answers as logits, and whether a model does the task."""

import math
from collections.abc import Callable
from contextlib import suppress

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from gnnguard_audit.evidence.format1.spaces import Space, Tensors


def read(
    given: Tensors, declared: str | None, space: Space, consensus: Callable[[str], Tensor]
) -> tuple[str | None, Tensors]:
    """The kind of output, and the usable answers: as logits, unless they are embeddings."""
    usable = {name: raw for name, raw in given.items() if raw.numel() and (raw < torch.inf).all()}
    if not usable:
        return None, {}
    neutral = [raw for name, raw in usable.items() if name != "fingerprint"] or list(usable.values())
    alike = torch.cat([raw for raw in neutral if raw.shape[1] == neutral[0].shape[1]])
    output, answers = declared or space.output_of(alike), {}
    for name, raw in usable.items():
        with suppress(ValueError):
            logits = raw if output == "embeddings" else space.logits(raw.double(), output)
            if logits.isfinite().all():
                answers[name] = logits
    probes = [name for name in answers if name != "fingerprint"]
    if probes and output != "embeddings":
        usual = torch.cat([consensus(name) for name in probes]).double()
        for undo in (_in_range, _in_class_order):
            answers = undo(answers, torch.cat([answers[name] for name in probes]).double(), usual)
    return output, {name: logits.float() for name, logits in answers.items()}


def _in_range(answers: Tensors, own: Tensor, usual: Tensor) -> Tensors:
    alone = own.shape[1] == 1
    middle, centre = (side.median() if alone else 0.0 for side in (own, usual))
    spread = float((own - middle).abs().mean()) or 1.0
    if 1e-3 < spread < 1e3 and (
        not alone or abs(own.median() - centre) < 5 * max(spread, float(usual.std()))
    ):
        return answers
    factor = float((usual - centre).abs().mean()) / spread
    return {name: ((logits - middle) * factor + centre).clamp(-1e6, 1e6) for name, logits in answers.items()}


def _in_class_order(answers: Tensors, own: Tensor, usual: Tensor) -> Tensors:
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


def competent(logits: Tensor, consensus: Tensor, labels: Tensor | None, space: Space, skill: float) -> bool:
    """`skill` is the share of the way from chance to the consensus that a model has to cover."""
    error = 1 / math.sqrt(len(logits))
    if labels is not None:
        chance = space.chance(labels)
        lead = space.score(consensus, labels) - chance
        if lead > 3 * error:
            return space.score(logits, labels) > chance + max(skill * lead, error)
    own, usual = (space.soft(answers).double() for answers in (logits, consensus))
    own, usual = own - own.mean(0), usual - usual.mean(0)
    agreement = float((own * usual).sum() / (own.norm() * usual.norm()).clamp(min=1e-30))
    return agreement > max(0.2, min(0.6, 2 * error))


def read_out(embeddings: Tensor, consensus: Tensor) -> Tensor:
    """Logits from embeddings: each half by a ridge fit of the other to the consensus."""
    inputs = (embeddings - embeddings.mean(0)).double()
    mean, logits = consensus.mean(0), torch.empty_like(consensus)
    for half in (0, 1):
        known, wanted = inputs[1 - half :: 2], (consensus[1 - half :: 2] - mean).double()
        gram = known.T @ known
        ridge = (1e-3 * gram.diagonal().mean() + 1e-30) * torch.eye(len(gram))
        fitted = inputs[half::2] @ torch.linalg.solve(gram + ridge, known.T @ wanted)
        logits[half::2] = fitted.float() + mean
    return logits
