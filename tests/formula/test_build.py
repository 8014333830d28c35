import re

import numpy as np
import pandas as pd
import pytest

from mlsr import datasets
from mlsr.errors import DataError, FormulaError, MlsrError, MlsrWarning
from mlsr.formula import auto_candidates, build_spec, with_level


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=48),
            "x": rng.uniform(1, 2, 48),
            "z": rng.normal(size=48),
            "w": rng.uniform(1, 2, 48),
            "count": rng.poisson(3, 48),
            "sex": rng.choice(["F", "M"], 48),
            "diet": rng.choice(["fat", "lean", "mixed"], 48),
            "school": np.repeat([30, 10, 20], 16),
            "room": np.tile(np.repeat(["b", "a"], 8), 3),
        }
    )


def test_dot_takes_the_unused_numeric_columns(table):
    spec = build_spec("y ~ z + sex + sr(.) | school", table, weights="w")
    assert spec.names == ("x", "count", "z", "sex[T.M]")
    assert spec.roles == ("search", "search", "linear", "linear")
    assert build_spec("y ~ sr(. - w - count + log(w)) + offset(z) | school", table).names == (
        "x",
        "log(w)",
        "offset(z)",
    )


def test_transforms_and_offsets(table):
    spec = build_spec("exp(y) ~ sr(scale(log(x)) + I(count**2 > 4)) + offset(log(w)) + offset(2*z)", table)
    logs = np.log(table.x)
    expected = [(logs - logs.mean()) / logs.std(), table["count"] > 2, np.log(table.w) + 2 * table.z]
    np.testing.assert_allclose(spec.x, np.array(expected, dtype=float))
    np.testing.assert_allclose(spec.y, np.exp(table.y))
    assert spec.roles[-1] == "offset" and spec.levels == () and spec.x.flags.c_contiguous


def test_reference_category(table):
    assert build_spec("y ~ C(school, ref=20) + sr(x)", table).names[1:] == ("school[T.10]", "school[T.30]")
    table["diet"] = pd.Categorical(table.diet, ["unused", "mixed", "lean", "fat"])
    spec = build_spec("y ~ diet + sr(x)", table)
    assert spec.names[1:] == ("diet[T.lean]", "diet[T.fat]")
    np.testing.assert_array_equal(spec.x[2], table.diet == "fat")


def test_aliased_linear_terms_are_left_out(table):
    with pytest.warns(MlsrWarning, match="'twice', 'one'"):
        spec = build_spec("y ~ z + twice + one + sr(x)", table.assign(twice=2 * table.z + 1, one=0.1))
    assert spec.names == ("x", "z")


def test_linear_kind(table):
    assert build_spec("y ~ x*sex | school", table, kind="linear").roles == ("search", "search", "linear")
    assert build_spec("y ~ 1 | school", table, kind="linear").x.shape == (0, 48)
    assert build_spec("y ~ . - w | school", table, kind="linear").names == ("x", "z", "count")


def test_nested_levels_keep_repeated_inner_labels_apart(table):
    outer, inner = build_spec("y ~ sr(x) | school/room", table).levels
    assert list(outer.labels) == [10, 20, 30]
    assert list(inner.labels[inner.codes]) == list(zip(table.school, table.room, strict=True))
    assert list(inner.parents) == [0, 0, 1, 1, 2, 2]
    (both,) = build_spec("y ~ sr(x) | school:room", table).levels
    assert both.name == "school:room" and both.labels.equals(inner.labels) and not both.parents.any()
    with pytest.raises(DataError, match="two levels are the same"):
        build_spec("y ~ sr(x) | school/copy", table.assign(copy=table.school))


def test_group_level_categories():
    plants = datasets.load("CO2")
    spec = build_spec("uptake ~ sr(conc + Type + Treatment) | Plant", plants)
    assert spec.roles == ("search", "group", "group")
    np.testing.assert_array_equal(spec.x[1], plants.Type == "Quebec")
    with pytest.raises(DataError, match="has one for"):
        build_spec("uptake ~ sr(conc + Plant) | Plant", plants)


