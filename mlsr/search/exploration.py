"""The default search's walk through structures: linear models, the paper's space and seeds, then rounds of growth."""

from contextlib import suppress
from itertools import chain, zip_longest

import numpy as np

from mlsr.fitting.partial import independent_columns, linear_tree
from mlsr.parallel import Runner
from mlsr.search.budget import Deadline
from mlsr.search.problem import EXHAUSTIVE_COLUMNS, Entry, Problem, precision_of
from mlsr.search.refinement import promote, with_variances
from mlsr.search.screening import screen, screening_sample, sweep_spaces
from mlsr.search.terms import grow_terms
from mlsr.structures.growth import neighbours, uses_only
from mlsr.structures.normal import Form, Undefined, normal_form
from mlsr.structures.length import describe
from mlsr.structures.spelling import anonymous, as_tree
from mlsr.structures.tree import LEAVES, Tree

_WORK = 400_000  # rows screened, summed over structures
_OVERHEAD_IN_ROWS = 60
_VARYING_COST = 3.0
_GAIN = 2.0
_SLACK = 6.0
_PARENTS = 4
_PROMOTED = 9
_LEADERS = 3


def _count(tree: Tree) -> int:
    return describe(tree, 1).n_parameters


def _unsigned(tree: Tree, everywhere: bool) -> Tree:
    """Make signed powers plain: all of them, or those whose base takes its sign from a parameter alone."""
    if tree[0] in LEAVES:
        return tree
    plain = tree[0] == "spow" and (everywhere or tree[1][0] not in ("add", "sub", "x"))
    return ("pow" if plain else tree[0], *(_unsigned(child, everywhere) for child in tree[1:]))


