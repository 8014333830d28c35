import numpy as np
import pytest
import sympy

from mlsr.structures.program import evaluate
from mlsr.structures.symbolic import to_sympy, with_plain_powers

POWER = ("spow", ("x", 0), ("p", 0))


@pytest.mark.parametrize(
    ("bases", "exponent", "operator"),
    [([1, 2], -1.5, "pow"), ([0, 2], 1.5, "pow"), ([0, 2], 0.0, "spow"), ([-1, 2], 3.0, "spow")],
)
def test_a_power_is_plain_only_where_the_base_allows(bases, exponent, operator):
    def values_of(part):
        return evaluate(part, np.array([bases], float), np.array([[exponent]]), np.zeros(2, int))

    assert with_plain_powers(("exp", POWER), values_of) == ("exp", (operator, *POWER[1:]))


def test_sympy_gets_integers_and_real_signed_powers():
    x = [sympy.Symbol("E")]
    assert str(to_sympy(("div", ("pow", ("x", 0), ("c", 2.0)), ("c", 0.25)), x, [])) == "4.0*E**2"
    assert str(to_sympy(("spow", ("exp", ("x", 0)), ("p", 0)), x, ["beta"])) == "Abs(exp(E))**beta*sign(exp(E))"
    assert to_sympy(POWER, x, ["N"]).subs({x[0]: -4, sympy.Symbol("N"): 0.5}) == pytest.approx(-2)
