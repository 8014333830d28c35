import numpy as np
import pandas as pd
import pytest
import sympy

from mlsr.bench import msrbench
from mlsr.bench.problems import hold_out
from mlsr.bench.recovery import Equation, Verdict, judge


def test_each_set_up_has_ten_structures():
    assert msrbench.SETUPS["3var-size"].structures == [f"S{number}" for number in range(1, 11)]
    assert msrbench.SETUPS["2var-noise"].structures == [f"S{number}" for number in range(11, 21)]


def test_inputs_lie_on_the_grid_and_power_keeps_the_sign():
    sample = msrbench.generate("3var-default", "S2", 1)
    x1, x2, x3, y, g = (sample.table[name].to_numpy() for name in ("x1", "x2", "x3", "y", "g"))
    assert set(x1) == {step / 10 for step in range(1, 31)}
    assert ((sample.truth >= 1) & (sample.truth <= 3)).all()
    np.testing.assert_allclose(y, np.copysign(np.abs(x1 - x2) ** (x3 - sample.truth[g, 0]), x1 - x2))


def test_rows_at_a_pole_are_clipped_or_left_out():
    kept = msrbench.generate("3var-default", "S2", 1, keep_clipped=True).table
    clipped = kept.y.abs() == 9999
    assert len(kept) == 300
    assert clipped.any()
    pd.testing.assert_frame_equal(msrbench.generate("3var-default", "S2", 1).table, kept[~clipped])


def test_noise_and_sizes():
    exact, noisy = (msrbench.generate(f"2var-{kind}", "S13", 0).table for kind in ("default", "noise"))
    np.testing.assert_allclose((noisy.y - exact.y).groupby(exact.g).std(), [10, 0.1, 0.001], rtol=0.2)
    assert msrbench.generate("2var-size", "S13", 0).table.groupby("g").size().tolist() == [5, 25, 100]


@pytest.mark.parametrize("name", [name for name in msrbench.STRUCTURES if name != "S14"])
def test_a_structure_is_recognised_even_with_poles(name):
    law = msrbench.STRUCTURES[name]
    spow = {"spow": lambda base, power: sympy.sign(base) * sympy.Abs(base) ** power}
    for seed in range(3):
        sample = msrbench.generate(f"{len(law.ranges)}var-default", name, seed)
        found = Equation(sympy.parse_expr(law.equation, spow), pd.DataFrame(sample.truth, columns=list(law.typical)))
        assert judge(found, sample) is Verdict.EXACT


def test_s14_has_one_parameter():
    sample = msrbench.generate("2var-default", "S14", 0)
    ratio = pd.DataFrame({"c": sample.truth[:, 0] / sample.truth[:, 1]})
    assert judge(Equation(sympy.parse_expr("c * x1 / x2"), ratio), sample) is Verdict.EXACT
    assert judge(Equation(sympy.parse_expr("c * x1 / x2 + d"), ratio.assign(d=0.0)), sample) is Verdict.CONTAINS


def test_a_power_without_the_sign_is_not_s2():
    sample = msrbench.generate("3var-default", "S2", 0)
    found = Equation(sympy.parse_expr("Abs(x1 - x2)**(x3 - a)"), pd.DataFrame(sample.truth, columns=["a"]))
    assert judge(found, sample) is Verdict.MISSED


def test_a_quarter_of_each_group_is_held_out_and_none_is_emptied():
    groups = pd.Series(np.repeat(list("abcd"), [1, 2, 5, 100]), index=np.zeros(108))
    held = hold_out(groups, np.random.default_rng(0))
    assert pd.Series(held).groupby(groups.to_numpy()).sum().tolist() == [0, 0, 1, 25]
