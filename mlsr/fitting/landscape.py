"""All the good least-squares optima of one structure, by rounds of starts that go on while new optima turn up."""

from functools import lru_cache

import numpy as np

from mlsr.core.least_squares import Effort, descend_each
from mlsr.core.linearise import Rows
from mlsr.core.starts import draw_table
from mlsr.fitting.mirrors import by_naturalness, distinct, nearest, reflections, spans
from mlsr.fitting.separate import inverse, machine_for, pooled
from mlsr.structures.program import evaluate, pack
from mlsr.structures.roles import roles_in, without_effects
from mlsr.structures.tree import Tree, parameters, renumber, substitute

DESCENT = Effort(trials=0, descents=1, iterations=60, tolerance=1e-9)
_SCREEN = DESCENT._replace(iterations=0)
_TRIALS = 512
_DRAWS = 24  # in a round, for each nonlinear parameter
_DESCENTS = 8
_ROWS = 128  # for each nonlinear parameter, and one more
_MOST_ROWS = 4096
_DECISIVE = 30.0  # a difference in deviance that other rows would hardly reverse
_PATIENCE = 8  # rounds without a gain, for each nonlinear parameter
_WORK = 2e7  # rows times parameters times rounds, over the starts of a round
_TIE, _APART = 1e-5, 2e-3
_STEPS_IN_A_CYCLE, _MOST_CYCLES = 5, 1000

_table = lru_cache(maxsize=2)(draw_table)


def holding(tree: Tree, theta: np.ndarray, held: list[int]) -> tuple[Tree, list[int]]:
    """Fix some parameters at their values; also return the numbers that the others had."""
    rest, numbers = renumber(substitute(tree, {("p", k): ("c", float(theta[k])) for k in held}))
    return rest, list(numbers)