def test_every_binomial_spelling_gives_shares_and_trials(table):
    hit = table.y > 0
    for column in (hit, hit.astype(int), hit.map({True: "yes", False: "no"}), hit.astype("category")):
        np.testing.assert_array_equal(build_spec("y ~ sr(x)", table.assign(y=column), family="binomial").y, hit)
    herds = datasets.load("cbpp").assign(share=lambda rows: (rows.incidence / rows["size"]).round(4))
    for left, weights in [("cbind(incidence, size - incidence)", None), ("incidence/size", "size"), ("share", "size")]:
        spec = build_spec(f"{left} ~ sr(period) | herd", herds, family="binomial", weights=weights)
        np.testing.assert_allclose(spec.y * spec.weights, herds.incidence)
        np.testing.assert_array_equal(spec.weights, herds["size"])


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ("cbind(count - 3, 9)", {"family": "binomial"}, "cannot be negative"),
        ("cbind(w, count)", {"family": "binomial"}, "not fractional"),
        ("count", {"family": "binomial"}, "cbind(successes, failures)"),
        ("I(w - 1)", {"family": "binomial"}, "whole number of successes"),
        ("I(w > 0)", {"family": "binomial"}, "one outcome class"),
        ("diet", {"family": "binomial"}, "two labels"),
        ("sex", {}, "family='binomial'"),
        ("cbind(count, school)", {}, "needs family='binomial'"),
        ("cbind(count, school)", {"family": "binomial", "weights": "w"}, "already gives the trials"),
        ("cbind(count, count)", {"family": "binomial"}, "at least one trial"),
        ("y", {"missing": "keep"}, "missing must be one of"),
        ("y", {"weights": "z"}, "must be positive"),
        ("y", {"weights": [1, 2]}, "table's 48 rows"),
    ],
)
def test_bad_responses_and_weights(table, left, options, message):
    with pytest.raises(MlsrError, match=re.escape(message)):
        build_spec(f"{left} ~ sr(x)", table, **options)


def test_weights_as_a_column_an_array_or_a_series(table):
    table.loc[3, "x"] = np.nan
    for weights in ("w", table.w.to_numpy(), list(table.w), table.w[::-1]):
        np.testing.assert_array_equal(build_spec("y ~ sr(x)", table, weights=weights).weights, table.w.drop(3))


def test_equation(table):
    spec = build_spec("y ~ -A * x**k + offset(z) - sin(pi * center(w)) | school", table, kind="nlme")
    power = ("mul", ("neg", ("p", 0)), ("pow", ("x", 0), ("p", 1)))
    assert spec.structures == ((("sub", power, ("sin", ("mul", ("c", np.pi), ("x", 1)))), ("A", "k")),)
    assert spec.names == ("x", "center(w)", "offset(z)")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + z", "no parameter"),
        ("a + b*cuont", "Did you mean count?"),
        ("a * log(z)", "log(z) is infinite or undefined"),
        ("center(a * x)", "cannot hold a parameter"),
        ("max(a * x)", "two or more arguments"),
        ("exp(a, x)", "one argument"),
        ("a * x + (1 | room)", "varying="),
        ("a * C(count)", "effects={'A': 'C(count)'}"),
        ("a * sex", "effects={'A': 'sex'}"),
        ("a * y", "also on the right"),
        ("sr(x)", "Give sr() to msr()"),
    ],
)
def test_bad_equations(table, right, message):
    with pytest.raises(MlsrError, match=re.escape(message)):
        build_spec(f"y ~ {right} | school", table, kind="nlme")


def test_functions_of_equations(table):
    spec = build_spec("y ~ pmin(a, x, 2) + max(z, b)^2 + abs(tanh(atan(a)))", table, kind="nlme")
    least, most = ("min", ("min", ("p", 0), ("x", 0)), ("c", 2)), ("pow", ("max", ("x", 1), ("p", 1)), ("c", 2))
    assert spec.structures[0][0] == ("add", ("add", least, most), ("abs", ("tanh", ("arctan", ("p", 0)))))
    spec = build_spec("y ~ sr(pmax(z, 0, x - 1.5) + atan(z))", table)
    np.testing.assert_allclose(spec.x, [np.maximum(table.z.clip(0), table.x - 1.5), np.arctan(table.z)])


@pytest.mark.parametrize("piece", ["log(count) - log(e)", "log10(count) - e", "e - 1/count", "e*log(count/2)"])
def test_an_infinite_piece_stays_in_the_tree(table, piece):
    assert (table["count"] == 0).any()
    spec = build_spec(f"y ~ a/(1 + exp({piece}))", table, kind="nlme")
    np.testing.assert_array_equal(spec.x, [table["count"]])


def test_effects(table):
    table.loc[0, "diet"] = None
    effects = {"k": "~ diet + x", "A": "x + sex", "b": "1"}
    spec = build_spec("y ~ A*x^k + b + offset(z) | school", table, kind="nlme", effects=effects)
    assert spec.names == ("x", "x", "sex[T.M]", "diet[T.lean]", "diet[T.mixed]", "offset(z)")
    assert spec.roles == ("search", *["effect"] * 4, "offset")
    assert spec.effects == ((0, (1, 2)), (1, (3, 4, 1))) and spec.n_dropped == 1
    np.testing.assert_array_equal(spec.encoder.encode(table[1:]).x, spec.x)


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        ({"B": "sex"}, "'B', which is not a parameter"),
        ({"A": "0 + sex"}, "itself the intercept"),
        ({"A": "sex + (1 | room)"}, "linear terms alone"),
        ({"A": "sexx"}, "Did you mean sex?"),
        ({"A": "y"}, "also on the right"),
        ({"A": ["sex"]}, "takes a dict"),
        ("sex", "takes a dict"),
    ],
)
def test_bad_effects(table, effects, message):
    with pytest.raises(MlsrError, match=re.escape(message)):
        build_spec("y ~ A*x | school", table, kind="nlme", effects=effects)


