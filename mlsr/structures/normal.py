"""A normal form under which equivalent structures coincide and redundant parameters disappear.

Two structures are equivalent when they describe the same family of functions: ``x - a`` and ``a + x``, or
``a * x / b`` and ``a * x``. A *form* is a sorted tuple of terms ``(coefficient, factors)``, and a factor is
``(atom, integer power)``. The coefficient ``ANY`` is a parameter that occurs only there, and so absorbs any
number, sign or other such parameter. An atom is a column ``("x", j, is_positive)``, a parameter that occurs
several times ``("s", k)``, or a function of forms such as ``("sum", form)`` and ``("exp", form)``.
"""

import math
from functools import lru_cache
from typing import Any

from mlsr.structures.tree import Tree

Form = tuple[Any, ...]

ANY = math.inf
FREE: Tree = ("p", -1)
ONE: Form = ((1.0, ()),)
PARAMETER: Form = ((ANY, ()),)
_CACHED = 200_000


class Undefined(Exception):
    """The structure is undefined everywhere, as ``1 / (x - x)`` is."""


@lru_cache(maxsize=_CACHED)
def _has_free(atom: Form) -> bool:
    return atom[0] not in ("x", "s") and any(
        coefficient == ANY or any(_has_free(inner) for inner, _ in factors)
        for form in atom[1:]
        for coefficient, factors in form
    )


def _all_free(form: Form) -> bool:
    return bool(form) and all(coefficient == ANY for coefficient, _ in form)


def _constant(form: Form) -> float | None:
    return 0.0 if not form else (form[0][0] if len(form) == 1 and not form[0][1] else None)


def _is_positive(factors: Form) -> bool:
    return all(atom[0] in ("exp", "sqrt", "pow") or (atom[0] == "x" and atom[2]) for atom, _ in factors)


def _atom(*parts: Any) -> Form:
    return ((1.0, ((parts, 1),)),)


def scaled(form: Form, number: float) -> Form:
    """Multiply by a number other than zero."""
    return tuple((ANY if coefficient == ANY else coefficient * number, factors) for coefficient, factors in form)


def _sum(terms: Form) -> Form:
    alike: dict[Form, float] = {}
    distinct = []
    for coefficient, factors in terms:
        if any(_has_free(atom) for atom, _ in factors):
            distinct.append((coefficient, factors))
        else:
            alike[factors] = alike.get(factors, 0.0) + coefficient
    distinct.extend((coefficient, factors) for factors, coefficient in alike.items() if coefficient)
    return tuple(sorted(distinct, key=lambda term: (term[1], term[0])))


def _as_term(form: Form) -> tuple[float, Form]:
    """View a form as one product. A sum gives up its scale, so that ``x - y`` and ``y - x`` share an atom."""
    if len(form) == 1:
        return form[0]
    if _all_free(form):
        anchor = 1 if len(form) == 2 and not form[0][1] and all(atom[0] == "x" for atom, _ in form[1][1]) else 0
        return ANY, ((("sum", (*form[:anchor], (1.0, form[anchor][1]), *form[anchor + 1 :])), 1),)
    lead = next(coefficient for coefficient, _ in form if coefficient != ANY)
    return lead, ((("sum", scaled(form, 1 / lead)), 1),)


def _merge_powers(powers: dict[Form, int], distinct: list[tuple[Form, int]]) -> None:
    """Let ``u**a`` absorb the other powers of ``u``, and ``a**u`` absorb ``b**u``; write ``1 / u**w`` as ``u**-w``."""
    distinct[:] = [
        (("pow", atom[1], scaled(atom[2], power)), 1) if atom[0] == "pow" else (atom, power) for atom, power in distinct
    ]
    for entry in [entry for entry in distinct if entry[0][0] in ("pow", "spow")]:
        atom = entry[0]
        if entry not in distinct or any(_has_free(inner) for form in atom[1:] for _, fs in form for inner, _ in fs):
            continue
        free_exponent = atom[2] == PARAMETER and all(coefficient != ANY for coefficient, _ in atom[1])
        if not (free_exponent or (atom[1] == PARAMETER and all(coefficient != ANY for coefficient, _ in atom[2]))):
            continue
        count = sum(power for other, power in distinct if other == atom)
        distinct[:] = [*(other for other in distinct if other[0] != atom), (atom, 1)]
        scale, factors = _as_term(atom[1])
        if free_exponent and scale == 1 and len(factors) == 1 and factors[0][1] == 1:
            count += powers.pop(factors[0][0], 0)
            if atom[0] == "pow":
                powers.pop(("sqrt", atom[1]), 0)
            elif count % 2 == 0:  # an even count of signs cancels
                powers[factors[0][0]] = 1
        elif free_exponent and atom[0] == "spow" and count % 2 == 0:
            distinct.append((("spow", atom[1], ()), 1))