class Landscape:
    """The optima found so far for one curve through some rows: their ``points (n, p)`` and ``losses``, best first."""

    def __init__(self, tree: Tree, rows: Rows, seed: int, most: int | None = None) -> None:
        self.tree, self.roles, self.seed = tree, roles_in(tree), seed
        self._rng = np.random.default_rng(seed)
        self._whole = rows = pooled(rows)
        n = len(rows.y)
        most = most or _ROWS * min(len(self.roles.nonlinear) + 1, 8) + 4 * len(self.roles.linear)
        if n > most:  # drawn at random, since a regular stride would alias a cycle
            chosen = np.sort(self._rng.choice(n, most, replace=False))
            rows = Rows(rows.x.take(chosen, axis=1), rows.y[chosen], rows.root_weights[chosen], np.array([0, most]))
        self.rows, self._programs = rows, pack([tree])
        self._machine = machine_for(self._programs)
        self.points, self.losses = np.empty((0, self._programs.sizes[0])), np.empty(0)
        self._rounding = 1e-17 * float(np.sum((rows.root_weights * rows.y) ** 2))
        self._n_draws = _DRAWS * min(len(self.roles.nonlinear) + 1, 8)
        self._drawn = np.empty(0)  # the losses that fresh starts led to
        self._reflected: list[np.ndarray] = []

    def descend(self, starts: np.ndarray, effort: Effort = DESCENT) -> tuple[np.ndarray, np.ndarray]:
        """Draw what is NaN in each start ``(n, p)`` and descend from it; return the points and their losses."""
        points, losses = np.array(starts, float, order="C"), np.empty(len(starts))
        trials = self._rng.integers(_TRIALS, size=len(starts))
        descend_each(self._programs, self.rows, effort, _table(0, _TRIALS), trials, self._machine, points, losses)
        return points, losses

    def add(self, starts: np.ndarray) -> np.ndarray:
        """Descend from some starts and keep where they lead; return their losses."""
        points, reached = self.descend(starts)
        points, losses = np.vstack([self.points, points]), np.append(self.losses, reached)
        order = np.argsort(losses, kind="stable")[: np.isfinite(losses).sum()]
        self.points, self.losses = points[order], losses[order]
        return reached

    def _add_best(self, starts: np.ndarray, count: int) -> np.ndarray:
        """Descend from a few starts: the best, and some further down, which more often lie in other basins."""
        points, losses = self.descend(starts, _SCREEN)
        order = np.argsort(losses)[: np.isfinite(losses).sum()]
        places = np.arange(count)
        places = places + (max(len(order) / 3 - count, 0) * (places / (count - 1)) ** 3).astype(int)
        return self.add(points[order[places[places < len(order)]]])

    def _firsts(self, apart: float) -> np.ndarray:
        """Return the place of the first point of each run of about equal losses."""
        return np.flatnonzero(np.diff(self.losses, prepend=-np.inf) > apart * self.losses + self._rounding)

    def ties(self, loss: float | None = None) -> np.ndarray:
        """Return the distinct points that have some loss, by default the least."""
        loss = self.losses[0] if loss is None else loss
        tied = self.points[np.abs(self.losses - loss) <= _TIE * loss + self._rounding]
        return distinct(tied, tied)

    def mirrors(self, loss: float | None = None) -> np.ndarray:
        """Return those of the ``ties`` that differ in more than signs, the most natural first."""
        if len(tied := self.ties(loss)) == 1:
            return tied
        tied = tied[by_naturalness(self.tree, self.rows.x, tied)]
        # Signs alone leave a mixed model's likelihood as it is.
        return distinct(tied, np.abs(tied[:, self.roles.nonlinear]))

    def runners_up(self, count: int) -> list[tuple[np.ndarray, float]]:
        """Return the next best optima, each with its loss over the least, while that is under 2."""
        places, taken = self._firsts(_TIE), [0]
        for place in places[1:][self.losses[places[1:]] < 2 * self.losses[0]][: 8 * count]:
            # A descent that stopped a little short is no new optimum.
            alike = (np.abs(self.points[taken] - self.points[place]) <= 0.05 * np.abs(self.points[place])).all(axis=1)
            if not (alike & (self.losses[place] < (1 + _APART) * self.losses[taken])).any():
                taken.append(place)
        return [(self.mirrors(loss)[0], loss / self.losses[0]) for loss in self.losses[taken[1 : count + 1]]]

    def reflect(self) -> None:
        """Look for mirrors of the most natural of the best points, until that point stays the same."""
        for _ in range(2 * len(self.roles.nonlinear) * bool(len(self.losses))):
            theta = self.mirrors()[0]
            if any((np.abs(theta - done) <= 1e-3 * np.abs(done)).all() for done in self._reflected):
                return
            self._reflected.append(theta)
            self.add(reflections(self.tree, self.rows.x, theta))

    def _rescaled(self, points: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """Multiply each parameter, or what it is the logarithm of, by ``exp(logs)``."""
        changed = points * np.exp(logs)
        changed[:, self.roles.logarithms] = (points + logs)[:, self.roles.logarithms]
        return changed

    def _locate(self, starts: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
        """Put most of the locations that are yet to be drawn at rows of the data, chosen in some proportions."""
        for k, column, sign in self.roles.locations:
            chosen = np.isnan(starts[:, k]) & (self._rng.random(len(starts)) < 0.6)
            x = self.rows.x[column]
            places = self._rng.choice(x, chosen.sum(), p=shares)
            starts[chosen, k] = sign * (places + 0.003 * np.ptp(x) * self._rng.normal(size=len(places)))
        return starts

    def _variations(self, count: int) -> np.ndarray:
        """Change one part of good optima: redraw some of it, move it to where the misfit is, or rescale it widely."""
        rng, (x, y, root_weights, _) = self._rng, self.rows
        firsts = self._firsts(_APART)
        parent = self.points[firsts[min(rng.geometric(0.6), len(firsts)) - 1]]
        parts = np.array([[k in part for k in range(len(parent))] for part in self.roles.parts])
        changed = parts[rng.integers(len(parts), size=count)]
        logs = rng.normal(size=changed.shape) * rng.choice([0.3, 1.5, 3.0], (count, 1))
        starts = self._rescaled(np.tile(parent, (count, 1)), changed * logs)
        chances = np.full(len(parent), 0.4)
        chances[[k for k, _, _ in self.roles.locations]] = 0.85
        starts[changed & (rng.random(changed.shape) < chances)] = np.nan
        misfit = (root_weights * (y - evaluate(self.tree, x, parent[None], np.zeros(len(y), int)))) ** 2
        return self._locate(starts, misfit / misfit.sum() if 0 < misfit.sum() < np.inf else None)

    def _scan_cycles(self) -> None:
        """Try every frequency that the data can resolve, for each parameter that sets one: their optima are narrow."""
        x, p = self.rows.x, self.points.shape[1]
        for angle in self.roles.angles:
            theta = self.mirrors()[0]
            span, *doubled = spans(
                angle, x, self._rescaled(np.tile(theta, (p + 1, 1)), np.log(2) * np.eye(p + 1, p, -1))
            )
            powers = np.log2(np.array(doubled) / span)
            values = evaluate(angle, self._whole.x, theta[None], np.zeros(len(self._whole.y), int))
            gaps = np.diff(np.unique(values))
            for k in np.flatnonzero(np.abs(np.abs(powers) - 1) < 0.01):
                most = min(span / np.quantile(gaps, 0.25) / 2, _MOST_CYCLES)
                cycles = np.arange(1, _STEPS_IN_A_CYCLE * most + 1) / _STEPS_IN_A_CYCLE
                logs = np.outer(np.log(2 * np.pi * cycles / span) / powers[k], np.arange(p) == k)
                starts = self._rescaled(np.tile(theta, (len(cycles), 1)), logs)
                phases = [j for j in self.roles.shifts if j in parameters(angle)]
                starts[:, phases] = np.nan
                self._add_best(self._locate(starts), 2 * _DESCENTS)

    def _hop(self) -> None:
        """Step a few standard errors from the best point, while that gains: each gap between rows traps a corner."""
        (x, y, root_weights, _), least = self.rows, np.inf
        while self.losses[0] < least * (1 - _TIE) - self._rounding:
            theta, least = self.points[0], self.losses[0]
            slopes = root_weights * evaluate(self.tree, x, theta[None], np.zeros(len(y), int), gradient=True)[1]
            covariance = inverse(slopes @ slopes.T) * least / len(y)
            steps = np.nan_to_num(covariance / np.sqrt(np.diag(covariance))[:, None])[self.roles.nonlinear]
            self.add(np.vstack([theta + size * steps for size in (-4, -2, -1, -0.5, 0.5, 1, 2, 4)]))

    def _seed_without_effects(self) -> None:
        """Start from the optima of the curve in which no parameter is modified by a predictor."""
        plain, numbers = renumber(without_effects(self.tree, self.roles.effects))
        found = Landscape(plain, self.rows, self.seed).explore()
        if len(found.losses):
            starts = np.zeros((len(mirrors := found.mirrors()[:_DESCENTS]), self.points.shape[1]))
            starts[:, numbers] = mirrors
            self.add(starts)

    def draw(self) -> None:
        """Descend from the best of some fresh starts."""
        starts = self._locate(np.full((self._n_draws, self.points.shape[1]), np.nan))
        self._drawn = np.append(self._drawn, self._add_best(starts, _DESCENTS))

    def vary(self, scan: bool) -> None:
        """Descend from the best of some changes to the optima so far, and with ``scan`` from the best frequencies."""
        if len(self.losses) and self.roles.nonlinear:
            if scan:
                self._scan_cycles()
            self._add_best(self._variations(self._n_draws), _DESCENTS)

    def explore(self) -> "Landscape":
        """Search until the rounds since the last gain outnumber the rival optima, which an easy problem lacks."""
        n_nonlinear, p = len(self.roles.nonlinear), self.points.shape[1]
        if not n_nonlinear:
            self.add(np.zeros((1, p)))
            return self
        if self.roles.effects:
            self._seed_without_effects()
        best, stalled, patience = np.inf, 0, 1 if self.roles.effects else _PATIENCE * n_nonlinear
        for _ in range(int(np.clip(_WORK / (len(self.rows.y) * p * p), 2, 300))):
            self.draw()
            if best < np.inf or len(self._firsts(_APART)) > 1 or self.roles.locations or self.roles.angles:
                self.vary(scan=stalled < 2)
            gained = len(self.losses) and self.losses[0] < best * (1 - _APART) - self._rounding
            stalled = 0 if gained else stalled + 1
            if gained:
                self.reflect()
                best = self.losses[0]
            rivals = self._count_rivals() if len(self.losses) else _PATIENCE
            if stalled >= min(2 * rivals, patience) or self._is_common() or best <= 1e-9 * self._rounding:
                break
        if self.roles.has_corners and len(self.losses):
            self._hop()
        if stalled or self.roles.has_corners:
            self.reflect()
        return self._on_more_rows() if len(self.rows.y) < min(len(self._whole.y), _MOST_ROWS) else self

    def _on_more_rows(self) -> "Landscape":
        """Search again if the rows taken cannot tell the best two optima apart: they may miss a narrow feature."""
        firsts = self._firsts(_APART)
        clear = len(firsts) < 2 or len(self.rows.y) * np.log(self.losses[firsts[1]] / self.losses[0]) > _DECISIVE
        if clear and not self.roles.has_corners:
            return self
        larger = Landscape(self.tree, self._whole, self.seed, _MOST_ROWS)
        larger.add(self.points[firsts[:_DESCENTS]])
        return larger.explore()

    def _is_common(self) -> bool:
        """Tell whether fresh starts have led to the best optimum often, and more often than not."""
        hits = (self._drawn <= self.losses[:1].sum() * (1 + _TIE)).sum()
        return bool(hits > max(_DESCENTS, len(self._drawn) / 2))

    def _count_rivals(self) -> int:
        """Count the optima other than the best that gain at least half as much as it does over a constant."""
        weights = self.rows.root_weights**2
        constant = weights @ (self.rows.y - weights @ self.rows.y / weights.sum()) ** 2
        limit = max((self.losses[0] + constant) / 2, 1.2 * self.losses[0])
        return int((self.losses[self._firsts(_APART)[1:]] < limit).sum())

    def follow(self, start: np.ndarray) -> np.ndarray | None:
        """Return where a start leads, or None if the equation is undefined there.

        The missing values are first fitted with the given nonlinear ones held, so that those choose the branch.
        """
        held = [k for k in self.roles.nonlinear if not np.isnan(start[k])]
        starts = np.nan_to_num(start)[None]
        if len(held) < len(self.roles.nonlinear):
            rest, numbers = holding(self.tree, start, held)
            found = Landscape(rest, self.rows, self.seed).explore()
            if not len(found.losses):
                return None
            ties = found.ties()
            starts = np.tile(starts, (len(ties), 1))
            starts[:, numbers] = ties[by_naturalness(rest, found.rows.x, ties)]
        points, losses = self.descend(starts)
        return nearest(self.tree, self.rows.x, points[losses < np.inf], start) if (losses < np.inf).any() else None
