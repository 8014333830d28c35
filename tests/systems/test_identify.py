from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest

import mlsr
from mlsr.bench.hierarchy_systems import random_system

N = 300
STIMULI = ["p", "q", "r", "s"]
TREE = {("p", "u"), ("q", "u"), ("r", "v"), ("s", "v"), ("u", "w"), ("v", "w")}


def draw(seed=0):
    rng = np.random.default_rng(seed)
    return *rng.uniform(1, 3, (4, N)), lambda sd: rng.normal(0, sd, N)


def tree(sd=0.02):
    p, q, r, s, error = draw()
    u, v = p * q + error(sd), r - 2 * s + error(sd)
    return pd.DataFrame({"w": u + v + error(sd), "v": v, "u": u, "p": p, "q": q, "r": r, "s": s})


def edges(system):
    return set(zip(system.edges.source, system.edges.target, strict=True))


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(("arity", "height"), [(2, 4), (3, 2), (5, 2)])
def test_random_trees_are_recovered(arity, height, noise):
    truth = random_system(arity, height, 500, noise, np.random.default_rng(7))
    found = mlsr.hierarchy(truth.table, truth.stimuli)
    assert edges(found) == truth.edges
    assert not found.edges.ambiguous.any()


@pytest.mark.parametrize("method", ["h1", "h2"])
def test_the_published_hierarchical_methods_recover_a_tree(method):
    found = mlsr.hierarchy(tree(0), STIMULI, method=method)
    assert edges(found) == TREE
    assert not found.shared_inputs


def test_the_naive_method_explains_a_child_by_its_parent_and_says_so():
    p, q, r, s, _ = draw()
    table = {"p": p, "q": q, "r": r, "s": s, "u": p + q - r, "w": p + q - r + s}
    found = mlsr.hierarchy(table, STIMULI, method="naive")
    assert edges(found) == {("w", "u"), ("s", "u"), ("u", "w"), ("s", "w")}
    assert "On a cycle" in str(found)
    with pytest.raises(mlsr.MlsrError, match="cycles through"):
        found.predict(table)
    np.testing.assert_allclose(found.predict(table, given="u").w, table["w"])


@pytest.mark.parametrize(("method", "sd"), [("shortest", 0), ("shortest", 0.02), ("h1", 0), ("h2", 0)])
def test_inputs_are_shared_only_where_allowed(method, sd):
    p, q, r, s, error = draw()
    u, v = p * q + error(sd), q / r + error(sd)
    table = {"p": p, "q": q, "r": r, "s": s, "u": u, "v": v, "w": u * s + v + error(sd)}
    options = {} if method == "shortest" else {"method": method, "shared_inputs": True}
    truth = {("p", "u"), ("q", "u"), ("q", "v"), ("r", "v"), ("u", "w"), ("s", "w"), ("v", "w")}
    assert edges(mlsr.hierarchy(table, STIMULI, **options)) == truth
    assert mlsr.hierarchy(table, STIMULI, method=method, shared_inputs=False, effort=0.1).edges.source.is_unique


def test_unexplained_states_get_no_inputs_but_can_be_inputs():
    p, q, hidden, _, error = draw()
    table = {"p": p, "q": q, "hidden": hidden, "alone": np.exp(error(2)), "u": p * hidden + q + error(0.02)}
    found = mlsr.hierarchy(table, ["p", "q"])
    assert edges(found) == {("p", "u"), ("hidden", "u"), ("q", "u")}
    assert set(found.unexplained) == {"hidden", "alone"}
    with pytest.warns(mlsr.MlsrWarning, match="'hidden' at the mean"):
        found.predict(table)
    np.testing.assert_allclose(found.predict(table, given="hidden").u, found["u"].fittedvalues)


def test_an_exact_total_of_a_noisy_state_is_not_turned_round():
    p, q, r, _, error = draw()
    u = p + q + error(0.1)
    found = mlsr.hierarchy({"p": p, "q": q, "r": r, "u": u, "total": u + 50 * r}, ["p", "q", "r"])
    assert edges(found) == {("p", "u"), ("q", "u"), ("u", "total"), ("r", "total")}


def test_equivalent_graphs_are_flagged():
    p, q, r, _, _ = draw()
    found = mlsr.hierarchy({"p": p, "q": q, "r": r, "twice": 2 * p, "u": p * q + r}, ["p", "q", "r"])
    assert found.inputs["u"] == ("p", "q", "r")
    assert found.ambiguous == {("p", "u")}
    assert "p -> u" in str(found)


def test_measurement_error_does_not_flatten_the_graph():
    table = tree(0)
    table[["u", "v", "w"]] += np.random.default_rng(1).normal(0, 0.05, (N, 3))
    found = mlsr.hierarchy(table, STIMULI)
    assert (edges(found), found.noise) == (TREE, "measurement")
    assert mlsr.hierarchy(table, STIMULI, noise="process").inputs["w"] == tuple(STIMULI)
    assert mlsr.hierarchy(tree(), STIMULI).noise == "process"


def test_outliers_invent_no_edges():
    table = tree()
    table.loc[[3, 50, 200], "w"] += [4, -6, 9]
    assert edges(mlsr.hierarchy(table, STIMULI)) == TREE


