"""What a task's answers mean: classes, yes or no, or numbers."""

from collections.abc import Callable

from gnnguard_audit.core.heads.base import MAX_CLASSES, Head, auc
from gnnguard_audit.core.heads.classes import Binary, Classes, Likeness, SeveralLabels
from gnnguard_audit.core.heads.numbers import Regression, Similarity

__all__ = ["HEADS", "MAX_CLASSES", "Binary", "Classes", "Head", "Likeness", "Regression", "Similarity", "auc"]

HEADS: dict[str, Callable[[int], Head]] = {
    kind.id: kind for kind in (Classes, Binary, Likeness, SeveralLabels, Similarity, Regression)
}
