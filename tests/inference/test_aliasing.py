import pytest

import mlsr
from mlsr.datasets import load


@pytest.mark.parametrize(
    ("equation", "rows", "names"),
    [
        ("a*b + c*Days | Subject", 180, "'a', 'b':"),
        ("a*exp(b + c*Days)", 180, "'a', 'b':"),
        ("a + b*Days + c*Days**2 + d*Days**3", 3, "'b', 'c', 'd':"),
    ],
)
def test_nlme_names_parameters_that_the_data_cannot_tell_apart(equation, rows, names):
    with pytest.warns(mlsr.MlsrWarning, match=f"do not identify {names}"):
        fit = mlsr.nlme(f"Reaction ~ {equation}", load("sleepstudy").head(rows))
    assert "do not identify" in str(fit.summary())


def test_a_polynomial_in_calendar_years_is_identified():
    table = load("sleepstudy").eval("year = 2000 + 3*Days")
    assert not mlsr.nlme("Reaction ~ a + b*year + c*year**2", table).notes


def test_nlme_points_out_a_predictor_far_from_zero_and_the_remedy_works(sleep, linear):
    table = sleep.eval("date = 20240101 + Days")
    with pytest.warns(mlsr.MlsrWarning, match="hardly tell 'a', 'b' apart"):
        mlsr.nlme("Reaction ~ a + b*date | Subject", table)
    fit = mlsr.nlme("Reaction ~ a + b*(date - 20240101) | Subject", table)
    assert not fit.notes and fit.llf == pytest.approx(linear.llf, abs=1e-3)


def test_a_linear_term_far_from_zero_keeps_its_slope(sleep, linear):
    table = sleep.eval("date = 20240101 + Days").assign(noise=lambda rows: rows.index // 10 % 7)
    fit = mlsr.rism("Reaction ~ date | Subject", table)
    assert fit.llf == pytest.approx(linear.llf, abs=1e-3)
    assert fit.statsmodels.llf == pytest.approx(linear.llf, abs=0.02)
    searched = mlsr.msr("Reaction ~ date + sr(noise) | Subject", table, effort=0.1, variance="common")
    assert searched.fixef()["b_date"] == pytest.approx(10.47, abs=0.1)
