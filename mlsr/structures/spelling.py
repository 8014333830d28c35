"""Between normal forms and trees, and the length of a tree's description."""

import math
from collections import Counter
from collections.abc import Container
from functools import lru_cache, reduce
from itertools import count

from mlsr.structures.normal import ANY, FREE, Form, scaled
from mlsr.structures.tree import Tree, map_leaves, nodes, renumber

# In units of deviance. A parameter pays for its precision elsewhere.
_COSTS = {"x": 2.0, "p": 1.0, "c": 1.5, "neg": 0.5, "add": 1.5, "sub": 1.5, "mul": 1.0, "div": 1.5}
_FUNCTION_COST = 2.5
_LINEAR_TERM_COST = 1.0


def _write_factor(atom: Form, power: int) -> Tree:
    if atom[0] == "x":
        tree = atom
    elif atom[0] == "s":
        tree = ("p", atom[1])
    elif atom[0] == "sum":
        tree = write(atom[1])
    else:
        tree = (atom[0], *map(write, atom[1:]))
    return tree if power == 1 else ("pow", tree, ("c", float(power)))


def _write_term(coefficient: float, factors: Form) -> Tree:
    above = [_write_factor(atom, power) for atom, power in factors if power > 0]
    below = [_write_factor(atom, -power) for atom, power in factors if power < 0]
    above.sort(key=lambda tree: tree[0] != "x")
    if coefficient != 1 or not above:
        above.insert(0, FREE if coefficient == ANY else ("c", coefficient))
    product = reduce(lambda left, right: ("mul", left, right), above)
    return ("div", product, reduce(lambda left, right: ("mul", left, right), below)) if below else product


def _without_sign(coefficient: float, factors: Form) -> tuple[float, Form]:
    """Write ``-(x - y) * z`` as ``(y - x) * z``."""
    if coefficient < 0:
        for place, (atom, power) in enumerate(factors):
            odd = power % 2 and atom[0] in ("sum", "spow") and len(atom[1]) > 1
            if odd and any(inner < 0 or inner == ANY for inner, _ in atom[1]):
                flipped = ((atom[0], scaled(atom[1], -1.0), *atom[2:]), power)
                return -coefficient, (*factors[:place], flipped, *factors[place + 1 :])
    return coefficient, factors


@lru_cache(maxsize=100_000)
def write(form: Form) -> Tree:
    """Spell a form as a tree, with ``FREE`` for its lone parameters and its columns' marks kept."""
    if not form:
        return ("c", 0.0)
    terms = sorted((_without_sign(*term) for term in form), key=lambda term: term[0] < 0)
    tree: Tree = ()
    for coefficient, factors in terms:
        term = _write_term(abs(coefficient), factors)
        if tree:
            tree = ("add" if coefficient > 0 else "sub", tree, term)
        else:
            tree = term if coefficient > 0 else ("neg", term)
    return tree


@lru_cache(maxsize=100_000)
def as_tree(form: Form) -> Tree:
    """Spell a form as an ordinary tree, with numbered parameters."""
    fresh = count(-1, -1)
    return renumber(map_leaves(write(form), lambda leaf: ("p", next(fresh)) if leaf == FREE else leaf[:2]))[0]


def anonymous(tree: Tree, positive: Container[int] = ()) -> Tree:
    """Prepare an ordinary tree for ``normal_form``: free its lone parameters, and mark its ``positive`` columns."""
    uses = Counter(node for node in nodes(tree) if node[0] == "p")
    return map_leaves(
        tree, lambda leaf: FREE if uses[leaf] == 1 else ((*leaf, leaf[1] in positive) if leaf[0] == "x" else leaf)
    )


def linear_terms(tree: Tree) -> int | None:
    """Count the terms of a tree like ``a + b * x - z``; return None for any other."""
    if tree[0] in ("add", "sub"):
        left, right = linear_terms(tree[1]), linear_terms(tree[2])
        return None if left is None or right is None else left + right
    return 1 if tree[0] in ("p", "x") or (tree[0] == "mul" and (tree[1][0], tree[2][0]) == ("p", "x")) else None


@lru_cache(maxsize=100_000)
def description_length(tree: Tree, n_columns: int) -> float:
    """Return the deviance that a structure must gain to pay for its symbols.

    A linear model pays only for naming its terms, which is what lets it win near-ties.
    """
    naming = math.log(max(n_columns, 1))
    if (terms := linear_terms(tree)) is not None:
        return sum(naming if node[0] == "x" else _LINEAR_TERM_COST * (node[0] == "p") for node in nodes(tree)) + terms
    return sum(_COSTS.get(node[0], _FUNCTION_COST) + naming * (node[0] == "x") for node in nodes(tree))
