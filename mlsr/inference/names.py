"""Names for an equation's parameters: readable, distinct, and never those of a column."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, islice, permutations

import numpy as np

from mlsr.fitting.estimate import Estimate
from mlsr.formula.spec import ModelSpec
from mlsr.inference.factors import factor_terms
from mlsr.structures.program import evaluate
from mlsr.structures.tree import LETTERS, Tree, nodes, parameters

PROBES = 12
MAX_ORDERS = 5040


def name_parameters(spec: ModelSpec, estimate: Estimate, kind: str, reserved: Iterable[str]) -> tuple[str, ...]:
    """Name each parameter.

    The user's own names come first. A linear term's coefficient is ``b_<term>``, the effect of a predictor on
    parameter ``a`` is ``a_<predictor>``, a random intercept beside the equation is ``Intercept``, and the rest are
    letters in order of appearance.

    Parameters
    ----------
    kind
        The call that made the fit: ``msr``, ``nlme`` or ``rism``.
    reserved
        Names to stay clear of.
    """
    tree = estimate.tree
    products = dict(filter(None, map(_coefficient, nodes(tree))))
    slopes = {
        parameter: column
        for parameter, column in products.items()
        if kind == "rism" or spec.roles[column] in ("linear", "random") or parameter in estimate.pinned
    }
    effects = _group_effects(spec, estimate) if kind == "msr" else _stated_effects(spec, products)
    for term in factor_terms(tree, spec.encoder) if kind == "msr" else ():
        for parameter, column in term.coefficients:
            if parameter not in slopes and parameter not in effects:
                effects[parameter] = -1 if term.host is None else term.host, column
    own = [k for k in range(len(estimate.fixed)) if k not in slopes and k not in estimate.pinned]
    names = _users_names(spec, estimate, kind, own)
    taken = {*reserved, *names.values()}

    def give(parameter: int, wanted: str) -> None:
        if parameter not in names:
            names[parameter] = next(name for name in _numbered(wanted) if name not in taken)
            taken.add(names[parameter])

    for parameter in range(len(estimate.fixed)) if kind == "rism" else estimate.pinned:
        if parameter not in slopes:
            give(parameter, "Intercept")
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
        case ("mul", ("p", parameter), ("x", column) | ("sub", ("x", column), ("c", _))):
            return parameter, column
    return None


def _stated_effects(spec: ModelSpec, products: dict[int, int]) -> dict[int, tuple[int, int]]:
    """Map each coefficient that ``effects=`` added to the parameter that it acts on, and to its column.

    The coefficients follow the user's parameters, in the order of ``spec.effects``.
    """
    coefficients = defaultdict(list)
    for parameter in sorted(products, reverse=True):
        if spec.effects and parameter >= len(spec.structures[0][1]):
            coefficients[products[parameter]].append(parameter)
    return {
        coefficients[column].pop(): (host, column)
        for host, columns in spec.effects
        for column in columns
        if coefficients[column]
    }


def _group_effects(spec: ModelSpec, estimate: Estimate) -> dict[int, tuple[int, int]]:
    """Map each ``k`` of ``a + k*z + ...``, where ``z`` is constant within groups, to ``a`` and ``z``."""
    effects: dict[int, tuple[int, int]] = {}
    if not spec.levels or estimate.pooling == "none":
        return effects
    counts = Counter(nodes(estimate.tree))
    for node in nodes(estimate.tree):
        if node[0] == "add" and (found := _coefficient(node[2])):
            host = node[1]
            while host[0] == "add":
                host = host[1]
            parameter, column = found
            everywhere = host[0] == "p" and counts[host] == counts["p", parameter]
            if everywhere and parameter not in estimate.varying and _is_group_level(spec, column):
                effects[parameter] = host[1], column
    return effects


def _is_group_level(spec: ModelSpec, column: int) -> bool:
    if spec.roles[column] != "search":
        return spec.roles[column] == "group"
    level = spec.levels[-1]
    of_group = np.empty(len(level.labels))
    of_group[level.codes] = spec.x[column]
    return np.array_equal(of_group[level.codes], spec.x[column])


def _users_names(spec: ModelSpec, estimate: Estimate, kind: str, own: list[int]) -> dict[int, str]:
    """Return the names that the user gave, if the tree is a structure that they wrote, however it is spelt.

    The search can reorder terms and parameters, so the two are compared by value under each order of parameters.
    """
    if kind == "nlme":
        return dict(enumerate(spec.structures[0][1]))
    offered = [(tree, names) for tree, names in spec.structures if kind == "msr" and 0 < len(names) == len(own)]
    if not offered:
        return {}
    x = spec.x[:, np.linspace(0, len(spec.y) - 1, PROBES).astype(int)]
    theta = estimate.natural(estimate.fixed)
    parts = [node for node in nodes(estimate.tree) if set(parameters(node)) == set(own)]
    found = np.array([evaluate(part, x, theta[None], np.zeros(PROBES, int)) for part in parts])
    orders = np.array(list(islice(permutations(own), MAX_ORDERS)))
    for tree, names in offered:
        written = evaluate(tree, np.tile(x, len(orders)), theta[orders], np.arange(len(orders)).repeat(PROBES))
        equal = np.isclose(written.reshape(-1, 1, PROBES), found.reshape(-1, PROBES), rtol=1e-9, atol=0)
        same = np.any(np.all(equal, axis=2), axis=1)
        if same.any():
            return dict(zip(orders[same.argmax()].tolist(), names, strict=True))
    return {}


def _word(term: str) -> str:
    """Make a term, such as ``sex[T.M]`` or ``log(x)``, fit to end an identifier."""
    plain = unicodedata.normalize("NFKC", term.replace("[T.", "["))
    spaced = "".join(character if f"_{character}".isidentifier() else " " for character in plain)
    return re.sub(" +", "_", spaced.strip()) or "term"


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{suffix}" for suffix in count(2))
