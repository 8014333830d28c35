"""The mixed-model kernel against dense algebra and SciPy's densities."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import block_diag
from scipy.optimize import least_squares, minimize

import mlsr
from mlsr.fitting import assess, fit_linear
from mlsr.fitting.chart import MODES
from mlsr.fitting.mixed import condition, remix
from mlsr.fitting.state import resume
from mlsr.model.specify import specify
from mlsr.structures.program import evaluate


def table(seed, n=150):
    rng = np.random.default_rng(seed)
    g, h, item, rater = (rng.integers(count, size=n) for count in (6, 3, 14, 4))
    x, z = rng.uniform(0, 3, (2, n))
    shifts = rng.normal(size=(5, 18))
    y = 1 + x * (2 + 0.6 * shifts[0, g] + 0.5 * shifts[1, item]) + shifts[2, g] + shifts[3, 3 * g + h] + shifts[4, item]
    columns = {"g": g, "h": h, "item": item, "rater": rater, "x": x, "z": z, "f": rng.choice(list("pqr"), n)}
    noise = rng.normal(size=n) * (0.5 + 0.1 * h)
    return pd.DataFrame(
        {**columns, "w": rng.uniform(0.5, 2, n), "t": rng.permutation(n) / 9, "y": y + noise + 0.3 * rater}
    )


def dense(spec, estimate, covariances, noise):
    """Return a linear model's designs, the covariance of its random effects, and that of its residuals."""
    n, everyone = len(spec.y), np.zeros(len(spec.y), int)
    gradient = evaluate(estimate.tree, spec.x, estimate.fixed[None], everyone, gradient=True)[1].T
    blocks = [
        np.eye(len(level.labels))[level.codes][:, :, None] * gradient[:, None, estimate.varying]
        for level in spec.levels
    ]
    prior = block_diag(
        *(np.kron(np.eye(len(level.labels)), own) for level, own in zip(spec.levels, covariances, strict=True))
    )
    codes, correlation = spec.levels[-1].codes, np.eye(n)
    if spec.times is not None:
        correlation = (codes[:, None] == codes) * noise.correlation ** (
            abs(spec.times[:, None] - spec.times) / noise.gap
        )
    sd = noise.sigma[codes] / np.sqrt(spec.weights)
    fixed = np.delete(gradient, estimate.pinned, axis=1)
    return fixed, np.hstack([block.reshape(n, -1) for block in blocks]), prior, correlation * np.outer(sd, sd)


MODELS = [
    "x + (x | g)",
    "x + f + (x || g)",
    "z + (0 + x | g) + (1 | g:h)",
    "x + z + f + (x | g/h)",
    "x + (1 | g) + (1 | item)",
    "x*f + z + (x | g) + (1 | g:h) + (x | item) + (1 | rater)",
    "0 + f + (1 | g) + (0 + x + z | item)",
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.sampled_from(MODELS), st.booleans(), st.booleans(), st.sampled_from(["common", "group"]))
def test_likelihood_modes_and_errors_match_dense_algebra(seed, model, reml, serial, variance):
    spec = specify(
        f"y ~ {model}",
        table(seed, 400 if variance == "group" else 150),
        kind="linear",
        weights="w",
        serial="t" if serial else None,
    )
    estimate = fit_linear(spec, reml=reml, variance=variance)
    fixed, random, prior, residual = dense(spec, estimate, estimate.covariances, estimate.noise)
    marginal, beta = random @ prior @ random.T + residual, np.delete(estimate.fixed, estimate.pinned)
    information, left = fixed.T @ np.linalg.solve(marginal, fixed), spec.y - fixed @ beta
    deviance = np.linalg.slogdet(2 * np.pi * marginal)[1] + left @ np.linalg.solve(marginal, left)
    deviance += reml * np.linalg.slogdet(information / (2 * np.pi))[1]
    assert -2 * estimate.llf == pytest.approx(deviance, abs=1e-4)
    modes = prior @ random.T @ np.linalg.solve(marginal, left)
    np.testing.assert_allclose(np.concatenate([own.ravel() for own in estimate.effects]), modes, atol=1e-4)

    errors, kept = assess(spec, estimate), np.delete(np.arange(len(estimate.fixed)), estimate.pinned)
    np.testing.assert_allclose(errors.plain_cov[np.ix_(kept, kept)], np.linalg.inv(information), atol=1e-6)
    fixed, random, prior, residual = dense(spec, estimate, errors.covariances, errors.noise)
    precision = np.linalg.inv(random @ prior @ random.T + residual)
    covariance, gain = np.linalg.inv(fixed.T @ precision @ fixed), prior @ random.T @ precision
    np.testing.assert_allclose(errors.fixed_cov[np.ix_(kept, kept)], covariance, atol=1e-6)
    joint = prior - gain @ random @ prior + gain @ fixed @ covariance @ fixed.T @ gain.T
    q, first, summed = len(estimate.varying), 0, None
    for level, loadings, own in zip(spec.levels, errors.group_loadings, errors.group_covs, strict=True):
        picks = np.eye(len(joint))[first : first + len(own) * q].reshape(len(own), q, -1)
        first += len(own) * q
        if not level.crossed:
            picks = summed = picks if summed is None else picks + summed[level.parents]
        expected = picks @ joint @ picks.swapaxes(1, 2)
        np.testing.assert_allclose(loadings @ loadings.swapaxes(1, 2) + own, expected, atol=1e-6)


