"""Finalists with noise of their own, their mixture, and forecasts. The rankings are built by hand."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from scipy.optimize import brentq

import mlsr
from mlsr import fitting
from mlsr.fit import Fit
from mlsr.inference.forecast import quantile
from mlsr.inference.intervals import Limit
from mlsr.model.random import RandomTerm
from mlsr.model.specify import specify
from mlsr.search.ranking import Candidate, Ranking, spec_for


def rank(formula, table, fits, weights, serial=None, notes=(), **options):
    """Present fits of nlme() as the finalists of a search."""
    spec = specify(formula, table, **options)
    candidates = []
    for fit, weight in zip(fits, weights, strict=True):
        row = spec.names.index(serial) if serial and fit.model.noise.correlation is not None else None
        candidates.append(Candidate(fit.ranking.candidates[0].estimate, -2 * np.log(weight), 5, notes, row))
    return Fit.from_ranking(spec, Ranking(tuple(candidates), "score", 9))


@pytest.fixture(scope="module")
def doses(trial):
    return trial.assign(dose=np.exp(trial.t), y=trial.drift)


@pytest.fixture(scope="module")
def parts(doses):
    """Student's t with serial correlation, a plain line, and a root that is undefined below t = -1."""
    return [
        mlsr.nlme("y ~ a + b*t | subject", doses, varying="a", family="student", serial="t"),
        mlsr.nlme("y ~ a + b*t | subject", doses),
        mlsr.nlme("y ~ a + b*sqrt(t + 1) | subject", doses, varying="a", serial="t"),
        mlsr.nlme("y ~ a + b*t**2 | subject", doses, varying="a"),
    ]


@pytest.fixture(scope="module")
def mixed(doses, parts):
    return rank("y ~ sr(log(dose)) | subject", doses, parts, [0.5, 0.3, 0.199, 0.001], "log(dose)")


AHEAD = pd.DataFrame({"subject": [0, 3, 3, 7], "t": [6.5, 2.2, 12.0, -0.5]}).assign(dose=lambda own: np.exp(own.t))


def test_a_fit_takes_its_candidates_noise(mixed, parts):
    twin = parts[0]
    assert (mixed.family, mixed.spec.family, mixed.user_spec.family) == ("student", "student", "gaussian")
    assert mixed.user_spec.times is None
    assert spec_for(mixed.user_spec, mixed.ranking.candidates[1]) is mixed.user_spec
    assert mixed.llf == pytest.approx(twin.llf, abs=1e-3)
    np.testing.assert_allclose(mixed.bse, twin.bse, rtol=1e-2)
    np.testing.assert_allclose(mixed.residuals("normalized"), twin.residuals("normalized"), atol=1e-2)
    np.testing.assert_allclose(mixed.simulate(2), twin.simulate(2), atol=2e-2)
    alone = mixed.predict(AHEAD, interval="prediction", finalists=False)
    np.testing.assert_allclose(alone, twin.predict(AHEAD, interval="prediction"), atol=1e-2)
    assert "rho**distance in log(dose)" in str(mixed.summary())
    assert list(mixed.rism.noise_params.index) == ["sigma"]
    assert len(mlsr.compare(mixed, mixed.select(1), mixed.rism)) == 3


def test_finalists_and_their_weights(mixed, parts):
    np.testing.assert_allclose(mixed.candidates.weight, [0.5, 0.3, 0.199, 0.001])
    assert list(mixed.candidates.serial) == ["log(dose)", "", "log(dose)", ""]
    np.testing.assert_allclose([each.weight for each in mixed.finalists], np.array([0.5, 0.3, 0.199]) / 0.999)
    assert mixed.finalists[0].model is mixed.model
    other = mixed.select(1)
    assert [each.weight for each in other.finalists] == [each.weight for each in parts[0].finalists] == [1]
    assert (other.family, other.spec.times) == ("gaussian", None)
    assert other.llf == pytest.approx(parts[1].llf, abs=1e-4)


