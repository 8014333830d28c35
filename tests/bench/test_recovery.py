import numpy as np
import pandas as pd
import pytest
import sympy

from mlsr.bench import laws
from mlsr.bench.recovery import Equation, Verdict, judge

EVERY = laws.TEXTBOOK | laws.UNLISTED | {"constant": laws.CONSTANT}


def verdict(law, text, **start):
    sample = laws.simulate(law, np.random.default_rng(0), groups=1, spread=0)
    return judge(Equation(sympy.parse_expr(text), pd.DataFrame([start])), sample)


@pytest.mark.parametrize("name", EVERY)
def test_a_law_is_itself_from_rough_estimates(name):
    law = EVERY[name]
    rough = {key: value * (1 + 0.1 * (-1) ** place) for place, (key, value) in enumerate(law.typical.items())}
    assert verdict(law, law.equation, **rough) is Verdict.EXACT


@pytest.mark.parametrize(
    ("name", "text", "start", "expected"),
    [
        ("logistic", "1 / (u + v * w**x)", {"u": 0.01, "v": 0.9, "w": 0.63}, Verdict.EXACT),
        ("michaelis-menten", "x / (u + v * x)", {"u": 0.015, "v": 0.005}, Verdict.EXACT),
        ("arrhenius", "exp(u + v / x)", {"u": 6, "v": -1190}, Verdict.EXACT),
        ("michaelis-menten", "v * x / (k + x) + c", {"v": 200, "k": 3, "c": 0.1}, Verdict.CONTAINS),
        ("michaelis-menten", "v * x**h / (k + x**h)", {"v": 200, "k": 3, "h": 1.01}, Verdict.CONTAINS),
        ("michaelis-menten", "v * x / (3 + x)", {"v": 200}, Verdict.MISSED),
        ("michaelis-menten", "v * x / (3 + x) + c", {"v": 200, "c": 0}, Verdict.MISSED),
        ("michaelis-menten", "v * (1 - exp(-k * x))", {"v": 180, "k": 0.3}, Verdict.MISSED),
        ("michaelis-menten", "v * log(k - x)", {"v": 1, "k": -1}, Verdict.MISSED),
        ("sutherland", "a * x**1.501 / (x + b)", {"a": 1.5, "b": 110}, Verdict.MISSED),
        ("logistic", "a * exp(-b * exp(-k * x))", {"a": 100, "b": 15, "k": 0.3}, Verdict.MISSED),
    ],
)
def test_other_spellings_pass_and_other_curves_do_not(name, text, start, expected):
    assert verdict(EVERY[name], text, **start) is expected


def test_an_irrelevant_predictor_spoils_a_recovery():
    law = laws.LINEAR.with_decoys(1)
    assert verdict(law, "a + b * x", a=20, b=3) is Verdict.EXACT
    assert verdict(law, "a + b * x + z1 / 1000", a=20, b=3) is Verdict.MISSED
