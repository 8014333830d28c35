"""A step of Fisher's scoring for one level's covariance, kept positive semi-definite."""

import math

import numpy as np

from mlsr.core.algebra import clear, copy, diagonalise, eliminate, invert_upper, multiply
from mlsr.core.jit import helper, scalar

_SWEEPS = 12


@helper
def _step_term(information: np.ndarray, inside: np.ndarray, term: int, squares: np.ndarray, factor: np.ndarray) -> None:
    """Add ``H^-1 S H^-1`` to one term's block of ``factor factor'``, with ``S`` in ``squares[0]``.

    Negative eigenvalues are set to zero in the metric of ``H``, so the result does not depend on the units, and a
    singular optimum is reached exactly.
    """
    scalar()
    slope, root, inverse, target, product = squares[0], squares[1], squares[2], squares[3], squares[4]
    q = len(factor)
    for j in range(q):
        for k in range(q):
            root[j, k] = information[j, k] if k >= j and inside[j] == term and inside[k] == term else 0.0
        root[j, j] *= 1 + 1e-12
    eliminate(root, q)
    invert_upper(root, inverse)
    multiply(root, False, factor, False, product)
    multiply(product, False, product, True, target)
    multiply(slope, False, inverse, False, product)
    multiply(inverse, True, product, False, root)
    for j in range(q):
        for k in range(q):
            target[j, k] += (root[j, k] + root[k, j]) / 2
    diagonalise(target, inverse)
    for k in range(q):
        scale = math.sqrt(target[k, k]) if target[k, k] > 0 else 0.0
        for j in range(q):
            if inside[j] == term:
                factor[j, k] = inverse[j, k] * scale


@helper
def scoring_step(
    start: np.ndarray,
    information: np.ndarray,
    scatter: np.ndarray,
    reach: float,
    terms: np.ndarray,
    squares: np.ndarray,
    factor: np.ndarray,
) -> None:
    """Move ``start start'`` by ``reach * H^-1 (W - H) H^-1``, to the nearest covariance ``factor factor'``.

    With the count of groups as its reach, the step is exact for a balanced design. ``terms (q,)`` numbers each
    parameter's term from 1, and is 0 where it does not vary. Several terms take turns at the one quadratic model.
    """
    scalar()
    q, n_terms, slope, change = len(start), 0, squares[0], squares[5]
    for k in range(q):
        n_terms = max(n_terms, terms[k])
    copy(start, factor)
    clear(change)
    for turn in range(n_terms * _SWEEPS if n_terms > 1 else n_terms):
        term, size, only = 1 + turn % n_terms, 0, 0
        for j in range(q):
            if terms[j] == term:
                size, only = size + 1, j
        for j in range(q):
            for k in range(q if size > 1 or j == only else 0):
                inside = terms[j] == term and terms[k] == term
                slope[j, k] = reach * (scatter[j, k] - information[j, k]) if inside else 0.0
                for a in range(q if inside and turn else 0):
                    for b in range(q):
                        slope[j, k] -= information[j, a] * change[a, b] * information[b, k]
        if size > 1:
            _step_term(information, terms, term, squares, factor)
        elif size == 1 and information[only, only] > 0:
            moved = factor[only, only] ** 2 + slope[only, only] / information[only, only] ** 2
            factor[only, only] = math.sqrt(max(moved, 0.0))
        for j in range(q if n_terms > 1 else 0):
            for k in range(q if terms[j] == term else 0):
                change[j, k] = 0.0
                for c in range(q):
                    change[j, k] += factor[j, c] * factor[k, c] - start[j, c] * start[k, c]
