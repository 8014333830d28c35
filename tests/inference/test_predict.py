from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import mlsr
from mlsr.datasets import load
from mlsr.model.random import terms_at
from mlsr.structures import tree as trees


def test_the_expression_at_coef_is_the_prediction(each, at_coef):
    fit, table = each
    assert_allclose(at_coef(fit, table), fit.predict(table, scale="link"), rtol=1e-9, atol=1e-12)
    pd.testing.assert_series_equal(fit.predict(table), fit.fittedvalues)


LEAVES = st.sampled_from([("x", 0), ("x", 1), ("p", 0), ("p", 1), ("p", 2), ("c", 2.0), ("c", -1.0), ("c", 0.5)])
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.tuples(st.sampled_from(trees.BINARY), inner, inner) | st.tuples(st.sampled_from(trees.UNARY), inner)
    ),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def template():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.uniform(0.5, 2, 30), "E": rng.normal(size=30), "g": np.arange(30) % 3})
    return mlsr.rism("y ~ a + center(E) | g", table.assign(y=rng.normal(size=30))), table


@pytest.mark.filterwarnings("ignore::mlsr.MlsrWarning")
@settings(max_examples=200, derandomize=True, deadline=None)
@given(tree=TREES, seed=st.integers(0, 99))
def test_the_invariant_holds_for_any_tree_and_outside_the_data(template, at_coef, tree, seed):
    (base, table), tree = template, trees.renumber(tree)[0]
    p, rng = trees.n_parameters(tree), np.random.default_rng(seed)
    theta = rng.uniform(0.2 if seed % 2 else -2, 2, (3, p))
    fixed = theta.mean(axis=0)
    terms = terms_at(0, range(p), correlated=True)
    estimate = replace(base.estimate, tree=tree, fixed=fixed, effects=(theta - fixed,), terms=terms)
    fit = mlsr.Fit.from_estimate(base.spec, estimate)
    assume(np.isfinite(fit.fittedvalues).all())
    new = pd.concat([table, table.assign(a=-table.a)], ignore_index=True)
    ours, theirs = fit.predict(new).to_numpy(), at_coef(fit, new)
    assert_allclose(ours[:30], theirs[:30], rtol=1e-7, atol=1e-9)
    # SymPy cancels such pairs as exp(log(x)), and so can be defined where the equation is not.
    assert_allclose(ours[np.isfinite(ours)], theirs[np.isfinite(ours)], rtol=1e-7, atol=1e-9)


def test_a_plain_power_stays_plain_on_new_data(template):
    base, table = template
    estimate = replace(base.estimate, tree=("add", ("spow", ("x", 0), ("p", 0)), ("mul", ("p", 1), ("p", 2))))
    fit = mlsr.Fit.from_estimate(base.spec, estimate)
    assert fit.equation == "a**b + c*d"
    with pytest.warns(mlsr.MlsrWarning, match="undefined in 2 rows") as caught:
        found = fit.predict({"a": [-1.5, 1.5, -2.5, np.nan], "g": 0})
    assert found.isna().tolist() == [True, False, True, True]
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert len(table) == fit.nobs


def test_every_row_and_the_index_are_kept(linear, sleep):
    new = sleep[["Subject", "Days"]].iloc[[5, 5, 40, 3]].assign(extra="x", Days=[1, np.nan, 2, 3])
    for interval in (None, "confidence", "prediction"):
        found = linear.predict(new, interval=interval)
        assert found.index.equals(new.index)
        assert pd.DataFrame(found).isna().all(axis=1).tolist() == [False, True, False, False]
        assert len(linear.predict(new[:0], interval=interval)) == 0


def test_unseen_groups_are_refused_or_get_the_population_curve(linear):
    new = {"Subject": ["nobody"], "Days": [3]}
    with pytest.raises(mlsr.MlsrError, match=r"'nobody'.*new_groups='population'"):
        linear.predict(new)
    expected = linear.fixef() @ [1, 3]
    assert linear.predict(new, new_groups="population").item() == pytest.approx(expected)
    assert linear.predict({"Days": [3]}, population=True).item() == pytest.approx(expected)
    own = linear.predict(new, new_groups="population", interval="confidence")
    mean = linear.predict(new, population=True, interval="confidence")
    assert own.upper.item() > mean.upper.item()
    variance = [1, 3] @ linear.cov_params() @ [1, 3]
    assert mean.upper.item() == pytest.approx(expected + stats.t.ppf(0.975, 17) * np.sqrt(variance))


