"""How uncertain each group's parameters are, and from that the deviance's gradient in the variances.

This is the one place that conditions a group on its rows. Maximum likelihood takes the fixed effects as known, and REML
does not; they differ only in the trailing block's covariance, which passes down the tree of groups.
"""

from typing import NamedTuple

import numpy as np

from mlsr.core.algebra import dot, multiply
from mlsr.core.expansion import Expansion
from mlsr.core.jit import helper, scalar, unrolled
from mlsr.core.layout import Border, Nesting
from mlsr.core.marginal import Messages, unpack


class Posterior(NamedTuple):
    """Errors and moments. Only the first ``w`` parameters have errors: all under REML, and else those that vary.

    ``spreads (n_nodes + 1, w, w)`` is the covariance of a node's parameters, and ``link_spreads (n_links, w)`` that
    with the border. A node's effects are ``gains (n_nodes, q, q)`` times what its parent and the border leave of its
    evidence. These three are filled only if there is room for whiteners, and for innermost groups only on request.

    For each level, ``information`` is ``H = sum Z'V^-1 Z`` and ``scatter`` is ``W = sum Z'V^-1 r r'V^-1 Z``; their
    difference is the deviance's gradient in its covariance. ``degrees (n_groups,)`` are the degrees of freedom spent on
    each innermost group's rows. The rest is scratch.
    """

    spreads: np.ndarray
    link_spreads: np.ndarray
    gains: np.ndarray
    information: np.ndarray
    scatter: np.ndarray
    degrees: np.ndarray
    with_parent: np.ndarray
    with_border: np.ndarray
    squares: np.ndarray


@helper
def _predict_evidence(
    node: int, parent: int, border: Border, messages: Messages, covariance: np.ndarray, out: Posterior, own: np.ndarray
) -> None:
    """Find how the part of a node's evidence that is due to its parent and the border covaries with these two, and
    in ``own`` with itself."""
    scalar()
    message, links, columns, q, w = (
        messages.nodes[node],
        messages.links,
        border.link_columns,
        len(own),
        out.spreads.shape[1],
    )
    low, high = (border.bounds[node], border.bounds[node + 1]) if len(messages.within) else (0, 0)
    for i in range(q):
        for k in range(w):
            total = 0.0
            for j in range(w):
                total += message[i, j] * out.spreads[parent, j, k]
            for link in range(low, high):
                total += links[link, i] * out.link_spreads[border.lifts[link], k]
            out.with_parent[k, i] = total
        is_dense = unpack(links[low:high], columns[low:high], i, messages.unpacked)
        for link in range(low, high):
            total, row = 0.0, covariance[columns[link]]
            for j in range(w):
                total += message[i, j] * out.link_spreads[border.lifts[link], j]
            if is_dense:
                total += dot(row, messages.unpacked, len(messages.unpacked))
            elif row[columns[link]] != 0:
                for other in range(low, high):
                    total += links[np.uintp(other), i] * row[np.uintp(columns[np.uintp(other)])]
            out.with_border[link - low, i] = total
    for i in range(q):
        for j in range(q):
            total = 0.0
            for k in range(w):
                total += out.with_parent[k, i] * message[j, k]
            for link in range(low, high):
                total += out.with_border[link - low, i] * links[link, j]
            own[i, j] = total


