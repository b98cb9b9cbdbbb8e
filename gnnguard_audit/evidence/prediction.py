"""Linear prediction of each row of whole numbers from the rows before it, so that less is left to store.

The numbers are held as float64, in which all sums here are exact. So they are the same on every machine.
"""

import torch
from torch import Tensor

# A sum of BLOCK products of a number and a weight stays below 2**53.
BLOCK, LARGEST, LARGEST_WEIGHT = 128, 2**25, 2**20
ONE = 2**16  # a weight of 1
# Weights take room too, so a row is predicted from one other row for each so many of its values.
VALUES_A_WEIGHT = 32


def residuals(rows: Tensor) -> tuple[Tensor, Tensor]:
    """What the prediction misses of [rows, values], and its [rows, block] weights."""
    size = max(1, min(BLOCK, len(rows), rows.shape[1] // VALUES_A_WEIGHT))
    left, weights = [], []
    for block in rows.split(size):
        gram = block @ block.T
        # A row of the inverse of Cholesky's factor holds the least-squares fit on the earlier rows.
        factor, failed = torch.linalg.cholesky_ex(gram + torch.diag(1 + 1e-13 * gram.diagonal()))
        factor = torch.eye(len(block)).double() if failed else factor
        inverse = torch.linalg.solve_triangular(factor, torch.eye(len(block)).double(), upper=False)
        own = (-ONE * inverse / inverse.diagonal()[:, None]).round().tril(-1)
        own = own.clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        left.append(block - _predicted(own, block))
        weights.append(torch.nn.functional.pad(own, (0, size - len(block))))
    return torch.cat(left), torch.cat(weights).int()


def restored(left: Tensor, weights: Tensor) -> Tensor:
    """The inverse of `residuals`."""
    size = weights.shape[1]
    if len(weights) != len(left) or not 0 < size <= max(1, min(BLOCK, left.shape[1] // VALUES_A_WEIGHT)):
        raise ValueError("its weights do not fit its values")
    rows, weights = left.clone(memory_format=torch.contiguous_format), weights.double()
    for start in range(0, len(rows) if size > 1 else 0, size):
        block = rows[start : start + size]
        for row in range(1, len(block)):
            block[row] += _predicted(weights[start + row, :row], block[:row])
    return rows


def _predicted(weights: Tensor, rows: Tensor) -> Tensor:
    return (weights @ rows / ONE).round()
