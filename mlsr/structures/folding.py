"""Trees rid of needless signs, zeros and ones, with their parameters' numbers and meanings kept."""

from mlsr.structures.operators import OPERATORS
from mlsr.structures.tree import LEAVES, Tree

ZERO: Tree = ("c", 0.0)
ONE: Tree = ("c", 1.0)


def _unsigned(tree: Tree) -> tuple[bool, Tree]:
    if tree[0] == "c" and tree[1] < 0:
        return True, ("c", -tree[1])
    return (True, tree[1]) if tree[0] == "neg" else (False, tree)


def _negated(tree: Tree) -> Tree:
    """Negate a tree: by turning a difference that is a factor of it, if it has one."""
    match tree:
        case ("neg", inner):
            return inner
        case ("c", value):
            return ("c", 0.0 - value)
        case ("sub", left, right):
            return ("sub", right, left)
        case ("mul" | "div" as op, left, right):
            if (turned := _negated(right))[0] not in ("neg", "c"):
                return (op, left, turned)
            if (turned := _negated(left))[0] not in ("neg", "c"):
                return (op, turned, right)
    return ("neg", tree)


def _sum(left: Tree, right: Tree) -> Tree:
    if ZERO in (left, right):
        return right if left == ZERO else left
    (left_negative, first), (right_negative, second) = _unsigned(left), _unsigned(right)
    if left_negative == right_negative:
        return ("neg", ("add", first, second)) if left_negative else ("add", first, second)
    return ("sub", second, first) if left_negative else ("sub", first, second)


def _product(op: str, left: Tree, right: Tree) -> Tree:
    (left_negative, first), (right_negative, second) = _unsigned(left), _unsigned(right)
    if first == ZERO or (op == "mul" and second == ZERO):
        return ZERO
    if second == ONE or (op == "mul" and first == ONE):
        plain = first if second == ONE else second
    elif second[0] == "div" and second[1] == ONE:
        plain = _product("div" if op == "mul" else "mul", first, second[2])
    elif op == "mul" and first[0] == "div":
        plain = ("div", _product("mul", first[1], second), first[2])
    elif op == "div" and first[0] == "div":
        plain = ("div", first[1], ("mul", first[2], second))
    else:
        plain = (op, first, second)
    return _negated(plain) if left_negative != right_negative else plain


def _power(op: str, base: Tree, exponent: Tree) -> Tree:
    if op == "spow" or exponent[0] != "c":
        return base if exponent == ONE else (op, base, exponent)
    if exponent[1] < 0:
        return ("div", ONE, _power(op, base, ("c", -exponent[1])))
    if exponent[1] == 2 and base[0] == "sqrt":
        return base[1]
    return {0.0: ONE, 1.0: base, 0.5: ("sqrt", base)}.get(exponent[1], (op, base, exponent))


def fold(tree: Tree) -> Tree:
    """Simplify a tree without changing its value at any parameters."""
    if tree[0] in LEAVES:
        return tree
    op, children = tree[0], [fold(child) for child in tree[1:]]
    if all(child[0] == "c" for child in children):
        return ("c", float(OPERATORS[op].function(*(child[1] for child in children))))
    if op == "neg":
        return _negated(children[0])
    if op in ("add", "sub"):
        negative, second = _unsigned(children[1])
        return _sum(children[0], ("neg", second) if negative == (op == "add") and second != ZERO else second)
    if op in ("mul", "div"):
        return _product(op, *children)
    return _power(op, *children) if op in ("pow", "spow") else (op, *children)
