import datetime
import decimal
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy

from mlsr import datasets
from mlsr.errors import DataError, MlsrError, MlsrWarning
from mlsr.formula import Encoder, build_spec
from mlsr.storage import schema

PUPILS = datasets.load("ScotsSec").iloc[:300]
SPEC = build_spec(
    "log(attain) ~ sex*social + sr(scale(verbal) + log10(abs(verbal) + 1) + I(verbal > 0)) | second/primary", PUPILS
)


def through_json(encoder):
    return schema.parse(json.loads(json.dumps(schema.dump(encoder), allow_nan=False)), Encoder)


def test_expressions_on_raw_columns_equal_x():
    values = SPEC.encoder.symbol_values(PUPILS)
    assert list(values) == SPEC.encoder.symbols() == ["verbal", "sex[T.M]", "social"]
    function = sympy.lambdify([sympy.Symbol(name) for name in values], SPEC.encoder.expressions(), dummify=True)
    np.testing.assert_allclose(function(*values.values()), SPEC.x, atol=1e-12)


def test_json_and_pickle_keep_the_state():
    for copy in (through_json(SPEC.encoder), pickle.loads(pickle.dumps(SPEC.encoder))):
        rows = copy.encode(PUPILS.iloc[5:7])
        np.testing.assert_array_equal(rows.x, SPEC.x[:, 5:7])
        np.testing.assert_array_equal(rows.codes[1], SPEC.levels[1].codes[5:7])
        np.testing.assert_array_equal(copy.encode_response(PUPILS)[0], SPEC.y)


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "7"],
        [7, "7"],
        [False, True],
        [0.5, np.inf],
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        [decimal.Decimal("1.1"), decimal.Decimal("1.2")],
        pd.date_range("2020-01-01", periods=2, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.to_timedelta([1, 2], unit="D"),
        pd.cut([1, 9], [0, 5, 10]),
    ],
)
def test_labels_keep_their_types(labels):
    table = pd.DataFrame({"y": [1, 2, 4, 3], "x": [1, 2, 3, 4], "g": pd.Series(labels).repeat(2).array})
    copy = through_json(build_spec("y ~ sr(x) | g", table).encoder)
    assert list(copy.levels[0].index) == list(labels)
    assert list(copy.encode(table).codes[0]) == [0, 0, 1, 1]


def test_unseen_missing_and_absent_groups():
    new = PUPILS.iloc[[0, 0, 0]].assign(primary=[1, 999, np.nan])
    outer, inner = SPEC.encoder.encode(new, groups="any").codes
    assert list(outer) == [SPEC.levels[0].codes[0]] * 3 and list(inner) == [SPEC.levels[1].codes[0], -1, -1]
    assert list(SPEC.encoder.encode(new.iloc[[0, 2]]).complete) == [True, False]
    rows = SPEC.encoder.encode({"verbal": [1.0]}, groups="ignore", needed=[0])
    assert rows.complete.all() and np.isfinite(rows.x[0, 0]) and rows.codes[0][0] == -1
    with pytest.raises(DataError, match="type that it had in fitting"):
        SPEC.encoder.encode(PUPILS.astype({"second": str}))
    with pytest.warns(MlsrWarning, match="type that it had in fitting"):
        SPEC.encoder.encode(PUPILS.astype({"primary": str}), groups="any")


def test_functions_from_context_work_but_are_not_saved():
    spec = build_spec("attain ~ sr(squash(verbal / k))", PUPILS, context={"squash": np.tanh, "k": 10})
    np.testing.assert_allclose(spec.encoder.encode(PUPILS).x[0], np.tanh(PUPILS.verbal / 10))
    assert sympy.lambdify("verbal", spec.encoder.expressions()[0])(5.0) == pytest.approx(np.tanh(0.5))
    with pytest.raises(MlsrError, match="came from context="):
        schema.dump(spec.encoder)