@helper
def _spread(node: int, parent: int, prior: np.ndarray, border: Border, messages: Messages, out: Posterior) -> None:
    """Find a node's covariances, in Joseph's form, whose terms cannot cancel however precise the data."""
    scalar()
    message, gain, spread, q, w = (
        messages.nodes[node],
        out.gains[node],
        out.spreads[node],
        len(prior),
        out.spreads.shape[1],
    )
    low, high = (border.bounds[node], border.bounds[node + 1]) if len(messages.within) else (0, 0)
    kept, product, noise = out.squares[3], out.squares[4], out.squares[5]
    for j in range(q):
        for i in range(q):
            gain[j, i] = 0.0
            for k in range(q):
                gain[j, i] += prior[j, k] * message[i, k]
    for j in range(w):
        for k in range(w):
            spread[j, k] = out.spreads[parent, j, k]
            for i in range(q * (j < q)):
                spread[j, k] -= gain[j, i] * out.with_parent[k, i]
        for link in range(low, high):
            out.link_spreads[link, j] = out.link_spreads[border.lifts[link], j]
            for i in range(q * (j < q)):
                out.link_spreads[link, j] -= gain[j, i] * out.with_border[link - low, i]
    for j in range(w):
        for i in range(q):
            total = 0.0
            for k in range(w):
                total += spread[j, k] * message[i, k]
            for link in range(low, high):
                total += out.link_spreads[link, j] * messages.links[link, i]
            out.with_parent[j, i] = total
        for k in range(q):
            for i in range(q):
                spread[j, k] -= out.with_parent[j, i] * gain[k, i]
    for j in range(q):
        for k in range(q):
            kept[j, k] = j == k
            for i in range(q):
                kept[j, k] -= gain[j, i] * message[i, k]
    multiply(kept, False, prior, False, product)
    multiply(gain, False, messages.whiteners[node], True, noise)
    for j in range(q):
        for k in range(q):
            for i in range(q):
                spread[j, k] += product[j, i] * kept[k, i] + noise[j, i] * noise[k, i]


@unrolled
def condition(
    q: int,
    p: int,
    factors: np.ndarray,
    nesting: Nesting,
    border: Border,
    messages: Messages,
    covariance: np.ndarray,
    with_leaves: bool,
    out: Posterior,
) -> float:
    """Add the nested levels' moments, given the trailing block's ``covariance``.

    Each innermost group gets the degrees of freedom of its own effects; return those of the outer groups.
    """
    n_nodes, w, m = len(nesting.parents), out.spreads.shape[1], len(messages.within)
    first_leaf, spreading, outer = n_nodes - len(out.degrees), len(messages.whiteners) > 0, 0.0
    prior, predicted, left = out.squares[0], out.squares[1], out.squares[2]
    for k in range(w * spreading):
        for j in range(w):
            out.spreads[n_nodes, j, k] = covariance[m + j, m + k]
        for j in range(m):
            out.link_spreads[len(out.link_spreads) - m + j, k] = covariance[j, m + k]
    for node in range(n_nodes):
        message, parent, level = messages.nodes[node], nesting.parents[node], nesting.levels[node]
        if node == 0 or level != nesting.levels[node - 1]:
            multiply(factors[level], False, factors[level], True, prior)
        if spreading:
            _predict_evidence(node, parent, border, messages, covariance, out, predicted)
        for i in range(q):
            for k in range(q):
                left[i, k] = message[i, k]
                for j in range(q * spreading):
                    left[i, k] -= predicted[i, j] * message[j, k]
        degrees = 0.0
        for j in range(q):
            for k in range(q):
                total = 0.0
                for i in range(q):
                    total += message[i, j] * left[i, k]
                out.information[level, j, k] += total
                out.scatter[level, j, k] += messages.scores[node, j] * messages.scores[node, k]
                degrees += total * prior[j, k]
        degrees = min(max(degrees, 0.0), float(q))
        if node < first_leaf:
            outer += degrees
        else:
            out.degrees[node - first_leaf] = degrees
        if spreading and (node < first_leaf or with_leaves):
            _spread(node, parent, prior, border, messages, out)
    return outer


@helper
def sum_leverages(
    at: Expansion, offsets: np.ndarray, variances: np.ndarray, border: Border, covariance: np.ndarray, out: Posterior
) -> None:
    """Set each innermost group's degrees of freedom to the sum of its rows' leverages, from its covariances."""
    scalar()
    first_leaf, w = len(out.spreads) - 1 - len(variances), out.spreads.shape[1]
    for g in range(len(variances)):
        total = 0.0
        for j in range(w):
            for k in range(w):
                total += at.crosses[g, min(j, k), max(j, k)] * out.spreads[first_leaf + g, j, k]
        if len(at.coefficients):
            for link in range(border.bounds[first_leaf + g], border.bounds[first_leaf + g + 1]):
                for k in range(w):
                    total += 2 * at.link_crosses[link, k] * out.link_spreads[link, k]
            for row in range(offsets[g], offsets[g + 1]):
                for one in range(border.starts[row], border.starts[row + 1]):
                    for other in range(border.starts[row], border.starts[row + 1]):
                        product = at.entries[one] * at.entries[other]
                        total += product * covariance[border.columns[one], border.columns[other]]
        out.degrees[g] = total / variances[g]
