"""The kinds of output that a model can give. The settings name them too, so this imports no torch."""

from typing import Literal

Output = Literal["logits", "probs", "log_probs", "labels", "embeddings", "top_k"]
