"""Stepwise search for the shortest description of a response as a sum of terms."""

import numpy as np

from mlsr.search.terms_fit import RESOLUTION, Regression, Solution
from mlsr.search.terms_library import Term, columns_of
from mlsr.search.terms_screen import Screen, screens

# Early terms are often stand-ins, such as a*b for a + b, that drop out only once the true ones are all in.
SPARE_TERMS = 4


class Growth:
    """Adds, drops and exchanges terms, remembering the best sum of each size."""

    def __init__(self, regression: Regression, max_terms: int) -> None:
        self.regression = regression
        self.max_terms = max(0, min(max_terms, (regression.n - 2) // 2))
        self.best: dict[int, Solution] = {}
        self._screens: list[Screen] = []
        self._proposals: dict[tuple[Term, ...], tuple[list[Term], list[Term]]] = {}

    def run(self, exchange: bool = True) -> list[Solution]:
        """Return the best sum found of each size, from the intercept alone up to the size that scores best.

        Without ``exchange``, terms are only added and dropped, which is quicker.
        """
        current = self._solve(())
        if self.max_terms and self.regression.library.factors:
            self._screens = screens(self.regression)
            current = self._climb(current)
            while exchange and (better := self._exchange(current)) is not None:
                current = self._climb(better)
            while current.terms:
                current = self._drop(current)
        path = [self.best[size] for size in sorted(self.best) if size <= self.max_terms]
        return path[: int(np.argmin([solution.score for solution in path])) + 1]

    def _solve(self, terms: tuple[Term, ...], near: Solution | None = None) -> Solution:
        solution = self.regression.solve(terms, near)
        if len(terms) not in self.best or solution.score < self.best[len(terms)].score:
            self.best[len(terms)] = solution
        return solution

    def _propose(self, current: Solution) -> tuple[list[Term], list[Term]]:
        if current.terms not in self._proposals:
            # Without groups the screen is exact, so its first choice needs no rivals.
            found = [screen.propose(current, 1 + self.regression.grouped) for screen in self._screens]
            if self.regression.grouped:
                found.append(self._screens[0].propose(current, 1, between=True))
            self._proposals[current.terms] = [term for additions, _ in found for term in additions], found[0][1]
        return self._proposals[current.terms]

    def _add(self, current: Solution) -> Solution:
        grown = [self._solve((*current.terms, term), current) for term in self._propose(current)[0]]
        return min(grown, key=lambda solution: solution.score, default=current)

    def _drop(self, current: Solution, keep: Term = ()) -> Solution:
        rests = [current.terms[:k] + current.terms[k + 1 :] for k in range(len(current.terms))]
        change = current.support + self.regression.lengths_without(current.terms)
        change[[term == keep for term in current.terms]] = np.inf
        return self._solve(rests[int(np.argmin(change))], current)

    def prune(self, current: Solution) -> Solution:
        """Drop terms while that shortens the description."""
        while current.terms and (smaller := self._drop(current)).score < current.score:
            current = smaller
        return current

    def _unfold(self, current: Solution) -> Solution:
        """Offer each column of the sum on its own as well, and keep what is needed."""
        plain = [((column, "plain"),) for column in columns_of(current.terms)]
        terms = tuple({*current.terms, *plain})
        if len(current.terms) < len(terms) <= self.regression.n // 2:
            return min(current, self.prune(self._solve(terms, current)), key=lambda solution: solution.score)
        return current

    def _climb(self, current: Solution) -> Solution:
        """Add terms while that pays, looking one step past a term that does not."""
        best, failures = current, 0
        limit = min(self.max_terms + SPARE_TERMS, self.regression.n // 2)
        for _ in range(2 * limit):
            # Random effects can make a fit exact while a term that explains them is still missing.
            exact = current.error < RESOLUTION and not self.regression.grouped
            if failures == 2 or len(current.terms) >= limit or exact:
                break
            current = self._add(current)
            pruned = self._unfold(self.prune(current)) if current.score < best.score else current
            if pruned.score < best.score:
                best, current, failures = pruned, pruned, 0
            else:
                failures += 1
        return best

    def _exchange(self, current: Solution) -> Solution | None:
        """Return a better sum in which one term replaces one or more, if there is one."""
        if len(current.terms) > self.max_terms:
            return None
        for term in self._propose(current)[1]:
            changed = self.prune(self._drop(self._solve((*current.terms, term), current), keep=term))
            if changed.score < current.score - 1e-3:
                return changed
        for k, term in enumerate(current.terms):
            if len(term) > 1 or term[0][1] != "plain":
                changed = self._add(self._solve(current.terms[:k] + current.terms[k + 1 :], current))
                if changed.score < current.score - 1e-3:
                    return self.prune(changed)
        return None
