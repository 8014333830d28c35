"""Each family's distribution, alone and mixed over an uncertain curve, against SciPy and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mlsr.inference.mixture import Mixture
from mlsr.model.noise import Noise

ONE, ETA, NOBODY = np.ones(1), np.array([-2.0, 0.5, 3.0]), np.full(3, -1)
MEAN = np.exp(ETA)
CASES = {
    "gaussian": (Noise("gaussian", "combined", 0.5 * ONE, slope=0.2), 4, stats.norm(ETA, 0.25 + 0.1 * abs(ETA))),
    "student": (Noise("student", "common", 0.5 * ONE, shape=1.5), 4, stats.t(1.5, ETA, 0.25)),
    "gamma": (Noise("gamma", "common", ONE, shape=0.7), 2, stats.gamma(1.4, scale=MEAN / 1.4)),
    "poisson": (Noise("poisson", "common", ONE), 1, stats.poisson(MEAN)),
    "negative_binomial": (Noise("negative_binomial", "common", ONE, shape=3.0), 1, stats.nbinom(3, 3 / (3 + MEAN))),
    "binomial": (Noise("binomial", "common", ONE), 30, stats.binom(30, MEAN / (1 + MEAN))),
    "inflated": (Noise("poisson", "common", ONE, zero_share=0.3), 1, None),
}


@pytest.mark.parametrize("probability", [0.005, 0.9])
@pytest.mark.parametrize("name", CASES)
def test_quantiles_about_a_known_curve_are_scipys(name, probability):
    noise, weight, law = CASES[name]
    weights = np.full(3, float(weight))
    expected = law.ppf(probability) if law else stats.poisson.ppf((probability - 0.3) / 0.7, MEAN)
    expected = np.nan_to_num(expected) / noise.family.steps(weights)
    assert_allclose(Mixture(noise, ETA, np.zeros(3), NOBODY, weights).quantile(probability), expected, rtol=1e-5)
    assert_allclose(noise.at(ETA, NOBODY, weights).quantile(np.full(3, probability)), expected)


@pytest.mark.parametrize(("spread", "precision"), [(0.7, 1), (1.5, 1e4)])
@pytest.mark.parametrize("name", CASES)
def test_mixed_quantiles_have_their_probability_in_simulation(name, spread, precision):
    (noise, weight, _), rng, n = CASES[name], np.random.default_rng(0), 40_000
    weights = np.full(3, float(weight * precision))
    rows = noise.at(rng.normal(np.tile(ETA, n), spread), np.tile(NOBODY, n), np.tile(weights, n))
    draws = rows.draw(rng).reshape(n, 3)
    for probability in (0.025, 0.975):
        found = Mixture(noise, ETA, np.full(3, spread), NOBODY, weights).quantile(probability)
        assert ((draws < found).mean(axis=0) < probability + 0.003).all()
        assert ((draws <= found).mean(axis=0) > probability - 0.003).all()


@pytest.mark.parametrize("name", [name for name in CASES if name != "inflated"])
def test_a_deviance_is_the_likelihood_lost_against_a_perfect_fit(name):
    noise, weight, law = CASES[name]
    rows = noise.at(ETA, NOBODY, np.full(3, float(weight)))
    y, steps = np.array([1.0, 3, 12]), noise.family.steps(rows.weights)
    perfect = noise.family.distribution(y / steps, rows.scale, rows.shape, rows.weights)
    density = "logpmf" if noise.family.discrete else "logpdf"
    assert_allclose(rows.deviance(y / steps), 2 * (getattr(perfect, density)(y) - getattr(law, density)(y)))


def test_extra_zeros_enter_the_mean_and_the_variance():
    rows = CASES["inflated"][0].at(np.full(200_000, 2.0), np.full(200_000, -1), np.ones(200_000))
    draws = rows.draw(np.random.default_rng(0))
    assert_allclose([draws.mean(), draws.var()], [rows.mean[0], rows.variance[0]], rtol=0.01)
