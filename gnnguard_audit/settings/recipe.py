"""The settings of a built-in recipe."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["gcn", "sage", "gat", "gin", "mlp"]
Pooling = Literal["mean", "diff", "simgnn"]
TaskName = Literal[
    "node-classification",
    "node-regression",
    "graph-classification",
    "graph-regression",
    "link-prediction",
    "edge-classification",
    "edge-regression",
    "embedding",
    "graph-matching",
]


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """One of PyG's stock models, followed by what the task needs."""

    kind: Kind
    hidden: int = field(default=64, metadata={"ge": 1, "le": 8192})
    layers: int = field(default=2, metadata={"ge": 1, "le": 64})
    dropout: float = field(default=0.0, metadata={"ge": 0, "lt": 1})
    heads: int = field(default=1, metadata={"ge": 1, "le": 64})  # GAT only
    embedding: int | None = field(default=None, metadata={"ge": 1, "le": 8192})  # links; default: hidden
    pooling: Pooling = "mean"  # graph tasks only

    def __post_init__(self) -> None:
        if self.heads > 1 and self.kind != "gat":
            raise ValueError(f"heads belongs to kind 'gat', not '{self.kind}'")
        if self.hidden % self.heads:
            raise ValueError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")


@dataclass(frozen=True, kw_only=True)
class Training:
    """Full-batch Adam. `keep = "best"` keeps the epoch with the lowest validation loss."""

    epochs: int = field(default=100, metadata={"ge": 0, "le": 100_000})
    lr: float = field(default=0.01, metadata={"gt": 0, "le": 10})
    weight_decay: float = field(default=0.0, metadata={"ge": 0, "le": 10})
    keep: Literal["last", "best"] = "last"