@pytest.mark.parametrize("reml", [False, True])
@pytest.mark.parametrize("options", [{}, {"variance": "group"}, {"serial": "t"}], ids=str)
@pytest.mark.parametrize("model", MODELS[1::2])
def test_no_change_of_scale_improves_the_optimum(model, options, reml):
    spec = specify(f"y ~ {model}", table(1, 300), kind="linear", serial=options.get("serial"))
    estimate = fit_linear(spec, reml=reml, variance=options.get("variance", "common"))
    assert estimate.converged
    sample, solution, _ = resume(spec, estimate)
    rng = np.random.default_rng(0)
    for _ in range(10):
        step = 0.02 * rng.normal(size=solution.factors.shape), 0.02 * rng.normal(size=len(solution.variances))
        for side in (-1, 1):
            scales = np.exp(side * (step[1] if "variance" in options else step[1][0]))
            moved = replace(
                solution, factors=solution.factors * np.exp(side * step[0]), variances=solution.variances * scales
            )
            assert remix(sample, moved, MODES).deviance > -2 * estimate.llf - 1e-3


def log_densities(spec, noise, eta):
    """Each row's log-likelihood at values of the equation."""
    family, y = noise.family, spec.y * (spec.weights if noise.name == "binomial" else 1)
    mean = family.link.inverse(eta)
    law = family.distribution(mean, noise.scale(mean, noise.sigma[0]), noise.shape, spec.weights)
    own = law.logpmf(np.rint(y)) if family.discrete else law.logpdf(y)
    if noise.zero_share is not None:
        own = np.log((1 - noise.zero_share) * np.exp(own) + noise.zero_share * (y == 0))
    if spec.censoring is not None:
        own = np.select([spec.censoring < 0, spec.censoring > 0], [law.logcdf(y), law.logsf(y)], own)
    return own


LIKELIHOODS = [
    {"family": "poisson"},
    {"family": "poisson", "zero_inflated": True},
    {"family": "negative_binomial"},
    {"family": "negative_binomial", "zero_inflated": True},
    {"family": "binomial"},
    {"family": "gamma"},
    {"family": "student"},
    {"family": "student", "censored": "side", "variance": "power"},
    {"censored": "side"},
    {"censored": "side", "variance": "combined"},
    {"variance": "proportional"},
]


@pytest.mark.parametrize("options", LIKELIHOODS, ids=str)
def test_each_likelihood_matches_scipy_and_has_its_modes(options):
    rng, data, family = np.random.default_rng(3), table(3, 200), options.get("family")
    eta = 3 * (1 + 0.2 * rng.normal(size=6)[data.g]) * np.exp(-1.2 * data.x) + 0.3 * rng.normal(size=14)[data.item]
    data["y"], data["side"], data["w"] = (
        2 + eta * (1 + 0.1 * rng.standard_t(4, 200)),
        rng.choice([-1, 0, 0, 0, 1], 200),
        1.0,
    )
    if family in ("poisson", "negative_binomial"):
        data["y"] = rng.poisson(np.exp(eta) * rng.gamma(4, 1 / 4, 200)) * (
            rng.random(200) > 0.2 * ("zero_inflated" in options)
        )
    if family == "binomial":
        data["y"], data["w"] = rng.binomial(9, 1 / (1 + np.exp(-eta))) / 9, 9.0
    varying = {"g": ["a"], "item": ["c"]}
    fit = mlsr.nlme("y ~ c + a*exp(-k*x) | g + item", data, varying=varying, weights="w", **options)
    spec, estimate = fit.spec, fit.estimate
    sd = [np.sqrt(own.diagonal()) for own in estimate.covariances]
    assert fit.converged and max(own.max() for own in sd) > 0.1

    def eta_at(u):
        theta = np.tile(estimate.fixed, (200, 1))
        for level, own, scores in zip(spec.levels, sd, np.split(u, [6]), strict=True):
            theta[:, estimate.varying] += scores[level.codes, None] * own
        return evaluate(estimate.tree, spec.x, theta, np.arange(200))

    def joint(u):
        return u @ u - 2 * log_densities(spec, estimate.noise, eta_at(u)).sum()

    # Heavy tails allow several modes. Ours must be one, and no worse than the one that is nearest to zero.
    ours = least_squares(lambda u: eta_at(u) - fit.predict(scale="link").to_numpy(), np.zeros(20)).x
    mode = min((minimize(joint, start) for start in (np.zeros(20), ours)), key=lambda found: found.fun)
    np.testing.assert_allclose(eta_at(mode.x), fit.predict(scale="link"), atol=1e-4)
    sample, solution, _ = resume(spec, estimate)
    losses = condition(sample, solution, reml=False).present.crosses[:, -1, -1]
    at_the_modes = remix(sample, solution, MODES._replace(iterations=0)).deviance
    total = at_the_modes + (losses / solution.variances + sample.sizes * np.log(solution.variances)).sum()
    assert total == pytest.approx(mode.fun - mode.x @ mode.x, abs=1e-3)


