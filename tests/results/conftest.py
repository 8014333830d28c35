import json
from pathlib import Path

import numpy as np
import pytest
import sympy

import mlsr
from mlsr.datasets import load


@pytest.fixture(scope="session")
def from_r():
    """The output of reference/inference.R."""
    return json.loads((Path(__file__).parent / "reference" / "inference.json").read_text())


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


@pytest.fixture(params=TABLES)
def each(request):
    """Every kind of fit in turn, with its table."""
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
