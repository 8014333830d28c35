"""How a fitted curve behaves over the predictors' range and just beyond it, and the shape that the user demands."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mlsr.control import Settings, suggest
from mlsr.errors import MlsrError
from mlsr.fitting.sample import Sample
from mlsr.formula.spec import ModelSpec
from mlsr.model.families import FAMILIES
from mlsr.structures.intervals import singular_cells
from mlsr.structures.program import evaluate, evaluate_parts, slopes
from mlsr.structures.tree import Tree, columns, nodes

_POINTS = 256
_CURVES_AT_ONCE = 256


def predictors_of(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """Map each name inside ``sr()`` to its rows of ``x``: one for a number, and a factor's indicators."""
    found: dict[str, tuple[int, ...]] = {spec.names[column]: (column,) for column in spec.with_role("search")}
    for column in spec.with_role("group"):
        name = spec.names[column].partition("[T.")[0]
        found[name] = (*found.get(name, ()), column)
    return found


@dataclass(frozen=True)
class Demands:
    """Columns that must appear, columns with the sign that their slope must have, and whether to stay positive."""

    required: frozenset[int]
    monotone: tuple[tuple[int, int], ...]
    positive: bool

    @classmethod
    def read(cls, spec: ModelSpec, settings: Settings) -> "Demands":
        """Look the settings' names up among the predictors."""
        known = predictors_of(spec)
        numbers = [name for name, own in known.items() if spec.roles[own[0]] == "search"]
        for name in settings.require:
            if name not in known:
                raise MlsrError(f"{name!r} is not a predictor inside sr(). {suggest(name, list(known))}")
        for name in (*settings.increasing, *settings.decreasing):
            if name not in numbers:
                raise MlsrError(f"{name!r} is not a numeric predictor inside sr(). {suggest(name, numbers)}")
        signs = dict.fromkeys(settings.increasing, 1) | dict.fromkeys(settings.decreasing, -1)
        positive = settings.positive and FAMILIES[spec.family].scaled  # other families' means are positive anyway
        required = frozenset(column for name in settings.require for column in known[name])
        return cls(required, tuple((known[name][0], sign) for name, sign in signs.items()), positive)

    @property
    def on_shape(self) -> bool:
        """Whether anything is demanded of the curve's values."""
        return bool(self.positive or self.monotone)


@dataclass(frozen=True, eq=False)
class Box:
    """The range of each column, and that of the response on the link scale."""

    low: np.ndarray
    high: np.ndarray
    response: tuple[float, float]

    @classmethod
    def around(cls, sample: Sample, margin: float = 0.0) -> "Box":
        """Span a sample's rows, and a share of their range on each side.

        A quantity that is never negative, such as a dose, stays above zero.
        """
        low, high, y = sample.rows.x.min(axis=1), sample.rows.x.max(axis=1), sample.working.y
        reach, floor = margin * (high - low), np.maximum(low / 2, 1e-12 * high)
        return cls(np.where(low >= 0, np.maximum(low - reach, floor), low - reach), high + reach, (y.min(), y.max()))

    def with_fixed(self, value: float) -> "Box":
        """Add a column that has one value."""
        return Box(np.append(self.low, value), np.append(self.high, value), self.response)

    def cells(self, used: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Cut the box along some columns; return the cells' lower and upper corners, ``(d, n_cells)``."""
        used = used[:8]
        steps = int(_POINTS ** (1 / max(len(used), 1)) + 1e-9)
        places, width = np.indices([steps] * len(used)).reshape(len(used), -1), (self.high - self.low)[used, None]
        low, high = (np.repeat(end[:, None], places.shape[1], axis=1) for end in (self.low, self.high))
        low[used] += width * places / steps
        high[used] = low[used] + width / steps
        return low, high

    def points(self, used: list[int]) -> tuple[np.ndarray, int]:
        """Return the corners in some columns, then points spread inside, as ``(d, n)``; and the count of corners."""
        corners = np.array(list(product((0.0, 1.0), repeat=min(len(used), 6)))).T
        rng = np.random.default_rng(0)
        inside = np.array([rng.permutation(_POINTS) for _ in used]) / (_POINTS - 1)
        shares = np.hstack([np.resize(corners, (len(used), corners.shape[1])), inside])
        points = np.repeat(self.low[:, None], shares.shape[1], axis=1)
        points[used] += (self.high - self.low)[used, None] * shares
        return points, corners.shape[1]


def singularity(tree: Tree, curves: np.ndarray, box: Box) -> np.ndarray | None:
    """Return a point ``(d,)`` near which one of the curves ``(n_curves, p)`` is singular, if there is one."""
    suspects = curves[singular_cells(tree, box.low[:, None], box.high[:, None], curves)[:, 0]]
    for first in range(0, len(suspects), _CURVES_AT_ONCE):
        low, high = box.cells(sorted(columns(tree)))
        if (marked := singular_cells(tree, low, high, suspects[first : first + _CURVES_AT_ONCE]).any(axis=0)).any():
            return (low + high)[:, marked.argmax()] / 2
    return None


def _tiled(tree: Tree, curves: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray, int]:
    points, n_corners = box.points(sorted(columns(tree)))
    return np.tile(points, len(curves)), np.repeat(np.arange(len(curves)), points.shape[1]), n_corners


def has_spike(tree: Tree, curves: np.ndarray, box: Box) -> bool:
    """Tell whether a curve strays inside the box, by half the response's range, beyond that range and its corners."""
    if not columns(tree):
        return False
    points, owner, n_corners = _tiled(tree, curves, box)
    values = evaluate(tree, points, curves, owner).reshape(len(curves), -1)
    low = values[:, :n_corners].min(axis=1, initial=box.response[0])
    high = values[:, :n_corners].max(axis=1, initial=box.response[1])
    return not (np.abs(values - (low + high)[:, None] / 2) <= (high - low)[:, None]).all()


def lacks_a_cycle(tree: Tree, theta: np.ndarray, box: Box) -> bool:
    """Tell whether a sine wave does not come round once in the box, and so only imitates another curve."""
    angles = [node[1] for node in nodes(tree) if node[0] == "sin" and columns(node)]
    if not angles:
        return False
    points, owner, _ = _tiled(tree, theta[None], box)
    return bool((np.ptp(evaluate_parts(tree, angles, points, theta[None], owner)[1:], axis=1) < 2 * np.pi).any())


def meets(demands: Demands, tree: Tree, curves: np.ndarray, box: Box) -> bool:
    """Tell whether all curves have the demanded shape throughout the box."""
    if not demands.on_shape:
        return True
    for first in range(0, len(curves), _CURVES_AT_ONCE):
        theta = curves[first : first + _CURVES_AT_ONCE]
        points, owner, _ = _tiled(("add", tree, ("x", 0)), theta, box)
        values, gradient = evaluate(tree, points, theta, owner), slopes(tree, points, theta, owner)
        if not (values > (0 if demands.positive else -np.inf)).all():
            return False
        if any((sign * gradient[column] < 0).any() for column, sign in demands.monotone):
            return False
    return singularity(tree, curves, box) is None


def pole_notes(tree: Tree, curves: np.ndarray, box: Box, names: Sequence[str]) -> tuple[str, ...]:
    """Say where the equation is singular, if it is."""
    if (point := singularity(tree, curves, box)) is None:
        return ()
    place = ", ".join(f"{names[column]} = {point[column]:.3g}" for column in sorted(columns(tree)))
    return (f"At least one curve has a pole or a cusp, or ends, within the predictors' range, near {place}.",)
