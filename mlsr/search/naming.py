"""A fitted curve in the spelling that a scientist would use."""

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.fitting.separate import CAREFUL, least_squares
from mlsr.search.fits import refit
from mlsr.search.hypothesis import Hypothesis
from mlsr.search.problem import Problem
from mlsr.search.residuals import CLEAR
from mlsr.search.score import Entry, judge, weigh
from mlsr.structures.curves import CURVES, Curve
from mlsr.structures.program import evaluate, pack
from mlsr.structures.symbolic import with_plain_powers
from mlsr.structures.tree import Tree, columns, nodes, renumber, substitute

_POINTS = 24
_EXACT = CAREFUL._replace(descents=3, iterations=60, tolerance=1e-9)


def _places_and_exponents(curve: Tree) -> set[int]:
    """List the parameters that may have either sign by nature: exponents, and those that a column is compared with."""
    found = set()
    for node in nodes(curve):
        match node:
            case ("pow" | "spow", _, ("p", k)) | ("sub", ("x", _), ("p", k)) | ("sub", ("p", k), ("x", _)):
                found.add(k)
            case ("sin" | "cos", ("add", ("p", k), _)):
                found.add(k)
    return found


def respell(problem: Problem, entry: Entry) -> Entry:
    """Give a nameless curve plain powers where it can have them, and positive rates and scales that stay positive."""
    hypothesis, sample, modes = entry.hypothesis, problem.sample, entry.solution.group_modes
    if hypothesis.name is not None or not hypothesis.nonlinear + [
        node for node in nodes(hypothesis.curve) if node[0] == "spow"
    ]:
        return entry
    natural = np.zeros((len(modes), max(hypothesis.own, default=0) + 1))
    for k, key in enumerate(hypothesis.own):
        natural[:, key] = np.exp(modes[:, k]) if key in hypothesis.lognormal else modes[:, k]

    def values_of(part: Tree) -> np.ndarray:
        tree, keys = renumber(part)
        return evaluate(tree, sample.rows.x, natural[:, list(keys)], sample.codes)

    plain = hypothesis.having(curve=with_plain_powers(hypothesis.curve, values_of))
    negated = [k for k in plain.nonlinear if natural[:, k].max() < 0 and k not in _places_and_exponents(plain.curve)]
    turned = plain.respelt({k: ("neg", ("p", k)) for k in negated})
    positive = {k for k in plain.nonlinear if k in negated or natural[:, k].min() > 0}
    turned = problem.obeying(turned.having(lognormal=frozenset(positive - _places_and_exponents(turned.curve))))
    respelt = entry if turned == hypothesis else refit(problem, entry, turned, negated)
    return respelt if respelt.score < np.inf else entry


def _draws(trees: list[Tree], x: np.ndarray, y: np.ndarray, start: np.ndarray | None = None) -> dict[int, np.ndarray]:
    """Find which of some trees can pass through all the points, and with what parameters."""
    rows = Rows(np.ascontiguousarray(x), y, np.ones(len(y)), np.array([0, len(y)]))
    theta, losses = least_squares(pack(trees), rows, _EXACT, 0, start)
    return {int(k): theta[k, 0] for k in np.flatnonzero(losses[:, 0] < 1e-18 * len(y) * y.var())}


def as_special_case(problem: Problem, entry: Entry, leader: Entry) -> Entry:
    """Score an entry as the leader with fewer parameters, if it is that and fits about as well."""
    own, other = entry.hypothesis, leader.hypothesis
    fewer, worse = len(other.keys) - len(own.keys), entry.solution.deviance - leader.solution.deviance
    if own.name or own.is_line or own.parent is other or fewer <= 0 or worse > fewer * CLEAR**2:
        return entry
    x = problem.sample.rows.x[:, np.linspace(0, problem.sample.n - 1, 2 * _POINTS).astype(int)]
    y = evaluate(own.tree, x, entry.solution.group_modes[:1], np.zeros(2 * _POINTS, int))
    if not _draws([other.tree], x, y, leader.solution.group_modes[:1, : len(other.keys)]):
        return entry
    special = judge(problem, weigh(problem, own.having(parent=other), entry.solution), lenient=True)
    return min(entry, special, key=lambda each: each.score)


def recognise(problem: Problem, entry: Entry) -> tuple[Curve, np.ndarray] | None:
    """Find the named curve that draws an entry's population curve exactly, and its working parameters."""
    hypothesis, used = entry.hypothesis, columns(entry.hypothesis.curve)
    rivals = [curve for curve in CURVES if len(curve.meanings) == len(hypothesis.own)]
    if len(used) != 1 or not rivals or hypothesis.is_line:
        return None
    column, bare = used.pop(), Hypothesis(hypothesis.curve, lognormal=hypothesis.lognormal)
    x = np.linspace(problem.range.low[column], problem.range.high[column], _POINTS)[None]
    tree = substitute(bare.tree, {("x", column): ("x", 0)})
    y = evaluate(tree, x, entry.solution.fixed[None], np.zeros(_POINTS, int))
    exact = _draws([Hypothesis(curve.tree, lognormal=curve.positive).tree for curve in rivals], x, y)
    return next(((rivals[k], theta) for k, theta in exact.items()), None)


def curve_notes(problem: Problem, entry: Entry) -> tuple[str, ...]:
    """Name a curve and say what its parameters mean, with ``{k}`` for the name of parameter ``k``."""
    if (curve := entry.hypothesis.name) is not None and curve.name:
        meanings = [f"{{{k}}} is {meaning}" for k, meaning in enumerate(curve.meanings) if meaning != "a coefficient"]
        return (f"The equation is a textbook curve: {curve.name}, as used in {curve.field}. {'; '.join(meanings)}.",)
    found = recognise(problem, entry)
    return (f"The equation is a textbook curve in another spelling: {found[0].name}.",) if found else ()
