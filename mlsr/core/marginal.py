"""The linear mixed model on the groups' quadratic expansions: its deviance and its modes.

A group's parameters are its parent's plus ``Lambda u``, with ``u`` standard normal. Information passes up the tree of
groups in square-root form, which stays accurate when the data are far more precise than the prior.
"""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import blend, clear, copy, eliminate
from mlsr.core.expansion import Expansion
from mlsr.core.jit import helper, inlined, scalar
from mlsr.core.layout import Border, Nesting

_LONG = 8


class Messages(NamedTuple):
    """What the passes over the tree produce. Row ``n_nodes`` of an array by node stands for the population.

    ``roots`` and ``link_roots`` are the innermost groups' expansions, factored in the varying parameters, and
    ``within (m, m)`` is what that leaves of the border's information, times the first group's variance.

    The first ``q`` rows of ``nodes (n_nodes + 1, p + 1, p + 1)``, with the first ``q`` columns of
    ``links (n_links, p + 1)``, are a node's evidence ``[M, r]``: ``r`` is ``M`` times the parent's parameters and the
    border, plus standard normal noise. ``whiteners (n_nodes, q, q)``, if wanted, take the node's own evidence to that.

    ``shifts (n_nodes + 1, p)`` are the modes less the fixed effects that the expansions are centred on, and
    ``scores (n_nodes, q)`` are ``Z'V^-1 r``. The rest is scratch.
    """

    roots: np.ndarray
    link_roots: np.ndarray
    within: np.ndarray
    nodes: np.ndarray
    links: np.ndarray
    whiteners: np.ndarray
    shifts: np.ndarray
    scores: np.ndarray
    lower: np.ndarray
    diagonal: np.ndarray
    column: np.ndarray
    unpacked: np.ndarray


@helper
def _eliminate_links(root: np.ndarray, q: int, links: np.ndarray) -> None:
    """Carry the first ``q`` steps of the elimination that gave ``root`` on to its links."""
    scalar()
    for link in range(len(links)):
        for i in range(q):
            links[link, i] = links[link, i] / root[i, i] if root[i, i] > 0 else 0.0
            for k in range(i + 1, len(root)):
                links[link, k] -= root[i, k] * links[link, i]


@helper
def unpack(links: np.ndarray, columns: np.ndarray, i: int, unpacked: np.ndarray) -> bool:
    """Spread entry ``i`` of a node's links over all columns, if so many are linked that dense loops are quicker."""
    scalar()
    if len(links) < _LONG or len(links) * _LONG < len(unpacked):
        return False
    for column in range(len(unpacked)):
        unpacked[column] = 0.0
    for link in range(len(links)):
        unpacked[columns[link]] = links[link, i]
    return True


@helper
def _add_outer(links: np.ndarray, columns: np.ndarray, weight: float, messages: Messages, dense: np.ndarray) -> None:
    """Add a multiple of the products of links' first ``q`` entries to an upper triangle."""
    scalar()
    unpacked = messages.unpacked
    for i in range(len(messages.diagonal)):
        is_dense = unpack(links, columns, i, unpacked)
        for one in range(len(links)):
            row, own, first = dense[columns[one]], weight * links[one, i], columns[one] & ~7
            if is_dense:  # from a round place, as what falls below the diagonal is not read
                blend(row[first : len(unpacked)], 1.0, unpacked[first:], own)
            else:
                for other in range(one, len(links)):
                    row[np.uintp(columns[other])] += own * links[other, i]


@helper
def centre(at: Expansion, fixed: np.ndarray, q: int, border: Border, messages: Messages) -> None:
    """Factor each group's expansion in its varying parameters, and move its origin from its modes to ``fixed``."""
    scalar()
    p, first_leaf = len(fixed), len(messages.scores) - len(at.crosses)
    copy(at.link_crosses, messages.link_roots)
    for g in range(len(at.crosses)):
        root = messages.roots[g]
        copy(at.crosses[g], root)
        eliminate(root, q)
        if len(at.coefficients):
            links = messages.link_roots[border.bounds[first_leaf + g] : border.bounds[first_leaf + g + 1]]
            _eliminate_links(root, q, links)
            for link in range(len(links)):
                for k in range(q, p):
                    links[link, p] += links[link, k] * (at.modes[g, k] - fixed[k])
        for j in range(p):
            for k in range(j if j < q else q, p):
                root[j, p] += root[min(j, k), max(j, k)] * (at.modes[g, k] - fixed[k])


@helper
def gather_within(
    at: Expansion, offsets: np.ndarray, variances: np.ndarray, border: Border, messages: Messages
) -> None:
    """Fill ``within``. It stands for as long as the groups' variances keep their ratios."""
    scalar()
    within, columns, first_leaf = messages.within, border.columns, len(messages.scores) - len(variances)
    clear(within)
    for g in range(len(variances) if len(within) else 0):
        weight = variances[0] / variances[g]
        for row in range(offsets[g], offsets[g + 1]):
            own = weight * at.signs[row] if len(at.signs) else weight
            for one in range(border.starts[row], border.starts[row + 1]):
                for other in range(border.starts[row], border.starts[row + 1]):
                    if columns[one] <= columns[other]:
                        within[columns[one], columns[other]] += own * at.entries[one] * at.entries[other]
        low, high = border.bounds[first_leaf + g], border.bounds[first_leaf + g + 1]
        _add_outer(messages.link_roots[low:high], border.link_columns[low:high], -weight, messages, within)