def test_repeated_searches_start_from_the_users_model(mixed, monkeypatch):
    seen = []

    def search(spec, *_):
        seen.append((spec.family, spec.times, spec.encoder.serial))
        return mixed.ranking

    monkeypatch.setattr("mlsr.search.search", search)
    assert mixed.bootstrap(2, n_jobs=1).wins.sum() == 2
    assert seen == [("gaussian", None, None)] * 2


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_limits_are_those_of_the_mixture(mixed, interval):
    """A finalist's own probability below a value is found from its intervals, at the alpha that reaches the value."""
    band = mixed.predict(AHEAD, interval=interval)
    np.testing.assert_allclose(band.fit, mixed.predict(AHEAD))
    row, total = AHEAD.iloc[[2]], 0.0
    for i, (weight, *_) in enumerate(mixed.finalists):
        own = mixed.select(i)

        def miss(alpha, own=own):
            return own.predict(row, interval=interval, alpha=alpha, finalists=False).lower.iloc[0] - band.lower[2]

        total += weight * brentq(miss, 1e-9, 1 - 1e-9, xtol=1e-5) / 2
    assert total == pytest.approx(0.025, abs=1e-3)


def test_the_quantile_of_far_flung_and_of_discrete_parts():
    def limits(laws, probability):
        return [Limit(np.array([law.ppf(probability)]), lambda y, _, law=law: law.cdf(y)) for law in laws]

    laws, shares = [stats.norm(0, 1), stats.norm(0.1, 2), stats.norm(1e80, 1e79)], np.array([0.6, 0.38, 0.02])
    found = quantile(shares, limits(laws, 0.975), 0.975, None)[0]
    assert shares @ [law.cdf(found) for law in laws] == pytest.approx(0.975, abs=1e-5)
    laws, counts = [stats.poisson(3), stats.poisson(9), stats.poisson(40)], np.arange(99)
    for probability in 0.025, 0.975:
        right = counts[shares @ [law.cdf(counts) for law in laws] >= probability][0]
        assert quantile(shares, limits(laws, probability), probability, np.ones(1))[0] == right


def test_limits_hold_the_equation_even_where_the_others_outvote_it(doses, parts):
    fit = rank("y ~ sr(t) | subject", doses, [parts[3], parts[1]], [0.51, 0.49])
    band = fit.predict({"t": [60.0]}, population=True, interval="confidence", alpha=0.999).iloc[0]
    assert band.lower <= band.fit <= band.upper


def test_a_forecast_is_the_weighted_mean_of_the_defined_finalists(mixed):
    new = pd.concat([AHEAD, pd.DataFrame({"subject": [1], "t": [-3.0], "dose": [np.exp(-3.0)]})], ignore_index=True)
    first = Fit(mixed.user_spec, replace(mixed.ranking, criterion="BIC"))
    with pytest.warns(mlsr.MlsrWarning, match="undefined in 1 row"):
        each = np.array([own.forecast(new).fit for own in (first, mixed.select(1), mixed.select(2))])
    shares = np.array([0.5, 0.3, 0.199])[:, None] * np.isfinite(each)
    found = mixed.forecast(new)
    np.testing.assert_allclose(found.fit, np.nansum(shares * each, axis=0) / shares.sum(axis=0), atol=1e-3)
    assert ((found.lower < found.fit) & (found.fit < found.upper)).all()


