"""The attack that uses the graph as a script would make it for a node classifier: with dense kernels, SciPy's
conjugate gradients and scikit-learn's logistic regression. Arrays are [models, candidates, ...]."""

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.linear_model import LogisticRegression

from gnnguard_audit.privacy.outputs import Outputs
from gnnguard_audit.privacy.references import Answers
from gnnguard_audit.privacy.spillover import STAGES, STEPS, TINY


def kernels(x: np.ndarray, edges: np.ndarray, nodes: np.ndarray) -> list[np.ndarray]:
    eye = sparse.eye_array(len(x), dtype=np.float32, format="csr")
    a = sparse.csr_array((np.ones(edges.shape[1], np.float32), edges[::-1]), eye.shape) + eye
    scale = sparse.diags_array(a.sum(1) ** -0.5)
    a = scale @ a @ scale
    grams = [(f[nodes] @ f[nodes].T).toarray() for f in (eye, a)]
    grams += [(rows := f[nodes]) @ rows.T for f in (x, a @ x, a @ (a @ x))]
    centred = [k - k.mean(0) - k.mean(1, keepdims=True) + k.mean() for k in grams]
    return [k / k.diagonal().mean() for k in centred]


def _times(kernel: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,mjc->mic", kernel, values, optimize=True)


def _posterior(gram: np.ndarray, seen: np.ndarray, prior: np.ndarray, ridge: float) -> np.ndarray:
    doubt = np.sqrt(prior * (1 - prior))
    system = LinearOperator(gram.shape, lambda v: doubt * (gram @ (doubt * v)) + ridge * v, dtype=np.float32)
    scaling = sparse.diags_array(1 / (doubt**2 * gram.diagonal() + ridge))
    return prior + doubt * cg(system, doubt * (seen - gram @ prior), M=scaling, maxiter=STEPS)[0]


def _stacked(terms: list[np.ndarray], inside: np.ndarray, half: np.ndarray) -> np.ndarray:
    table = np.stack([2 * np.arcsinh(t / (2 * t[:-1].std() + 1e-20)) for t in terms], -1).astype(float)
    first, second = (
        LogisticRegression(solver="newton-cholesky")
        .fit(np.concatenate(table[:-1][own]), inside[own].ravel())
        .decision_function(np.concatenate(table))
        .reshape(table.shape[:2])
        for own in (half, ~half)
    )
    share = np.append(half, 0.5)[:, None]
    return (share * second + (1 - share) * first).astype(np.float32)


def attack(
    grams: list[np.ndarray],
    pool: Answers,
    view: str,
    models: np.ndarray,
    own: Outputs,
    scores: list[np.ndarray],
) -> np.ndarray:
    """The scores of the pool's `models` and, last, of the target, from those of the other attacks."""
    theirs, rounds, inside = pool.outputs[view], models // pool.parts, pool.inside[models]
    rests = [np.arange(len(pool)) // pool.parts != number for number in (*rounds, -1)]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.stack([values[rest].mean(0) for rest in rests])

    departures = np.concatenate([theirs.logits[models], own.logits]) - mean(theirs.logits)
    departures -= departures.mean(1, keepdims=True)
    odds = np.full(departures.shape[:2], -np.log(pool.parts - 1), np.float32)
    for stage in STAGES:
        if stage.converged:
            pulls = np.concatenate([theirs.residuals[models], own.residuals])
            usual = mean(theirs.residuals * pool.inside[..., None])
        else:
            pulls = mean(theirs.residuals)
            pulls /= np.sqrt(np.linalg.norm(pulls, axis=2, keepdims=True) + TINY)
            usual = pulls / pool.parts
        causes = pulls[:-1] * inside[..., None] - usual[:-1]
        effects = np.stack([_times(gram, causes).ravel() for gram in grams], 1)
        weights = optimize.nnls(effects, departures[:-1].ravel())[0].astype(np.float32)
        kernel = sum(weight * gram for weight, gram in zip(weights, grams, strict=True))
        signed = np.stack([kernel * (pull @ pull.T) for pull in pulls])
        moved, itself = (departures * pulls).sum(2), np.einsum("mii->mi", signed)
        seen = moved + (_times(kernel, usual) * pulls).sum(2)
        left = seen[:-1] - np.matvec(signed[:-1], inside.astype(np.float32))
        ridge = stage.ridge * np.square(left).sum() / (itself[:-1].sum() + TINY) + TINY
        for _ in range(stage.rounds if weights.any() else 1):
            prior = special.expit(odds)
            belief = np.stack([_posterior(*row, ridge) for row in zip(signed, seen, prior, strict=True)])
            terms = [seen - np.matvec(signed, belief), moved, itself, itself * belief, itself * prior]
            terms += [term / (np.sqrt(itself) + TINY) for term in terms]
            odds = _stacked(scores + terms, inside, rounds % 2 == 0)
        scores = [*scores, odds]
    return odds