def test_curved_laws_come_from_the_search():
    p, q, _, _, error = draw()
    p = 3 * (p - 0.9)
    table = {"p": p, "q": q, "u": 4 * p / (1.5 + p) + error(0.01), "v": 30 * np.exp(-1.7 * q) + error(0.01)}
    found = mlsr.hierarchy(table, ["p", "q"])
    assert edges(found) == {("p", "u"), ("q", "v")}
    assert [len(found[name].parameters) for name in "uv"] == [2, 2]
    beyond = found.predict({"p": [20.0], "q": [0.2]}).iloc[0]
    assert (beyond.u, beyond.v) == pytest.approx((4 * 20 / 21.5, 30 * np.exp(-0.34)), rel=0.02)


def test_groups_share_the_graph_and_have_their_own_parameters():
    p, q, r, s, error = draw()
    group, slopes = np.arange(N) % 10, np.linspace(-2, 2, 10)
    u = slopes[group] * p * q + error(0.02)
    table = pd.DataFrame({"p": p, "q": q, "r": r, "s": s, "u": u, "w": u + 3 * r + error(0.02), "site": group})
    found = mlsr.hierarchy(table, STIMULI, group="site")
    assert edges(found) == {("p", "u"), ("q", "u"), ("u", "w"), ("r", "w")}
    np.testing.assert_allclose(found["u"].coef().iloc[:, -1], slopes, atol=0.01)
    assert not found["w"].estimate.varying
    assert (found.predict(table).w - table.w).std() < 0.04
    np.testing.assert_allclose(found.predict(table[STIMULI], population=True).w, 3 * r, atol=0.05)
    with pytest.raises(mlsr.MlsrError, match="new_groups"):
        found.predict(table.assign(site=99))


def test_units_missing_rows_and_other_columns_leave_the_graph_alone():
    table = tree().assign(name=[f"row {k}" for k in range(N)]).set_axis([0] * N)
    table = table.assign(p=table.p * 1e8, u=table.u * 1e-7, s=table.s + 2000, v=table.v.where(np.arange(N) != 5))
    before = table.copy()
    found = mlsr.hierarchy(table, STIMULI)
    assert edges(found) == TREE
    assert (found.nobs, found.n_dropped, found["u"].nobs) == (N - 1, 1, N - 1)
    pd.testing.assert_frame_equal(table, before)


def test_weights_reach_each_fit():
    table = tree().assign(precision=np.linspace(1, 5, N))
    found = mlsr.hierarchy(table, STIMULI, weights="precision")
    assert edges(found) == TREE
    np.testing.assert_array_equal(found["w"].spec.weights, table.precision)


def test_threads_and_processes_give_the_same_result():
    expected = str(mlsr.hierarchy(tree(), STIMULI, n_jobs=1))
    assert str(mlsr.hierarchy(tree(), STIMULI, n_jobs=2)) == expected
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        assert str(mlsr.hierarchy(tree(), STIMULI, executor=pool)) == expected


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (tree(), {"stimuli": ["p", "Q"]}, "no column 'Q'. Did you mean q"),
        (tree(), {"stimuli": []}, "stimuli= is empty"),
        (tree(), {"stimuli": 3}, "a name or a list of names"),
        (tree()[STIMULI], {}, "no state variables"),
        (tree().assign(k=1.0), {}, "'k' is constant"),
        (tree().assign(k=tree().u), {}, "'u' and 'k' are duplicates"),
        (tree().set_axis([*"wwupqrs"], axis=1), {}, "2 columns named 'w'"),
        (tree().head(12), {}, "at least 20 complete ones, and the table has 12 rows"),
        (tree().head(0), {}, "no rows"),
        (tree().assign(k=np.nan), {}, "All values are missing in the column 'k'"),
        (tree().assign(k=[np.inf, *range(N - 1)]), {}, "'k' is infinite in 1 row"),
        (tree().assign(k=["n/a", *map(str, range(N - 1))]), {}, "'k' must hold numbers.*'n/a'"),
        (tree().assign(k=[np.nan, *range(N - 1)]), {"missing": "raise"}, "missing in 1 row"),
        (tree().assign(p="low"), {}, "'p' must hold numbers"),
        (tree(), {"states": ["u", "p"]}, "'p' has two roles"),
        (tree(), {"group": "site"}, "no column 'site'"),
        (tree().assign(site="A"), {"group": "site"}, "only one group"),
        (tree(), {"method": "h3"}, "method must be one of"),
        (tree(), {"method": "naive", "shared_inputs": False}, "no constraint"),
        (tree(), {"method": "h1", "noise": "process"}, "noise= belongs"),
        (tree(), {"shared_inputs": "no"}, "True or False"),
        (pd.DataFrame(np.eye(201)), {"stimuli": "0"}, "201 variables; the limit is 200"),
    ],
)
def test_bad_input_is_refused_with_its_cause(table, options, message):
    with pytest.raises(mlsr.MlsrError, match=message):
        mlsr.hierarchy(table, **{"stimuli": STIMULI, **options})


def test_an_exact_ratio_of_a_noisy_state_is_not_turned_round():
    p, q, r, s, error = draw()
    u = p - q + s - 2 + error(0.1)
    found = mlsr.hierarchy({"p": p, "q": q, "r": r, "s": s, "u": u, "ratio": r / u}, STIMULI)
    assert edges(found) == {("p", "u"), ("q", "u"), ("s", "u"), ("u", "ratio"), ("r", "ratio")}
