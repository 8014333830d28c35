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
from mlsr.structures.program import evaluate_parts, slopes
from mlsr.structures.tree import Tree, columns, nodes

_MARGIN = 0.1
_POINTS = 128
_CURVES_AT_ONCE = 256


@dataclass(frozen=True)
class Demands:
    """Columns that must appear, columns with the sign that their slope must have, and whether to stay positive."""

    required: frozenset[int]
    monotone: tuple[tuple[int, int], ...]
    positive: bool

    @classmethod
    def read(cls, spec: ModelSpec, settings: Settings) -> "Demands":
        """Look the settings' names up among the predictors."""
        known = {spec.names[column]: column for column in spec.with_role("search")}
        for name in (*settings.require, *settings.increasing, *settings.decreasing):
            if name not in known:
                raise MlsrError(f"{name!r} is not a numeric predictor inside sr(). {suggest(name, list(known))}")
        monotone = [(known[name], 1) for name in settings.increasing] + [(known[n], -1) for n in settings.decreasing]
        positive = settings.positive and FAMILIES[spec.family].scaled  # other families' means are positive anyway
        return cls(frozenset(known[name] for name in settings.require), tuple(monotone), positive)


@dataclass(frozen=True, eq=False)
class Probe:
    """Points ``(d, n)`` in the box that the predictors span, then points in a box a tenth wider."""

    points: np.ndarray
    n_inside: int
    response_span: float

    @classmethod
    def around(cls, sample: Sample, varied: list[int], origins: Sequence[tuple[int, float]] = ()) -> "Probe":
        """Spread points over the ranges of the ``varied`` columns; the others take values from the data."""
        x = sample.rows.x
        low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
        margin = _MARGIN * (high - low)
        # A quantity that is never negative, such as a dose, is not extended below zero, nor one below its origin.
        floor = np.zeros_like(low)
        for column, origin in origins:
            floor[column] = origin
        wide_low = np.where(low >= 0, np.maximum(low - margin, floor + (low - floor) / 5), low - margin)
        observed = x[:, np.linspace(0, sample.n - 1, min(sample.n, _POINTS // 2)).astype(int)]
        rng = np.random.default_rng(0)
        spread = np.array([rng.permutation(_POINTS) for _ in varied]).reshape(-1, _POINTS) / (_POINTS - 1)
        corners = np.array(list(product((0.0, 1.0), repeat=min(len(varied), 6)))).T
        corners = np.resize(corners, (len(varied), corners.shape[1]))
        boxes = []
        for start, end, shares in ((low, high, spread), (wide_low, high + margin, spread[:, ::4])):
            shares = np.hstack([shares, corners])
            box = observed[:, np.arange(shares.shape[1]) % observed.shape[1]]
            box[varied] = start[varied] * (1 - shares) + end[varied] * shares
            boxes.append(box)
        points = np.hstack([observed, *boxes])
        return cls(points, points.shape[1] - boxes[1].shape[1], float(np.ptp(sample.working.y)))


@dataclass(frozen=True)
class Behaviour:
    """What probing found.

    ``pole`` is the part of the equation that reaches zero within the range, or the whole if it is undefined there.
    ``swing`` is the curves' span within the range over the response's, and ``flare`` how far a curve goes beyond
    the range over its span within; infinite for a pole there.
    """

    pole: Tree | None
    swing: float
    flare: float
    allowed: bool


def _factors(tree: Tree) -> list[Tree]:
    if tree[0] == "mul":
        return _factors(tree[1]) + _factors(tree[2])
    return _factors(tree[1]) if tree[0] in ("pow", "spow", "neg", "div") else [tree]


def _risks(tree: Tree) -> list[tuple[Tree, Tree]]:
    """List each part whose zero would be a pole, with the exponent that must be negative for that, if any."""
    risks = []
    for node in nodes(tree):
        if node[0] in ("div", "pow", "spow"):
            base, exponent = (node[2], ()) if node[0] == "div" else node[1:]
            if not (exponent and exponent[0] == "c" and exponent[1] > 0):
                risks += [(part, exponent) for part in _factors(base) if columns(part)]
        elif node[0] == "log" and columns(node):
            risks.append((node[1], ()))
    return risks


def examine(tree: Tree, curves: np.ndarray, probe: Probe, demands: Demands) -> Behaviour:
    """Probe the curves with parameters ``(n_curves, p)``."""
    risks, inside, n_points = _risks(tree), probe.n_inside, probe.points.shape[1]
    parts = list(dict.fromkeys(part for risk in risks for part in risk if part))
    pole, swing, flare, allowed = None, 0.0, 0.0, True
    for first in range(0, len(curves), _CURVES_AT_ONCE):
        theta = curves[first : first + _CURVES_AT_ONCE]
        points, owner = np.tile(probe.points, len(theta)), np.repeat(np.arange(len(theta)), n_points)
        curve, *values = evaluate_parts(tree, parts, points, theta, owner).reshape(-1, len(theta), n_points)
        for part, exponent in risks:
            base = values[parts.index(part)]
            harmful = values[parts.index(exponent)].min(axis=1) < 0 if exponent else True
            if (harmful & (base[:, :inside].min(axis=1) <= 0) & (base[:, :inside].max(axis=1) >= 0)).any():
                pole = part
            elif (harmful & (base.min(axis=1) < 0) & (base.max(axis=1) > 0)).any():
                flare = np.inf
        low, high = curve[:, :inside].min(axis=1), curve[:, :inside].max(axis=1)
        if not (np.isfinite(low) & np.isfinite(high)).all():
            pole, allowed = pole or tree, allowed and not (demands.positive or demands.monotone)
            continue
        swing = max(swing, (high - low).max() / probe.response_span)
        beyond = np.maximum(curve.max(axis=1) - high, low - curve.min(axis=1))
        ratio = (beyond / np.maximum(high - low, 0.2 * probe.response_span)).max()
        flare = max(flare, ratio) if np.isfinite(ratio) else np.inf
        allowed = allowed and not (demands.positive and low.min() <= 0)
        if demands.monotone:
            gradient = slopes(tree, points, theta, owner).reshape(-1, len(theta), n_points)[:, :, :inside]
            allowed = allowed and not any((sign * gradient[column] < 0).any() for column, sign in demands.monotone)
    return Behaviour(pole, swing, flare, allowed and not (pole and (demands.positive or demands.monotone)))


def pole_notes(
    behaviour: Behaviour, names: Sequence[str], tree: Tree, curves: np.ndarray, probe: Probe
) -> tuple[str, ...]:
    """Say where the equation has a pole, if it has one."""
    if behaviour.pole is None:
        return ()
    inside = probe.points[:, : probe.n_inside]
    used = sorted(columns(behaviour.pole))
    for theta in curves:
        values = evaluate_parts(tree, [behaviour.pole], inside, theta[None], np.zeros(probe.n_inside, int))[1]
        if not np.isfinite(values).all() or (behaviour.pole != tree and values.min() <= 0 <= values.max()):
            break
    point = np.argmin(np.where(np.isfinite(values), np.abs(values), -1))
    place = ", ".join(f"{names[column]} = {inside[column, point]:.3g}" for column in used)
    kind = "is undefined" if behaviour.pole == tree else "has a pole"
    return (f"The equation {kind} within the predictors' range, for at least one curve, near {place}.",)