class Exploration:
    """The structures fitted so far, the variance model that suits the best, and the means to find more."""

    def __init__(self, problem: Problem, runner: Runner, deadline: Deadline) -> None:
        self.problem, self.runner, self.deadline = problem, runner, deadline
        self.variance = problem.variances[0]
        self.entries: list[Entry] = []
        self.linear: list[Entry] = []
        self.n_structures = 0
        self._seen: set[Form] = set()
        self._fitted: set[Tree] = set()
        self._expanded: set[Tree] = set()
        self._work = self._precision = 0.0

    def _form(self, tree: Tree) -> Form:
        return normal_form(anonymous(tree, self.problem.positive))

    def _charge(self, tree: Tree) -> float:
        return self.problem.length(tree, self._precision) + _count(tree) * (self.problem.parameter_cost + _VARYING_COST)

    def _is_allowed(self, form: Form, tree: Tree) -> bool:
        problem, own = self.problem, describe(tree, 1)
        too_large = own.size > problem.settings.max_size or own.n_parameters > problem.settings.max_parameters
        if too_large or own.n_parameters + len(problem.linear) == 0:
            return False
        return uses_only(form, problem.operators) and problem.has_required(tree)

    def _is_new(self, form: Form, tree: Tree, most: float = np.inf) -> bool:
        """Tell whether a structure is untried, within the user's limits and charged at most ``most``; note it if so."""
        if form in self._seen or self._charge(tree) > most:
            return False
        self._seen.add(form)
        return self._is_allowed(form, tree)

    def fit(self, trees: list[Tree], starts: list[np.ndarray] | None = None) -> list[Entry]:
        """Give structures a full fit, and rank them among the rest."""
        tasks = [(tree, self.variance, start) for tree, start in zip_longest(trees, starts or [])]
        self._fitted.update(trees)
        entries = self.runner.map(promote, self.problem, tasks)
        self._rank(self.entries + entries)
        return entries

    def _rank(self, entries: list[Entry]) -> None:
        sound = [entry for entry in entries if entry.score < np.inf and self.problem.has_required(entry.tree)]
        self.entries = sorted(sound, key=lambda entry: entry.score)
        if self.entries:
            self._precision = precision_of(self.problem, self.entries[0].solution)

    def reconsider_variance(self) -> None:
        """Switch to the variance model that suits the best structure."""
        problem = self.problem
        if len(problem.variances) > 1 and self.entries:
            best = with_variances(problem, (self.entries[0].solution, self.entries[0].tree, problem.variances))
            if (variance := best.solution.mixing.variance) != self.variance and best.score < np.inf:
                self.variance, kept = variance, self._varied(self.entries, _PROMOTED)
                refitted = self.runner.map(with_variances, problem, [(e.solution, e.tree, (variance,)) for e in kept])
                self._rank([entry for entry in self.entries if entry not in kept] + refitted)

    def fit_linear_models(self) -> None:
        """Fit the linear mixed model, and drop its predictors one by one down to the constant."""
        problem = self.problem
        kept = [
            c for c in independent_columns(problem.sample, problem.linear + problem.columns) if c in problem.columns
        ]
        trials = [sorted(kept)]
        while trials:
            trees = [linear_tree(trial) for trial in trials]
            self._seen.update(map(self._form, trees))
            self.n_structures += len(trees)
            entries = self.fit(trees)
            place = min(range(len(trees)), key=lambda place: entries[place].score)
            self.linear.append(entries[place])
            kept = trials[place]
            trials = [[other for other in kept if other != c] for c in kept if c not in problem.demands.required]
        limit = problem.settings.max_parameters
        if limit < _count(self.linear[0].tree):
            self.entries = [entry for entry in self.entries if _count(entry.tree) <= limit]
        self.reconsider_variance()

    def try_seeds(self, curves: list[Tree]) -> None:
        """Screen textbook curves, the best of the paper's space and, in a wide table, sums of terms."""
        problem = self.problem
        swept, n_swept = sweep_spaces(problem, self.linear[0], self.runner)
        self.n_structures += n_swept - sum(map(len, swept))
        if len(problem.columns) > EXHAUSTIVE_COLUMNS:
            x, y, root_weights, _ = problem.sample.working
            codes = problem.sample.codes if problem.grouped else None
            sums = grow_terms(x, y, root_weights**2, codes, problem.columns, operators=problem.operators)
            swept.append([each.tree for each in reversed(sums)])
        trees, leaders = [tree for tree in curves if self._is_new(self._form(tree), tree)], []
        for found in swept:
            own = []
            for tree in (each for tree in found for each in (_unsigned(tree, True), _unsigned(tree, False))):
                with suppress(Undefined):
                    if self._is_new(form := self._form(tree), as_tree(form)):
                        own.append(as_tree(form))
            trees += own[_LEADERS:]
            leaders += own[:_LEADERS]
        # Least squares in each group has no trouble with poles or with groups that differ wildly; the screen may.
        self.fit(leaders)
        self.reconsider_variance()
        self._screen(trees, _PROMOTED + 3, everything=True)

    def simplify(self) -> None:
        """Give a full fit to the best structure's simpler neighbours, while that finds a better one."""
        while self.entries:
            best = self.entries[0]
            trees = [as_tree(form) for form in neighbours(self._form(best.tree), ())]
            fresh = [tree for tree in trees if tree not in self._fitted and self._is_allowed(self._form(tree), tree)]
            self._screen([tree for tree in fresh if self._charge(tree) < self._charge(best.tree)], 3, everything=True)
            if self.entries[0].tree == best.tree:
                return

    def _varied(self, ranked: list, count: int) -> list:
        """Take the best few, then the best with each count of parameters, then the next best of each, and so on."""
        by_count: dict[int, list] = {}
        leaders = count // 3 + 1
        for item in ranked[leaders:]:
            by_count.setdefault(_count(item.tree if isinstance(item, Entry) else item), []).append(item)
        rest = [item for item in chain.from_iterable(zip_longest(*by_count.values())) if item is not None]
        return (ranked[:leaders] + rest)[:count]

    def _screen(self, trees: list[Tree], n_promoted: int, everything: bool = False) -> None:
        problem = self.problem
        sample, variance = screening_sample(problem, (self.entries or self.linear)[0])
        cost = sample.n + _OVERHEAD_IN_ROWS
        if not everything:
            trees = trees[: max(int(problem.settings.effort * _WORK / 2.5 / cost), 20)]
        if not trees:
            return
        self._work += cost * len(trees)
        self.n_structures += len(trees)
        deviances, starts = screen(problem, sample, variance, trees, self.runner)
        # A sample holds only a share of the evidence, and so pays only part of the charge.
        scores = deviances + np.sqrt(sample.n / problem.sample.n) * np.array([self._charge(tree) for tree in trees])
        start_of = {
            trees[place]: starts[place] for place in np.argsort(scores, kind="stable") if scores[place] < np.inf
        }
        ranked = list(start_of)
        for _ in range(3):  # poles and demands on the shape show only in a full fit
            chosen = self._varied(ranked, n_promoted)
            entries = self.fit(chosen, [start_of[tree] for tree in chosen])
            ranked = [tree for tree in ranked if tree not in chosen]
            if 3 * sum(entry.score < np.inf and not entry.behaviour.pole for entry in entries) >= len(entries):  # type: ignore[union-attr]
                break
        self.reconsider_variance()

    def grow(self) -> None:
        """Screen the neighbours of good structures, round after round, until the work is spent or nothing improves.

        Once a round has brought no gain, the best fit is taken to be near the noise, and only structures that are
        about as short can still beat it.
        """
        problem, stalled = self.problem, 0
        leaves = tuple(("x", column, column in problem.positive) for column in (*problem.columns, *problem.origins))
        budget = problem.settings.effort * _WORK
        while self.entries and self._work < budget and not self.deadline.passed(0.7):
            best = self.entries[0]
            if stalled >= min(_count(best.tree), 4):
                return
            exact = np.median(best.solution.variances) < 2 * problem.sample.least_variance
            most = self._charge(best.tree) + (0 if exact else _SLACK) if stalled or exact else np.inf
            open_entries = [e for e in self.entries if e.tree not in self._expanded and self._charge(e.tree) <= most]
            parents = self._varied(open_entries, _PARENTS if stalled or _count(best.tree) > 2 else 2)
            self._expanded.update(parent.tree for parent in parents)
            trees = []
            for parent in parents:
                forms = neighbours(self._form(parent.tree), leaves)
                trees.append([tree for form in forms if self._is_new(form, tree := as_tree(form), most)])
            trees = [sorted(own, key=self._charge) for own in trees]
            self._screen([tree for tree in chain.from_iterable(zip_longest(*trees)) if tree], _PROMOTED)
            if not self.entries:
                return
            winner = self.entries[0]
            gained = winner.tree != best.tree and winner.score < best.score - _GAIN
            stalled = 0 if gained else stalled + 1
            self.simplify()
            self.runner.advance(0.1 + 0.6 * self._work / budget, "growing structures")