@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("distance", [-3.0, 0.0, 0.4, 3.0, 45.0])
def test_a_bound_far_out_in_a_tail_has_its_probability(family, distance):
    data = pd.DataFrame(
        {"y": np.append(np.random.default_rng(0).standard_t(5, 5000), distance), "side": [0] * 5000 + [1]}
    )
    fit = mlsr.rism("y ~ 1", data, family=family, censored="side")
    assert fit.llf == pytest.approx(
        log_densities(fit.spec, fit.estimate.noise, fit.predict().to_numpy()).sum(), abs=1e-6
    )


def test_serial_t_innovations_under_a_power_variance_match_a_direct_likelihood():
    rng, x = np.random.default_rng(5), np.linspace(1, 9, 120)
    echoes = np.zeros(120)
    for i in range(1, 120):
        echoes[i] = 0.6 * echoes[i - 1] + 0.8 * rng.standard_t(5)
    y = (2 + 3 * x) * (1 + 0.05 * echoes)
    fit = mlsr.rism("y ~ x", {"x": x, "y": y, "t": np.arange(120)}, family="student", variance="power", serial="t")

    def deviance(values):
        a, b, log_sigma, power, rho, log_freedom = values
        scale = np.exp(log_sigma) * (a + b * x) ** power
        e, stretch = (y - a - b * x) / scale, np.append(1, np.full(119, (1 - rho**2) ** -0.5))
        innovations = stretch * (e - rho * np.append(0, e[:-1]))
        return -2 * (stats.t.logpdf(innovations, np.exp(log_freedom)) + np.log(stretch / scale)).sum()

    noise = fit.estimate.noise
    found = [*fit.params, np.log(noise.sigma[0]), noise.power, noise.correlation, np.log(noise.shape)]
    assert deviance(found) == pytest.approx(-2 * fit.llf, abs=1e-6)
    assert minimize(deviance, found, method="Nelder-Mead").fun > -2 * fit.llf - 0.01


def test_a_variance_by_group_that_collapses_is_refused():
    data = table(0).assign(y=lambda rows: np.where(rows.g == 2, 1.0, rows.y))
    with pytest.raises(mlsr.DataError, match="every row of g 2, so a variance for each group has no estimate"):
        mlsr.rism("y ~ 1 | g", data, variance="group")


def test_a_curve_is_found_where_one_through_the_raw_shares_bends_the_other_way():
    rng, data = np.random.default_rng(3), table(3, 200)
    eta = 3 * (1 + 0.2 * rng.normal(size=6)[data.g]) * np.exp(-0.5 * data.x) + 0.3 * rng.normal(size=14)[data.item]
    data["y"], data["w"] = rng.binomial(9, 1 / (1 + np.exp(-eta))) / 9, 9.0
    options = {"varying": {"g": ["a"], "item": ["c"]}, "weights": "w", "family": "binomial"}
    fit = mlsr.nlme("y ~ c + a*exp(-k*x) | g + item", data, **options)
    led = mlsr.nlme("y ~ c + a*exp(-k*x) | g + item", data, start={"c": 0, "a": 3, "k": 0.5}, **options)
    assert fit.converged and fit.params["k"] > 0
    assert fit.llf == pytest.approx(led.llf, abs=0.01)


def test_serial_correlation_can_vanish_between_the_closest_rows():
    rng, g = np.random.default_rng(0), np.repeat(range(150), 8)
    data = {"g": g, "t": rng.uniform(0, 10, 1200), "y": rng.normal(size=150)[g] + rng.normal(size=1200)}
    assert 0 <= mlsr.rism("y ~ t + (1 | g)", data, serial="t").llf - mlsr.rism("y ~ t + (1 | g)", data).llf + 0.01 < 3


def test_a_search_keeps_the_power_that_it_ranked_unless_the_power_is_asked_for():
    rng, g, x = np.random.default_rng(0), np.repeat(range(10), 20), np.tile(np.linspace(0, 1, 20), 10)
    mean = 10 + rng.normal(0, 0.5, 10)[g] + 20 * x
    problem = "y ~ sr(x) | g", {"g": g, "x": x, "y": mean + 1e-4 * mean**3 * rng.normal(size=200)}
    chosen, asked = (mlsr.msr(*problem, effort=0.1, family="gaussian", variance=each) for each in (None, "power"))
    assert chosen.noise_params["power"] == pytest.approx(2.0)
    assert asked.noise_params["power"] == pytest.approx(3.0, abs=0.4)
    assert asked.llf > chosen.llf + 1
