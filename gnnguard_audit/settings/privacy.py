"""The `[privacy]` table."""

from dataclasses import dataclass, field
from typing import Literal

MembershipKind = Literal["label", "node"]
Protected = Literal["member", "label", "edge"]
Change = Literal["rewiring", "early-stopping", "regularisation"]


@dataclass(frozen=True, kw_only=True)
class PrivacySettings:
    # Limits are fractions. Each passes only when its interval's upper end is under it. With any of them
    # set, a clear finding of memorization or of membership leakage fails unless it has a limit of its own.
    max_memorization_rate: float | None = field(default=None, metadata={"ge": 0, "le": 1})
    max_tpr_at_1pct_fpr: float | None = field(default=None, metadata={"ge": 0, "le": 1})
    max_auc: float | None = field(default=None, metadata={"ge": 0.5, "le": 1})
    # The next three questions stand alone: none of them makes a gate of memorization and membership.
    max_edge_auc: float | None = field(default=None, metadata={"ge": 0.5, "le": 1})
    epsilon: float | None = field(default=None, metadata={"ge": 0})  # a claim of differential privacy
    erased: str | None = None  # a table of the items that the target should have forgotten
    # More of the claim. By default it is refuted only if it fails both for members and for labels.
    delta: float = field(default=1e-5, metadata={"ge": 0, "lt": 0.5})
    protects: Protected | None = None
    noise: Literal["gaussian", "other"] | None = None
    # Node classification only. `node`: the target's training graph held no test node.
    membership: MembershipKind | None = None
    models: int = field(default=32, metadata={"ge": 8, "le": 4096})  # in the balanced pool
    kernels: bool | None = None  # default: on graphs small enough for it to be cheap
    mitigations: tuple[Change, ...] = ()  # each trains another pool
    scores: str | None = None  # a CSV file for each item's scores. It names the members.

    def __post_init__(self) -> None:
        if self.models % 4:
            raise ValueError(f"models ({self.models}) must be a multiple of 4, so that the pool is balanced")
        if self.scores is not None and not self.scores.lower().endswith(".csv"):
            raise ValueError(f"scores ('{self.scores}') must name a .csv file")
        if self.epsilon is None and (self.protects or self.noise or self.delta != PrivacySettings.delta):
            raise ValueError("delta, protects and noise describe a claim, so they need its epsilon")
        if self.noise == "gaussian" and not self.delta:
            raise ValueError("delta must be above 0, since Gaussian noise has no epsilon without it")

    @property
    def gated(self) -> bool:
        """Whether memorization and membership are judged, and not only measured."""
        return bool({"memorization", "membership"} & {*self.limited()})

    def limited(self) -> tuple[str, ...]:
        """The checks on which a limit is set."""
        limits: dict[str, list[object]] = {
            "memorization": [self.max_memorization_rate],
            "membership": [self.max_tpr_at_1pct_fpr, self.max_auc],
            "edges": [self.max_edge_auc],
            "epsilon": [self.epsilon],
            "erasure": [self.erased],
        }
        return tuple(name for name, values in limits.items() if any(value is not None for value in values))

    def checks(self) -> tuple[str, ...]:
        """The names of the tests, in the order in which they run."""
        requested = [name for name in ("mitigations", "scores") if getattr(self, name)]
        claims = [name for name in ("epsilon", "erasure") if name in self.limited()]
        return ("recipe", "memorization", "membership", "edges", *claims, "explanations", *requested)
