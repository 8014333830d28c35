"""The linear mixed model on the groups' quadratic expansions: its deviance, its modes, and a step for its variances.

The groups of all levels are numbered together, outermost level first, and the first ``q`` parameters vary.
A group's parameters are its parent's plus ``Lambda u``, with ``u`` standard normal. Information passes up the
tree of groups in square-root form, which stays accurate when the data are far more precise than the prior.
"""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import bilinear, copy, diagonalise, eliminate, multiply, solve
from mlsr.core.jit import helper, scalar


class Nesting(NamedTuple):
    """Each group's parent (``n_nodes`` above the outermost level) and level, and the count of groups at each level."""

    parents: np.ndarray
    levels: np.ndarray
    counts: np.ndarray


class Passes(NamedTuple):
    """What the passes over the tree produce. Row ``n_nodes`` of an array by node stands for the population.

    ``messages (n_nodes + 1, p + 1, p + 1)``: information about the parent's parameters, less the fixed effects.
    ``shifts (n_nodes + 1, p)``: modes less the fixed effects that the expansions are centred on.
    ``spreads (n_nodes + 1, q, q)``: the covariance of outer groups' modes. ``degrees (n_nodes + 1,)``: effective
    parameters. ``moments (2, n_levels, q, q)``: ``H = sum Z'V^-1 Z`` and ``W = sum Z'V^-1 r r'V^-1 Z``, whose
    difference is the deviance's gradient in a level's covariance. ``losses (n_groups,)``: at the modes.
    """

    messages: np.ndarray
    shifts: np.ndarray
    spreads: np.ndarray
    degrees: np.ndarray
    moments: np.ndarray
    losses: np.ndarray
    squares: np.ndarray
    vectors: np.ndarray


@helper
def centre(crosses: np.ndarray, modes: np.ndarray, fixed: np.ndarray, q: int, roots: np.ndarray) -> None:
    """Factor each group's expansion in its varying parameters, and move its origin from its modes to ``fixed``."""
    scalar()
    p = len(fixed)
    for g in range(len(crosses)):
        root = roots[g]
        copy(crosses[g], root)
        eliminate(root, q)
        for j in range(p):
            for k in range(j if j < q else q, p):
                root[j, p] += root[min(j, k), max(j, k)] * (modes[g, k] - fixed[k])


@helper
def _integrate(message: np.ndarray, factor: np.ndarray, lower: np.ndarray, vectors: np.ndarray) -> float:
    """Turn the rows ``T`` into ``V^-1/2 T``, where ``V = I + T Lambda Lambda' T'``; return ``log|V|``."""
    scalar()
    q = len(factor)
    diagonal, column = vectors[0], vectors[1]
    for i in range(q):
        diagonal[i] = 1.0
        for j in range(i):
            lower[i, j] = 0.0
    for c in range(q):  # rank-one updates of L D L' never subtract large numbers
        for i in range(q):
            total = 0.0
            for k in range(i, q):
                total += message[i, k] * factor[k, c]
            column[i] = total
        weight = 1.0
        for j in range(q):
            head = column[j]
            grown = diagonal[j] + weight * head * head
            ratio = weight / grown
            weight, diagonal[j] = ratio * diagonal[j], grown
            for i in range(j + 1, q):
                column[i] -= head * lower[i, j]
                lower[i, j] += ratio * head * column[i]
    for i in range(q):
        for k in range(i):
            message[i, k] = 0.0
        for j in range(i):
            for k in range(len(message)):
                message[i, k] -= lower[i, j] * message[j, k]
    log_determinant, product = 0.0, 1.0
    for i in range(q):
        scale = 1 / math.sqrt(diagonal[i])
        for k in range(len(message)):
            message[i, k] *= scale
        product *= diagonal[i]
        if product > 1e100 or i == q - 1:
            log_determinant, product = log_determinant + math.log(product), 1.0
    return log_determinant


@helper
def upward(roots: np.ndarray, variances: np.ndarray, factors: np.ndarray, nesting: Nesting, passes: Passes) -> float:
    """Integrate the random effects out, leaving the fixed effects' normal equations; return ``log|V|``."""
    scalar()
    messages, n_nodes, q = passes.messages, len(nesting.parents), factors.shape[1]
    width, first_leaf = messages.shape[1], n_nodes - len(roots)
    for node in range(first_leaf + 1):
        for j in range(width):
            for k in range(width):
                messages[node if node < first_leaf else n_nodes, j, k] = 0.0
    log_determinant = 0.0
    for node in range(n_nodes - 1, -1, -1):
        message, target = messages[node], messages[nesting.parents[node]]
        source, precision = message, 1.0
        if node >= first_leaf:
            source, precision = roots[node - first_leaf], 1 / variances[node - first_leaf]
        else:
            eliminate(message, q)
        scale = math.sqrt(precision)
        for j in range(width - 1):
            for k in range(j, width):
                if j < q:
                    message[j, k] = scale * source[j, k]
                else:
                    target[j, k] += precision * source[j, k]
        log_determinant += _integrate(message, factors[nesting.levels[node]], passes.squares[0], passes.vectors)
        for j in range(width - 1):
            for k in range(j, width):
                total = 0.0
                for i in range(q):
                    total += message[i, j] * message[i, k]
                target[j, k] += total
    return log_determinant


