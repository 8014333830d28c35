import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import minimize
from threadpoolctl import threadpool_info

from mlsr.blas import one_blas_thread
from mlsr.search.terms import grow_terms, relevant_columns, sample_rows
from mlsr.search.terms_fit import Regression
from mlsr.search.terms_library import build_library, multiply, sum_tree, term_cost
from mlsr.search.terms_screen import Screen
from mlsr.structures.prior import length
from mlsr.structures.program import evaluate
from mlsr.structures.tree import n_parameters, nodes

N = 600
ONES = np.ones(N)
X = np.random.default_rng(0).uniform(1, 3, (20, N))
NOISE = np.random.default_rng(1).normal(size=N)
GROUP = np.arange(N) // 40
SLOPES = np.linspace(-1, 1, 15)[GROUP]
TERMS = (((0, "plain"), (1, "inverse")), ((2, "log"),), ((3, "plain"), (3, "plain")))


def least_squares_error(tree, y):
    _, design = evaluate(tree, X, np.ones((1, n_parameters(tree))), np.zeros(N, int), gradient=True)
    return np.std(y - np.linalg.lstsq(design.T, y)[0] @ design)


@pytest.mark.parametrize(
    ("y", "columns", "n_terms"),
    [
        (X[1] + X[4] - X[9] + X[11] - X[17], (1, 4, 9, 11, 17), 5),
        (X[1] * X[4] - X[9] / X[11] + X[17], (1, 4, 9, 11, 17), 3),
        (X[2] * X[3] / X[5] + np.log(X[7]), (2, 3, 5, 7), 2),
    ],
)
def test_an_exact_sum_is_found_without_spare_terms(y, columns, n_terms):
    path = grow_terms(X, y, ONES, None, range(20))
    assert path[0].tree == ("p", 0)
    assert [n_parameters(each.tree) for each in path] == list(range(1, n_terms + 2))
    assert path[-1].columns == columns
    assert path[-1].score == min(each.score for each in path)
    assert least_squares_error(path[-1].tree, y) < 1e-10


def test_a_pole_does_not_hide_the_other_terms():
    x = np.vstack([X[:19], X[19] - 2])
    assert grow_terms(x, x[0] / x[19] + 0.3 * x[5] + 0.01 * NOISE, ONES, None, range(20))[-1].columns == (0, 5, 19)


def test_limits_on_terms_columns_and_operators_hold():
    path = grow_terms(X, X[0] / X[1] + np.log(X[2]) + X[3], ONES, None, [0, 1, 2], max_terms=2, operators=["+", "*"])
    assert len(path) == 3
    assert {node[0] for each in path for node in nodes(each.tree)}.isdisjoint({"div", "log", "exp", "sqrt"})
    assert set(path[-1].columns) <= {0, 1, 2}


@pytest.mark.parametrize("group", [None, GROUP])
def test_noise_and_constants_select_nothing(group):
    assert relevant_columns(X, NOISE + 3 * SLOPES * (group is not None), ONES, group, range(20), 5) == []
    assert relevant_columns(X, ONES, ONES, group, range(20), 5) == []
    assert len(grow_terms(np.ones((2, N)), NOISE, ONES, group, [0, 1])) == 1


@pytest.mark.parametrize(
    ("effect", "group"),
    [
        (X[3] / (0.5 + X[3]) * X[7], None),
        (np.exp(-8 * (X[3] - 2) ** 2) + np.sin(6 * X[7]), None),
        ((X[3] - 2) * (X[7] - 2), None),
        (np.exp(3 * X[3]) / 2000 + 0.1 * X[7], None),
        (SLOPES * X[3] + SLOPES[::-1] ** 3 * X[7], GROUP),
        (10 ** (3 * SLOPES + 3) * (X[3] + X[7] + 0.1 * NOISE), GROUP),
        (SLOPES * (X[3] - 2) * (X[7] - 2), GROUP),
    ],
)
def test_relevant_columns_finds_effects_that_correlation_misses(effect, group):
    assert set(relevant_columns(X, effect + 0.02 * NOISE, ONES, group, range(20), 5)) == {3, 7}


def test_relevant_columns_are_ranked_and_cut():
    y = X[2] + 5 * X[8] + 2 * X[13] + 0.1 * NOISE
    assert relevant_columns(X, y, ONES, None, range(20), 2) == [8, 13]


def test_a_predictor_of_the_groups_is_relevant():
    x = np.vstack([X[:19], SLOPES])
    assert set(relevant_columns(x, X[0] + 2 * SLOPES + 0.05 * NOISE, ONES, GROUP, range(20), 5)) == {0, 19}


