"""Columns and random terms, against R's in reference/designs.json."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlsr.errors import DataError, FormulaError
from mlsr.formula import RandomColumns, build_spec

R = json.loads((Path(__file__).parent / "reference" / "designs.json").read_text())
TABLE = pd.DataFrame(R["table"])


def linear(right, table=TABLE, **options):
    return build_spec(f"y ~ {right}", table, kind="linear", **options)


def probed(spec, rows):
    return np.vstack([spec.x, np.ones(len(spec.y))])[list(rows)] @ np.transpose(R["probes"])


def assert_fixed(spec, expected):
    rows = [-1] * spec.intercept + spec.with_role("linear")
    np.testing.assert_allclose(probed(spec, rows), np.reshape(expected["probed"], (-1, 3)), rtol=1e-9, atol=1e-9)
    assert set(spec.roles) <= {"linear", "random"}
    np.testing.assert_array_equal(spec.encoder.encode(TABLE).x, spec.x)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("right", R["fixed"])
def test_fixed_columns_are_lme4s(right):
    assert_fixed(linear(f"{right} + (1 | g)"), R["fixed"][right])


@pytest.mark.parametrize("right", R["mixed"])
def test_random_terms_are_lme4s(right):
    spec, expected = linear(right), R["mixed"][right]
    assert_fixed(spec, expected["fixed"])
    found = [(sorted(spec.encoder.levels[each.level].columns), probed(spec, each.columns)) for each in spec.random]
    wanted = [(sorted(each["level"]), each["probed"]) for each in expected["random"]]
    for ours, theirs in zip(*(sorted(terms, key=lambda term: term[0]) for terms in (found, wanted)), strict=True):
        assert ours[0] == theirs[0]
        np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-9, atol=1e-9)
    assert len(np.unique(spec.x, axis=0)) == len(spec.x) and not any(level.open for level in spec.levels)


def test_polynomials_on_new_rows():
    encoder = linear("poly(year, 5)").encoder
    assert encoder.names[:2] == ("poly(year, 5)[1]", "poly(year, 5)[2]")
    np.testing.assert_allclose(encoder.encode({"year": R["poly"]["year"]}).x, R["poly"]["values"], rtol=1e-9)
    with pytest.raises(DataError, match="more than 3 distinct values"):
        linear("poly(k, 3)")


def test_brackets_tell_a_random_term_from_the_trailing_bar():
    both, random, trailing = linear("x + (x | g)"), linear("(x | g)"), linear("x | g")
    assert (both.roles, random.roles, trailing.roles) == (("linear",), ("random",), ("search",))
    assert both.random == random.random == (RandomColumns(0, (-1, 0)),) and trailing.random == ()
    assert [spec.levels[0].open for spec in (both, random, trailing)] == [False, False, True]


def test_random_terms_beside_sr():
    spec = build_spec("y ~ a + sr(x) + (x + a + z | item) + (1 | g) + (1 | g) | g", TABLE)
    assert spec.roles == ("search", "linear", "random")
    assert [(level.name, level.open) for level in spec.levels] == [("g", True), ("item", False)]
    assert spec.random == (RandomColumns(1, (-1, 0, 1, 2)), RandomColumns(0, (-1,)))


def test_the_dot_in_interactions():
    assert linear(".^2 + (1 | g)", TABLE[["y", "x", "z", "g"]]).names == ("x", "z", "x:z")


def test_as_many_random_effects_as_rows():
    table = TABLE.assign(pair=np.arange(72) // 2)
    with pytest.raises(DataError, match="2 random effects for each of 36 groups"):
        linear("(x | pair)", table)
    assert len(linear("(x || pair)", table).random) == 2


def test_a_model_of_nothing():
    with pytest.raises(FormulaError, match=re.escape("nothing to fit")):
        linear("0 | g")


@pytest.mark.parametrize(
    ("right", "varying"),
    [
        ("x + b | g", ["x", "b[T.v]", "b[T.w]"]),
        ("0 + a | g", ["a[p]", "a[T.q]"]),
        ("a*b | g", ["a[T.q]", "b[T.v]", "b[T.w]"]),
        ("C(h) | g/h", ["h[T.2]"]),
        ("half | g", []),
        ("half + (1 | item) | g", []),
        ("half | g + item", ["half[T.late]"]),
        ("a", []),
        ("C(h) | pair", []),
        ("x + a | triple", ["x"]),
        ("C(item) | g", []),
    ],
)
def test_factors_vary_where_their_slopes_can_be_estimated(right, varying):
    rows = np.arange(72)
    spec = linear(right, TABLE.assign(half=np.where(rows < 36, "early", "late"), pair=rows // 2, triple=rows // 3))
    assert [spec.names[row] for row in spec.with_role("search")] == varying


def test_a_factor_of_many_categories_has_no_slopes():
    rng = np.random.default_rng(0)
    table = {"y": rng.normal(size=4000), "f": rng.integers(20, size=4000), "g": np.arange(4000) % 40}
    assert set(linear("C(f) | g", table).roles) == {"linear"}