def test_a_new_inner_group_gets_its_outer_groups_curve(pastes):
    new = {"batch": ["A", "A", "new"], "cask": ["a", "new", "a"]}
    found = pastes.predict(new, new_groups="population", interval="prediction")
    expected = [pastes.coef().loc["A", "a"].item(), pastes.coef("batch").loc["A"].item(), pastes.fixef().item()]
    assert_allclose(found["fit"], expected)
    assert (found.upper - found.lower).is_monotonic_increasing


def test_intervals_enclose_the_fit_and_nest(each):
    fit, table = each
    for population in (False, True):
        wide, narrow = (fit.predict(table, interval="confidence", alpha=a, population=population) for a in (0.01, 0.2))
        assert (np.diff([wide.lower, narrow.lower, narrow["fit"], narrow.upper, wide.upper], axis=0) > 0).all()
        rows = fit.predict(table, interval="prediction", population=population)
        assert (rows.lower <= rows.upper).all()
    pd.testing.assert_frame_equal(fit.predict(interval="prediction"), fit.predict(table, interval="prediction"))


def test_scales(melanoma):
    assert_allclose(np.exp(melanoma.predict(scale="link")), melanoma.predict())
    with pytest.raises(mlsr.MlsrError, match="no value on the link scale"):
        melanoma.predict(scale="link", interval="prediction")


def test_prediction_intervals_use_weights(sleep, herds):
    table = sleep.assign(w=1.0 + sleep.Days)
    fit = mlsr.rism("Reaction ~ Days | Subject", table, weights="w")
    by_column = fit.predict(table, interval="prediction")
    pd.testing.assert_frame_equal(by_column, fit.predict(sleep, interval="prediction", weights=table.w))
    with pytest.warns(mlsr.MlsrWarning, match="weight of 1"):
        assert (fit.predict(sleep, interval="prediction").upper >= by_column.upper).all()
    new = {"herd": herds.coef().index[:1], "period": [1]}
    with pytest.raises(mlsr.MlsrError, match="trials: pass weights="):
        herds.predict(new, interval="prediction")
    assert herds.predict(new, interval="prediction", weights=1)[["lower", "upper"]].to_numpy().tolist() == [[0, 1]]


def test_simulate_has_the_models_moments(pastes, melanoma):
    fresh, held = pastes.simulate(400), pastes.simulate(400, conditional=True)
    assert fresh.index.equals(load("Pastes").index)
    assert fresh.stack().var() == pytest.approx(pastes.varcorr().vcov.sum(), rel=0.05)
    assert held.sub(pastes.fittedvalues, axis=0).stack().std() == pytest.approx(pastes.sigma, rel=0.02)
    assert fresh.iloc[:, :2].equals(pastes.simulate(2))
    assert not fresh.iloc[:, :2].equals(pastes.simulate(2, seed=1))
    counts = melanoma.simulate(200, conditional=True)
    assert counts.var(axis=1).sum() == pytest.approx(melanoma.fittedvalues.sum(), rel=0.05)


@pytest.mark.parametrize(
    "options",
    [{"interval": "credible"}, {"interval": "prediction", "alpha": 95}, {"new_groups": True}, {"scale": "log"}],
)
def test_bad_options_are_named(linear, sleep, options):
    with pytest.raises(mlsr.MlsrError, match=list(options)[-1]):
        linear.predict(sleep, **options)


def test_an_empty_cell_is_named_and_predicted_as_nan(trial):
    table = trial.assign(late=np.where(trial.t > 3, "yes", "no")).query("arm == 'A' or late == 'no'")
    with pytest.warns(mlsr.MlsrWarning, match="Left out"):
        fit = mlsr.rism("rated ~ arm*late + (1 | subject)", table)
    with pytest.warns(mlsr.MlsrWarning, match=r"NaN in 1 row, because .* cannot estimate 'arm\[T.B\]:late") as caught:
        found = fit.predict({"arm": ["A", "B"], "late": "yes"}, population=True, interval="confidence")
    assert found.isna().all(axis=1).tolist() == [False, True]
    assert len(caught) == 1
    assert "Cannot be estimated: 'arm[T.B]:late[T.yes]'" in " ".join(str(fit.summary()).split())
    assert fit.slopes().estimate.isna().all()
    assert fit.slopes(table.query("late == 'no'")).estimate["arm[T.B]"] == pytest.approx(fit.fixef().b_arm_B)
