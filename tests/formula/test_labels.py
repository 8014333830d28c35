"""Labels are exact, and in R's order, from every kind of table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mlsr.errors import DataError
from mlsr.formula import build_spec

# icuSetCollate(locale = "en_US"); sort(labels)
AS_IN_R = [
    *["_x", "-", "(none)", "+", "<5", ">5", "$5", "10", "5-9", "9", "a", "A", "a b", "a_b", "a.b", "a1", "ab", "Ab"],
    *["b", "B", "ete", "été", "Évian", "fin", "Łódź", "Lyon", "no", "No", "Oslo", "Øst", "Paris", "yes", "Yes"],
    *["Zug", "zurich", "Zurich", "Zürich", "β", "Ж"],
]


def spec_of(formula, make=dict, **columns):
    n_rows = len(next(iter(columns.values())))
    x, y = np.random.default_rng(0).normal(size=(2, n_rows))
    return build_spec(formula, make({"x": x, "y": y, **columns}), kind="linear")


def test_text_sorts_as_in_r():
    shuffled = np.random.default_rng(0).permutation(AS_IN_R * 2).tolist()
    level = spec_of("y ~ x | g", g=shuffled).levels[0]
    assert list(level.labels) == AS_IN_R
    assert list(level.labels[level.codes]) == shuffled


def test_yes_is_the_success_against_no():
    spec = build_spec("y ~ x", {"x": [1, 2, 3], "y": ["Yes", "no", "Yes"]}, kind="linear", family="binomial")
    assert list(spec.y) == [1, 0, 1]


ORDER = ["low", "mid", "high"]
CATEGORICALS = {
    "pandas": lambda labels: pd.Categorical(labels, ORDER),
    "polars": lambda labels: pl.Series(labels, dtype=pl.Enum(ORDER)),
    "arrow": lambda labels: pa.array(pd.Categorical(labels, ORDER)),
    "arrow in pandas": lambda labels: pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical(labels, ORDER))),
}


@pytest.mark.parametrize("kind", CATEGORICALS)
def test_a_categoricals_order_holds_for_terms_and_levels(kind):
    columns = {"f": CATEGORICALS[kind](["high", "low", "mid"] * 4), "g": ["B"] * 6 + ["a"] * 6}
    assert spec_of("y ~ f", **columns).names == ("f[T.mid]", "f[T.high]")
    assert list(spec_of("y ~ x | f", **columns).levels[0].labels) == ORDER
    assert list(spec_of("y ~ x | g/f", **columns).levels[1].labels) == [(g, f) for g in "aB" for f in ORDER]


TABLES = {
    "dict": dict,
    "dict with NaN": lambda table: table | {"g": [np.nan, *table["g"][1:]]},
    "dict of a masked array": lambda table: table | {"g": np.ma.masked_equal([0, *table["g"][1:]], 0)},
    "dict of polars": lambda table: table | {"g": pl.Series(table["g"])},
    "dict of arrow": lambda table: table | {"g": pa.array(table["g"])},
    "polars": pl.DataFrame,
    "polars, 128 bits": lambda table: pl.DataFrame(table, schema_overrides={"g": pl.Int128}),
    "arrow": pa.table,
    "nullable": lambda table: pd.DataFrame(table | {"g": pd.array(table["g"], dtype="Int64")}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_long_labels_beside_a_missing_one_stay_exact(kind):
    ids = [1234567890123456789 + step for step in range(4)]
    spec = spec_of("y ~ x | g", TABLES[kind], g=[None, *ids, *ids])
    assert spec.levels[0].labels.tolist() == ids and spec.n_dropped == 1
    new = TABLES[kind]({"x": [0.0] * 3, "g": [None, ids[2], ids[1]]})
    assert list(spec.encoder.encode(new).codes[0]) == [-1, 2, 1]


def test_labels_that_floats_have_already_rounded_are_refused():
    with pytest.raises(DataError, match="lost their last digits"):
        spec_of("y ~ x | g", g=np.array([1234567890123456789 + 300 * step for step in range(4)] * 2, dtype=float))
    assert len(spec_of("y ~ C(g)", g=[1e17, 2.5e18] * 3).names) == 1


@pytest.mark.parametrize("spelling", ["{}%", "${}", "{},700.50", "{},5", "{} €", "\u2212{}", "{}\u00a0700"])
def test_dressed_numbers_do_not_become_a_factor(spelling):
    values = [spelling.format(number) for number in (27, 28, 29)] * 3
    for formula in ("y ~ z", "y ~ sr(.)"):
        with pytest.raises(DataError, match=r"'z' must hold numbers.*plain numbers"):
            spec_of(formula, z=values)
    assert len(spec_of("y ~ C(z)", z=values).names) == 2


@pytest.mark.parametrize("spelling", ["{}.01.2024", "2024-01-{}", "{}-30", "<{}", "{}mg"])
def test_other_labels_with_digits_are_a_factor(spelling):
    assert len(spec_of("y ~ z", z=[spelling.format(number) for number in (27, 28, 29)] * 3).names) == 2