@pytest.mark.parametrize("crossed", [False, True])
def test_a_forecast_is_the_kriging_predictor(trial, crossed):
    table = trial.assign(y=trial.drift + crossed * (trial.rated - trial.wild), w=np.resize([1.0, 2, 3], 120))
    formula = "y ~ t + (1 | subject)" + " + (1 | rater)" * crossed
    fit = mlsr.rism(formula, table, serial="t", weights="w", reml=True)
    new = AHEAD.assign(w=[1.0, 2, 1, 4], rater=["r0", "r1", "r2", "r3"])
    rows, n, spread = pd.concat([table, new]), len(table), fit.varcorr().set_index("grp").vcov
    same, t, sd = (
        np.equal.outer(*[rows.subject.to_numpy()] * 2),
        rows.t.to_numpy(),
        fit.sigma / np.sqrt(rows.w.to_numpy()),
    )
    cov = same * (spread["subject"] + np.outer(sd, sd) * fit.noise_params["rho"] ** np.abs(t[:, None] - t))
    cov += np.equal.outer(*[rows.rater.to_numpy()] * 2) * spread.get("rater", 0)
    x = np.column_stack([np.ones(len(t)), t])
    system, target = np.block([[cov[:n, :n], x[:n]], [x[:n].T, np.zeros((2, 2))]]), np.vstack([cov[:n, n:], x[n:].T])
    solved = np.linalg.solve(system, target)
    found = fit.forecast(new, alpha=2 * stats.norm.cdf(-0.1))
    np.testing.assert_allclose(found.fit, table.y.to_numpy() @ solved[:n], atol=1e-4)
    right = np.sqrt(np.diag(cov)[n:] - (solved * target).sum(axis=0))
    np.testing.assert_allclose((found.upper - found.fit) / 0.1, right, rtol=0.03)


def test_without_correlation_or_rivals_a_forecast_is_the_prediction(trial_fit, trial):
    for fit in map(trial_fit, ("lognormal", "inflated")):
        pd.testing.assert_frame_equal(fit.forecast(trial[:9]), fit.predict(trial[:9], interval="prediction"))


def test_a_finalist_drops_out_without_its_column_or_category(doses):
    table = doses.assign(z=np.resize([0.0, 1, 3], 120))
    spec = specify("y ~ sr(t + z + arm) | subject", table)

    fits = [mlsr.nlme(f"y ~ a + b*({term}) | subject", table, varying="a") for term in ("t", "t + z")]
    fit = rank(spec.formula, table, fits, [0.6, 0.4])
    on_arm = ("add", ("p", 0), ("mul", ("p", 1), ("add", ("x", 0), ("x", spec.names.index("arm[T.B]")))))
    rival = fit.ranking.candidates[1]
    rival = replace(rival, estimate=replace(rival.estimate, tree=on_arm))
    by_arm = Fit(spec, replace(fit.ranking, candidates=(fit.ranking.candidates[0], rival)))
    alone = fit.predict(AHEAD, interval="prediction", finalists=False)
    pd.testing.assert_frame_equal(fit.predict(AHEAD, interval="prediction"), alone)
    for found in fit.forecast(AHEAD.assign(z=[np.nan, 9, 9, 9])), by_arm.forecast(AHEAD.assign(arm=list("CBBB"))):
        assert np.isclose(found.fit, alone.fit).tolist() == [True, False, False, False]


def test_saving_keeps_the_finalists_and_only_with_rows_the_residuals(mixed, doses, tmp_path):
    calibrated = mixed.calibrate(doses[doses.subject == 3].assign(subject=99))
    new = pd.concat([AHEAD, AHEAD.assign(subject=99)], ignore_index=True)
    found = calibrated.forecast(new)
    assert len(calibrated.finalists) == 3
    np.testing.assert_allclose(found.fit[[5, 6]], found.fit[[1, 2]], atol=0.01)
    np.testing.assert_allclose(found[:4], mixed.forecast(AHEAD))
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(calibrated)).forecast(new), found)
    for rows in True, False:
        calibrated.save(tmp_path / "fit.json", rows=rows)
        loaded = mlsr.load(tmp_path / "fit.json")
        assert str(loaded.summary()) == str(calibrated.summary())
        pd.testing.assert_frame_equal(*(each.predict(new, interval="prediction") for each in (loaded, calibrated)))
        assert np.allclose(loaded.forecast(new), found) == rows
    payload = json.loads((tmp_path / "fit.json").read_text())["payload"]
    assert payload["spec"] is payload["calibrated"] is None
    mixed.save(tmp_path / "fit.json", finalists=False)
    alone = mlsr.load(tmp_path / "fit.json").predict(AHEAD, interval="confidence")
    pd.testing.assert_frame_equal(alone, mixed.predict(AHEAD, interval="confidence", finalists=False))


