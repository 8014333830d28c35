"""Type III tests: for each term of an equation, Wald's F test that the response does not depend on it."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.special import chdtrc, fdtrc

from mlsr.errors import MlsrWarning
from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import Encoder
from mlsr.formula.encoder import indicator_name
from mlsr.formula.table import listing
from mlsr.formula.transforms import Recipe, leaves
from mlsr.inference import cases
from mlsr.inference.marginal import Grid
from mlsr.inference.model import Model
from mlsr.inference.overview import Overview
from mlsr.inference.quantity import measure
from mlsr.inference.variance import LARGEST_DF
from mlsr.structures.tree import LEAVES, Tree, nodes


class _Column(NamedTuple):
    """A column as a product: its category of each factor, and its numeric parts."""

    categories: dict[int, int]
    numbers: tuple[str, ...]

    def contains(self, other: "_Column") -> bool:
        """Tell whether its term is the other's, or that one crossed with more factors."""
        return self.numbers == other.numbers and self.categories.keys() >= other.categories.keys()


class _Hypothesis(NamedTuple):
    """``(r,)`` functions of the parameters that would be zero, and their ``(p, r)`` gradients."""

    value: np.ndarray
    gradient: np.ndarray


def type_three(model: Model, uncertainty: Uncertainty, overview: Callable[[], Overview]) -> pd.DataFrame:
    """Test each term through its coefficients, or, if it has none of its own, through the curve itself."""
    encoder, sums = model.encoder, defaultdict[Tree, dict[int, set[int]]](dict)
    shaping: dict[str, None] = {}
    for column, coefficients, host in _occurrences(model):
        if coefficients is None:
            shaping.update(dict.fromkeys(cases.names_in(encoder, [encoder.recipes[column]])))
        elif coefficients and model.roles[column] != "offset":
            sums[host].setdefault(column, set()).update(coefficients)
    found, labels = defaultdict[frozenset[str], list[_Hypothesis]](list), dict[frozenset[str], tuple[int, str]]()
    for own in sums.values():
        by_term = defaultdict(list)
        for column in own:
            label = _label(encoder, column)
            by_term[key := frozenset(label.split(":"))].append(column)
            labels[key] = min(labels.get(key, (column, label)), (column, label))
        for key, members in by_term.items():
            weights = _weights(model, members, own)
            weights[:, weights[list(model.unidentified)].any(axis=0)] = np.nan
            found[key].append(_Hypothesis(model.estimate.fixed @ weights, weights))
    order = cases.names_in(encoder, encoder.recipes)
    for name in shaping:
        found[key := frozenset([name])] = [_flatness(model, name, overview())]
        labels.setdefault(key, (order.index(name), name))
    rows = {labels[key][1]: _test(model, uncertainty, found[key]) for key in sorted(found, key=labels.__getitem__)}
    if lost := [label for label, row in rows.items() if np.isnan(row[0])]:
        warnings.warn(f"The fitted rows do not determine the type III test of {listing(lost)}.", MlsrWarning, 3)
    table = pd.DataFrame(
        rows.values(), pd.Index(list(rows), str, name="term"), ["statistic", "df", "df_resid", "p_value"]
    )
    return table.astype(float).astype({"df": int})


def _label(encoder: Encoder, column: int) -> str:
    """Name a column's term: its own name without the categories and the degree of a polynomial."""
    label = encoder.names[column]
    for leaf in leaves(encoder.recipes[column]):
        if leaf[0] == "is":
            label = label.replace(indicator_name(encoder.factors[leaf[1]], leaf[2]), encoder.factors[leaf[1]].name)
    return re.sub(r"(?<=\))\[\d+\]", "", label)


def _switches(model: Model, tree: Tree) -> set[int] | None:
    """Return the fewest parameters that make a part of the equation vanish by being zero; None if none do."""
    if tree[0] == "p":
        return None if tree[1] in model.estimate.lognormal else {tree[1]}
    if tree[0] in ("neg", "div"):
        return _switches(model, tree[1])
    if tree[0] in ("add", "sub", "mul"):
        found = [own for child in tree[1:] if (own := _switches(model, child)) is not None]
        if tree[0] == "mul":
            return min(found, key=len, default=None)
        return found[0] | found[1] if len(found) == 2 else None
    return None


def _occurrences(model: Model) -> Iterator[tuple[int, set[int] | None, Tree]]:
    """Yield each use of a column, with its coefficients and the place of the sum in which they multiply it.

    They are the nearest parameters that take it out of the equation by being zero. It has none if that would take
    another parameter out too, since the test would then rest on one that has no meaning.
    """
    uses = Counter(node[1] for node in nodes(model.estimate.tree) if node[0] == "p")

    def visit(tree: Tree, place: Tree, host: Tree, coefficients: set[int] | None, owner: Tree) -> Iterator:
        if tree[0] == "x" and model.roles[tree[1]] != "offset":
            yield tree[1], None if coefficients is None else coefficients - set(model.estimate.pinned), owner
        for side, child in enumerate(() if tree[0] in LEAVES else tree[1:]):
            own, where = coefficients, owner
            multiplied = tree[0] == "mul" or (tree[0], side) in (("div", 1), ("pow", 0), ("spow", 0))
            if multiplied and (switches := _switches(model, tree[2 - side])) is not None:
                inside = Counter(node[1] for node in nodes(tree) if node[0] == "p")
                clean = all(k in switches or count < uses[k] for k, count in inside.items())
                own, where = (switches, host) if clean else (own, where)
            yield from visit(child, (*place, side), host if tree[0] == "add" else (*place, side), own, where)

    return visit(model.estimate.tree, (), (), None, ())