def test_a_very_wide_table_keeps_its_pure_interactions_in_little_memory():
    x = np.random.default_rng(2).uniform(-1, 1, (400, N))
    tracemalloc.start()
    found = relevant_columns(x, 20 * x[5] + 2 * x[150] * x[399] + NOISE, ONES, None, range(1, 400), 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert set(found) == {5, 150, 399}
    assert peak < 100 * 2**20


def test_a_very_wide_table_keeps_the_effects_of_its_groups():
    x = np.vstack([np.random.default_rng(3).uniform(-1, 1, (200, N)), SLOPES**2])
    y = 4 * SLOPES * x[20] * x[130] + 20 * x[200] + NOISE
    assert set(relevant_columns(x, y, ONES, GROUP, range(201), 8)) == {20, 130, 200}


def test_a_term_costs_what_the_grammar_charges_but_for_the_order_of_its_factors():
    term = ((0, "log"), (1, "inverse"), (2, "plain"))
    assert term_cost(term) - np.log(6) == pytest.approx(length(sum_tree([term]), 1, [0, 1, 2]) / 2)


def test_sampling_keeps_groups_adjacent_and_skips_rows_without_weight():
    group, weights = np.arange(50_000) % 5000, (np.arange(50_000) % 7 > 0).astype(float)
    rows = sample_rows(weights, group, 1000)
    assert len(set(rows)) == 1000
    assert (np.diff(group[rows]) >= 0).all()
    assert weights[rows].all()


@pytest.mark.parametrize("group", [None, GROUP])
def test_coefficients_in_the_tables_units_reproduce_the_residual(group):
    y = 5 + X[0] / X[1] + SLOPES * np.log(X[2]) + 0.1 * NOISE
    regression = Regression(build_library(X, range(4)), y, X[5], group, 1.0)
    solution = regression.solve(TERMS)
    codes = np.zeros(N, int) if group is None else group
    fitted = evaluate(sum_tree(((), *solution.terms)), X, regression.coefficients(solution), codes)
    np.testing.assert_allclose((y - fitted) * regression.root / regression.scale, solution.residual, atol=1e-10)


def test_the_mixed_misfit_is_the_marginal_likelihood_of_a_dense_twin():
    regression = Regression(build_library(X, range(4)), X[0] / X[1] + SLOPES * X[2] + 0.1 * NOISE, ONES, GROUP, 1.0)
    solution = regression.solve(TERMS)
    design = np.array([regression.vector(term) for term in ((), *solution.terms)]).T
    blocks = design.reshape(15, 40, -1)

    def misfit(ratios):
        root = np.linalg.cholesky(np.eye(40) + blocks * ratios**2 @ blocks.swapaxes(1, 2))
        whitened = np.linalg.solve(root, np.dstack([blocks, regression.y.reshape(15, 40)])).reshape(N, -1)
        squares = np.linalg.lstsq(whitened[:, :-1], whitened[:, -1])[1][0]
        return N / 2 * np.log(squares / N) + np.log(np.einsum("gii->gi", root)).sum()

    assert solution.misfit == pytest.approx(minimize(misfit, np.ones(4)).fun, abs=0.2)


def test_the_screen_picks_what_fitting_every_candidate_would():
    library = build_library(X, range(5))
    regression = Regression(library, X[0] / X[1] * np.sqrt(X[4]) + X[2] * X[3] + 0.1 * NOISE, ONES, None, 3.0)
    current = regression.solve(TERMS)
    stems = [(), *TERMS]
    candidates = {multiply(stem, factor) for stem in stems for factor in library.factors}
    candidates |= {
        multiply(((i, "plain"),), (j, shape)) for i in range(5) for j in range(5) for shape in ("plain", "inverse")
    }
    best = min(candidates - set(stems), key=lambda term: regression.solve((*TERMS, term)).score)
    assert Screen(regression).propose(current, 1)[0] == [best]


def test_overlapping_searches_agree_and_give_blas_its_threads_back():
    def threads():
        return {each["filepath"]: each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    before = threads()
    with ThreadPoolExecutor(3) as pool:
        paths = list(pool.map(lambda _: grow_terms(X, X[0] * X[1] + NOISE, ONES, None, range(20)), range(6)))
    assert all(path == paths[0] for path in paths)
    assert threads() == before
    with one_blas_thread():
        assert 1 in threads().values()
