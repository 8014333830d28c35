"""Between normal forms and trees."""

from collections import Counter
from collections.abc import Container
from functools import lru_cache, reduce

from mlsr.structures.normal import ANY, FREE, Form, scaled
from mlsr.structures.tree import Tree, map_leaves, nodes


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
        op = "add" if coefficient > 0 else "sub"
        tree = (op, tree, term) if tree else (term if op == "add" else ("neg", term))
    return tree


def numbered(tree: Tree) -> Tree:
    """Invert ``anonymous``: number the parameters in order of appearance, and drop the columns' marks."""
    numbers: dict[int, int] = {}

    def visit(node: Tree) -> Tree:
        op = node[0]
        if op == "p":
            return ("p", numbers.setdefault(node[1] if node != FREE else -1 - len(numbers), len(numbers)))
        if op in ("x", "c"):
            return node[:2]
        return (op, visit(node[1]), visit(node[2])) if len(node) == 3 else (op, visit(node[1]))

    return visit(tree)


@lru_cache(maxsize=100_000)
def as_tree(form: Form) -> Tree:
    """Spell a form as an ordinary tree."""
    return numbered(write(form))


def anonymous(tree: Tree, positive: Container[int] = ()) -> Tree:
    """Prepare an ordinary tree for ``normal_form``: free its lone parameters, and mark its ``positive`` columns."""
    uses = Counter(node for node in nodes(tree) if node[0] == "p")
    return map_leaves(
        tree, lambda leaf: FREE if uses[leaf] == 1 else ((*leaf, leaf[1] in positive) if leaf[0] == "x" else leaf)
    )
