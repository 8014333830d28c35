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


@pytest.mark.parametrize(
    ("equation", "options", "lost"),
    [
        ("m + a*b*Days", {}, ["a", "b"]),
        ("m + b*Days + a*Days**2", {"effects": {"m": "Days"}}, ["b", "m_Days"]),
        ("m - b*Days", {"lognormal": "b"}, ["b"]),
    ],
)
def test_what_is_not_identified_has_no_error_and_no_test(sleep, tmp_path, equation, options, lost):
    with pytest.warns(mlsr.MlsrWarning, match="no standard error"):
        fit = mlsr.nlme(f"Reaction ~ {equation} | Subject", sleep, varying="m", **options)
    fit.save(tmp_path / "fit.json")
    for each in (fit, mlsr.load(tmp_path / "fit.json")):
        for table in (each.bse, each.pvalues, each.conf_int().lower, each.coef_se().iloc[0], each.cov_params()["m"]):
            assert list(table.index[table.isna()]) == lost
        assert "no standard error" in " ".join(str(each.summary()).split())
    assert fit.predict(interval="prediction").notna().all(axis=None)


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_a_category_that_is_always_censored_is_separated(sleep, family):
    table = sleep.assign(late=sleep.Days > 7, above=(sleep.Days > 7) * 1)
    with pytest.warns(mlsr.MlsrWarning, match="Separation: 36 rows can be fitted at any distance"):
        mlsr.rism("Reaction ~ Days + late + (1 | Subject)", table, censored="above", family=family)
    table = sleep.assign(above=(sleep.Reaction > 280) * 1, Reaction=sleep.Reaction.clip(upper=280))
    fit = mlsr.rism("Reaction ~ Days + (1 | Subject)", table, censored="above", family=family)
    assert not fit.findings.separation


@pytest.mark.filterwarnings("ignore:The data hardly tell")
def test_powers_of_calendar_years_give_the_fit_of_orthogonal_ones(sleep):
    table = sleep.eval("year = 2000 + 2*Days")
    raw = mlsr.rism("Reaction ~ year + I(year^2) + I(year^3) + (1 | Subject)", table)
    orthogonal = mlsr.rism("Reaction ~ poly(year, 3) + (1 | Subject)", table)
    assert raw.llf == pytest.approx(orthogonal.llf, abs=1e-3)
    assert raw.tvalues.iloc[-1] == pytest.approx(orthogonal.tvalues.iloc[-1], rel=0.01)


def test_rism_names_a_slope_that_rounding_hides(sleep):
    with pytest.warns(mlsr.MlsrWarning, match="hardly tell 'Intercept', 'b_time' apart"):
        fit = mlsr.rism("Reaction ~ time + (time || Subject)", sleep.eval("time = 1.7e9 + Days"))
    assert not (fit.bse == 0).any()
