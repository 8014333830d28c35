"""Between the whole equation that users see, and the engine's: a short tree, with the linear terms set apart."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mlsr.fitting.border import ADDITIVE, Linear
from mlsr.formula.spec import ModelSpec
from mlsr.structures.tree import LEAVES, Tree, map_leaves, n_parameters, nodes, parameters, substitute, total

ONE: Tree = ("c", 1.0)
# Distances from zero, in ranges: too far for any column, and for some that are nearly collinear.
_FAR, _DISTANT = 1e4, 10.0
# The reciprocal condition at which lme4 leaves a column out.
_COLLINEAR = 1e-7


def _beyond(values: np.ndarray, ranges: float) -> bool:
    return bool(abs(values[0]) > ranges * np.ptp(values) > 0)


def _crowded(spec: ModelSpec) -> bool:
    """Tell whether rounding confounds the distant columns with the intercept, as it does powers of calendar years."""
    distant = [values / values[0] for values in spec.x if _beyond(values, _DISTANT) and not _beyond(values, _FAR)]
    singular = np.linalg.svd(np.column_stack([np.ones(len(spec.y)), *distant]), compute_uv=False)
    return bool(singular[-1] < _COLLINEAR * singular[0])


def near_zero(spec: ModelSpec, column: int) -> Tree:
    """Return a column, less its least value if it is so far from zero that its slope would be lost to rounding."""
    values = spec.x[column]
    far = spec.intercept and (_beyond(values, _FAR) or (_beyond(values, _DISTANT) and _crowded(spec)))
    return ("sub", ("x", column), ("c", float(values.min()))) if far else ("x", column)


def _multiples(terms: Sequence[Tree], first: int) -> list[Tree]:
    return [("p", k) if term == ONE else ("mul", ("p", k), term) for k, term in enumerate(terms, first)]


def completed(tree: Tree, linear: Sequence[Tree], offsets: Sequence[int]) -> Tree:
    """Add the linear terms, each with a new parameter, and the offset."""
    if not linear and not offsets:
        return tree
    return total([tree, *_multiples(linear, n_parameters(tree)), *(("x", column) for column in offsets)])


def linear_tree(terms: Sequence[Tree], intercept: bool = True) -> Tree:
    """Return an intercept, if wanted, plus a slope for each term."""
    return total(_multiples([ONE, *terms] if intercept else terms, 0) or [("c", 0.0)])


def with_effects(tree: Tree, effects: Sequence[tuple[int, Sequence[int]]], lognormal: Collection[int]) -> Tree:
    """Give parameters linear models in some columns, on the log scale if they are log-normal."""
    count, replacements = n_parameters(tree), {}
    for host, own in effects:
        if own:
            model = total(_multiples([("x", column) for column in own], count))
            spelt = ("mul", ("p", host), ("exp", model)) if host in lognormal else ("add", ("p", host), model)
            replacements["p", host], count = spelt, count + len(own)
    return substitute(tree, replacements)


@dataclass(frozen=True)
class Split:
    """A ``whole`` equation, as the engine's ``tree`` and linear ``terms``, each of which adds to one of the ``hosts``.

    ``places`` gives the whole's number of each parameter of the tree, and then of each term's coefficient. The tree
    takes the logarithms of the whole's ``lognormal`` parameters.
    """

    whole: Tree
    tree: Tree
    terms: tuple[Tree, ...]
    hosts: tuple[int, ...]
    places: tuple[int, ...]
    lognormal: tuple[int, ...] = ()

    def in_tree(self, chosen: Sequence[int]) -> tuple[int, ...]:
        """Give some of the whole's parameters the tree's numbers."""
        return tuple(map(self.places.index, chosen))

    def linear(self, spec: ModelSpec) -> Linear:
        """Evaluate the terms on a specification's rows."""
        values = [spec.x[term[1]] if term[0] == "x" else spec.x[term[1][1]] - term[2][1] for term in self.terms]
        return Linear.of(values, self.hosts, len(spec.y))


def summands(tree: Tree) -> list[Tree]:
    """List the terms of a sum."""
    return [*summands(tree[1]), *summands(tree[2])] if tree[0] == "add" else [tree]


def split(spec: ModelSpec, whole: Tree, varying: Collection[int], lognormal: Sequence[int] = ()) -> Split:
    """Set apart the linear terms, the indicators and the ``effects=`` whose coefficients are common to all groups."""
    uses, apart = Counter(node[1] for node in nodes(whole) if node[0] == "p"), dict[int, tuple[int, Tree]]()

    def is_linear(part: Tree, host: int) -> bool:
        match part:
            case ("mul", ("p", k), ("x", column) | ("sub", ("x", column), ("c", _))) if k not in varying:
                role = spec.roles[column]
                if host != ADDITIVE:
                    return role == "effect"
                return uses[k] == 1 and (role == "linear" or (role != "effect" and spec.is_indicator(column)))
        return False

    def strip(part: Tree) -> Tree:
        match part:
            case ("add", ("p", host), model) | ("mul", ("p", host), ("exp", model)):
                if all(is_linear(term, host) for term in summands(model)):
                    apart.update({term[1][1]: (host, term[2]) for term in summands(model)})
                    return part[1]
        return part if part[0] in LEAVES else (part[0], *map(strip, part[1:]))

    parts = summands(strip(whole) if spec.effects else whole)
    apart.update({part[1][1]: (ADDITIVE, part[2]) for part in parts if is_linear(part, ADDITIVE)})
    rest = total([part for part in parts if not is_linear(part, ADDITIVE)] or [("c", 0.0)]) if apart else whole
    kept = sorted(parameters(rest))
    numbers: Mapping[int, int] = {ADDITIVE: ADDITIVE} | {k: place for place, k in enumerate(kept)}

    def working(leaf: Tree) -> Tree:
        own = ("p", numbers[leaf[1]]) if leaf[0] == "p" else leaf
        return ("exp", own) if leaf[0] == "p" and leaf[1] in lognormal else own

    terms, hosts = tuple(term for _, term in apart.values()), tuple(numbers[host] for host, _ in apart.values())
    return Split(whole, map_leaves(rest, working), terms, hosts, (*kept, *apart), tuple(lognormal))
