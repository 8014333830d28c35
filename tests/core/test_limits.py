"""Curves that are finite at zero have their value and slopes there, however they are spelt."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlsr
from mlsr.formula import build_spec
from mlsr.structures.program import evaluate

DOSES = np.tile([0.0, 0, 1, 3, 10, 30, 100, 300, 1000], 3)
FALLING = [
    "1/(1 + (x/e)**h)",
    "1/(1 + exp(h*(log(x) - log(e))))",
    "1/(1 + exp(h*log(x/e)))",
    "1/(1 + exp(h*log(x))/e**h)",
    "1/(1 + 10**(h*(log10(x) - log10(e))))",
    "e**h/(e**h + x**h)",
    "(e/x)**h/(1 + (e/x)**h)",
    "x**-h/(e**-h + x**-h)",
    "exp(h*(log(e) - log(x)))/(1 + exp(h*(log(e) - log(x))))",
    "(1 - tanh(h*log(x/e)/2))/2",
]


def at_zero(equation, **values):
    table = pd.DataFrame({"x": [0.0, 1, 2], "z": [0.0, 2, 1], "y": [1.0, 2, 4]})
    spec = build_spec(f"y ~ {equation}", table, kind="nlme")
    tree, names = spec.structures[0]
    value, slopes = evaluate(tree, spec.x, np.array([[values[name] for name in names]]), np.zeros(3, int), True)
    return [value[0], *slopes[:, 0]]


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ("a*x**-b/(1 + x**-b)", [2, 1, 0]),
        ("a + x*log(b*x)", [2, 1, 0]),
        ("(1 - exp(-a*x))/(b*x)", [2 / 3, 1 / 3, -2 / 9]),
        ("sin(a*x)/sin(b*x)", [2 / 3, 1 / 3, -2 / 9]),
        ("a + exp(-(log(x) - b)**2)/x", [2, 1, 0]),
        ("a/(1 + exp(b*log(x) + b*z*log(x)))", [2, 1, 0]),
    ],
)
def test_an_indeterminate_form_takes_its_limit(equation, expected):
    assert_allclose(at_zero(equation, a=2.0, b=3.0), expected, atol=1e-6)


@pytest.mark.parametrize(
    "equation", ["a*x/(b*x)**2", "a*x*log(b*x)/x", "a*x/(b*z)", "a*z/(b*x)", "log(a*x)**2 + log(b*x)", "sqrt(a - b)/x"]
)
def test_no_value_is_invented_where_there_is_no_limit(equation):
    assert not np.isfinite(at_zero(equation, a=2.0, b=3.0)[0])


@pytest.mark.parametrize("unit", [1, 1e-9])
@pytest.mark.parametrize("curve", FALLING)
def test_every_spelling_fits_the_controls(curve, unit):
    y = 100 / (1 + (DOSES / 25) ** 1.3) + np.random.default_rng(0).normal(0, 2, len(DOSES))
    table = {"x": DOSES * unit, "y": y}
    fit, plain = (mlsr.nlme(f"y ~ top*({each})", table) for each in (curve, FALLING[0]))
    assert fit.converged
    assert_allclose(fit.params[plain.params.index], plain.params, rtol=1e-5)
    assert_allclose(fit.bse[plain.params.index], plain.bse, rtol=1e-4)
    assert fit.predict({"x": [0.0]}).iloc[0] == pytest.approx(fit.params["top"])
