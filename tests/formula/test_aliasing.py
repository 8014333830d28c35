import itertools

import numpy as np
import pandas as pd
import pytest

import mlsr
from mlsr.errors import MlsrWarning
from mlsr.formula import build_spec
from mlsr.formula.aliasing import dependences

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

RNG = np.random.default_rng(0)
CELLS = pd.DataFrame(itertools.product("pq", "uvw"), columns=["a", "b"])
TABLE = pd.concat([CELLS] * 20, ignore_index=True).assign(
    y=RNG.normal(size=120), x=RNG.normal(size=120), g=np.arange(120) // 12
)


@pytest.mark.parametrize("empty", range(6))
@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("a*b | g", {"kind": "linear"}),
        ("0 + a*b + (1 | g)", {"kind": "linear"}),
        ("0 + a:b", {"kind": "linear"}),
        ("a:b + sr(x)", {}),
        ("A + B*x", {"kind": "nlme", "effects": {"A": "a + b", "B": "a*b"}}),
    ],
)
def test_only_the_empty_cell_is_not_estimable(right, options, empty):
    with pytest.warns(MlsrWarning, match="Left out"):
        spec = build_spec(f"y ~ {right}", TABLE[TABLE.index % 6 != empty], **options)
    assert spec.encoder.aliased and all(":" in name for name in spec.encoder.aliased)
    rows = spec.encoder.encode(CELLS.assign(x=1), groups="ignore")
    assert list(np.flatnonzero(~rows.estimable)) == [empty] and rows.complete.all()


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e9, 1), (0, 1e-20), (1e25, 1e20)])
@pytest.mark.parametrize(("right", "dropped"), [("b + z", "z"), ("z + b", "b[T.w]")])
def test_a_predictor_aliased_with_a_factor(right, dropped, shift, unit):
    table = TABLE.assign(z=shift + unit * TABLE.b.map({"u": 0.1, "v": 0.7, "w": 2.3}))
    encoder = build_spec(f"y ~ {right} | g", table, kind="linear").encoder
    assert encoder.aliased == (dropped,) and encoder.encode(table).estimable.all()
    assert not encoder.encode(table.assign(z=table.z + unit / 2)).estimable.any()


def test_an_aliased_column_may_be_absent_or_missing():
    encoder = build_spec("y ~ x + twice", TABLE.assign(twice=2 * TABLE.x + 1), kind="linear").encoder
    assert encoder.encode({"x": [1.0]}).estimable.all()
    assert list(encoder.encode({"x": [1e12, 1, 1], "twice": [2e12 + 1, None, 2]}).estimable) == [True, True, False]


def test_a_constant_is_aliased_only_with_an_intercept():
    table = TABLE.assign(one=0.1)
    assert build_spec("y ~ x + one", table, kind="linear").names == ("x",)
    assert build_spec("y ~ 0 + x + one", table, kind="linear").names == ("x", "one")
    assert build_spec("y ~ x + one", table, kind="predictors").names == ("x", "one")


def test_a_factor_of_one_category_is_named():
    encoder = build_spec("y ~ x*a", TABLE[TABLE.a == "p"], kind="linear").encoder
    assert (encoder.names, encoder.aliased) == (("x",), ("a[p]", "x:a[p]"))


def test_close_columns_are_kept():
    table = TABLE.assign(year=2000.0 + TABLE.g)
    assert build_spec("y ~ poly(year, 3, raw=TRUE)", table, kind="linear").encoder.aliased == ()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_against_ranks(seed, intercept):
    rng = np.random.default_rng(seed)
    columns = [*(rng.integers(12, size=30) == np.arange(12)[:, None]), *rng.normal(size=(3, 30))]
    columns += list(rng.integers(-1, 2, (4, 15)) @ np.array(columns))
    columns = [columns[place] for place in rng.permutation(len(columns))]
    design = np.array([np.full(30, float(intercept)), *columns])
    ranks = [np.linalg.matrix_rank(design[: count + 1]) for count in range(len(design))]
    found = dependences(columns, [()] * len(columns), intercept)
    assert list(found) == list(np.flatnonzero(np.diff(ranks) == 0))
    for place, each in found.items():
        assert not each.broken(columns[place], design[1:]).any()
        assert each.broken(columns[place] + 1e-4, design[1:]).all()


def test_the_prediction_in_an_empty_cell_is_nan():
    fit = mlsr.rism("y ~ a*b | g", TABLE[TABLE.index % 6 != 5], slopes=False)
    assert list(fit.predict(CELLS, population=True).isna()) == [False] * 5 + [True]
