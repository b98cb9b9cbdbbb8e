"""Whether a service's fresh answer to a query shows the same model as its kept answer does."""

from torch import Tensor

ROUNDING = 1e-5  # of an answer's size
# Noise is known from no fewer rows than this.
FEWEST_ROWS = 30
# In standard errors of the mean squared distance; and a single row's distance, over the noise's largest.
SURE, OUTLIER = 3.0, 3.0
# The largest change that noise may hide, as a share of the answers' spread.
HIDDEN = 0.1


def unchanged(kept: Tensor, fresh: Tensor, repeat: tuple[Tensor, Tensor] | None) -> bool:
    """All are [rows, columns]. `repeat` is two kept answers to one query, which show the service's noise.

    Where the noise is unknown, or large enough to hide another model, any difference counts as a change.
    """
    if kept.shape != fresh.shape or not kept.isfinite().equal(fresh.isfinite()):
        return False
    moved = _squared_distances(kept, fresh)
    if (moved <= ROUNDING**2 * _finite(kept).square().sum(1)).all():
        return True
    if repeat is None or repeat[0].shape != repeat[1].shape or min(len(repeat[0]), len(kept)) < FEWEST_ROWS:
        return False
    noise = _squared_distances(*repeat)
    shift = moved.mean() - noise.mean()
    margin = SURE * (moved.var() / len(moved) + noise.var() / len(noise)).sqrt()
    return bool(
        shift.abs() <= margin
        and moved.max() <= OUTLIER**2 * noise.max()
        and shift + margin <= HIDDEN**2 * _finite(repeat[0]).var(0).sum()
    )


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    return (_finite(first) - _finite(second)).square().sum(1)


def _finite(values: Tensor) -> Tensor:
    return values.double().nan_to_num(0, 0, 0)