def _product(*parts: tuple[Form, int]) -> Form:
    """Multiply forms, each raised to an integer."""
    number, free, exponent = 1.0, False, ()
    powers: dict[Form, int] = {}
    distinct: list[tuple[Form, int]] = []
    if any(not form and power < 0 for form, power in parts):
        raise Undefined
    for form, power in parts:
        if not form:
            return ()
        coefficient, factors = _as_term(form)
        free, number = free or coefficient == ANY, number * (1.0 if coefficient == ANY else coefficient**power)
        for atom, own in factors:
            if atom[0] == "exp":
                exponent += scaled(atom[1], own * power)  # type: ignore[assignment]
            elif _has_free(atom):
                distinct.append((atom, own * power))
            else:
                powers[atom] = powers.get(atom, 0) + own * power
    if distinct:
        _merge_powers(powers, distinct)
    if joined := _sum(exponent):
        distinct.append((("exp", joined), 1))
    factors = tuple(sorted([*distinct, *(entry for entry in powers.items() if entry[1])]))
    for place, (atom, power) in enumerate(factors):
        rest = (*factors[:place], *factors[place + 1 :])
        if atom[0] == "sqrt" and power % 2 == 0:
            return _product((((ANY if free else number, rest),), 1), (atom[1], power // 2))
        if atom[0] == "sum" and power == 1:
            if not free and not rest:
                return scaled(atom[1], number)
            # a * (b + x) is written a + b * x, in which both parameters are linear.
            if free and sum(coefficient != ANY for coefficient, _ in atom[1]) <= 1:
                spread = tuple((ANY, inner) for _, inner in atom[1])
                return ((1.0, tuple(sorted([*rest, (("sum", spread), 1)]))),) if rest else spread
    return ((ANY if free else number, factors),)


def _gathered(form: Form) -> Form:
    """Undo the spreading of a product's parameter over one of its sums, so that it can absorb again."""
    if len(form) == 1:
        for place, (atom, power) in enumerate(factors := form[0][1]):
            if atom[0] == "sum" and power == 1 and _all_free(atom[1]):
                return ((ANY, tuple(sorted([*factors[:place], *_as_term(atom[1])[1], *factors[place + 1 :]]))),)
    return form


def _times(left: Form, right: Form, power: int = 1) -> Form:
    return _product((_gathered(left), 1), (_gathered(right), power))


def _exp(form: Form) -> Form:
    if _constant(form) in (0.0, ANY):
        return form or ONE
    if len(form) > 1 and not form[0][1]:
        return _times(((math.exp(min(form[0][0], 700.0)) if form[0][0] != ANY else ANY, ()),), _exp(form[1:]))
    if len(form) == 1 and form[0][0] == ANY and len(form[0][1]) == 1:
        atom, power = form[0][1][0]
        if atom[0] == "log" and power == 1:
            return _power("pow", atom[1], PARAMETER)
    return _atom("exp", form)


def _log_or_root(op: str, form: Form) -> Form:
    if (number := _constant(form)) is not None and (number in (1, ANY) or number <= 0):
        if number < 0 or (number == 0 and op == "log"):
            raise Undefined
        return () if op == "log" and number == 1 else form
    coefficient, factors = form[0]
    if len(form) == 1 and coefficient == ANY and _is_positive(factors):
        inner = _log_or_root(op, ((1.0, factors),))
        return _sum(PARAMETER + inner) if op == "log" else _times(PARAMETER, inner)
    if len(form) == 1 and coefficient == 1 and len(factors) == 1:
        (atom, power) = factors[0]
        if atom[0] == "exp":
            return atom[1] if op == "log" else _exp(scaled(atom[1], 0.5))
        if atom[0] == "pow" and power == 1:
            if op == "log":
                return _times(atom[2], _log_or_root(op, atom[1]))
            return _power("pow", atom[1], scaled(atom[2], 0.5))
        if power != 1 and _is_positive(factors):
            inner = _log_or_root(op, _atom(*atom))
            return scaled(inner, power) if op == "log" else _product((inner, power))
    return _atom(op, form)


def _power(op: str, base: Form, exponent: Form) -> Form:
    if not base or base == ONE or exponent == ONE:
        return base
    number = _constant(exponent)
    if base == PARAMETER:
        if number is not None:
            return PARAMETER if number else _atom(op, base, exponent)
        if op == "pow":
            return _exp(_times(PARAMETER, exponent))
        if exponent[0] == (ANY, ()):
            return _times(PARAMETER, _power(op, base, exponent[1:]))
        factors = _as_term(_gathered(exponent))[1]
        return _atom(op, base, _product((((1.0, factors),), 1)))
    coefficient, factors = _as_term(_gathered(base))
    if op == "spow" and coefficient != ANY and coefficient > 0 and _is_positive(factors):
        op = "pow"
    if op == "pow" and number is not None and number != ANY and (2 * number).is_integer():
        whole = number.is_integer()
        return _product((_gathered(base if whole else _log_or_root("sqrt", base)), int(number * (1 if whole else 2))))
    if op == "spow" and coefficient < 0:
        return scaled(_power(op, scaled(base, -1.0), exponent), -1.0)
    if coefficient == ANY and number == ANY and (op == "spow" or _is_positive(factors)):
        return _times(PARAMETER, _power(op, _product((((1.0, factors),), 1)), exponent))
    if op == "pow" and len(factors) == 1 and coefficient == 1 and _is_positive(factors):
        atom, power = factors[0]
        if power != 1 or atom[0] == "sqrt":
            root = atom[0] == "sqrt"
            return _power(op, atom[1] if root else _atom(*atom), scaled(exponent, power / 2 if root else power))
    if coefficient == 1 and len(factors) == 1 and factors[0][1] == 1:
        atom = factors[0][0]
        if atom[0] == "exp":
            return _exp(_times(atom[1], exponent))
        if atom[0] == op:
            return _power(op, atom[1], _times(atom[2], exponent))
    if len(base) == 1 and factors and factors[0][1] < 0 and _all_free(_gathered(exponent)):
        inverse = _product((_gathered(base), -1))
        if len(inverse) > 1 or inverse[0][1][0][1] > 0:
            return _power(op, inverse, exponent)
    return _atom(op, base, exponent)


def combine(op: str, left: Form, right: Form = ()) -> Form:
    """Apply an operator to forms. Raise ``Undefined`` if the result is defined nowhere."""
    if op == "add":
        return _sum(left + right)
    if op == "sub":
        return _sum(left + scaled(right, -1.0))
    if op in ("mul", "div"):
        return _times(left, right, 1 if op == "mul" else -1)
    if op in ("pow", "spow"):
        return _power(op, left, right)
    if op == "neg":
        return scaled(left, -1.0)
    if op == "exp":
        return _exp(left)
    if op in ("log", "sqrt"):
        return _log_or_root(op, left)
    if op in ("min", "max"):
        same = left == right and (left == PARAMETER or not _has_free(("sum", left)))
        return left if same else _atom(op, *sorted((left, right)))
    return left if left == PARAMETER else _atom(op, left)


@lru_cache(maxsize=_CACHED)
def normal_form(tree: Tree) -> Form:
    """Normalise a tree whose lone parameters are ``FREE``. A column may be marked positive: ``("x", j, True)``."""
    if tree[0] == "x":
        return _atom("x", tree[1], len(tree) > 2 and tree[2])
    if tree[0] == "p":
        return PARAMETER if tree == FREE else _atom("s", tree[1])
    if tree[0] == "c":
        return ((float(tree[1]), ()),) if tree[1] else ()
    return combine(tree[0], *map(normal_form, tree[1:]))
