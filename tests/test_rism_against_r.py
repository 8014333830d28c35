"""``rism`` beside lmerTest, nlme and glmmTMB. Each script in reference/ made the JSON file of its name."""

import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlsr

REFERENCE = Path(__file__).parent / "reference"
LINEAR, RESIDUALS, FAMILIES = (
    json.loads((REFERENCE / f"{name}.json").read_text())["models"] for name in ("lmertest", "residuals", "families")
)
CASES = {
    f"{source}-{name}": case
    for source, cases in {"lmer": LINEAR, "lme": RESIDUALS, "glmmTMB": FAMILIES}.items()
    for name, case in cases.items()
}
LMER = [name for name in CASES if name.startswith("lmer-")]
FITS = [(name, method) for name, case in CASES.items() for method in ("ml", "reml") if method in case]
# Some of its small groups have likelihoods that are not concave. We then integrate, and glmmTMB does not.
NOT_CONCAVE = "glmmTMB-inflated_poisson_nested"


def table(name):
    bundled = name in mlsr.datasets.names()
    return mlsr.datasets.load(name) if bundled else pd.read_csv(REFERENCE / "tables" / f"{name}.csv.gz")


@cache
def fitted(name, method):
    case = CASES[name]
    options = {"weights": case.get("weights"), **case.get("options", {})}
    return mlsr.rism(case["formula"], table(case["table"]), reml=method == "reml", **options)


def plain(name):
    """Reduce R's name for a coefficient, or ours, to what the two share."""
    return re.sub(r"^b_|factor|C(?=_)|[\W_]", "", name)


def fixed_effects(fit, expected):
    found = fit.tidy("fixed").set_index("term").rename(index=plain)
    assert len(found) == len(expected["terms"])
    return found.loc[[*map(plain, expected["terms"])]]


@pytest.mark.parametrize(("name", "method"), FITS)
def test_likelihood_and_fixed_effects(name, method):
    fit, expected = fitted(name, method), CASES[name][method]
    gaussian = fit.family == "gaussian"
    assert fit.converged
    assert fit.llf == pytest.approx(expected["llf"], abs=0.05 if gaussian else 0.3)
    assert fit.aic / 2 + fit.llf == pytest.approx(expected["parameters"])
    distance = (fixed_effects(fit, expected).estimate - expected["fixed"]) / expected["se"]
    assert distance.abs().max() < (0.02 if gaussian else 0.2 if name == NOT_CONCAVE else 0.1)


@pytest.mark.parametrize(("name", "method"), FITS)
def test_variance_components_and_noise(name, method):
    fit, expected = fitted(name, method), CASES[name][method]
    margin = 0.02 if fit.family == "gaussian" else 0.1
    found = {
        (row.grp, *sorted(map(plain, [row.var1, row.var1 if pd.isna(row.var2) else row.var2]))): row.vcov
        for row in fit.varcorr().dropna(subset="var1").itertuples()
    }
    for term in expected["components"]:
        columns = [*map(plain, term["columns"])]
        ours = np.array([[found.get((term["level"], *sorted([a, b])), 0) for a in columns] for b in columns])
        # A variance of next to nothing is measured against the residual one.
        sd = np.sqrt(np.diag(term["cov"]) + 0.02 * expected.get("sigma", 1) ** 2)
        assert np.abs((ours - term["cov"]) / np.outer(sd, sd)).max() < margin
    noise = expected["noise"] or {} if "noise" in expected else {"sigma": expected["sigma"]}
    assert fit.noise_params[list(noise)].to_dict() == pytest.approx(noise, rel=margin)
    assert fit.singular == expected.get("singular", fit.singular)


@pytest.mark.parametrize("method", ["ml", "reml"])
@pytest.mark.parametrize("name", LMER)
def test_errors_and_degrees_of_freedom_are_lmertests(name, method):
    expected = CASES[name]["reml"]
    found = fixed_effects(fitted(name, method), expected)
    np.testing.assert_allclose(found["std.error"], expected["se"], rtol=0.005)
    np.testing.assert_allclose(found.df, CASES[name]["df"], rtol=0.02)


@pytest.mark.parametrize(("name", "method"), [each for each in FITS if each[0].startswith("lme-")])
def test_errors_are_those_of_lme_by_reml(name, method):
    expected = CASES[name]["reml"]
    np.testing.assert_allclose(fixed_effects(fitted(name, method), expected)["std.error"], expected["se"], rtol=0.01)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("glmmTMB-")])
def test_uncorrected_errors_are_glmmtmbs(name):
    expected, covariance = CASES[name]["ml"], fitted(name, "ml").cov_params(corrected=False)
    errors = pd.Series(np.sqrt(np.diag(covariance)), map(plain, covariance.index))
    np.testing.assert_allclose(
        errors[[*map(plain, expected["terms"])]], expected["se"], rtol=0.1 if name == NOT_CONCAVE else 0.05
    )


@pytest.mark.parametrize("name", LMER)
def test_group_effects_and_predictions(name):
    fit, case = fitted(name, "ml"), CASES[name]
    margin = 0.005 * case["ml"]["sigma"]
    for method in ("ranef", "coef"):
        for level, expected in case[method].items():
            found = getattr(fit, method)(level).rename(columns=plain)
            found.index = [":".join(map(str, np.array(label, object, ndmin=1))) for label in found.index]
            values = pd.DataFrame(expected["values"], expected["groups"], [*map(plain, expected["columns"])])
            if method == "coef":
                # Ours also hold the effects of the levels above, which lme4's leave out.
                values += effects_above(fit, case, level).reindex_like(values).fillna(0)
            np.testing.assert_allclose(found.loc[values.index, values.columns], values, atol=margin, rtol=1e-3)
    new = table(case["table"]).iloc[case["rows"]]
    np.testing.assert_allclose(fit.predict(new), case["fitted"], atol=margin)
    np.testing.assert_allclose(fit.predict(new, population=True), case["population"], atol=margin)


def effects_above(fit, case, level):
    """Sum, for each group of a level, the effects of the groups of other levels that it lies within."""
    data = table(case["table"])
    labels, total = data[level.split(":")].astype(str).agg(":".join, axis=1), pd.DataFrame()
    for outer in set(case["ranef"]) - {level}:
        if ":" not in outer and (data[outer].groupby(labels).nunique() == 1).all():
            hosts = data[outer].groupby(labels).first()
            total = total.add(fit.ranef(outer).loc[hosts].set_axis(hosts.index).rename(columns=plain), fill_value=0)
    return total
