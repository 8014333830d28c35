"""What each parameter does in a tree, as far as its spelling shows: it scales, shifts, locates or is a logarithm."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

from mlsr.structures.program import linear_parameters
from mlsr.structures.tree import LEAVES, Tree, columns, map_leaves, nodes, parameters

_SUMS = ("add", "sub")
_LARGEST_PART = 4


@dataclass(frozen=True)
class Roles:
    """A tree's parameters by what they do.

    Attributes
    ----------
    linear, nonlinear
        Those that can be solved for, and the rest.
    logarithms
        Nonlinear ones that appear only as summands of an exponential's argument.
    scales, shifts
        The other nonlinear ones: those that somewhere multiply, divide or raise; and those that are only added.
    locations
        ``(parameter, column, sign)`` for each ``x - m`` or ``x + m``, which is zero at ``m = sign * x``.
    effects
        Nonlinear ones that appear only as ``k`` in ``a + k * z``, where a covariate modifies another parameter.
    parts
        Small sets of nonlinear parameters that make up one subtree, such as a peak's place and width.
    twins
        Pairs of disjoint lists of parameters that play the same part in two subtrees of the same shape.
    exponents
        Pairs of exponents, of which one at least holds several parameters, as ``-Cl / V * t`` and ``-ka * t``.
    angles, differences
        The arguments of sines and cosines that hold both data and parameters; the differences that hold no data.
    has_corners
        Whether a parameter moves a corner of ``min``, ``max`` or ``abs``.
    """

    linear: list[int]
    nonlinear: list[int]
    logarithms: list[int]
    scales: list[int]
    shifts: list[int]
    locations: list[tuple[int, int, int]]
    effects: list[int]
    parts: list[list[int]]
    twins: list[tuple[list[int], list[int]]]
    exponents: list[tuple[Tree, Tree]]
    angles: list[Tree]
    differences: list[Tree]
    has_corners: bool


def _settings(tree: Tree) -> dict[int, set[str]]:
    """Map each parameter to the ways in which it is used."""
    found = defaultdict(set)
    waiting = [(tree, "shift")]
    while waiting:
        node, setting = waiting.pop()
        if node[0] == "p":
            found[node[1]].add(setting)
        elif node[0] in _SUMS:
            waiting += [(child, "logarithm" if setting == "logarithm" else "shift") for child in node[1:]]
        elif node[0] not in LEAVES:
            inner = {"exp": "logarithm", "min": "shift", "max": "shift"}.get(node[0], "scale")
            waiting += [(child, inner) for child in node[1:]]
    return found


def _location(node: Tree) -> tuple[int, int, int] | None:
    match node:
        case ("add" | "sub" as op, ("x", column), ("p", k)) | ("add" | "sub" as op, ("p", k), ("x", column)):
            return k, column, -1 if op == "add" else 1
    return None


def _slope(node: Tree) -> int | None:
    match node:
        case ("mul", ("p", k), ("x", _)) | ("mul", ("x", _), ("p", k)):
            return int(k)
    return None


def without_effects(tree: Tree, effects: list[int]) -> Tree:
    """Drop the summands ``k * z`` of some parameters."""
    if tree[0] in LEAVES:
        return tree
    if tree[0] in _SUMS and _slope(tree[2]) in effects:
        return without_effects(tree[1], effects)
    return (tree[0], *(without_effects(child, effects) for child in tree[1:]))


def _is_on_a_parameter(node: Tree) -> bool:
    while node[0] in _SUMS:
        node = node[1]
    return bool(node[0] == "p")


def _effects(tree: Tree, nonlinear: list[int]) -> list[int]:
    terms = {node[2] for node in nodes(tree) if node[0] in _SUMS and _is_on_a_parameter(node)}
    slopes = {k: term for term in terms if (k := _slope(term)) is not None}
    rest = without_effects(tree, list(slopes))
    own, read = set(parameters(rest)), columns(rest)
    return sorted(
        k for k, term in slopes.items() if read and k in nonlinear and k not in own and not columns(term) & read
    )


def _twins(subtrees: list[Tree], nonlinear: list[int]) -> list[tuple[list[int], list[int]]]:
    alike = defaultdict(list)
    for node in subtrees:
        if 1 < len(own := [k for k in parameters(node) if k in nonlinear]) <= _LARGEST_PART:
            alike[map_leaves(node, lambda leaf: leaf[:1] if leaf[0] == "p" else leaf), len(own)].append(tuple(own))
    pairs = {pair for lists in alike.values() for pair in combinations(lists, 2) if not set(pair[0]) & set(pair[1])}
    return [(list(first), list(second)) for first, second in sorted(pairs)]


def _exponents(subtrees: list[Tree]) -> list[tuple[Tree, Tree]]:
    found = [node[1] for node in subtrees if node[0] == "exp" and node[1][0] not in _SUMS and columns(node)]
    own = {exponent: set(parameters(exponent)) for exponent in found if parameters(exponent)}
    shapes = {exponent: map_leaves(exponent, lambda leaf: leaf[:1]) for exponent in own}
    return [
        (first, second)
        for first, second in combinations(own, 2)
        if columns(first) & columns(second) and len(own[first] | own[second]) > 2 and shapes[first] != shapes[second]
    ]


@lru_cache(maxsize=64)
def roles_in(tree: Tree) -> Roles:
    """Read the parameters' roles off a tree."""
    linear, settings = linear_parameters(tree), _settings(tree)
    nonlinear = sorted(settings.keys() - linear)
    subtrees = list(dict.fromkeys(node for node in nodes(tree) if node[0] not in LEAVES)) if nonlinear else []
    logarithms = [k for k in nonlinear if settings[k] == {"logarithm"}]
    scales = [k for k in nonlinear if "scale" in settings[k]]
    parts = {tuple(sorted(set(parameters(node)) - linear)) for node in subtrees} | {(k,) for k in nonlinear}
    angles = [node[1] for node in subtrees if node[0] in ("sin", "cos") and columns(node) and parameters(node)]
    return Roles(
        linear=sorted(linear),
        nonlinear=nonlinear,
        logarithms=logarithms,
        scales=scales,
        shifts=[k for k in nonlinear if k not in logarithms and k not in scales],
        locations=[found for node in subtrees if (found := _location(node)) and found[0] not in linear],
        effects=_effects(tree, nonlinear) if nonlinear else [],
        parts=[list(part) for part in sorted(parts) if 0 < len(part) <= _LARGEST_PART],
        twins=_twins(subtrees, nonlinear),
        exponents=_exponents(subtrees),
        angles=list(dict.fromkeys(angles)),
        differences=[node for node in subtrees if node[0] == "sub" and not columns(node)],
        has_corners=any(node[0] in ("min", "max", "abs") and parameters(node) for node in subtrees),
    )
