"""Slopes beside a large factor, against the closed form of a Poisson model."""

import numpy as np
import pandas as pd

import mlsr


def test_slopes_and_contrasts_of_a_count_with_many_categories():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.integers(0, 10, 800), "x": rng.normal(size=800), "f": np.arange(800) % 40})
    table["y"] = rng.poisson(np.exp(1.5 + 0.3 * table.x + 0.01 * table.f + 0.2 * rng.normal(size=10)[table.g]))
    fit = mlsr.rism("y ~ x + C(f) + (1 | g)", table, family="poisson")
    beta = fit.estimate.fixed

    def design(categories):
        return np.column_stack([np.ones(800), table.x, np.eye(40)[categories, 1:]])

    def mean_and_gradient(x):
        return np.exp(x @ beta).mean(), np.exp(x @ beta) @ x / 800

    mean, gradient = mean_and_gradient(design(table.f))
    (low, low_gradient), *others = (mean_and_gradient(design(np.full(800, k))) for k in range(40))
    estimates = [beta[1] * mean, *(high - low for high, _ in others)]
    gradients = np.array([beta[1] * gradient + np.eye(41)[1] * mean, *(each - low_gradient for _, each in others)])
    errors = np.sqrt(np.diag(gradients @ fit.uncertainty.fixed_cov @ gradients.T))
    np.testing.assert_allclose(fit.slopes().iloc[:, :2], np.column_stack([estimates, errors]), rtol=1e-7)
