"""Mirror solutions draw one curve with other parameters. Where to look for them, and which is the natural one."""

from functools import cmp_to_key
from itertools import combinations

import numpy as np

from mlsr.core.least_squares import Effort
from mlsr.core.linearise import Rows
from mlsr.fitting.separate import least_squares
from mlsr.structures.program import evaluate, pack
from mlsr.structures.roles import roles_in
from mlsr.structures.tree import Tree, renumber

_MOST_FOR_PAIRS = 8
_ALIKE = 0.02
_ONE_DESCENT = Effort(trials=0, descents=1, iterations=40, tolerance=1e-6)


def spans(angle: Tree, x: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return ``(n_points,)``: how far an angle turns over the rows of ``x``."""
    owner = np.repeat(np.arange(len(points)), x.shape[1])
    return np.ptp(evaluate(angle, np.tile(x, len(points)), points, owner).reshape(len(points), -1), axis=1)


def _phases(tree: Tree, x: np.ndarray, theta: np.ndarray) -> dict[int, float]:
    """Map each parameter that only shifts an angle to the change in it that makes one turn."""
    roles, turns = roles_in(tree), {}
    for angle in roles.angles:
        slopes = evaluate(angle, x, theta[None], np.zeros(x.shape[1], int), gradient=True)[1]
        for k in roles.shifts:
            if k < len(slopes) and np.ptp(slopes[k]) < 1e-9 * abs(slopes[k, 0]):
                turns[k] = 2 * np.pi / abs(slopes[k, 0])
    return turns


def _exchange(first: Tree, second: Tree, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Change the parameters so that each of two subtrees takes the other's values, as nearly as it can."""
    x = x[:, :: x.shape[1] // 32 + 1]
    d, n = x.shape
    both, numbers = renumber(("add", ("mul", ("x", d), first), ("mul", ("x", d + 1), second)))
    stacked = np.vstack([np.tile(x, 2), np.eye(2).repeat(n, axis=1)])
    targets = np.concatenate([evaluate(part, x, theta[None], np.zeros(n, int)) for part in (second, first)])
    finite = np.isfinite(targets)
    rows = Rows(stacked.compress(finite, axis=1), targets[finite], np.ones(finite.sum()), np.array([0, finite.sum()]))
    changed = theta.copy()
    changed[list(numbers)] = least_squares(pack([both]), rows, _ONE_DESCENT, 0, [theta[list(numbers)]])[0][0, 0]
    return changed


def reflections(tree: Tree, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return points ``(n, p)`` near which a mirror of ``theta`` may lie.

    They flip signs, exchange parameters, rates or whole terms, and turn phases. A descent must then settle the others.
    """
    roles, turns = roles_in(tree), _phases(tree, x, theta)
    few = len(roles.nonlinear) - len(roles.effects) <= _MOST_FOR_PAIRS
    signed = [k for k in roles.scales + roles.shifts if k not in roles.effects]
    flips = {(k,) for k in signed} | {tuple(sorted(signed))} | set(combinations(sorted(signed), 2) if few else ())
    flips |= {tuple(part) for part in roles.parts if not set(part) <= set(roles.logarithms)}
    swaps = list(roles.twins)
    for kind in (roles.logarithms, roles.scales, roles.shifts) if few else ():
        swaps += [([j], [k]) for j, k in combinations([k for k in kind if k not in roles.effects], 2)]
    points = [_exchange(first, second, x, theta) for first, second in roles.exponents]
    for flip in sorted(flips - {()}):
        points.append(theta.copy())
        points[-1][list(flip)] *= -1
    for first, second in swaps:
        points.append(theta.copy())
        points[-1][first + second] = theta[second + first]
    moved = np.reshape(points, (-1, len(theta)))
    if turns:
        moved = np.vstack([moved, theta])
        moved = np.vstack([moved, *(moved + turn / 2 * (np.arange(len(theta)) == k) for k, turn in turns.items())])
        moved = _wrapped(tree, x, moved, np.zeros(len(theta)))
    return moved


def _wrapped(tree: Tree, x: np.ndarray, points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Bring each phase within half a turn of the centre's."""
    points = points.copy()
    for point in points:
        for k, turn in _phases(tree, x[:, :: x.shape[1] // 4 + 1], point).items():
            point[k] -= turn * np.round((point[k] - centre[k]) / turn)
    return points


def nearest(tree: Tree, x: np.ndarray, points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the one of some mirrors ``(n, p)`` that is most like ``centre``, in which NaN is like any value."""
    points = _wrapped(tree, x, points, np.nan_to_num(centre))
    distances = np.nansum(np.abs(points - centre) / (np.abs(points) + np.abs(centre)), axis=1)
    return points[np.argmin(distances.round(2))]


def by_naturalness(tree: Tree, x: np.ndarray, points: np.ndarray) -> list[int]:
    """Order equally good points ``(n, p)``, the most natural first.

    In turn: slow cycles before their aliases; positive rates and scales; positive differences, such as ``ka - ke``;
    positive coefficients; small shifts and phases; and last, places in ascending order and rates in descending order.
    """
    roles, each = roles_in(tree), np.arange(len(points))
    if len(points) == 1:
        return [0]
    scales = [k for k in roles.scales if k not in roles.effects]
    differences = [evaluate(part, np.zeros((0, len(points))), points, each) for part in roles.differences]
    shifts, rates = points[:, roles.shifts], points[:, sorted(scales + roles.logarithms)]
    turning = sum((spans(angle, x, points) for angle in roles.angles), np.zeros(len(points)))
    signed = (points[:, scales], np.reshape(differences, (-1, len(points))).T, points[:, roles.linear])
    keys = np.column_stack(
        [turning, *((part < 0).sum(axis=1) for part in signed), abs(shifts).sum(axis=1), shifts, -rates]
    )
    slack = _ALIKE * np.abs(keys)
    if len(roles.shifts) > 1:  # places are told apart by their distance from each other, not from zero
        slack[:, 5 : 5 + len(roles.shifts)] = _ALIKE * np.ptp(shifts, axis=1, keepdims=True)

    def compare(first: int, second: int) -> int:
        gaps = keys[first] - keys[second]
        clear = gaps[np.abs(gaps) > np.maximum(slack[first], slack[second])]
        return int(np.sign(clear[0])) if len(clear) else 0

    return sorted(range(len(points)), key=cmp_to_key(compare))


def distinct(points: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Keep the first of the points whose ``marks (n, m)`` agree to three digits."""
    kept, left = [], np.arange(len(points))
    while len(left):
        kept.append(first := left[0])
        left = left[(np.abs(marks[left] - marks[first]) > 1e-3 * np.abs(marks[first])).any(axis=1)]
    return points[kept]
