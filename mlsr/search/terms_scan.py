"""A first look at a very wide table, which leaves few enough columns for the exact screen of their pairs."""

import numpy as np

from mlsr.search.terms_fit import Regression, Solution
from mlsr.search.terms_library import rank_polynomials

# Columns kept by each of the scan's five tests. An effect that can pay for naming its columns stands far above
# chance, so it is among the first few unless stronger ones hide it, and those are taken out before the next scan.
QUOTA = 20
SHORTLIST = 5 * QUOTA
# Features that are paired with all others at once, which bounds the memory.
CHUNK = 256


class Scan:
    """Score tests of every column of ``x`` ``(d, n)``, and of every pair, against what a sum leaves unexplained."""

    def __init__(self, x: np.ndarray) -> None:
        self.curves = np.array([rank_polynomials(values).astype(np.float32) for values in x])
        self.curves -= self.curves.mean(axis=2, keepdims=True)

    def shortlist(self, regression: Regression, solution: Solution) -> set[int]:
        """Return the rows of ``x`` that look most promising alone or in a pair, over all rows or group by group."""
        pooled, alone = np.zeros(1, int), np.ones((1, 1, regression.n), np.float32)
        lines, bends, residual = self.curves[:, :1], self.curves[:, :2], solution.residual
        tests = [(self.curves, alone, residual, pooled), (bends, bends, residual, pooled)]
        if regression.grouped:
            tests += [(bends, alone, residual, regression.starts), (lines, lines, residual, regression.starts)]
            # The groups' own effects take up those of a column that is constant within them.
            tests.append((bends, alone, regression.y, pooled))
        found = [_strength(left, right, errors * regression.root, starts) for left, right, errors, starts in tests]
        return {int(row) for each in found for row in np.argsort(-each, kind="stable")[:QUOTA]}


def _strength(left: np.ndarray, right: np.ndarray, errors: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each left column's largest squared score, among the products of its features with any on the right.

    Features are ``(d, k, n)``. Squared scores are added over the blocks of rows at ``starts``, and divided by the
    sum that chance would give, which does not assume that the errors have one variance.
    """
    n, found = len(errors), []
    first, second = left.reshape(-1, n), right.reshape(-1, n)
    errors, squares = (errors / (np.abs(errors).max() or 1.0)).astype(np.float32), second**2
    blocks = [slice(*ends) for ends in zip(starts, [*starts[1:], n], strict=True)]
    for start in range(0, len(first), CHUNK):
        weighted = first[start : start + CHUNK] * errors
        scores = sum((weighted[:, block] @ second[:, block].T) ** 2 for block in blocks)
        found.append((scores / (weighted**2 @ squares.T + np.finfo(np.float32).tiny)).max(axis=1))
    return np.concatenate(found).reshape(len(left), -1).max(axis=1)
