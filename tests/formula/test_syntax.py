import contextlib
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlsr.errors import FormulaError, MlsrError
from mlsr.formula import auto_candidates, build_spec, quote, with_level
from mlsr.formula.syntax import MAX_DEPTH, MAX_LENGTH, MAX_NESTING, parse

TABLE = pd.DataFrame(
    {
        "y": [1.0, 3, 2, 5, 4, 7, 9, 8],
        "x": [1.0, 2, 3, 4, 5, 6, 7, np.nan],
        "z": [0, -1, 2, 5, 1, 1, 3, 2],
        "g": list("aabbccdd"),
        "s": list("uvuvuvvu"),
        "t": list("ppppqqqq"),
        "d": pd.date_range("2020-01-01", periods=8),
        "a b": [2, 1, 2, 4, 3, 5, 1, 2],
    }
)


@pytest.mark.parametrize(
    ("text", "bracketed"),
    [
        ("a - b - c", "(a - b) - c"),
        ("a / b * c", "(a / b) * c"),
        ("-a ** 2", "-(a ** 2)"),
        ("a ** -b * c", "(a ** (-b)) * c"),
        ("a ** b ** c", "a ** (b ** c)"),
        ("y ~ a + b | c / d : e", "y ~ ((a + b) | (c / (d : e)))"),
        ("-a ^ b ^ c", "-(a ** (b ** c))"),
        ("a * b %in% c : d", "a * (b %in% (c : d))"),
        ("np.log(`x`)", "log( x )"),
    ],
)
def test_precedence(text, bracketed):
    assert parse(text) == parse(bracketed)


@settings(derandomize=True, deadline=None)
@given(st.text(min_size=1))
def test_any_name_can_be_quoted(name):
    node = parse(quote(name))
    assert (node.kind, node.value) == ("name", name)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ sr(x)" + " " * MAX_LENGTH, "limit is 10,000"),
        ("y ~ sr(" + "(" * MAX_NESTING + "x" + ")" * MAX_NESTING + ")", "nests deeper"),
        ("y ~ sr(" + "-" * 5000 + "x)", "nests deeper"),
        ("y ~ sr(" + "+".join("x" * (MAX_DEPTH + 1)) + ")", "chains more than"),
        ("y ~ sr(x) + " + "*".join(f"I(z + {k})" for k in range(30)), "more than 2,000 columns"),
        ("y ~ sr(I(9**9**9 * x))", "not a finite number"),
        ("y ~ sr(x", "closing bracket"),
        ("y ~ sr(x z)", "'z' at character 10"),
        ("sr(x)", "one ~"),
        ("y ~ sr(x) + sr(z)", "one sr()"),
        ("y ~ sr(x, z)", "join terms with +"),
        ("y ~ z * sr(x)", "term of its own"),
        ("y ~ sr(x * z)", "I(x * z)"),
        ("y ~ sr(x - z)", "I(a - b)"),
        ("y ~ sr(x) + z**2", "inside I()"),
        ("y ~ sr(x) - 1", "intercept"),
        ("y ~ sr(0 + x)", "intercept"),
        ("y ~ 0 + sr(x)", "intercept"),
        ("y ~ . + sr(x)", "dot belongs inside"),
        ("y ~ sr(y)", "also on the right"),
        ("y + z ~ sr(x)", "one response"),
        ("y ~ sr(x) | g/g", "named twice"),
        ("y ~ sr(x) | log(g)", "After |"),
        ("y ~ sr(x) + z^2", "write I(z^2)"),
        ("y ~ sr(x) + (z + s)^1.5", "crosses a sum"),
        ("y ~ sr(x) + (z - z):s", "cancels to nothing"),
        ("y ~ sr(x) || g", "out of place"),
        ("y ~ sr(x) | g | t", "out of place"),
        ("y ~ sr(x) - (1 | g)", "out of place"),
        ("y ~ sr(x) + z:(1 | g)", "out of place"),
        ("y ~ sr(x + (1 | g))", "out of place"),
        ("y ~ sr(x) + (0 | g)", "no random effect"),
        ("y ~ sr(x) + (1 | auto())", "After |"),
        ("y ~ sr(x) | s*t", "a + b (crossed)"),
        ("y ~ x + (1 | g)", "'y ~ sr(x) + (1 | g)'"),
        ("y ~ sr(poly(x, 0))", "a degree from 1"),
        ("y ~ sr(poly(x, 2, raw=1))", "raw=TRUE"),
        ("y ~ sr(log(poly(x, 2)))", "several columns"),
        ("y ~ sr(within(x))", "a predictor and its groups"),
        ("within(y, g) ~ sr(x)", "for predictors"),
        ("y ~ sr(I(x - min(x)))", "two or more arguments"),
        (None, "is a string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(formula, message):
    with pytest.raises(FormulaError, match=re.escape(message)):
        build_spec(formula, TABLE)


def _combine(inner):
    operators = st.sampled_from(["+", "+", "+", "-", "*", "/", ":", "**", ">", "|", ",", "||", "^", "%in%"])
    functions = st.sampled_from(
        [
            "",
            "-",
            "log",
            "exp",
            "center",
            "scale",
            "I",
            "C",
            "offset",
            "cbind",
            "sr",
            "f",
            "poly",
            "within",
            "between",
            "min",
        ]
    )
    return st.builds("{} {} {}".format, inner, operators, inner) | st.builds("{}({})".format, functions, inner)


ATOMS = st.sampled_from([*"xxxzzygstd.01kk", "`a b`", "2.5", "pi", "'u'", "ref='u'", "1e308"])
PIECES = st.recursive(ATOMS, _combine, max_leaves=5)
FORMULAS = st.builds(
    "{} ~ {}{}".format,
    st.just("y") | PIECES,
    PIECES
    | st.builds("sr({})".format, PIECES)
    | st.builds("{} + sr(x)".format, PIECES)
    | st.builds("{} + ({} | t)".format, PIECES, PIECES),
    st.sampled_from(["", " | g", " | g", " | t/g", " | s:t", " | g + s", " | auto()"])
    | st.builds(" | {}".format, PIECES),
)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    FORMULAS | st.text() | st.text("yxg ~sr()|+-*/:.`,=1'"),
    st.sampled_from(["msr", "nlme", "linear"]),
    st.sampled_from(["gaussian", "gaussian", "poisson", "binomial"]),
    st.lists(PIECES, max_size=1),
)
def test_any_text_gives_a_result_or_our_error(formula, kind, family, structures):
    with contextlib.suppress(MlsrError):
        if auto_candidates(formula, TABLE) is not None:
            formula = with_level(formula, "g", TABLE)
        spec = build_spec(formula, TABLE, kind=kind, family=family, structures=structures)
        assert np.isfinite(spec.x).all() and np.isfinite(spec.y).all()
        assert len(spec.encoder.expressions()) == len(spec.names)
        np.testing.assert_array_equal(spec.encoder.encode(TABLE.iloc[spec.positions]).x, spec.x)