def test_notes_name_the_parameters_and_leave_columns_alone(doses, parts):
    table = doses.rename(columns={"t": "t{1}"})
    fit = rank("y ~ sr(`t{1}`) | subject", table, parts[1:2], [1], notes=("{1} is the slope in t{1}, {x} {7} {",))
    assert fit.notes == ("b is the slope in t{1}, {x} {7} {",)


def sentences(fit):
    return " ".join(str(fit.summary()).split())


def test_the_summary_says_what_noise_the_search_chose_and_tells_candidates_apart(mixed, doses, parts):
    assert re.search(
        r"chosen by the search: heavy tails \(Student's t, \d+.*?; serial correlation in log", sentences(mixed)
    )
    assert "Noise: normal and independent" in sentences(mixed.select(1))
    rows = mixed.summary()["Best of"].rows
    assert [row[2:4] for row in rows[:2]] == [
        ("(a | subject)", "student, serial in log(dose)"),
        ("(a + b | subject)", "plain"),
    ]
    twins = rank("y ~ sr(t) | subject", doses, [parts[1]] * 2, [0.5, 0.5])
    assert [row[1] for row in twins.summary()["Best of"].rows] == ["a + b*t", "a + b*t (solution 2)"]


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("typo", [lambda y: 10 * y, lambda _: -999.0])
def test_a_typo_is_named_whatever_the_tails(trial, family, typo):
    table = trial.assign(y=trial.drift).set_axis([f"row{k}" for k in range(120)])[:60]
    table.loc["row47", "y"] = typo(table.y["row47"])
    fit = rank(
        "y ~ sr(t) | subject", table, [mlsr.nlme("y ~ a + b*t | subject", table, varying="a", family=family)], [1]
    )
    assert re.search(rf"Gross outliers: \d rows? \('row47'.*? is {table.y['row47']:.6g}, where", sentences(fit))
    assert family == "gaussian" or fit.findings.n_outliers == 1


A, B, D, E, T = ("p", 0), ("p", 1), ("p", 2), ("p", 3), ("x", 0)
BOTH = ("add", ("mul", D, ("x", 1)), ("mul", E, ("x", 2)))


@pytest.mark.parametrize(
    ("tree", "printed", "key", "label"),
    [
        (("add", ("mul", ("add", A, BOTH), T), B), "(a + effect_a[f])*t + b", "a_f_v", "f: v, on a"),
        (("add", ("mul", ("mul", A, ("exp", BOTH)), T), B), "a*exp(effect_a[f])*t + b", "a_f_v", "f: v, on a"),
        (("add", ("add", A, ("mul", B, T)), BOTH), "a + b*t + effect[f]", "b_f_v", "f: v"),
        (("add", ("add", A, ("mul", B, T)), ("mul", BOTH, T)), "a + b*t + change[f]*t", "b_f_v", "f: v, in change"),
    ],
)
def test_a_factor_within_groups_is_named_by_what_it_acts_on(trial, tree, printed, key, label):
    spec = specify("drift ~ sr(t) + f | subject", trial.assign(f=np.resize(list("uvw"), 120)))
    spec = replace(spec, roles=("search",) * 3)
    fit = Fit.from_estimate(spec, fitting.fit_structure(spec, tree, [RandomTerm(0, (1,))])[0])
    assert (fit.wording.text, fit.parameters[2], fit.wording.labels[2]) == (printed, key, label)


def test_the_finalists_are_drawn_together_beyond_the_data(doses, parts):
    pyplot.switch_backend("agg")
    fit = rank("y ~ sr(t) | subject", doses, [parts[1], parts[3]], [0.7, 0.3])
    (axes,) = fit.plot("finalists").axes
    drawn = {own.get_label(): own.get_xydata().T for own in axes.lines}
    for i, label in enumerate(["70%  a + b*t", "30%  a + b*t**2"]):
        t, y = drawn[label]
        assert (t.min(), t.max()) == (0, 9)
        np.testing.assert_allclose(y, fit.select(i).predict({"t": t}, population=True), atol=1e-3)
    pyplot.close("all")
