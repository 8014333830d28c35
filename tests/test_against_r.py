"""Fits beside those of lme4 and nlme, which reference/mixed_models.R made and stored."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import mlsr

R = json.loads((Path(__file__).parent / "reference" / "mixed_models.json").read_text())["models"]
LOGISTIC = "circumference ~ A / (1 + exp((m - age) / s)) | Tree"
MELANOMA = "deaths ~ a + b*uvb + offset(log(expected)) | "

# For each model of R: the data set, our call, its formula and its options.
CALLS = {
    "sleepstudy": ("sleepstudy", "rism", "Reaction ~ Days | Subject", {}),
    "sleepstudy_weighted": (
        "sleepstudy",
        "nlme",
        "Reaction ~ a + b*Days | Subject",
        {"weights": np.tile(1 / np.arange(1, 11), 18)},
    ),
    "scotssec": ("ScotsSec", "rism", "attain ~ verbal | primary", {}),
    "pastes": ("Pastes", "rism", "strength ~ 1 | batch/cask", {}),
    "mmmec_poisson": ("Mmmec", "nlme", MELANOMA + "nation/region", {"family": "poisson", "varying": "a"}),
    "mmmec_negative_binomial": ("Mmmec", "nlme", MELANOMA + "nation", {"family": "negative_binomial", "varying": "a"}),
    "cbpp": (
        "cbpp",
        "rism",
        "cbind(incidence, size - incidence) ~ period | herd",
        {"family": "binomial", "slopes": False},
    ),
    "orange": ("Orange", "nlme", LOGISTIC, {"varying": "A"}),
    "orange_power": ("Orange", "nlme", LOGISTIC, {"varying": "A", "variance": "power"}),
    "orange_by_group": ("Orange", "nlme", LOGISTIC, {"varying": "A", "variance": "group"}),
    "loblolly": ("Loblolly", "nlme", "height ~ A + (R0 - A) * exp(-exp(lrc) * age) | Seed", {"varying": "A"}),
    "co2": ("CO2", "nlme", "uptake ~ A * (1 - exp(-exp(lrc) * (conc - c0))) | Plant", {"varying": ["A", "lrc"]}),
}


@cache
def fitted(name):
    data, call, formula, options = CALLS[name]
    return getattr(mlsr, call)(formula, mlsr.datasets.load(data), **options)


def order(name):
    """Our parameters in R's order."""
    return R[name]["terms"] if linearised(name) else list(fitted(name).parameters)


def linearised(name):
    """R's nlme maximises a linearised likelihood, so only its estimates compare; test_against_scipy.py has the rest."""
    return R[name]["terms"][0] != "(Intercept)"


@pytest.mark.parametrize("name", R)
def test_likelihood_and_fixed_effects(name):
    fit, expected = fitted(name), R[name]
    assert fit.converged
    if not linearised(name):
        assert fit.llf == pytest.approx(expected["llf"], abs=0.02 if fit.family == "gaussian" else 0.1)
    assert (fit.aic + 2 * fit.llf) / 2 == pytest.approx(expected["df"])
    distance = (fit.fixef()[order(name)] - expected["fixed"]) / expected["se"]
    assert distance.abs().max() < (0.5 if linearised(name) else 0.1)


@pytest.mark.parametrize("name", R)
def test_standard_errors(name):
    covariance = fitted(name).cov_params(corrected=False).loc[order(name), order(name)]
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)), R[name]["se"], rtol=0.1 if linearised(name) else 0.03)


@pytest.mark.parametrize("name", R)
def test_variance_components_and_random_effects(name):
    fit, margin = fitted(name), 0.1 if linearised(name) else 0.02
    components = fit.varcorr().query("var2.isna()")
    for level, expected in zip(fit.spec.levels, R[name]["levels"], strict=True):
        np.testing.assert_allclose(components.sdcor[components.grp == level.name], expected["sd"], rtol=margin)
        effects = fit.ranef(level.name)
        effects.index = [":".join(map(str, np.array(label, object, ndmin=1)[::-1])) for label in effects.index]
        assert ((effects.loc[expected["groups"]] - np.array(expected["effects"])) / expected["sd"]).abs().max(
            axis=None
        ) < margin


@pytest.mark.parametrize("name", ["sleepstudy", "sleepstudy_weighted", "scotssec", "pastes", "orange", "co2"])
def test_residual_deviation(name):
    assert fitted(name).sigma == pytest.approx(R[name]["sigma"], rel=0.01)


def test_variance_models():
    assert fitted("orange_power").noise_params["power"] == pytest.approx(R["orange_power"]["power"], abs=0.05)
    np.testing.assert_allclose(
        fitted("orange_by_group").noise_params.filter(like="["), R["orange_by_group"]["sigmas"], rtol=0.05
    )
    counts = "mmmec_negative_binomial"
    assert fitted(counts).noise_params["size"] == pytest.approx(R[counts]["dispersion"], rel=0.02)


@pytest.mark.parametrize(("factor", "shift"), [(1000, 0), (1, 2000)])
@pytest.mark.parametrize(("name", "predictor"), [("sleepstudy", "Days"), ("scotssec", "verbal")])
def test_rism_does_not_depend_on_units(name, predictor, factor, shift):
    data, _, formula, _ = CALLS[name]
    table = mlsr.datasets.load(data)
    table[predictor] = table[predictor] * factor + shift
    assert mlsr.rism(formula, table).llf == pytest.approx(R[name]["llf"], abs=0.02)
