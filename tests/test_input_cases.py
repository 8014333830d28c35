"""Inputs that have broken other modelling packages, through the public calls. Files are in cli/."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy

import mlsr
from mlsr import MlsrError, MlsrWarning

FORMULA = "y ~ sr(x) | g"


def simulate(spread=1.0):
    rng = np.random.default_rng(1)
    group, x = np.repeat(np.arange(8), 10), np.tile(np.arange(1, 11), 8)
    mean = (10 + 2 * spread * rng.normal(size=8))[group] + (2.4 + 0.5 * spread * rng.normal(size=8))[group] * x
    return pd.DataFrame(
        {
            "y": mean + rng.normal(scale=0.5, size=80),
            "x": x,
            "g": [f"g{number}" for number in group],
            "sex": rng.choice(["F", "M"], 80),
            "w": rng.uniform(1, 2, 80),
        }
    )


TABLE = simulate()


def search(formula, table, **options):
    return mlsr.msr(formula, table, **{"effort": 0.1, "head": 1, **options})


def raises(message):
    return pytest.raises(MlsrError, match=re.escape(message))


def assert_same_fit(fit, other):
    assert fit.expression == other.expression
    pd.testing.assert_frame_equal(fit.coef(), other.coef(), rtol=1e-4)


def assert_expression_is_the_prediction(fit, table):
    values = {name: column.to_numpy() for name, column in fit.coef().loc[table.g].items()}
    assert not values.keys() & set(table.columns)
    values |= {name: column.to_numpy() for name, column in table.items()}
    symbols = list(fit.expression.free_symbols)
    function = sympy.lambdify(symbols, fit.expression, dummify=True)
    np.testing.assert_allclose(function(*[values[symbol.name] for symbol in symbols]), fit.predict(table))


@pytest.fixture(scope="module")
def clean():
    return search(FORMULA, TABLE)


@pytest.fixture(scope="module")
def transformed():
    return search("y ~ sex + sr(center(x)) | g", TABLE)


# Fitting


def test_missing_values_make_one_row_mask():
    table = TABLE.astype({"x": float})
    for row, name in zip([3, 14, 25, 36], ["y", "x", "g", "w"], strict=True):
        table.loc[row, name] = np.nan
    table.loc[50, "sex"] = np.nan
    fit = search(FORMULA, table, weights="w")
    assert_same_fit(fit, search(FORMULA, TABLE.drop([3, 14, 25, 36]), weights="w"))
    assert fit.nobs == 76 and re.search(r"\b4 .*dropped", str(fit.summary()))
    with raises("missing in 4 rows"):
        search(FORMULA, table, weights="w", missing="raise")


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA])
def test_a_missing_label_is_not_a_group(gap):
    labels = TABLE.g.astype(object)
    labels[:3] = gap
    fit = mlsr.rism("y ~ x | g", TABLE.assign(g=labels))
    assert fit.nobs == 77 and list(fit.coef().index) == sorted(set(TABLE.g))


def test_shuffled_rows_with_a_repeating_index(clean):
    order = np.random.default_rng(0).permutation(80)
    table = TABLE.iloc[order].set_axis(np.arange(80) % 7)
    fit = search(FORMULA, pd.concat([table.iloc[:1].assign(y=np.nan), table]))
    assert_same_fit(fit, clean)
    assert fit.fittedvalues.index.equals(table.index)
    np.testing.assert_allclose(fit.fittedvalues, clean.fittedvalues.iloc[order], rtol=1e-5)


TYPES = {
    "nullable": lambda table: table.astype({"x": "Int64", "y": "Float64", "g": "string"}),
    "categorical": lambda table: table.astype({"x": "category", "g": pd.CategoricalDtype([*table.g.unique(), "no"])}),
    "object": lambda table: table.astype(object),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "dict": lambda table: table.to_dict("list"),
}


@pytest.mark.parametrize("kind", TYPES)
def test_column_and_table_types(clean, kind):
    with_gap = pd.concat([TABLE, TABLE.iloc[:1].assign(y=np.nan)], ignore_index=True)
    table = TYPES[kind](with_gap)
    fit = search(FORMULA, table)
    assert_same_fit(fit, clean)
    np.testing.assert_allclose(fit.predict(table)[:80], clean.fittedvalues, rtol=1e-6)
    untouched = TYPES[kind](with_gap)
    assert list(table) == list(untouched) if kind == "dict" else table.equals(untouched)


@pytest.mark.parametrize("dtype", [bool, "boolean"])
def test_booleans_are_zero_and_one(dtype):
    male = TABLE.sex == "M"
    fits = [mlsr.rism("y ~ x + male | g", TABLE.assign(male=male.astype(kind))) for kind in (dtype, float)]
    assert_same_fit(*fits)


def spoilt(name, value):
    column = TABLE[name].astype(object if isinstance(value, str) else float)
    column[[5, 6]] = value
    return TABLE.assign(**{name: column})


@pytest.mark.parametrize(
    ("formula", "table", "message"),
    [
        (FORMULA, TABLE.assign(x=np.nan), "All values are missing in the column 'x'"),
        (FORMULA, spoilt("x", "n/a"), "'x' must hold numbers, but holds text, first 'n/a'"),
        ("y ~ sr(.) | g", spoilt("x", "n/a"), "'x' must hold numbers, but holds text, first 'n/a'"),
        ("y ~ w + sr(x) | g", spoilt("w", "?"), "'w' must hold numbers, but holds text, first '?'"),
        ("y ~ sr(log(x)) | g", spoilt("x", 0), "log(x) is infinite or undefined in 2 rows"),
        ("log(y) ~ sr(x) | g", spoilt("y", -1), "log(y) is infinite or undefined in 2 rows"),
        (FORMULA, spoilt("x", np.inf), "x is infinite or undefined in 2 rows"),
        ("y ~ sr(dose-mg) | g", TABLE.rename(columns={"x": "dose-mg"}), "write `dose-mg`"),
        ("y ~ sr(body mass) | g", TABLE.rename(columns={"x": "body mass"}), "write `body mass`"),
        ("y ~ sr(dosage) | g", TABLE.rename(columns={"x": "Dose"}), "Did you mean Dose?"),
        ("y ~ x + (1 | g)", TABLE, "'y ~ sr(x) + (1 | g)'"),
        ("y ~ x | g", TABLE, "'y ~ sr(x) | g'"),
        ("y ~ sr(x^2) | g", TABLE, "I(x^2)"),
        ("y ~ sr(x) | g + sex", TABLE.assign(sex=TABLE.g), "the two levels are the same"),
        (FORMULA, TABLE.assign(x=pd.to_datetime(TABLE.x, unit="D")), "Convert it to a number first"),
        (FORMULA, TABLE.assign(g="all"), "only one group"),
        (FORMULA, TABLE.assign(g=range(80)), "as many groups as rows"),
        (FORMULA, TABLE.iloc[:0], "no rows"),
        (FORMULA, TABLE.assign(y=3), "is constant"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_cause(formula, table, message):
    with raises(message):
        mlsr.msr(formula, table)


@pytest.mark.parametrize("name", ["body mass", "Sepal.Length", "größe", "a", "E", "N", "beta", "lambda"])
def test_awkward_names(clean, name):
    table = TABLE.rename(columns={"x": name})
    spelt = f"`{name}`" if " " in name else name
    fit = search(f"y ~ sr(I({spelt})) | g", table)
    np.testing.assert_allclose(fit.fittedvalues, clean.fittedvalues)
    assert_expression_is_the_prediction(fit, table)


def test_groups_of_one_or_two_rows():
    table = TABLE.drop([*range(1, 10), *range(12, 20)])
    fit = search(FORMULA, table)
    assert len(fit.coef()) == 8 and np.isfinite(fit.coef_se()).all(axis=None)
    assert (fit.predict(TABLE) - TABLE.y)[:20].abs().max() < TABLE.y.std() * 2
    published = mlsr.msr(FORMULA, table, method="paper", operators=["+", "*"])
    assert "left out of the score" in " ".join(str(published.summary()).split())
    assert published.resid.loc[20:].std() < 0.7


@pytest.mark.parametrize("other", [TABLE.x, TABLE.groupby("g").y.transform("mean")], ids=["twin", "group constant"])
def test_redundant_predictors_leave_parameters_identifiable(other):
    fit = search("y ~ sr(x + z) | g", TABLE.assign(z=other))
    covariance = fit.cov_params().to_numpy()
    assert np.linalg.cond(covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))) < 1e6
    assert fit.resid.std() < 0.7


def test_groups_that_do_not_differ():
    table = simulate(spread=0)
    fit = search(FORMULA, table, variance="common")
    assert (fit.coef().nunique() == 1).all()
    np.testing.assert_allclose(fit.fittedvalues, np.polyval(np.polyfit(table.x, table.y, 1), table.x), rtol=1e-5)
    assert "pooled" in str(fit.summary())


# Predicting


def test_the_training_table_gives_the_fitted_values(transformed):
    pd.testing.assert_series_equal(transformed.predict(TABLE), transformed.fittedvalues)


def test_one_row_equals_that_row_of_a_batch(transformed):
    pd.testing.assert_series_equal(transformed.predict(TABLE.iloc[[17]]), transformed.fittedvalues.iloc[[17]])


def test_columns_absent_added_and_reordered(transformed):
    new = TABLE[["sex", "g", "x"]].assign(note="text")
    pd.testing.assert_series_equal(transformed.predict(new), transformed.fittedvalues)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["x", "sex", "g"])
def test_a_missing_value_gives_nan_in_its_row(transformed, name):
    new = TABLE.iloc[:3].set_axis(["p", "q", "p"])
    found = transformed.predict(new.assign(**{name: new[name].where([True, False, True])}))
    assert list(found.index) == ["p", "q", "p"]
    np.testing.assert_allclose(found, transformed.fittedvalues[:3] * [1, np.nan, 1])


def test_an_unseen_group_or_category(transformed):
    with pytest.raises(MlsrError, match=r"'g9'.*new_groups='population'"):
        transformed.predict(TABLE.assign(g="g9"))
    with pytest.raises(MlsrError, match=r"'X'.*Use one of 'F', 'M'"):
        transformed.predict(TABLE.assign(sex="X"))
    expected = transformed.predict(TABLE.drop(columns="g"), population=True)
    pd.testing.assert_series_equal(transformed.predict(TABLE.assign(g="g9"), new_groups="population"), expected)


def test_a_group_whose_rows_were_all_dropped():
    fit = mlsr.rism("y ~ x | g", TABLE.assign(y=TABLE.y.where(TABLE.g != "g2")))
    with raises("All rows of 'g2' were dropped"):
        fit.predict(TABLE)


@pytest.mark.parametrize(("call", "right"), [("nlme", "a + b*log(x)"), ("rism", "log(x)")])
def test_undefined_points_give_nan_and_one_warning(call, right):
    fit = getattr(mlsr, call)(f"y ~ {right} | g", TABLE)
    with pytest.warns(MlsrWarning, match=r"\b2\b") as caught:
        found = fit.predict({"x": [-1, 0, 1, None], "g": ["g0"] * 4})
    assert len(caught) == 1 and list(found.isna()) == [True, True, False, True]


# Text


@pytest.mark.parametrize("term", ["open('marker', 'w')", "np.save('marker', x)", "x.tofile('marker')", "eval('x')"])
@pytest.mark.parametrize("place", ["y ~ sr({}) | g", "y ~ {} + sr(x) | g", "{} ~ sr(x)", "y ~ sr(x) + offset({})"])
def test_only_listed_transforms_are_called(tmp_path, monkeypatch, term, place):
    monkeypatch.chdir(tmp_path)
    with raises("is not a transform"):
        mlsr.msr(place.format(term), TABLE)
    assert not list(tmp_path.iterdir())