@inlined
def _integrate(
    message: np.ndarray, factor: np.ndarray, lower: np.ndarray, diagonal: np.ndarray, column: np.ndarray
) -> float:
    """Turn the rows ``T`` into ``V^-1/2 T``, where ``V = I + T Lambda Lambda' T'``; return ``log|V|``.

    ``V^-1/2`` is left as ``diagonal`` times the inverse of the unit triangle ``lower``.
    """
    scalar()
    q = len(factor)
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
        product *= diagonal[i]
        diagonal[i] = 1 / math.sqrt(diagonal[i])
        for k in range(len(message)):
            message[i, k] *= diagonal[i]
        if product > 1e100 or i == q - 1:
            log_determinant, product = log_determinant + math.log(product), 1.0
    return log_determinant


@helper
def _whiten(vectors: np.ndarray, lower: np.ndarray, diagonal: np.ndarray) -> None:
    """Apply the ``V^-1/2`` that ``_integrate`` left to the start of each row."""
    scalar()
    for row in range(len(vectors)):
        for i in range(len(diagonal)):
            for j in range(i):
                vectors[row, i] -= lower[i, j] * vectors[row, j]
        for i in range(len(diagonal)):
            vectors[row, i] *= diagonal[i]


@helper
def _pass_links(
    node: int, source: np.ndarray, precision: float, border: Border, messages: Messages, dense: np.ndarray
) -> None:
    """Do for a node's links what ``upward`` has just done for the node."""
    scalar()
    message, links, q = messages.nodes[node], messages.links, len(messages.diagonal)
    low, high, scale = border.bounds[node], border.bounds[node + 1], math.sqrt(precision)
    for link in range(low, high):
        for k in range(q):
            links[link, k] = scale * source[link, k]
    _whiten(links[low:high], messages.lower, messages.diagonal)
    for link in range(low, high):
        for k in range(len(message)):
            total = precision * source[link, k] if k >= q else 0.0
            for i in range(q):
                total += message[i, k] * links[link, i]
            links[border.lifts[link], k] += total
    _add_outer(links[low:high], border.link_columns[low:high], 1.0, messages, dense)


@helper
def upward(
    variances: np.ndarray, factors: np.ndarray, nesting: Nesting, border: Border, messages: Messages, dense: np.ndarray
) -> float:
    """Integrate the nested levels out, leaving the trailing block's equations in ``dense``; return ``log|V|``."""
    scalar()
    nodes, links, n_nodes, q = messages.nodes, messages.links, len(nesting.parents), factors.shape[1]
    width, first_leaf, m = nodes.shape[1], n_nodes - len(variances), len(messages.within)
    clear(nodes[:first_leaf])
    clear(nodes[n_nodes:])
    clear(links)
    for j in range(m):
        for k in range(m):
            dense[j, k] = messages.within[j, k] * (1 / variances[0])
    log_determinant = 0.0
    for node in range(n_nodes - 1, -1, -1):
        message, target = nodes[node], nodes[nesting.parents[node]]
        source, precision = message, 1.0
        if node >= first_leaf:
            source, precision = messages.roots[node - first_leaf], 1 / variances[node - first_leaf]
        else:
            eliminate(message, q)
            if m:
                low, high = border.bounds[node], border.bounds[node + 1]
                _eliminate_links(message, q, links[low:high])
                _add_outer(links[low:high], border.link_columns[low:high], -1.0, messages, dense)
        scale = math.sqrt(precision)
        for j in range(width - 1):
            for k in range(j, width):
                if j < q:
                    message[j, k] = scale * source[j, k]
                else:
                    target[j, k] += precision * source[j, k]
        factor = factors[nesting.levels[node]]
        log_determinant += _integrate(message, factor, messages.lower, messages.diagonal, messages.column)
        for j in range(width - 1):
            for k in range(j, width):
                total = 0.0
                for i in range(q):
                    total += message[i, j] * message[i, k]
                target[j, k] += total
        if m:
            _pass_links(node, messages.link_roots if node >= first_leaf else links, precision, border, messages, dense)
        if len(messages.whiteners):
            for j in range(q):
                for k in range(q):
                    messages.whiteners[node, j, k] = j == k
            _whiten(messages.whiteners[node], messages.lower, messages.diagonal)
    for k in range(width):
        for j in range(m):
            dense[j, m + k] = links[len(links) - m + j, k]
        for j in range(k + 1):
            dense[m + j, m + k] = nodes[n_nodes, j, k]
    return log_determinant


@helper
def downward(factors: np.ndarray, nesting: Nesting, border: Border, step: np.ndarray, messages: Messages) -> float:
    """From the trailing block's step, find every node's modes and scores; return the modes' ``sum u'u``."""
    scalar()
    shifts, scores, n_nodes, m = messages.shifts, messages.scores, len(nesting.parents), len(messages.within)
    p, q, penalty = shifts.shape[1], factors.shape[1], 0.0
    copy(step[m:], shifts[n_nodes])
    clear(scores)
    for node in range(n_nodes):
        message, parent, factor = messages.nodes[node], nesting.parents[node], factors[nesting.levels[node]]
        for i in range(q):
            residual = message[i, p]
            for k in range(p):
                residual -= message[i, k] * shifts[parent, k]
            if m:
                for link in range(border.bounds[node], border.bounds[node + 1]):
                    residual -= messages.links[link, i] * step[border.link_columns[link]]
            for j in range(q):
                scores[node, j] += message[i, j] * residual
        for k in range(p):
            shifts[node, k] = shifts[parent, k]
        for c in range(q):
            mode = 0.0
            for j in range(q):
                mode += factor[j, c] * scores[node, j]
            penalty += mode * mode
            for j in range(q):
                shifts[node, j] += factor[j, c] * mode
    return penalty
