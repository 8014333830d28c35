"""What a hypothesis pays for leaning on the units, or on the origins, in which the data happen to be recorded."""

import numpy as np

from mlsr.fitting.mixed import Mixing, Solution
from mlsr.search.beliefs import EXACT_LAW, NUISANCE, surprise
from mlsr.search.hypothesis import CONSTANT, Hypothesis
from mlsr.search.problem import Problem
from mlsr.structures.prior import HALF
from mlsr.structures.program import evaluate, slopes
from mlsr.structures.tree import columns, nodes

_ROWS_PROBED = 48


def _true_zeros(problem: Problem, used: list[int]) -> np.ndarray:
    """Charge for taking each of some columns' zeros as a true one: the more, the more margins it lies from the rows."""
    return HALF + 2 * np.log1p(problem.range.low[used].clip(0) / (problem.box.high - problem.range.high)[used])


def fanning(problem: Problem, hypothesis: Hypothesis, mixing: Mixing) -> float:
    """Charge for random slopes that single out zero: the groups' lines are closest there, or even meet."""
    cost = 0.0
    for level, own in zip(problem.sample.open_levels, hypothesis.varying, strict=True):
        slopes = [min(effect.columns) for effect in hypothesis.effects if effect.keys[0] in own]
        if slopes and hypothesis.curve == CONSTANT and not any(problem.told):
            if 0 not in own:
                cost += surprise(NUISANCE)
            elif sum(term.level == level for term in mixing.written) > 1:
                cost += _true_zeros(problem, slopes).sum()
    return cost


def coincidences(problem: Problem, hypothesis: Hypothesis, solution: Solution) -> float:
    """Charge for leaning on a unit or an origin: for each change of these that the parameters cannot make up for.

    A quantity that is never negative may well have a true zero. Anything else must be part of an exact law.
    """
    sample = problem.sample
    if not (used := sorted(columns(hypothesis.curve))) and hypothesis.own:
        return 0.0
    constants = [node[1] for node in nodes(hypothesis.curve) if node[0] == "c"]
    line_through_origin = hypothesis.is_line and not hypothesis.own and not any(constants)
    x = sample.rows.x[:, np.linspace(0, sample.n - 1, min(sample.n, _ROWS_PROBED)).astype(int)]
    group, owners = np.argmax(sample.spreads / solution.variances), np.zeros(x.shape[1], int)
    theta = solution.group_modes[None, group, : len(hypothesis.keys)]
    values, jacobian = evaluate(hypothesis.tree, x, theta, owners, gradient=True)
    gradient = slopes(hypothesis.tree, x, theta, owners)[used]
    signed = np.array([column not in problem.positive or len(np.unique(x[column])) < 3 for column in used], bool)
    shifts, level = gradient * x[used].std(axis=1, keepdims=True), np.full_like(values, values.std())
    changes = np.vstack([values, gradient * x[used], shifts[signed], *[level] * line_through_origin, shifts[~signed]])
    finite = np.isfinite(changes).all(axis=0) & np.isfinite(jacobian).all(axis=0)
    changes, basis = changes[:, finite], jacobian[:, finite]
    basis = basis / np.maximum(np.linalg.norm(basis, axis=1, keepdims=True), 1e-300)
    left = changes - np.linalg.lstsq(basis.T, changes.T, rcond=1e-12)[0].T @ basis
    left[np.linalg.norm(left, axis=1) <= 1e-7 * np.linalg.norm(changes, axis=1).max()] = 0.0
    exact, zeros = np.split(left, [len(left) - (~signed).sum()])
    roots = np.linalg.svd(exact, compute_uv=False)
    noise = solution.variances[group] / np.mean(sample.working.root_weights**2)
    row_variances = noise * finite.sum() / roots[roots > 1e-6 * roots.max(initial=0)] ** 2
    origins = zeros.any(axis=1) @ _true_zeros(problem, used)[~signed] if used else 0.0
    return float(origins + (HALF + 2 * row_variances / EXACT_LAW).sum())
