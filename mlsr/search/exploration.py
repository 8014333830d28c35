"""The default search's walk through structures: linear models, seeds and swept spaces, then rounds of growth."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, product, zip_longest

import numpy as np

from mlsr.fitting.equation import linear_tree
from mlsr.fitting.linear import independent_columns
from mlsr.parallel import Runner
from mlsr.search.budget import Deadline
from mlsr.search.problem import EXHAUSTIVE_COLUMNS, Problem
from mlsr.search.refinement import inherit, promote, with_variances
from mlsr.search.score import Entry, distinct, length, parameter_cost, precision_of
from mlsr.search.screening import lacks_fit, screen, screening_sample, sweep_spaces
from mlsr.search.terms import grow_terms
from mlsr.structures.growth import neighbours, uses_only
from mlsr.structures.length import describe
from mlsr.structures.normal import Form, Undefined, factored, normal_form
from mlsr.structures.spelling import anonymous, as_tree, write
from mlsr.structures.textbook import without_repeats
from mlsr.structures.tree import LEAVES, Tree

_WORK = 300_000  # rows screened in growth, summed over structures
_ROUNDS_IN_THE_WORK = 3
_OVERHEAD_IN_ROWS = 60
_VARYING_COST = 3.0
_GAIN = 2.0
_SLACK = 8.0
_PARENTS = 4
_PROMOTED = 8
_LEADERS = 3
_SURELY_A_LAW = 22.0
_TOO_LONG_TO_GROW = 28
_PRECISE = 10.0


def _count(tree: Tree) -> int:
    return describe(tree, 1).n_parameters


def _line(columns: Sequence[int]) -> Tree:
    return linear_tree([("x", column) for column in columns])


def _unsigned(tree: Tree, everywhere: bool) -> Tree:
    """Make signed powers plain: all of them, or those whose base takes its sign from a parameter alone."""
    if tree[0] in LEAVES:
        return tree
    plain = tree[0] == "spow" and (everywhere or tree[1][0] not in ("add", "sub", "x"))
    return ("pow" if plain else tree[0], *(_unsigned(child, everywhere) for child in tree[1:]))


class Exploration:
    """The structures fitted so far, best first, the variance model that suits the best, and the means to find more."""

    def __init__(self, problem: Problem, runner: Runner, deadline: Deadline) -> None:
        self.problem, self.runner, self.deadline = problem, runner, deadline
        self.variance = problem.variances[0]
        self.entries: list[Entry] = []
        self.linear: list[Entry] = []
        self.n_structures = 0
        self._seen: set[Form] = set()
        self._fitted: set[Tree] = set()
        self._expanded: set[Tree] = set()
        self._simplified: set[Tree] = set()
        self._seeds: list[Tree] = []
        self._precision = 0.0

    def _form(self, tree: Tree) -> Form:
        return normal_form(anonymous(tree, self.problem.positive))

    def _charge(self, tree: Tree) -> float:
        return length(self.problem, tree, self._precision) + _count(tree) * (
            parameter_cost(self.problem) + _VARYING_COST
        )

    def _is_allowed(self, tree: Tree) -> bool:
        problem, own = self.problem, describe(tree, 1)
        too_large = own.size > problem.settings.max_size or own.n_parameters > problem.settings.max_parameters
        if too_large or own.n_parameters == 0:
            return False
        return uses_only(tree, problem.operators)

    def _untried(self, forms: Sequence[Form]) -> list[Tree]:
        """Spell the forms that are new and within the user's limits, and note them as tried."""
        fresh = [form for form in dict.fromkeys(forms) if form not in self._seen and self._is_allowed(write(form))]
        self._seen.update(fresh)
        return [tree for tree in map(as_tree, fresh) if self.problem.has_required(tree)]

    def _spread(self, ranked: Sequence[Tree], count: int) -> list[int]:
        """Choose places in a ranking: the best few, then each that is shorter than all above it, front after front."""
        chosen, rest = list(range(min(count // 4, len(ranked)))), list(range(count // 4, len(ranked)))
        while rest and len(chosen) < count:
            front, shortest = [], np.inf
            for place in rest:
                if (charge := self._charge(ranked[place])) < shortest - 1:
                    front.append(place)
                    shortest = charge
            chosen += front[: max(count // 2, 2)]
            rest = [place for place in rest if place not in chosen]
        return chosen[:count]

    def _rank(self, entries: list[Entry]) -> None:
        limit = self.problem.settings.max_parameters
        sound = [
            e for e in entries if e.score < np.inf and self.problem.has_required(e.tree) and _count(e.tree) <= limit
        ]
        self.entries = distinct(sound)
        if self.entries:
            self._precision = precision_of(self.problem, self.entries[0].solution)

    def fit(self, trees: list[Tree], starts: Sequence[np.ndarray] = ()) -> list[Entry]:
        """Give structures a full fit, and rank them among the rest."""
        self._fitted.update(trees)
        tasks = [(tree, self.variance, start) for tree, start in zip_longest(trees, starts)]
        entries = self.runner.map(promote, self.problem, tasks)
        before = self.entries[0] if self.entries else None
        self._rank(self.entries + entries)
        if self.entries and self.entries[0] is not before and len(self.problem.variances) > 1:
            self._reconsider_variance()
        return entries

    def _reconsider_variance(self) -> None:
        problem, best = self.problem, self.entries[0]
        best = with_variances(problem, (best.solution, best.tree, problem.variances))
        if (variance := best.solution.mixing.variance) != self.variance and best.score < np.inf:
            self.variance = variance
            kept = [self.entries[place] for place in self._spread([entry.tree for entry in self.entries], _PROMOTED)]
            refitted = self.runner.map(with_variances, problem, [(e.solution, e.tree, (variance,)) for e in kept])
            self._rank([entry for entry in self.entries if entry not in kept] + refitted)

    def _screen(self, trees: list[Tree], n_promoted: int) -> None:
        if not trees:
            return
        problem, best = self.problem, (self.entries or self.linear)[0]
        bare = problem.absorbing(best.tree, best.solution)
        sample, variance = screening_sample(problem, bare.sample, best)
        self.n_structures += len(trees)
        deviances, starts = screen(bare, sample, variance, trees, self.runner)
        # A sample holds only a share of the evidence, and so pays only part of the charge.
        scores = deviances + np.sqrt(sample.n / problem.sample.n) * np.array([self._charge(tree) for tree in trees])
        order = np.argsort(scores, kind="stable")[: min(np.isfinite(scores).sum(), 200)].tolist()
        for _ in range(3):  # poles and demands on the shape show only in a full fit
            chosen = [order[place] for place in self._spread([trees[place] for place in order], n_promoted)]
            entries = self.fit([trees[place] for place in chosen], [starts[place] for place in chosen])
            order = [place for place in order if place not in chosen]
            if 3 * sum(entry.score < np.inf and not entry.has_pole for entry in entries) >= len(entries):
                break

    def fit_linear_models(self) -> None:
        """Fit the linear mixed model, and drop its predictors one by one down to the constant."""
        problem = self.problem
        trials = [sorted(independent_columns(problem.sample.rows.x, problem.columns, problem.sample.linear))]
        while trials:
            trees = [_line(trial) for trial in trials]
            self._seen.update(map(self._form, trees))
            self.n_structures += len(trees)
            entries = self.fit(trees)
            place = min(range(len(trees)), key=lambda place: entries[place].score)
            self.linear.append(entries[place])
            kept = trials[place]
            trials = [[other for other in kept if other != c] for c in kept]
            trials = [trial for trial in trials if problem.has_required(_line(trial))]

    def _try_found(self, swept: list[list[Tree]], seeds: list[Tree]) -> None:
        trees: list[Tree] = []
        leaders: list[Tree] = []
        for found in swept:
            forms = []
            for tree, everywhere in product(found, (True, False)):
                with suppress(Undefined):
                    forms.append(self._form(_unsigned(tree, everywhere)))
            own = self._untried(forms)
            leaders, trees = leaders + own[:_LEADERS], trees + own[_LEADERS:]
        # Least squares in each group has no trouble with poles or with groups that differ wildly; the screen may.
        self.fit(leaders)
        self._screen(seeds, _PROMOTED - 2)
        self._screen(trees, _PROMOTED - 2)

    def _sweep(self, further: bool) -> list[list[Tree]]:
        swept, count = sweep_spaces(self.problem, self.linear[0], further, self.runner)
        self.n_structures += count - sum(map(len, swept))
        return swept

    def try_seeds(self, curves: list[Tree]) -> None:
        """Screen textbook curves, the best of the swept spaces and, in a wide table, sums of terms."""
        problem, swept = self.problem, self._sweep(further=False)
        if len(problem.columns) > EXHAUSTIVE_COLUMNS:
            x, y, root_weights, _ = problem.sample.working
            codes = problem.sample.codes if problem.grouped else None
            sums = grow_terms(x, y, root_weights**2, codes, problem.columns, operators=problem.operators)
            swept.append([each.tree for each in reversed(sums)])
        self._seeds = [tree for tree in curves if self._is_allowed(tree) and problem.has_required(tree)]
        self._seen.update(map(self._form, self._seeds))
        self._try_found(swept, self._seeds)

    def _simplify(self) -> None:
        """Try the best structure's simpler neighbours, even those that a screen passed over, while one is better."""
        problem = self.problem
        while self.entries and (best := self.entries[0]).tree not in self._simplified:
            self._simplified.add(best.tree)
            forms = neighbours(self._form(without_repeats(best.tree)), (), problem.operators)
            trees = [tree for tree in map(as_tree, forms) if self._charge(tree) < self._charge(best.tree)]
            trees = [tree for tree in trees if self._is_allowed(tree) and problem.has_required(tree)]
            if best.has_pole:  # such a neighbour has many optima, and may have been fitted in the wrong one
                heirs = [(tree, best.solution) for tree in trees if _count(tree) == _count(best.tree) - 1]
                self._rank(self.entries + self.runner.map(inherit, problem, heirs))
            self._screen([tree for tree in trees if tree not in self._fitted], 2)

    def respell(self) -> None:
        """Fit the leaders with their scale factored out, in case it is only the scale that differs between groups."""
        ranked = [entry.tree for entry in self.entries if not describe(entry.tree, 1).linear]
        leaders = [ranked[place] for place in self._spread(ranked, _PROMOTED)]
        trees = [as_tree(factored(self._form(tree))) for tree in leaders if tree not in self.problem.known]
        self.fit([tree for tree in dict.fromkeys(trees) if tree not in self._fitted and self.problem.grouped])

    def _children(self, parents: list[Tree], most: float, count: int) -> list[Tree]:
        """Take the parents' shortest untried neighbours in turn, up to a charge of ``most``."""
        problem, families = self.problem, []
        leaves = tuple(("x", column, column in problem.positive) for column in problem.columns)
        for parent in parents:
            forms = [
                f
                for f in neighbours(self._form(without_repeats(parent)), leaves, problem.operators)
                if f not in self._seen
            ]
            charges = [self._charge(write(form)) for form in forms]
            families.append([forms[place] for place in np.argsort(charges, kind="stable") if charges[place] <= most])
        return self._untried([form for form in chain.from_iterable(zip_longest(*families)) if form][:count])

    def grow(self) -> None:
        """Screen the neighbours of good structures, round after round, until the work is spent or nothing improves.

        Once a round has brought no gain, the best fit is taken to be near the noise, and only structures that are
        about as short can still beat it.
        """
        problem, budget = self.problem, self.problem.settings.effort * _WORK
        n_parents = max(round(_PARENTS * problem.settings.effort**0.5), 2)
        work, stalled, swept_further = 0.0, 0, False
        misfit = False
        while (
            self.entries
            and work < budget * (1 + misfit * (self._precision > _PRECISE))
            and not self.deadline.passed(0.7)
        ):
            best = self.entries[0]
            misfit = lacks_fit(problem, best)
            long = misfit or length(problem, best.tree, self._precision) > _SURELY_A_LAW
            if work and long and self._precision > _PRECISE and not swept_further:
                swept_further = True  # a long structure that fits precise data may be mimicking a shorter one
                self.fit([tree for tree in self._seeds if _count(tree) > 3 and tree not in self._fitted])
                self._try_found(self._sweep(further=True), [])
            elif stalled >= (3 if long else 1 + (self._precision > _PRECISE and _count(best.tree) > 1)):
                return
            else:
                exact = problem.sample.is_exact(best.solution.variances)
                most = (
                    self._charge(best.tree) + (0 if exact else _SLACK) if (stalled and not misfit) or exact else np.inf
                )
                trees = [e.tree for e in self.entries if e.tree not in self._expanded and self._charge(e.tree) <= most]
                trees = [tree for tree in trees if describe(tree, 1).size < _TOO_LONG_TO_GROW]
                parents = [trees[place] for place in self._spread(trees, n_parents - (not (stalled or long)))]
                self._expanded.update(parents)
                cost = screening_sample(problem, problem.sample, best)[0].n + _OVERHEAD_IN_ROWS
                children = self._children(parents, most, max(int(budget / _ROUNDS_IN_THE_WORK / cost), 20))
                work += cost * max(len(children), 1)
                self._screen(children, _PROMOTED)
                gained = self.entries[0].tree != best.tree and self.entries[0].score < best.score - _GAIN
                stalled = 0 if gained else stalled + 1
            self._simplify()
            self.runner.advance(0.1 + 0.6 * min(work / budget, 1), "growing structures")
