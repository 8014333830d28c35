import numpy as np
import pandas as pd
import pytest

from mlsr.errors import DataError
from mlsr.formula import build_spec
from mlsr.formula.auto import label_columns
from mlsr.formula.subsets import resample, split

ROWS = np.arange(96)
TABLE = pd.DataFrame(
    {
        "y": ROWS * 7 % 5,
        "x": np.sin(ROWS),
        "obs": ROWS,
        "child": ROWS // 4,
        "room": ROWS // 12 % 2,
        "teacher": ROWS // 12,
        "school": ROWS // 24,
        "street": ROWS // 4 % 6,
        "year": ROWS % 4,
        "item": ROWS % 32,
        "cut": ROWS % 3 - 1,
    }
)


def assert_consistent(levels):
    for above, level in zip([None, *levels], levels, strict=False):
        assert list(np.unique(level.codes)) == list(range(len(level.labels)))
        nested = above is not None and not above.crossed
        np.testing.assert_array_equal(level.parents[level.codes], above.codes if nested else 0)


@pytest.mark.parametrize(
    ("right", "crossed", "chain"),
    [
        ("(1 | child) + (x | school)", [], ["school", "child"]),
        ("x | child + year", ["year"], ["child"]),
        ("x | year + school", ["school"], ["year"]),
        ("x | school/room + year", ["year"], ["school", "room"]),
        ("x | school/room + item", ["school", "room"], ["item"]),
        ("x | street + child + school + teacher", ["street"], ["school", "teacher", "child"]),
        ("x | street + child + school", ["school"], ["street", "child"]),
        ("x | street + school/child", ["street"], ["school", "child"]),
        ("x | teacher + school/child", [], ["school", "teacher", "child"]),
        ("(1 | school) + (1 | school:room) + (0 + x | room:school)", [], ["school", "school:room"]),
        ("(1 | school/room) + (1 | room)", ["room"], ["school", "school:room"]),
        ("(1 | as.factor(school))", [], ["school"]),
    ],
)
def test_order(right, crossed, chain):
    spec = build_spec(f"y ~ {right}", TABLE, kind="linear")
    assert [(level.name, level.crossed) for level in spec.levels] == [(n, n in crossed) for n in crossed + chain]
    assert_consistent(spec.levels)
    np.testing.assert_array_equal(spec.encoder.encode(TABLE).codes, [level.codes for level in spec.levels])


@pytest.mark.parametrize(("kind", "right"), [("msr", "sr(x)"), ("nlme", "a + b*x"), ("linear", "x")])
def test_crossed_levels_in_each_kind(kind, right):
    item, child = build_spec(f"y ~ {right} | child + year", TABLE, kind=kind).levels
    assert item.crossed and item.open and child.open and list(child.labels) == list(range(24))


def test_nesting_found_in_the_data_keeps_plain_labels():
    assert list(build_spec("y ~ sr(x) | child + school", TABLE).levels[-1].labels) == list(range(24))


def test_the_serial_level_is_innermost():
    spec = build_spec("y ~ sr(x) | item + child + school", TABLE, serial="year")
    assert [level.name for level in spec.levels] == ["item", "school", "child"]
    with pytest.raises(DataError, match="'year' is 0 more than once in the group 0 of 'item'"):
        build_spec("y ~ sr(x) | school + item", TABLE, serial="year")
    with pytest.raises(DataError, match="more than once in the table"):
        build_spec("y ~ sr(x)", TABLE, serial="year")


def test_levels_that_are_the_same():
    with pytest.raises(DataError, match="two levels are the same"):
        build_spec("y ~ sr(x) + (1 | teacher) | school/room", TABLE)


def test_a_level_of_single_rows_is_for_counts():
    for formula in ("y ~ sr(x) + (1 | obs)", "y ~ sr(x) | school/obs"):
        assert len(build_spec(formula, TABLE, family="poisson", discrete=True).levels[-1].labels) == 96
        with pytest.raises(DataError, match="as many groups as rows"):
            build_spec(formula, TABLE)
    with pytest.raises(DataError, match="as many groups as rows"):
        build_spec("y ~ sr(x) | obs", TABLE, family="poisson", discrete=True)


def test_resampling_draws_the_outermost_nested_level():
    table = TABLE.assign(tutor=ROWS // 18)
    spec = build_spec("y ~ sr(x) + (x | tutor) | school/child", table, serial="year", censored="cut")
    drawn = resample(spec, np.random.default_rng(2))
    rows = table.iloc[drawn.positions]
    tutor, school, child = drawn.levels
    assert rows.school.nunique() < 4 == len(school.labels) and len(child.labels) == 24
    assert tutor.crossed and not tutor.open and list(tutor.labels) == sorted(set(rows.tutor)) != list(range(6))
    np.testing.assert_array_equal(
        [tutor.labels[tutor.codes], drawn.times, drawn.censoring], rows[["tutor", "year", "cut"]].T
    )
    assert_consistent(drawn.levels)


def test_splitting_keeps_times_and_censoring():
    part = split(build_spec("y ~ sr(x) + (1 | item) | child", TABLE, serial="year", censored="cut"))[1]
    np.testing.assert_array_equal([part.times, part.censoring], TABLE[["year", "cut"]][4:8].T)
    assert part.levels == part.random == ()


def test_label_columns():
    assert label_columns("y ~ within(x, a:b) + (between(z, c) | d/e) | f + d") == ["d", "e", "f", "a", "b", "c"]
