import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose

import mlsr
from mlsr.datasets import load

LOGISTIC = "circumference ~ A/(1 + exp((m - age)/s)) | Tree"


@pytest.fixture(scope="module")
def saturating():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0.1, 8, 144), "g": np.arange(144) % 12, "sex": rng.choice(["F", "M"], 144)})
    curve = rng.normal(10, 1.5, 12)[table.g] * table.x / (rng.normal(2, 0.3, 12)[table.g] + table.x)
    return table.assign(y=curve + 0.7 * (table.sex == "M") + rng.normal(0, 0.05, 144))


def test_importing_is_light_and_a_summary_needs_no_sympy():
    script = """
import sys, mlsr
assert not {"numba", "pandas"} & set(sys.modules)
print(mlsr.rism("Reaction ~ Days | Subject", mlsr.datasets.load("sleepstudy")).summary())
assert not {"sympy", "statsmodels", "matplotlib"} & set(sys.modules)
"""
    assert (
        "-875.97" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


def test_every_public_name_resolves():
    assert all(getattr(mlsr, name) is not None for name in mlsr.__all__)
    assert not hasattr(mlsr, "lmer")


def test_an_offered_structure_keeps_its_names(saturating):
    fit = mlsr.msr("y ~ sex + sr(x) | g", saturating, structures=["x*Vmax/(x + K)"], effort=0.3)
    assert set(fit.parameters) == {"Vmax", "K", "b_sex_M"}
    assert_allclose(fit.fixef()[["Vmax", "K", "b_sex_M"]], [10, 2, 0.7], rtol=0.1)


def test_parameters_avoid_every_column(saturating):
    table = saturating.rename(columns={"x": "a", "g": "b"}).assign(c=1, b_sex_M=2)
    fit = mlsr.msr("y ~ sex + sr(a) | b", table, effort=0.3)
    assert not set(fit.parameters) & set(table.columns)
    assert {symbol.name for symbol in fit.expression.free_symbols} == {"a", "sex[T.M]", *fit.parameters}


def test_select_gives_a_full_fit_of_a_runner_up(saturating):
    fit = mlsr.msr("y ~ sex + sr(x) | g", saturating, effort=0.3)
    other = fit.select(1)
    assert fit.candidates.score.is_monotonic_increasing
    assert other.equation == fit.candidates.equation[1] != fit.equation
    assert other.llf >= fit.candidates.llf[1] - 0.05
    assert other.select(0).llf == pytest.approx(fit.llf, abs=1e-3)
    with pytest.raises(mlsr.MlsrError, match="no candidate 99"):
        fit.select(99)


def test_auto_ends_on_a_named_level(saturating):
    table = saturating.drop(columns="sex").assign(decoy=np.random.default_rng(1).integers(6, size=144))
    assert mlsr.msr("y ~ sr(x) | auto()", table, effort=0.3).formula == "y ~ sr(x) | g"


def test_sr_list_finds_each_groups_own_equation():
    x = np.linspace(0.5, 3, 12)
    table = pd.DataFrame({"x": [*x, *x, 1.0], "y": [*(2.7 * x), *(3 / x), 5.0], "g": ["p"] * 12 + ["q"] * 12 + ["r"]})
    with pytest.warns(mlsr.MlsrWarning, match="1 of 3 groups could not be fitted"):
        fits = mlsr.sr_list("y ~ sr(x) | g", table)
    assert list(fits) == ["p", "q"]
    assert list(fits.expressions) == [sympy.sympify("a*x"), sympy.sympify("a/x")]
    assert_allclose(fits.coef().a, [2.7, 3])
    assert_allclose(fits.resid[:24], 0, atol=1e-9)
    with pytest.warns(mlsr.MlsrWarning, match="'r' could not be fitted"):
        found = fits.predict(pd.DataFrame({"g": ["q", "p", "r", "p"], "x": [6, 6, 6, None]}, index=[7, 7, 1, 0]))
    assert_allclose(found, [0.5, 16.2, np.nan, np.nan])
    assert list(found.index) == [7, 7, 1, 0]
    assert "only one value" in str(fits.summary())
    assert "a/x" in str(fits["q"].summary())
    with pytest.raises(mlsr.MlsrError, match="no group 's'"):
        fits.predict({"g": "s", "x": 1})


def test_nlme_options():
    table = load("Orange")
    one = mlsr.nlme(LOGISTIC, table, varying=["A"], start={"m": 700})
    assert one.llf == pytest.approx(-131.58, abs=0.05)
    assert list(one.ranef().columns) == ["A"]
    assert list(one.coef().nunique()) == [5, 1, 1]
    apart = mlsr.nlme(LOGISTIC, table, varying=["A", "m"], correlated=False)
    assert apart.varcorr().var2.isna().all()
    assert mlsr.nlme(LOGISTIC, table, varying=[]).coef().nunique().max() == 1
    assert mlsr.nlme(LOGISTIC, table, varying="A", variance="power").llf >= one.llf - 1e-3


def test_rism_reaches_statsmodels():
    fit = mlsr.rism("Reaction ~ Days | Subject", load("sleepstudy"))
    assert fit.statsmodels.llf == pytest.approx(fit.llf, abs=1e-3)
    assert fit.rism is fit


@pytest.mark.parametrize(
    ("call", "formula", "options", "message"),
    [
        ("msr", "y ~ sr(x) | g", {"method": "paper", "family": "poisson"}, "Gaussian only"),
        ("msr", "I(x > 2) ~ sr(y) | g", {"variance": "power", "family": "binomial"}, "for Gaussian or Student"),
        ("msr", "y ~ sr(x) | g", {"max_params": 2}, "Did you mean 'max_parameters'"),
        ("msr", "y ~ sr(x) | g", {"n_job": 2}, "Did you mean 'n_jobs'"),
        ("msr", "y ~ sr(x)", {"variance": "group"}, "need"),
        ("msr", None, {}, "formula comes first"),
        ("sr_list", "y ~ sr(x)", {}, "needs groups"),
        ("nlme", "y ~ Vmax*x/(K + x) | g", {"varying": ["vmax"]}, "Did you mean 'Vmax'"),
        ("nlme", "y ~ Vmax*x/(K + x) | g", {"start": {"x": 1}}, "not a parameter"),
        ("nlme", "y ~ Vmax*x/(K + x) | g", {"start": [1, 2]}, "takes a dict"),
        ("nlme", "y ~ Vmax*x/(K + x) | g", {"start": {"K": np.nan}}, "finite number"),
        ("nlme", "y ~ Vmax*x/(K + x)", {"varying": "K"}, "need"),
        ("nlme", "y ~ SSmicmen(x, Vm, K) | g", {}, r"as in 'Vm\*x/\(K \+ x\)'"),
        ("nlme", "y ~ a*x + b*(g == 'p')", {}, "0/1 column"),
        ("msr", "y ~ sr(x) | g", {"structures": {"line": "A + B*x"}}, "not a dict"),
        ("rism", "y ~ x | g", {"slopes": "no"}, "True or False"),
    ],
)
def test_bad_calls_name_their_cause(saturating, call, formula, options, message):
    with pytest.raises(mlsr.MlsrError, match=message):
        getattr(mlsr, call)(formula, saturating, **options)
