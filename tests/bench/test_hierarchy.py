import re

import numpy as np
import pandas as pd
import pytest

from mlsr.bench import main
from mlsr.bench.hierarchy import METHODS, figure3, rank_sum_tests
from mlsr.bench.hierarchy_systems import random_system
from mlsr.errors import MlsrError


def test_the_generator_makes_a_full_tree_of_pairwise_terms():
    system = random_system(4, 3, 50, 0, np.random.default_rng(0))
    assert (len(system.stimuli), len(system.equations)) == (64, 21)
    assert len({source for source, _ in system.edges}) == len(system.edges) == 84
    operators = " ".join("".join(tokens[1::2]) for tokens in system.equations.values())
    assert set(operators) == set("+-*/ ")
    assert not re.search("[*/]{2}", operators)
    for state, tokens in system.equations.items():
        np.testing.assert_allclose(system.table.eval(" ".join(tokens)), system.table[state])


def test_rank_sum_tests_are_one_sided_and_corrected():
    # With five runs each and no overlap, the exact p is 1/252; times six pairs, that is 0.024.
    levels = {"naive": 0, "h1": 10, "h2": 10, "shortest": 5}
    runs = pd.DataFrame([("2x2", method, levels[method] + k) for method in METHODS for k in range(5)])
    marks = rank_sum_tests(runs.set_axis(["shape", "method", "correct"], axis=1), "correct", "greater").loc["2x2"]
    assert marks.tolist() == ["*", "*", "*", "ns", "ns", "ns"]


def test_the_command_prints_each_methods_row(capsys):
    assert main(["hierarchy", "--runs", "2", "--cases", "2x2"]) == 0
    printed = capsys.readouterr().out
    assert all(f"| 2x2 | {method} |" in printed for method in METHODS)
    assert "| 2x2 | shortest | 100 | 1 | 2 |" in printed
    assert "failed" not in printed


@pytest.mark.parametrize("options", [{"runs": 0}, {"seed": -1}, {"noise": -0.1}, {"cases": ["9x9"]}])
def test_bad_options_are_refused(options):
    with pytest.raises(MlsrError):
        figure3(**options)