def _as_product(recipe: Recipe) -> _Column:
    if recipe[0] == "is":
        return _Column({recipe[1]: recipe[2]}, ())
    if recipe[0] != "*":
        return _Column({}, (repr(recipe),))
    left, right = map(_as_product, recipe[1:])
    return _Column(left.categories | right.categories, tuple(sorted(left.numbers + right.numbers)))


def _weights(model: Model, members: list[int], coefficients: dict[int, set[int]]) -> np.ndarray:
    """Return the ``(p, r)`` combinations of coefficients that a term's columns stand for, within one sum.

    Each is averaged evenly over the other factors that the term is crossed with, so no reference category matters.
    """
    encoder, axes = model.encoder, np.eye(len(model.parameters))
    own = [_as_product(encoder.recipes[column]) for column in members]
    outside = {column: _as_product(encoder.recipes[column]) for column in coefficients if column not in members}
    aliased = [_as_product(each.recipe) for each in encoder.dependences]
    wider = [each for each in (*outside.values(), *aliased) if any(each.contains(one) for one in own)]
    if all(each.categories.keys() == own[0].categories.keys() for each in wider) or any(
        len(coefficients[column]) > 1 for column in members
    ):
        return axes[:, sorted(set().union(*(coefficients[column] for column in members)))]
    own += [each for each in wider if each.categories.keys() == own[0].categories.keys()]
    in_full = {factor for each in own for factor, category in each.categories.items() if category == 0}

    def on(column: _Column) -> np.ndarray:
        """Apply each column's contrast of cell means to another column."""
        found = np.array([each.numbers == column.numbers for each in own], float)
        for factor in own[0].categories.keys() | column.categories.keys():
            if factor not in own[0].categories:
                found /= len(encoder.factors[factor].values)
            elif factor in column.categories:
                category = column.categories[factor]
                found *= [
                    (each.categories[factor] == category) - (factor not in in_full and not category) for each in own
                ]
            else:
                found *= factor in in_full
        return found

    weights = np.zeros((len(axes), len(own)))
    for column, switches in coefficients.items():
        if any((product := _as_product(encoder.recipes[column])).contains(each) for each in own):
            weights[sorted(switches)] += on(product)
    misses = [
        on(left_out)
        - sum(c * on(_as_product(encoder.recipes[k])) for k, c in zip(each.columns, each.coefficients, strict=True))
        for each, left_out in zip(encoder.dependences, aliased, strict=True)
        if left_out in wider
    ]
    # Where cells are empty, the part of the hypothesis that can be estimated is tested.
    misses = [miss for miss in misses if np.abs(miss).max() > 1e-9]
    return weights @ null_space(np.array(misses), 1e-9) if misses else weights


def _flatness(model: Model, name: str, overview: Overview) -> _Hypothesis:
    """State that a factor's marginal means are equal, or that a number's highest and lowest among the data are."""
    is_factor = bool(cases.categories(model.encoder, name))
    given = {} if is_factor else {name: np.array(overview.spots.get(name, overview.ranges[name]))}
    grid = Grid(model, [name], given, overview.means.__getitem__)
    cells = np.flatnonzero(np.isfinite(grid.link) & np.isfinite(grid.gradient).all(axis=0))
    if not is_factor and len(cells):
        cells = cells[[grid.link[cells].argmin(), grid.link[cells].argmax()]]
    return _Hypothesis(
        grid.link[cells[1:]] - grid.link[cells[:1]], grid.gradient[:, cells[1:]] - grid.gradient[:, cells[:1]]
    )


@np.errstate(all="ignore")
def _test(model: Model, uncertainty: Uncertainty, parts: list[_Hypothesis]) -> tuple[float, int, float, float]:
    """Return F, its two degrees of freedom and its p-value. The second are Fai and Cornelius's, as in lmerTest."""
    spreads = [np.linalg.norm(part.gradient.T @ uncertainty.loadings) for part in parts]
    value = np.concatenate([part.value / spread for part, spread in zip(parts, spreads, strict=True)])
    gradient = np.hstack([part.gradient / spread for part, spread in zip(parts, spreads, strict=True)])
    errors = gradient.T @ uncertainty.loadings
    se = np.linalg.norm(errors, axis=1)
    if not len(value) or not np.isfinite(errors).all() or not np.isfinite(value).all():
        return np.nan, len(value), np.nan, np.nan
    se[se == 0] = 1
    axes, sizes, _ = np.linalg.svd(errors / se[:, None], full_matrices=False)
    rank = int(np.count_nonzero(sizes > 1e-10 * sizes[0]))
    statistic = np.mean(((value / se) @ axes[:, :rank] / sizes[:rank]) ** 2)
    directions = gradient @ np.linalg.svd(errors, full_matrices=False)[0][:, :rank]
    each = measure(model, uncertainty, np.zeros(rank), directions).error.df
    if np.ptp(each) > 0:
        excess = (2 / (each - 2)).sum()
        df = 2.0 if each.min() <= 2 else 2 + 2 * rank / excess
    else:
        df = each[0]
    return statistic, rank, df, fdtrc(rank, df, statistic) if df < LARGEST_DF else chdtrc(rank, rank * statistic)
