"""The stored Univerifier: its score, its threshold, and its measures on held-out models."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from scipy.special import betaincinv
from torch import Tensor

from gnnguard_audit.evidence.format1.spaces import Space, Tensors


@dataclass(frozen=True, eq=False)
class Univerifier:
    stored: Tensors
    space: Space
    output: str  # the suspect's kind, in which the reference models are read too
    beside_lineup: bool

    def flags(self, logits: Tensor) -> Tensor:
        """[models], for reference models."""
        return self._odds_as_read(logits) > self._threshold()

    def result(self, logits: Tensor) -> dict[str, Any]:
        """For a suspect's [items, width] logits on the fingerprint."""
        threshold, odds = self._threshold(), self._odds(logits[None])[0]
        answers, pirate, in_paper = (
            self.stored[name][self.stored["competent"]] for name in ("held_out", "pirate", "in_paper")
        )
        held_out = self._odds_as_read(answers).nan_to_num(-torch.inf)
        scores, flagged = held_out.sigmoid(), held_out > threshold
        aruc, accuracy = _separation(scores[pirate], scores[~pirate])
        return {
            "score": float(odds.sigmoid()),
            "threshold": float(torch.tensor(threshold, dtype=torch.float64).sigmoid()),
            "flagged": bool(odds > threshold),
            "aruc": aruc,
            "aruc_paper_mix": _separation(scores[pirate & in_paper], scores[~pirate & in_paper])[0],
            "accuracy": accuracy,
            "robustness": rate(flagged[pirate].tolist()),
            "uniqueness": rate((~flagged[~pirate]).tolist()),
            "pirate_scores": scores[pirate].tolist(),
            "independent_scores": scores[~pirate].tolist(),
        }

    def _threshold(self) -> float:
        highest = float(self._odds_as_read(self.stored["calibration"]).nan_to_num(-torch.inf).max())
        typical = float(self._odds_as_read(self.stored["learned_pirates"]).nanmedian())
        return max(0.0, highest + 1.0, 0.75 * typical) * (1.2 if self.beside_lineup else 1.0)

    def _odds_as_read(self, logits: Tensor) -> Tensor:
        return self._odds(self.space.as_output(logits, self.output))

    def _odds(self, logits: Tensor) -> Tensor:
        state = {name.removeprefix("univerifier."): tensor for name, tensor in self.stored.items()}
        apart = _unit_scale(logits.flatten(1) - logits.mean((1, 2))[:, None]) - state["centre"]
        values = _unit_scale((apart * (1.5 * state["spread"]).reciprocal()).tanh())
        for layer in (0, 2, 4, 6):
            values = F.leaky_relu(values) if layer else values
            values = F.linear(values, state[f"layers.{layer}.weight"], state[f"layers.{layer}.bias"])
        return values.diff()[..., 0].double()


def rate(hits: list[bool]) -> dict[str, float]:
    """With its 95% Clopper-Pearson interval."""
    count, total = sum(hits), len(hits)
    low = float(betaincinv(count, total - count + 1, 0.025)) if count else 0.0
    high = float(betaincinv(count + 1, total - count, 0.975)) if count < total else 1.0
    return {"count": count, "total": total, "rate": count / total if total else 0.0, "low": low, "high": high}


def _unit_scale(rows: Tensor) -> Tensor:
    return rows * (rows * rows).mean(1, keepdim=True).clamp(min=1e-12).rsqrt()


def _separation(pirates: Tensor, independents: Tensor) -> tuple[float, float]:
    """ARUC and accuracy, as integrals over the thresholds from 0 to 1."""
    edges = torch.cat([pirates.new_tensor([0, 1]), pirates, independents]).unique()
    middles, widths = (edges[1:] + edges[:-1]) / 2, edges.diff()
    robust, unique = (pirates[:, None] > middles).sum(0), (independents[:, None] <= middles).sum(0)
    lower = torch.minimum(robust / len(pirates), unique / len(independents))
    right = (robust + unique) / (len(pirates) + len(independents))
    return float(lower.double() @ widths), float(right.double() @ widths)
