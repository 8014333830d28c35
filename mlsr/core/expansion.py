"""Each group's loss and its quadratic approximation, under any likelihood."""

import math
from typing import NamedTuple

import numpy as np

from mlsr.core.evaluator import BLOCK, backward
from mlsr.core.jit import helper, scalar, summing, vector
from mlsr.core.layout import Border
from mlsr.core.likelihoods import Likelihood, Terms, row_terms
from mlsr.core.linearise import Machine, Rows, fill, run_block

# Whole groups are expanded together until they reach this many rows, which still fit in the cache.
RUN = 1024


class Data(NamedTuple):
    """The rows with their likelihood, its shapes and the border, and scratch for a run of rows."""

    rows: Rows
    likelihood: Likelihood
    shapes: np.ndarray
    border: Border
    terms: Terms
    jacobian: np.ndarray


class Expansion(NamedTuple):
    """The loss about the groups' ``modes (n_groups, p)`` and the border's ``coefficients (m,)``.

    With ``J`` and ``E`` the whitened derivatives in these, and ``r`` the working residuals, the upper triangle of
    ``crosses (n_groups, p + 1, p + 1)`` holds ``[[J'J, J'r], [., loss]]``, so that a step ``d`` leaves about
    ``loss - 2 d'J'r + d'J'Jd``. ``link_crosses (n_links, p + 1)`` holds ``[E'J, E'r]``, ``entries`` is ``E``, and
    ``scatters (n_groups,)`` sums the rows'. Products weigh each row by its entry in ``signs (n,)``, if that is not
    empty.
    """

    modes: np.ndarray
    coefficients: np.ndarray
    crosses: np.ndarray
    link_crosses: np.ndarray
    entries: np.ndarray
    scatters: np.ndarray
    signs: np.ndarray


@helper
def _add_border(border: Border, coefficients: np.ndarray, begin: int, count: int, p: int, values: np.ndarray) -> None:
    """Add the border to the rows' parameters, and put its additive part in the last row of ``values``."""
    scalar()
    for i in range(count):
        values[-1, i] = 0.0
        for entry in range(border.starts[begin + i], border.starts[begin + i + 1]):
            if border.sources[entry] == begin + i:
                column = border.columns[entry]
                target = border.targets[column]
                values[target if target < p else -1, i] += border.values[entry] * coefficients[column]


@helper
def _move(source: np.ndarray, count: int, target: np.ndarray) -> None:
    vector()
    for i in range(count):
        target[i] = source[i]


@helper
def _multiply(target: np.ndarray, count: int, factor: np.ndarray) -> None:
    vector()
    for i in range(count):
        target[i] *= factor[i]


@helper
def _differentiate(machine: Machine, data: Data, first: int, last: int, is_weighed: bool, at: Expansion) -> None:
    """Put the equation's values at a run of groups in ``terms.eta``, and its derivatives, if need be times the rows'
    root weights, in ``jacobian``."""
    scalar()
    offsets, values, eta = data.rows.offsets, machine.values, data.terms.eta
    p, result, bordered, head = at.modes.shape[1], len(machine.code) - 1, len(at.coefficients) > 0, first
    for begin in range(offsets[first], offsets[last], BLOCK):
        count, place = min(BLOCK, offsets[last] - begin), begin - offsets[first]
        while offsets[head + 1] <= begin:
            head += 1
        for g in range(head, last):
            low, high = max(offsets[g] - begin, 0), min(offsets[g + 1] - begin, count)
            if low >= count:
                break
            for k in range(p):
                fill(values[k, low:], (high - low + 7) & ~7, at.modes[g, k])
        if bordered:
            _add_border(data.border, at.coefficients, begin, count, p, values)
        run_block(machine, data.rows.x, begin, count)
        if is_weighed:
            _move(data.rows.root_weights[begin:], count, machine.adjoints[result])
        else:
            fill(machine.adjoints[result], count, 1.0)
        backward(machine.code, count, values, machine.adjoints)
        _move(values[result], count, eta[place:])
        for i in range(count * bordered):
            eta[place + i] += values[-1, i]
        for k in range(p):
            _move(machine.adjoints[k], count, data.jacobian[k, place:])


@summing
def _gradients(
    jacobian: np.ndarray, terms: Terms, offsets: np.ndarray, crosses: np.ndarray, scatters: np.ndarray
) -> None:
    """Fill the last column of a run of groups' expansions, and their scatters."""
    vector()
    p = len(jacobian)
    for g in range(len(offsets) - 1):
        low, count = offsets[g] - offsets[0], offsets[g + 1] - offsets[g]
        residual, loss, scatter = terms.residual[low:], terms.loss[low:], terms.scatter[low:]
        for j in range(p):
            total, row = 0.0, jacobian[j, low:]
            for i in range(count):
                total += row[i] * residual[i]
            crosses[g, j, p] = total
        total = spread = 0.0
        for i in range(count):
            total += loss[i]
            spread += scatter[i]
        crosses[g, p, p], scatters[g] = total, spread


