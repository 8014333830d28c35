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


@pytest.mark.parametrize(
    ("call", "right", "message"),
    [
        (mlsr.rism, "date", "date varies too little"),
        (mlsr.msr, "date + sr(Days)", "date varies too little"),
        (mlsr.nlme, "a + b*date", "hardly tell 'a', 'b' apart"),
    ],
)
def test_a_predictor_far_from_zero_is_pointed_out(call, right, message, sleep):
    with pytest.warns(mlsr.MlsrWarning, match=message):
        call(f"Reaction ~ {right} | Subject", sleep.eval("date = 20240101 + Days"))


def test_the_remedy_for_a_far_predictor_works(sleep, linear):
    table = sleep.eval("date = 20240101 + Days")
    for call, right in [(mlsr.rism, "center(date)"), (mlsr.nlme, "a + b*(date - 20240101)")]:
        fit = call(f"Reaction ~ {right} | Subject", table)
        assert not fit.notes and fit.llf == pytest.approx(linear.llf, abs=1e-3)
    searched = mlsr.msr("Reaction ~ sr(date) | Subject", table, effort=0.1)
    assert "In the linear comparator, date varies too little" in str(searched.summary())