@helper
def downward(factors: np.ndarray, nesting: Nesting, n_leaves: int, hold_fixed: bool, passes: Passes) -> float:
    """Find the fixed effects' step and every group's modes, with the moments; return the modes' ``sum u'u``."""
    scalar()
    messages, shifts, moments, squares = passes.messages, passes.shifts, passes.moments, passes.squares
    n_nodes, p, q = len(nesting.parents), shifts.shape[1], factors.shape[1]
    solve(messages[n_nodes], shifts[n_nodes])
    if hold_fixed:
        for k in range(p):
            shifts[n_nodes, k] = 0.0
    for i in range(moments.size):
        moments.flat[i] = 0.0
    precision, prior, product, curvature = squares[0], squares[1], squares[2], squares[3]
    score, penalty = passes.vectors[0], 0.0
    for node in range(n_nodes):
        message, parent, level = messages[node], nesting.parents[node], nesting.levels[node]
        factor = factors[level]
        if node == 0 or level != nesting.levels[node - 1]:
            multiply(factor, False, factor, True, prior)
        for j in range(q):
            score[j] = 0.0
            for k in range(j + 1):
                total = 0.0
                for i in range(q):
                    total += message[i, j] * message[i, k]
                precision[j, k] = precision[k, j] = total
        for i in range(q):
            residual = message[i, p]
            for k in range(p):
                residual -= message[i, k] * shifts[parent, k]
            for j in range(q):
                score[j] += message[i, j] * residual
        copy(shifts[parent], shifts[node])
        for c in range(q):
            mode = 0.0
            for j in range(q):
                mode += factor[j, c] * score[j]
            penalty += mode * mode
            for j in range(q):
                shifts[node, j] += factor[j, c] * mode
        if level:
            multiply(precision, False, passes.spreads[parent], False, product)
            multiply(product, False, precision, False, curvature)
        degrees = 0.0
        for j in range(q):
            for k in range(q):
                information = precision[j, k] - curvature[j, k] if level else precision[j, k]
                moments[0, level, j, k] += information
                moments[1, level, j, k] += score[j] * score[k]
                degrees += information * prior[j, k]
        passes.degrees[node] = min(max(degrees, 0.0), float(q))
        if node < n_nodes - n_leaves:
            # With K = I - Psi A, the covariance is K C K' + K Psi, where C is the parent's.
            spread = passes.spreads[node]
            multiply(prior, False, precision, False, product)
            for j in range(q):
                for k in range(q):
                    product[j, k] = (1.0 if j == k else 0.0) - product[j, k]
            multiply(passes.spreads[parent], False, product, True, curvature)
            for j in range(q):
                for k in range(q):
                    curvature[j, k] += prior[j, k]
            multiply(product, False, curvature, False, spread)
    return penalty


@helper
def expected_loss(cross: np.ndarray, step: np.ndarray) -> float:
    """Return the loss that a group's expansion predicts after a step."""
    scalar()
    p = len(step)
    loss = cross[p, p] + bilinear(cross, step, step)
    for k in range(p):
        loss -= 2 * cross[k, p] * step[k]
    return loss


@helper
def scoring_step(
    start: np.ndarray,
    information: np.ndarray,
    scatter: np.ndarray,
    n_groups: int,
    length: float,
    correlated: bool,
    squares: np.ndarray,
    factor: np.ndarray,
) -> None:
    """Move ``start start'`` by ``length`` times a Fisher step, to the nearest covariance ``factor factor'``.

    The step is ``G H^-1 (W - H) H^-1``, exact for a balanced design. Negative eigenvalues are set to zero in the
    metric of ``H``, so the result does not depend on the units, and a singular optimum is reached exactly.
    """
    scalar()
    q = len(start)
    root, inverse, target, product = squares[0], squares[1], squares[2], squares[3]
    for j in range(q):
        for k in range(q):
            root[j, k] = information[j, k] / n_groups if k >= j else 0.0
            inverse[j, k] = factor[j, k] = 0.0
    if not correlated:  # coordinate descent on the same quadratic model; the changes are kept in product[0]
        for j in range(q):
            product[0, j] = 0.0
        for _ in range(12):
            for j in range(q):
                slope = length * n_groups * (scatter[j, j] - information[j, j])
                for k in range(q):
                    slope -= information[j, k] ** 2 * product[0, k]
                if information[j, j] > 0:
                    product[0, j] = max(product[0, j] + slope / information[j, j] ** 2, -(start[j, j] ** 2))
                factor[j, j] = math.sqrt(start[j, j] ** 2 + product[0, j])
        return
    for j in range(q):
        root[j, j] *= 1 + 1e-12
    eliminate(root, q)
    for k in range(q):
        for j in range(k, -1, -1):
            total = 1.0 if j == k else 0.0
            for i in range(j + 1, k + 1):
                total -= root[j, i] * inverse[i, k]
            inverse[j, k] = total / root[j, j] if root[j, j] > 0 else 0.0
    multiply(root, False, start, False, product)
    multiply(product, False, product, True, target)
    multiply(scatter, False, inverse, False, product)
    multiply(inverse, True, product, False, root)
    for j in range(q):
        for k in range(q):
            target[j, k] += length * ((root[j, k] + root[k, j]) / (2 * n_groups) - (1.0 if j == k else 0.0))
    diagonalise(target, inverse)
    for k in range(q):
        scale = math.sqrt(target[k, k]) if target[k, k] > 0 else 0.0
        for j in range(q):
            factor[j, k] = inverse[j, k] * scale
