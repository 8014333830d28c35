"""Curved models beside lme4's nlmer, as reference/nlmer.R fitted and stored them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlsr

REFERENCE = Path(__file__).parent / "reference"
R = json.loads((REFERENCE / "nlmer.json").read_text())
DECAY = pd.read_csv(REFERENCE / "tables" / "decay.csv.gz")
THEOPH = (
    "conc ~ Dose/V * ka/(ka - ke) * (exp(-ke*Time) - exp(-ka*Time)) | Subject",
    mlsr.datasets.load("Theoph").query("Time > 0"),
    ["ka", "ke", "V"],
)
# The formula, the table, the log-normal parameters, and those that vary.
CALLS = {
    "orange": ("circumference ~ A/(1 + exp((m - age)/s)) | Tree", mlsr.datasets.load("Orange"), [], ["A"]),
    "theoph": (*THEOPH, ["ka", "V"]),
    "theoph_three": (*THEOPH, ["ka", "ke", "V"]),
    "nested": ("nested ~ A*exp(-k*x) | g/h", DECAY, ["k"], {"g": ["A"], "h": ["k"]}),
    "crossed": ("crossed ~ A*exp(-k*x) | g + c", DECAY, ["k"], {"g": ["A"], "c": ["k"]}),
}


@pytest.mark.parametrize("name", R)
def test_likelihood_and_estimates(name):
    (formula, table, lognormal, varying), expected = CALLS[name], R[name]
    fit = mlsr.nlme(formula, table, lognormal=lognormal, varying=varying)
    assert fit.converged
    assert fit.llf == pytest.approx(expected["llf"], abs=0.1)
    assert fit.sigma == pytest.approx(expected["sigma"], rel=0.01)
    for parameter, value in expected["fixed"].items():
        own = np.exp(value) if parameter in lognormal else value
        assert fit.params[parameter] == pytest.approx(own, abs=0.2 * fit.bse[parameter])
