"""Names for an equation's parameters: readable, distinct, and never those of a column."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np

from mlsr.fitting.estimate import Estimate
from mlsr.formula.spec import ModelSpec
from mlsr.structures.tree import Tree, nodes, parameters, renumber

# No e, i, l or o, which read as constants or digits, and no x, y or z, which read as variables.
LETTERS = "abcdfghkmnpqrstuvw"


def name_parameters(spec: ModelSpec, estimate: Estimate, kind: str, reserved: Iterable[str]) -> tuple[str, ...]:
    """Name each parameter.

    The user's own names come first. A linear term's coefficient is ``b_<term>``, the effect of a group-level
    predictor on parameter ``a`` is ``a_<predictor>``, and the rest are letters in order of appearance.

    Parameters
    ----------
    kind
        The call that made the fit: ``msr``, ``nlme`` or ``rism``.
    reserved
        Names to stay clear of.
    """
    tree = estimate.tree
    slopes = {
        parameter: column
        for parameter, column in filter(None, map(_coefficient, nodes(tree)))
        if kind == "rism" or spec.roles[column] == "linear"
    }
    effects = {} if kind != "msr" else _group_effects(spec, estimate)
    names = _users_names(spec, tree, kind, len(estimate.fixed) - len(slopes))
    taken = {*reserved, *names.values()}

    def give(parameter: int, wanted: str) -> None:
        if parameter not in names:
            names[parameter] = next(name for name in _numbered(wanted) if name not in taken)
            taken.add(names[parameter])

    if kind == "rism":
        give(0, "Intercept")
    for parameter in parameters(tree):
        if parameter not in slopes and parameter not in effects:
            give(parameter, next((letter for letter in LETTERS if letter not in taken), "p"))
    for parameter, column in slopes.items():
        give(parameter, f"b_{_word(spec.names[column])}")
    for parameter, (host, column) in effects.items():
        give(parameter, f"{names.get(host, 'b')}_{_word(spec.names[column])}")
    return tuple(names[parameter] for parameter in range(len(estimate.fixed)))


def _coefficient(node: Tree) -> tuple[int, int] | None:
    """Return the parameter and the column, if the node is their product."""
    match node:
        case ("mul", ("p", parameter), ("x", column)):
            return parameter, column
    return None


def _group_effects(spec: ModelSpec, estimate: Estimate) -> dict[int, tuple[int, int]]:
    """Map each ``k`` of ``a + k*z + ...``, where ``z`` is constant within groups, to ``a`` and ``z``."""
    effects: dict[int, tuple[int, int]] = {}
    if not spec.levels or estimate.pooling == "none":
        return effects
    for node in nodes(estimate.tree):
        if node[0] == "add" and (found := _coefficient(node[2])):
            host = node[1]
            while host[0] == "add":
                host = host[1]
            parameter, column = found
            if host[0] == "p" and not estimate.varying[parameter] and _is_group_level(spec, column):
                effects[parameter] = host[1], column
    return effects


def _is_group_level(spec: ModelSpec, column: int) -> bool:
    if spec.roles[column] != "search":
        return spec.roles[column] == "group"
    level = spec.levels[-1]
    of_group = np.empty(len(level.labels))
    of_group[level.codes] = spec.x[column]
    return np.array_equal(of_group[level.codes], spec.x[column])


def _users_names(spec: ModelSpec, tree: Tree, kind: str, n_own: int) -> dict[int, str]:
    """Return the names that the user gave, if the tree is a structure that they wrote."""
    if kind == "nlme":
        return dict(enumerate(spec.structures[0][1]))
    for written, names in spec.structures if kind == "msr" else ():
        shape, users_order = renumber(written)
        for own_shape, order in map(renumber, nodes(tree)):
            if own_shape == shape and len(order) == n_own:
                return {parameter: names[theirs] for parameter, theirs in zip(order, users_order, strict=True)}
    return {}


def _word(term: str) -> str:
    """Make a term, such as ``sex[T.M]`` or ``log(x)``, fit to end an identifier."""
    plain = unicodedata.normalize("NFKC", term.replace("[T.", "["))
    spaced = "".join(character if f"_{character}".isidentifier() else " " for character in plain)
    return re.sub(" +", "_", spaced.strip()) or "term"


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{suffix}" for suffix in count(2))
