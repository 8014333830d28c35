"""Scoring thousands of possible next terms at once, by matrix products, without forming any of them."""

import numpy as np

from mlsr.search.terms_fit import RESOLUTION, Regression, Solution
from mlsr.search.terms_library import Term, columns_of, multiply, term_cost

MAX_FACTORS = 4
# The screen by group holds about this many numbers in each of its arrays.
GROUP_BUDGET = 300_000
# A term that the current ones reproduce this closely may stand in for several of them.
SUBSTITUTE_SHARE = 0.02


def screens(regression: Regression) -> list["Screen"]:
    """Return the screens that a regression needs; the first is of all rows pooled."""
    found = [Screen(regression)]
    if regression.grouped:
        found.append(Screen(regression, by_group=True))
        # Pairs fit in the budget for a few groups only, and a few small groups cannot show even a plain slope.
        if found[-1].live.sum() < regression.n / 2:
            found.append(Screen(regression, by_group=True, pairs=False))
    return found


class Screen:
    """Ranks the terms that could join a sum: any factor, any product or ratio of two columns, and any
    current term times a factor.

    Each block of rows has its own coefficients: there is one block of all rows, or one for each of the largest
    groups. Blocks are padded to one size with rows of no weight, and arrays have the block as their first axis.
    """

    def __init__(self, regression: Regression, by_group: bool = False, pairs: bool = True) -> None:
        self.regression, self.by_group = regression, by_group
        library = regression.library
        self.left = library.with_shapes("rank1", "rank2")
        self.right = self.left
        if not len(self.left):
            self.left, self.right = library.with_shapes("plain"), library.with_shapes("plain", "inverse")
        if not pairs:
            self.left = self.right = self.left[:0]
        self.rows, self.live = self._blocks()
        self.root = regression.root[self.rows] * self.live
        self.factors = np.ascontiguousarray(self._arrange(library.values))
        self.squares = self.factors**2
        self.lefts = self.factors[:, self.left] * self.root[:, None]
        self.rights = self.factors[:, self.right].transpose(0, 2, 1)
        self.pair_norms = (self.lefts**2 @ self.rights**2).reshape(len(self.rows), -1)
        self.same_column = library.columns[self.left, None] == library.columns[self.right]
        self._pair_products: dict[Term, np.ndarray] = {}

    def _blocks(self) -> tuple[np.ndarray, np.ndarray]:
        regression = self.regression
        if not self.by_group:
            return np.arange(regression.n)[None], np.ones((1, regression.n))
        count = max(8, GROUP_BUDGET // (len(self.left) * len(self.right) + len(regression.library.factors)))
        largest = np.argsort(-regression.sizes, kind="stable")[:count]
        sizes = regression.sizes[largest, None]
        within = np.arange(min(sizes.max(), 2 * int(sizes.mean())))
        return regression.starts[largest, None] + np.minimum(within, sizes - 1), (within < sizes).astype(float)

    def _arrange(self, values: np.ndarray) -> np.ndarray:
        return values[:, self.rows].transpose(1, 0, 2) if self.by_group else values[None]

    def _against_pairs(self, vector: np.ndarray) -> np.ndarray:
        return ((self.lefts * vector[:, None]) @ self.rights).reshape(len(vector), -1)

    def propose(self, current: Solution, count: int, between: bool = False) -> tuple[list[Term], list[Term]]:
        """Return the ``count`` most promising additions, best first, and terms that could replace current ones.

        With ``between``, the groups' own effects count as unexplained, so that a term can be found for them.
        """
        regression = self.regression
        stems = [(), *(term for term in current.terms if len(term) < MAX_FACTORS)]
        products, left_over, norms, residual = self._project(
            current, stems, regression.y if between else current.residual
        )
        usable = left_over > 1e-11 * norms
        squares = (residual**2).sum() + regression.n * RESOLUTION**2
        if self.by_group:
            # One row's worth of shrinkage lets groups with few rows count for what they are worth.
            damped = np.where(usable, left_over + left_over.mean(axis=0) / self.live.shape[1], np.inf)
            explained = ((products**2 - np.maximum(left_over, 0) * squares / self.live.sum()) / damped).sum(axis=0)
        else:
            explained = products[0] ** 2 / np.where(usable[0], left_over[0], np.inf)
        gain = -0.5 * self.live.sum() * np.log(np.maximum(1 - explained / squares, 1e-12))
        costs, fresh = self._costs(current, stems)
        additions = self._best(costs - gain, stems, current, count)
        if self.by_group or not current.terms:
            return additions, []
        share = np.abs(left_over[0]) / (norms[0] + 1e-300)
        close = fresh & (share < SUBSTITUTE_SHARE) & (norms[0] > 0)
        merit = np.where(close, np.log(np.maximum(share, RESOLUTION**2)) + 0.5 * costs, np.inf)
        return additions, self._best(merit, stems, current, 4)

    def _project(self, current: Solution, stems: list[Term], target: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return, for each block and candidate, its product with the residual, and its sum of squares after the
        current terms and after the intercept alone; then what those terms leave of ``target``."""
        regression, blocks = self.regression, len(self.rows)
        terms = [(), *current.terms]
        if self.by_group:
            strongest = np.argsort(-current.support, kind="stable")[: max(self.live.shape[1] // 2 - 1, 0)]
            terms = [(), *(current.terms[k] for k in strongest)]
        vectors = self._arrange(np.array([*map(regression.vector, terms), target])) * self.live[:, None]
        design, residual = vectors[:, :-1], vectors[:, -1]
        gram = design @ design.transpose(0, 2, 1)
        whiten = np.linalg.inv(np.linalg.cholesky(gram + 1e-13 * gram.max() * np.eye(len(terms))))
        basis = whiten @ design
        residual = residual - (residual[:, None] @ basis.transpose(0, 2, 1) @ basis)[:, 0]

        for k, term in enumerate(terms):
            if term not in self._pair_products:
                self._pair_products[term] = self._against_pairs(design[:, k])
        pairs = whiten @ np.stack([self._pair_products[term] for term in terms], axis=1)
        stem_values = self._arrange(np.array([regression.values(stem) for stem in stems])) * self.root[:, None]
        probes = np.concatenate([basis, residual[:, None]], axis=1)[:, :, None] * stem_values[:, None]
        grown = probes.reshape(blocks, -1, probes.shape[-1]) @ self.factors.transpose(0, 2, 1)
        grown = grown.reshape(blocks, len(terms) + 1, -1)
        grown_norms = (stem_values**2 @ self.squares.transpose(0, 2, 1)).reshape(blocks, -1)

        along = np.concatenate([pairs, grown[:, :-1]], axis=2) ** 2
        norms = np.concatenate([self.pair_norms, grown_norms], axis=1)
        products = np.concatenate([self._against_pairs(residual), grown[:, -1]], axis=1)
        centred = norms - along[:, 0]
        varies = centred > 1e-11 * norms
        return products, (norms - along.sum(axis=1)) * varies, centred * varies, residual

    def _costs(self, current: Solution, stems: list[Term]) -> tuple[np.ndarray, np.ndarray]:
        """Return what each candidate adds to the description, and whether it brings a new column."""
        library = self.regression.library
        fresh = (library.columns[:, None] != np.array(columns_of(current.terms), dtype=int)).all(axis=1)
        naming = self.regression.column_cost * fresh
        costs = library.costs + naming
        pairs = term_cost(()) + costs[self.left, None] + costs[self.right] - self.same_column * naming[self.right]
        grown = np.array([*map(term_cost, stems)])[:, None] + costs
        brings = np.concatenate([(fresh[self.left, None] | fresh[self.right]).ravel(), *[fresh] * len(stems)])
        return np.concatenate([pairs.ravel(), grown.ravel()]), brings

    def _best(self, merit: np.ndarray, stems: list[Term], current: Solution, count: int) -> list[Term]:
        factors, n_pairs = self.regression.library.factors, self.same_column.size
        # A product appears in several places, so more places are read than terms are wanted.
        reach = min(3 * count + 2, len(merit) - 1)
        places = np.flatnonzero((merit <= np.partition(merit, reach)[reach]) & (merit < np.inf))
        found: dict[Term, None] = {}
        for place in places[np.argsort(merit[places], kind="stable")].tolist():
            if place < n_pairs:
                first, second = divmod(place, len(self.right))
                term = multiply((factors[self.left[first]],), factors[self.right[second]])
            else:
                first, second = divmod(place - n_pairs, len(factors))
                term = multiply(stems[first], factors[second])
            if term and term not in current.terms:
                found[term] = None
            if len(found) == count:
                break
        return list(found)