@summing
def _curvatures(jacobian: np.ndarray, signs: np.ndarray, offsets: np.ndarray, crosses: np.ndarray) -> None:
    """Fill the rest of their expansions."""
    vector()
    for j in range(len(jacobian)):
        for k in range(j, len(jacobian)):
            for g in range(len(offsets) - 1):
                low, total = offsets[g] - offsets[0], 0.0
                first, second = jacobian[j, low:], jacobian[k, low:]
                for i in range(offsets[g + 1] - offsets[g]):
                    total += first[i] * second[i]
                crosses[g, j, k] = total
            for g in range(len(offsets) - 1 if len(signs) else 0):
                for i in range(offsets[g] - offsets[0], offsets[g + 1] - offsets[0]):
                    crosses[g, j, k] += jacobian[j, i] * jacobian[k, i] * (signs[i] - 1)


@helper
def _border_gradient(data: Data, begin: int, count: int, at: Expansion) -> None:
    """Fill a run's whitened ``entries``, and add to the last column of its links."""
    scalar()
    border, terms, p = data.border, data.terms, at.modes.shape[1]
    serial = len(data.likelihood.gaps) > 0
    for i in range(count):
        for entry in range(border.starts[begin + i], border.starts[begin + i + 1]):
            source, target = border.sources[entry] - begin, border.targets[border.columns[entry]]
            value = border.values[entry] * (data.jacobian[target, source] if target < p else terms.root[source])
            if source == i:
                at.link_crosses[border.links[entry], p] += value * terms.residual[i]
            at.entries[entry] = value * terms.stretch[i] * (1.0 if source == i else -terms.echo[i]) if serial else value


@helper
def _expand_run(
    machine: Machine, data: Data, variances: np.ndarray, first: int, last: int, signed: bool, at: Expansion
) -> None:
    scalar()
    offsets, terms, jacobian, border = data.rows.offsets, data.terms, data.jacobian, data.border
    begin, count, p = offsets[first], offsets[last] - offsets[first], at.modes.shape[1]
    serial, bordered = len(data.likelihood.gaps) > 0, len(at.coefficients) > 0
    plain = data.likelihood.quadratic and not serial
    _differentiate(machine, data, first, last, plain, at)
    if not plain:
        for g in range(first, last):
            fill(terms.sigma[offsets[g] - begin :], offsets[g + 1] - offsets[g], math.sqrt(variances[g]))
    signs = at.signs[begin : begin + count]
    fill(signs, len(signs), 1.0)
    row_terms(data.likelihood, data.shapes, data.rows, begin, count, terms, signs[: count * signed])
    for k in range(0 if plain else p):
        _multiply(jacobian[k], count, terms.root)
    _gradients(jacobian, terms, offsets[first : last + 1], at.crosses[first:], at.scatters[first:])
    if bordered:
        first_leaf = len(border.bounds) - 1 - len(offsets)
        for link in range(border.bounds[first_leaf + first], border.bounds[first_leaf + last]):
            for k in range(p + 1):
                at.link_crosses[link, k] = 0.0
        _border_gradient(data, begin, count, at)
    for k in range(p * serial):
        for i in range(count - 1, 0, -1):
            if terms.echo[i] != 0:
                jacobian[k, i] = terms.stretch[i] * (jacobian[k, i] - terms.echo[i] * jacobian[k, i - 1])
    _curvatures(jacobian, signs, offsets[first : last + 1], at.crosses[first:])
    for i in range(count * bordered):
        sign = signs[i] if len(signs) else 1.0
        for entry in range(border.starts[begin + i], border.starts[begin + i + 1]):
            for k in range(p):
                at.link_crosses[border.links[entry], k] += sign * at.entries[entry] * jacobian[k, i]


@helper
def expand(
    machine: Machine, data: Data, variances: np.ndarray, first: int, last: int, signed: bool, at: Expansion
) -> None:
    """Expand the loss of groups ``first:last`` about the point that ``at`` holds; if ``signed``, with any negative
    curvature that it has, which suits Laplace's approximation and does not suit a step."""
    scalar()
    offsets = data.rows.offsets
    while first < last:
        end = first + 1
        while end < last and offsets[end + 1] - offsets[first] <= RUN:
            end += 1
        _expand_run(machine, data, variances, first, end, signed, at)
        first = end