def test_times_and_censoring(table):
    table = table[["y", "x", "w", "school"]].assign(cut=np.tile([-1.0, 0, 1], 16))
    table.loc[0, "w"] = table.loc[1, "cut"] = np.nan
    spec = build_spec("y ~ sr(. - w) | school", table, serial="w", censored="cut")
    assert spec.names == ("x",) and spec.n_dropped == 2
    np.testing.assert_array_equal([spec.times, spec.censoring], table[["w", "cut"]][2:].T)
    np.testing.assert_array_equal(spec.encoder.encode_extras(table), table[["w", "cut"]].T)
    assert list(spec.encoder.encode_extras({"w": [1, 2]})[1]) == [0, 0]
    spec = build_spec("y ~ sr(x)", table.assign(cut=table.y > 1), censored="cut")
    np.testing.assert_array_equal(spec.censoring, table.y > 1)
    assert spec.times is None and spec.encoder.encode_extras(table)[0] is None
    assert auto_candidates("y ~ sr(x) | auto()", table, censored="cut") == ["x", "w", "school"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censored": "count"}, "Use -1, 0 or 1"),
        ({"censored": "sex"}, "Use -1, 0 or 1"),
        ({"censored": "all"}, "every row as censored"),
        ({"censored": "y"}, "names the response"),
        ({"censored": "cut"}, "no column 'cut'"),
        ({"censored": [0, 1]}, "name of a column"),
        ({"serial": True}, "name of a column"),
        ({"serial": "sex"}, "must hold numbers"),
        ({"serial": "all"}, "'all' is 1 more than once in the group 30 of 'school'"),
        ({"effects": {"a": "sex"}}, "parameters of nlme()"),
    ],
)
def test_bad_times_and_censoring(table, options, message):
    with pytest.raises(MlsrError, match=re.escape(message)):
        build_spec("y ~ sr(x) | school", table.assign(all=1), **options)


def test_offered_structures_read_the_searched_predictors(table):
    spec = build_spec("y ~ sr(z + log(x))", table, structures=["a * log(x) + exp(z)"])
    assert spec.structures == ((("add", ("mul", ("p", 0), ("x", 1)), ("exp", ("x", 0))), ("a",)),)
    for text in ("a * x", "a * w"):
        with pytest.raises(FormulaError, match="not among the predictors"):
            build_spec("y ~ sr(z + log(x))", table, structures=[text])


def test_auto(table):
    table = table[["y", "x", "w", "sex", "school"]].assign(id=[*map(str, range(47)), "47b"])
    assert auto_candidates("y ~ sr(.) | school", table) is None
    assert auto_candidates("y ~ sr(.) | auto()", table, "w") == ["x", "sex", "school", "id"]
    assert auto_candidates("y ~ sr(.) | auto(sex + school)", table) == ["sex", "school"]
    assert build_spec(with_level("y ~ sr(.) | auto()", "school", table), table).names == ("x", "w")
    formula = "log(y) ~ w + sr(x + school + sex) + offset(x) | auto()"
    assert with_level(formula, "school", table) == "log(y) ~ w + sr(x) + offset(x) | school"
    assert with_level(formula, None, table) == "log(y) ~ w + sr(x + school) + offset(x)"
    assert with_level("y ~ x + `a b`", "a b") == "y ~ x | `a b`"
    formula = "y ~ (w - 1) + sr(within(x, school)) + (w || sex)"
    assert with_level(f"{formula} | auto()", "school", table) == f"{formula} | school"
    assert "sex" not in auto_candidates(f"{formula} | auto()", table)


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_that_would_overflow_are_refused(name, unit):
    table = pd.DataFrame({"x": [1.0, 2, 3], "y": [2.0, 1, 5]})
    with pytest.raises(MlsrError, match=f"largest size in {name} .* Change its units"):
        build_spec("y ~ sr(x)", table.assign(**{name: table[name] * unit}))


def test_a_word_in_a_dropped_row_does_not_turn_numbers_into_a_factor():
    table = {"y": [None, 1, 3, 2, 5, 4, 7], "x": ["kg", "1", "2", "3", "4", "5", "6"]}
    with pytest.raises(DataError, match="must hold numbers, but holds text, first 'kg'"):
        build_spec("y ~ x", table, kind="linear")
