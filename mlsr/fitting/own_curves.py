"""Each group's own curve, as a start for groups that differ too much to start from one curve."""

from collections.abc import Container

import numpy as np

from mlsr.core.least_squares import Effort
from mlsr.core.linearise import Rows
from mlsr.fitting.landscape import Landscape, holding
from mlsr.fitting.mirrors import nearest
from mlsr.fitting.sample import Sample
from mlsr.fitting.separate import least_squares
from mlsr.structures.program import pack
from mlsr.structures.roles import roles_in
from mlsr.structures.tree import Tree

_ONE_DESCENT = Effort(trials=0, descents=1, iterations=20, tolerance=1e-4)
# Gains in a group's deviance: one that chance would hardly give, and one that is worth another start.
_SURE, _LIKELY = 12.0, 4.0


class OwnCurves:
    """The ``points (n_groups, p)`` that one curve leads to in each group apart. A group that is too small stays."""

    def __init__(self, sample: Sample, tree: Tree, theta: np.ndarray, seed: int) -> None:
        self._sample, self._tree, self._seed = sample, tree, seed
        self._spare = np.maximum(sample.sizes - len(theta), 0)
        points, losses = least_squares(pack([tree]), sample.tamed, _ONE_DESCENT, 0, [theta])
        self.points, self._losses = np.where(self._spare[:, None] > 0, points[0], theta), losses[0]

    def _landscape(self, tree: Tree, group: int) -> Landscape:
        x, y, root_weights, offsets = self._sample.tamed
        own = slice(*offsets[group : group + 2])
        rows = Rows(x[:, own].copy(), y[own], root_weights[own], np.array([0, own.stop - own.start]))
        return Landscape(tree, rows, self._seed)

    def _gain(self, group: int, landscape: Landscape) -> float:
        if not len(landscape.losses):
            return 0.0
        share = len(landscape.rows.y) / self._sample.sizes[group]
        return float(self._spare[group] * np.log(share * self._losses[group] / landscape.losses[0]))

    def _by_misfit(self) -> np.ndarray:
        """List the groups that are large enough, by the share of their spread that their curves leave unexplained."""
        _, y, root_weights, offsets = self._sample.tamed
        means = np.add.reduceat(y, offsets[:-1]) / self._sample.sizes
        spreads = np.add.reduceat((root_weights * (y - means[self._sample.codes])) ** 2, offsets[:-1])
        large = np.flatnonzero(self._spare >= 3)
        return large[np.argsort(np.nan_to_num(self._losses / spreads, posinf=0.0)[large], kind="stable")]

    def have_strays(self) -> bool:
        """Tell whether the worst fitted group has a far better curve elsewhere, as when its peak lies apart."""
        worst = self._by_misfit()[-1]
        landscape = self._landscape(self._tree, worst)
        landscape.draw()
        return self._gain(worst, landscape) > _SURE

    def typical(self) -> np.ndarray:
        """Return the median of a few groups' best curves, which unlike one curve through all rows is not blurred."""
        groups = self._by_misfit()
        found = [self._landscape(self._tree, groups[int(at * len(groups))]).explore() for at in (0, 0.5, 0.9)]
        return np.median([each.mirrors()[0] for each in found if len(each.losses)] or self.points, axis=0)

    def searched(self, theta: np.ndarray, varying: Container[int]) -> np.ndarray:
        """Search each group for its best curve, with the common parameters that are not linear held at ``theta``."""
        roles = roles_in(self._tree)
        rest, numbers = holding(self._tree, theta, [k for k in roles.nonlinear if k not in varying])
        points, found = OwnCurves(self._sample, self._tree, theta, self._seed).points, {}
        for group in np.flatnonzero(self._spare > 0).tolist():
            landscape = self._landscape(rest, group)
            landscape.add(theta[None, numbers])
            near = landscape.losses.min(initial=np.inf)
            landscape.draw()
            landscape.vary(scan=True)
            if len(landscape.losses):
                landscape.reflect()
                gain = self._spare[group] * np.log(near / landscape.losses[0])
                found[group] = (landscape.ties() if gain > _LIKELY else landscape.ties(near), landscape.rows.x)
        centre = theta[numbers]
        for _ in range(2):  # the mirrors are chosen first about ``theta``, and then about their own median
            for group, (ties, x) in found.items():
                points[group] = theta
                points[group, numbers] = nearest(rest, x, ties, centre)
            centre = np.median(points[:, numbers], axis=0)
        return points
