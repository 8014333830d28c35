"""The summary names clear faults, and no others. Run this file with a number of runs for the rates of false alarms."""

import sys

import numpy as np
import pandas as pd
import pytest

import mlsr


def sentences(fit):
    return " ".join(str(fit.summary()).split())


def sound(name, seed):
    """Fit the true model to simulated rows."""
    rng, (groups, rows, family, formula) = np.random.default_rng(seed), SOUND[name]
    g, t = np.repeat(np.arange(groups), rows), np.tile(np.linspace(0, 2, rows), groups)
    eta = rng.normal(0, groups > 1, groups)[g] + rng.normal(0.3, 0.4 * ("(t |" in formula), groups)[g] * t
    draws = {
        "gaussian": lambda: rng.normal(eta, 0.5),
        "student": lambda: eta + 0.3 * rng.standard_t(3, len(g)),
        "gamma": lambda: rng.gamma(2, np.exp(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(1.5, np.exp(eta))),
        "binomial": lambda: 1.0 * (rng.logistic(size=len(g)) < eta),
    }
    return mlsr.rism(f"y ~ t{formula}", {"g": g, "t": t, "y": draws[family]()}, family=family)


SOUND = {
    "small": (1, 12, "gaussian", ""),
    "slopes": (15, 8, "gaussian", " + (t | g)"),
    "pairs": (300, 2, "gaussian", " + (1 | g)"),
    "student": (20, 10, "student", " + (1 | g)"),
    "gamma": (20, 6, "gamma", " + (1 | g)"),
    "poisson": (20, 8, "poisson", " + (t | g)"),
    "poisson pairs": (1000, 2, "poisson", " + (1 | g)"),
    "negative_binomial": (40, 5, "negative_binomial", " + (1 | g)"),
    "binomial": (20, 15, "binomial", " + (1 | g)"),
}


def alarms(name, runs):
    found = [sound(name, seed).findings for seed in range(runs)]
    return {check: sum(bool(getattr(each, check)) for each in found) for check in ("serial", "n_outliers", "zeros")}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_is_left_in_peace(name):
    assert not any(alarms(name, 8).values())


def test_serial_correlation_is_named_until_it_is_modelled(trial_fit, trial):
    assert "Model it with serial='t'" in sentences(mlsr.rism("drift ~ sin(t) + t + (1 | subject)", trial))
    text = sentences(trial_fit("serial"))
    assert "Serial correlation:" not in text
    assert "rho**distance in t, with rho 0." in text


def test_outliers_that_hide_one_another_are_named_by_their_labels(trial, tmp_path):
    table = trial.set_axis([f"row{k}" for k in range(120)])
    table.loc[["row7", "row33", "row61", "row95"], "rated"] += [9, -8, 7, -6]
    formula = "rated ~ t + (t | subject) + (1 | rater)"
    fit = mlsr.rism(formula, table)
    assert "Gross outliers: 4 rows ('row7', 'row33', 'row61', 'row95')" in sentences(fit)
    assert "family='student'" in sentences(fit)
    fit.save(tmp_path / "fit.json")
    assert "row7" not in (tmp_path / "fit.json").read_text()
    assert "Gross outliers: 4 rows. Check" in sentences(mlsr.load(tmp_path / "fit.json"))
    assert "Gross outliers" not in sentences(mlsr.rism(formula, table, family="student"))


def test_excess_zeros_are_named_until_they_are_modelled(trial_fit, trial):
    text = sentences(mlsr.rism("count ~ t | subject", trial, family="poisson"))
    assert f"Excess zeros: {(trial['count'] == 0).sum()} rows" in text
    assert "zero_inflated=True" in text
    assert "Excess zeros" not in sentences(trial_fit("inflated"))


def test_an_exact_fit_has_no_faults():
    x = np.linspace(1, 2, 200)
    found = mlsr.nlme("y ~ a*exp(b*x)", pd.DataFrame({"x": x, "y": 3 * np.exp(7 * x)})).findings
    assert (found.serial, found.n_outliers) == (None, 0)


if __name__ == "__main__":
    for name in sys.argv[2:] or SOUND:
        print(f"{name:18}", alarms(name, int(sys.argv[1])), flush=True)
