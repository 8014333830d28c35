import numpy as np
import pandas as pd
import pytest
import sympy

import mlsr
from mlsr.errors import DataError, MlsrWarning
from mlsr.formula import build_spec

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"g": RNG.integers(12, size=120), "h": RNG.integers(2, size=120), "x": RNG.uniform(1, 3, 120)})
MEANS = TABLE.groupby("g").x.transform("mean")
TABLE["y"] = 2 * (TABLE.x - MEANS) - 5 * MEANS + RNG.normal(0, 0.1, 120)


@pytest.mark.parametrize(
    ("right", "kind"),
    [
        ("sr(within(x, g) + between(x, g)) | g", "msr"),
        ("within(x, g) + between(x, g) | g", "linear"),
        ("(within(x, g) | g) + (between(x, g) | h)", "linear"),
        ("a*exp(within(x, g)) + between(x, g)^b", "nlme"),
    ],
)
def test_parts_in_every_place(right, kind):
    spec = build_spec(f"y ~ {right}", TABLE, kind=kind)
    np.testing.assert_allclose(spec.x, [TABLE.x - MEANS, MEANS], atol=1e-14)
    assert spec.encoder.inputs() == ["x", "g"] and len(spec.encoder.centres) == 1


def test_transforms_and_combined_groups():
    spec = build_spec("y ~ sr(I(between(log(x), g:h)^2) + . - x)", TABLE)
    np.testing.assert_allclose(spec.x, [np.log(TABLE.x).groupby([TABLE.g, TABLE.h]).transform("mean") ** 2])
    (name, values), expression = *spec.encoder.symbol_values(TABLE).items(), *spec.encoder.expressions()
    assert name == "between(log(x), g:h)"
    np.testing.assert_allclose(sympy.lambdify(sympy.Symbol(name), expression, dummify=True)(values), spec.x[0])


def test_new_rows_use_stored_means_and_new_groups_their_own():
    encoder = build_spec("y ~ sr(within(x, g) + between(x, g))", TABLE).encoder
    rows = encoder.encode({"x": [9, 1, 4, None, 7, 2], "g": [0, 50, 50, 50, 51, None]})
    stored = TABLE.x[TABLE.g == 0].mean()
    expected = [[9 - stored, -1.5, 1.5, np.nan, 0, np.nan], [stored, 2.5, 2.5, 2.5, 7, np.nan]]
    np.testing.assert_allclose(rows.x, expected)
    assert list(rows.complete) == [True, True, True, False, True, False]
    with pytest.raises(DataError, match=r"within\(x, g\) needs each row's group"):
        encoder.encode({"x": [1]}, groups="ignore")
    with pytest.raises(DataError, match="type that it had in fitting"):
        encoder.encode({"x": [1], "g": ["0"]})


def test_a_constant_within_groups_has_no_part_within_them():
    with pytest.warns(MlsrWarning, match="Left out"):
        spec = build_spec("y ~ x + within(z, g) | g", TABLE.assign(z=MEANS), kind="linear")
    assert spec.encoder.aliased == ("within(z, g)",)


def test_each_part_has_its_slope():
    slopes = mlsr.rism("y ~ within(x, g) + between(x, g) | g", TABLE, slopes=False).slopes()
    np.testing.assert_allclose(slopes["estimate"][["within(x, g)", "between(x, g)"]], [2, -5], atol=0.1)
