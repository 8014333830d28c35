"""Fits of every kind, made once, for the tests of what is done with a fit."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sympy

import mlsr
from mlsr.datasets import load


@pytest.fixture(scope="session")
def sleep():
    return load("sleepstudy")


@pytest.fixture(scope="session")
def linear(sleep):
    return mlsr.rism("Reaction ~ Days | Subject", sleep)


@pytest.fixture(scope="session")
def orange():
    return mlsr.nlme("circumference ~ A/(1 + exp((m - age)/s)) | Tree", load("Orange"), varying="A")


@pytest.fixture(scope="session")
def pastes():
    return mlsr.rism("strength ~ 1 | batch/cask", load("Pastes"))


@pytest.fixture(scope="session")
def melanoma():
    formula = "deaths ~ uvb + offset(log(expected)) | nation/region"
    return mlsr.rism(formula, load("Mmmec"), family="poisson", slopes=False)


@pytest.fixture(scope="session")
def herds():
    formula = "cbind(incidence, size - incidence) ~ period | herd"
    return mlsr.rism(formula, load("cbpp").astype({"period": float}), family="binomial", slopes=False)


@pytest.fixture(scope="session")
def searched():
    return mlsr.msr("uptake ~ sr(conc + Type + Treatment) | Plant", load("CO2"), effort=0.3)


@pytest.fixture(scope="session")
def published():
    return mlsr.msr("height ~ sr(age) | Seed", load("Loblolly"), method="paper")


@pytest.fixture(scope="session")
def single(sleep):
    return mlsr.msr("Reaction ~ sr(Days)", sleep, effort=0.3)


def _trial():
    """Twelve subjects, each seen at ten uneven times, by raters who lie across the subjects."""
    rng = np.random.default_rng(3)
    subject, rater = np.repeat(np.arange(12), 10), rng.integers(6, size=120)
    table = pd.DataFrame(
        {"subject": subject, "rater": [f"r{k}" for k in rater], "arm": np.where(subject % 2, "B", "A")}
    )
    table["t"] = np.tile([0, 2, 4, 6, 8, 10, 12, 16, 20, 24], 12) / 4
    line = 2 + rng.normal(0, 0.5, 12)[subject] + rng.normal(0.2, 0.1, 12)[subject] * table.t
    table["rated"] = line + rng.normal(0, 0.6, 6)[rater] + rng.normal(0, 0.3, 120)
    noise = rng.normal(size=(12, 10))
    for k, carried in enumerate(0.5 ** np.diff(table.t[:10]), 1):
        noise[:, k] = carried * noise[:, k - 1] + np.sqrt(1 - carried**2) * noise[:, k]
    table["drift"] = line + 0.4 * noise.ravel()
    table["wild"] = line + 0.2 * rng.standard_t(2.5, 120)
    table["amount"] = rng.gamma(8, np.exp(line) / 8)
    table["count"] = rng.poisson(np.exp(line)) * (rng.random(120) > 0.3)
    decay = (10 + 4 * (subject % 2) + rng.normal(size=12)[subject]) * np.exp(
        -rng.lognormal(-1, 0.4, 12)[subject] * table.t
    )
    table["level"] = decay * rng.normal(1, 0.1, 120)
    table["noisy"] = decay + (0.2 + 0.08 * decay) * rng.normal(size=120)
    true = line + rng.normal(0, 0.4, 120)
    return table.assign(bounded=np.clip(true, 1.9, 3.6), side=1 * (true > 3.6) - (true < 1.9))


TRIAL = _trial()
DECAY = "~ A*exp(-k*t) | subject"
MODELS = {
    "crossed": lambda: mlsr.rism("rated ~ t + (t | subject) + (1 | rater)", TRIAL),
    "restricted": lambda: mlsr.rism("rated ~ arm + (t || subject)", TRIAL, reml=True),
    "lognormal": lambda: mlsr.nlme(f"level {DECAY}", TRIAL, lognormal=["k"], variance="proportional"),
    "combined": lambda: mlsr.nlme(f"noisy {DECAY}", TRIAL, effects={"A": "arm"}, variance="combined"),
    "serial": lambda: mlsr.rism("drift ~ t + (1 | subject)", TRIAL, serial="t"),
    "student": lambda: mlsr.rism("wild ~ t | subject", TRIAL, family="student"),
    "gamma": lambda: mlsr.rism("amount ~ t + (1 | subject)", TRIAL, family="gamma"),
    "inflated": lambda: mlsr.rism("count ~ t | subject", TRIAL, family="poisson", zero_inflated=True),
    "censored": lambda: mlsr.rism("bounded ~ t + (1 | subject)", TRIAL, censored="side"),
}


@pytest.fixture(scope="session")
def trial():
    return TRIAL


@pytest.fixture(scope="session")
def trial_fit():
    """Fit one of ``MODELS`` to the trial, by name."""
    return cache(lambda name: MODELS[name]())


TABLES = {
    "linear": "sleepstudy",
    "orange": "Orange",
    "pastes": "Pastes",
    "melanoma": "Mmmec",
    "herds": "cbpp",
    "searched": "CO2",
    "published": "Loblolly",
    "single": "sleepstudy",
}


@pytest.fixture(params=[*TABLES, *MODELS])
def each(request):
    """Every kind of fit in turn, with its table."""
    if request.param in MODELS:
        return request.getfixturevalue("trial_fit")(request.param), TRIAL
    return request.getfixturevalue(request.param), load(TABLES[request.param])


@pytest.fixture(scope="session")
def at_coef():
    """Evaluate ``fit.expression`` at ``fit.coef()`` on a table, with SymPy and NumPy alone."""

    def evaluate(fit, table):
        coef = fit.coef()
        labels = table.set_index(coef.index.names).index if coef.index.names[0] else ["all"] * len(table)
        values = {name: column.to_numpy() for name, column in coef.loc[labels].items()}
        columns = fit.model.encoder.symbol_values(table)
        assert not set(values) & set(columns)
        values.update(columns)
        function = sympy.lambdify([sympy.Symbol(name) for name in values], fit.expression, "numpy", dummify=True)
        with np.errstate(all="ignore"):
            return np.broadcast_to(function(*values.values()), len(table))

    return evaluate
