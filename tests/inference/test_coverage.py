"""Coverage of 95% intervals in simulation. Run this file with a number of runs to print the whole table."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest

import mlsr

GROUPS = 20


@dataclass(frozen=True)
class Case:
    equation: str
    curve: Callable
    means: dict
    sds: dict
    noise: float = 0.0
    rows: int = 8
    options: dict = field(default_factory=dict)
    nested: bool = False
    crossed: bool = False


def line(x, z, a, b):
    return a + b * x


CASES = {
    "line": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 1, "b": 0.4}, 0.5),
    "line, faint groups": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 0.3, "b": 0.1}, 1, rows=5),
    "group-level predictor": Case(
        "a + k*z + b*x", lambda x, z, a, k, b: a + k * z + b * x, {"a": 2, "k": 1, "b": 1}, {"a": 1}, 0.5
    ),
    "decay": Case(
        "a*exp(-b*x)", lambda x, z, a, b: a * np.exp(-b * x), {"a": 10, "b": 0.8}, {"a": 1.5, "b": 0.16}, 0.1
    ),
    "logistic": Case(
        "a/(1 + exp((m - x)/s))",
        lambda x, z, a, m, s: a / (1 + np.exp((m - x) / s)),
        {"a": 10, "m": 2, "s": 0.5},
        {"a": 1.5, "m": 0.3},
        0.3,
        rows=12,
    ),
    "three levels": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 1}, 0.5, rows=9, nested=True),
    "variance by group": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 1}, 0.5, 12, {"variance": "group"}),
    "power variance": Case("a + b*x", line, {"a": 5, "b": 4}, {"a": 1, "b": 0.6}, 0.08, 12, {"variance": "power"}),
    "poisson": Case("a + b*x", line, {"a": 2, "b": 0.3}, {"a": 0.5}, options={"family": "poisson"}),
    "binomial": Case("a + b*x", line, {"a": -1, "b": 0.5}, {"a": 0.7}, options={"family": "binomial", "weights": "n"}),
    "crossed": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 1}, 0.5, crossed=True),
    "lognormal": Case(
        "a*exp(-b*x)",
        lambda x, z, a, b: a * np.exp(-b * x),
        {"a": 10, "b": 0.5},
        {"a": 0.3, "b": 0.4},
        0.1,
        options={"lognormal": ["a", "b"], "variance": "proportional"},
    ),
    "combined": Case("a + b*x", line, {"a": 3, "b": 4}, {"a": 0.6, "b": 0.6}, 0.08, 12, {"variance": "combined"}),
    "serial": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 1}, 0.5, options={"serial": "t"}),
    "student": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 1}, 0.5, options={"family": "student"}),
    "gamma": Case("a + b*x", line, {"a": 2, "b": 0.3}, {"a": 0.5}, options={"family": "gamma"}),
    "zero-inflated": Case(
        "a + b*x", line, {"a": 2, "b": 0.3}, {"a": 0.5}, options={"family": "poisson", "zero_inflated": True}
    ),
    "censored": Case("a + b*x", line, {"a": 2, "b": 1}, {"a": 1}, 0.5, options={"censored": "side"}),
}


def simulate(case, rng):
    g = np.repeat(np.arange(2 * GROUPS), 2 * case.rows)
    table = pd.DataFrame({"g": g, "h": np.arange(len(g)) % 3, "x": rng.uniform(0, 4, len(g)), "n": 40})
    table["z"] = rng.normal(size=2 * GROUPS)[g]
    theta = {name: rng.normal(mean, case.sds.get(name, 0), 2 * GROUPS)[g] for name, mean in case.means.items()}
    for name in case.options.get("lognormal", ()):
        theta[name] = case.means[name] * np.exp(theta[name] - case.means[name])
    if case.crossed:
        table["h"] = rng.integers(15, size=len(g))
        theta["a"] += rng.normal(0, 0.6, 15)[table.h]
    if case.nested:
        theta["a"] += rng.normal(0, 0.6, 6 * GROUPS)[3 * g + table.h]
    table["eta"] = eta = case.curve(table.x.to_numpy(), table.z.to_numpy(), **theta)
    scales = {"group": rng.lognormal(0, 0.5, 2 * GROUPS)[g], "combined": 5 + np.abs(eta)}
    scales["power"] = scales["proportional"] = np.abs(eta)
    match case.options.get("family"):
        case "poisson":
            table["y"] = rng.poisson(np.exp(eta))
            if "zero_inflated" in case.options:
                table["y"] *= rng.random(len(g)) > 0.3
        case "gamma":
            table["y"] = rng.gamma(4, np.exp(eta) / 4)
        case "student":
            table["y"] = eta + case.noise * rng.standard_t(3, len(g))
        case _ if "serial" in case.options:
            # The held-out rows are a later series of their own.
            table["t"], steps = np.arange(len(g)), np.arange(case.rows)
            correlation = 0.6 ** np.abs(steps - steps[:, None])
            table["y"] = eta + case.noise * rng.multivariate_normal(0 * steps, correlation, 4 * GROUPS).ravel()
        case "binomial":
            table["y"] = rng.binomial(40, 1 / (1 + np.exp(-eta))) / 40
        case _:
            table["y"] = rng.normal(eta, case.noise * scales.get(case.options.get("variance"), 1))
    return table


def covered(case, seed):
    table = simulate(case, np.random.default_rng(seed))
    known, early = table.g < GROUPS, table.groupby("g").cumcount() < case.rows
    formula = f"y ~ {case.equation} | {'g/h' if case.nested else 'g + h' if case.crossed else 'g'}"
    fitted = table[known & early]
    if "censored" in case.options:
        fitted = fitted.assign(y=fitted.y.clip(lower=3), side=-1 * (fitted.y < 3))
    with warnings.catch_warnings(action="ignore", category=mlsr.MlsrWarning):
        fit = mlsr.nlme(formula, fitted, varying=list(case.sds), n_jobs=1, **case.options)
    rows = fit.predict(table, interval="prediction", new_groups="population")
    curves = fit.predict(table, interval="confidence", new_groups="population", scale="link")
    inside, limits = table.y.between(rows.lower, rows.upper), fit.conf_int()
    return {
        "fixed effects": pd.Series(case.means)[limits.index].between(limits.lower, limits.upper).mean(),
        "rows, known groups": inside[known & ~early].mean(),
        "rows, new groups": inside[~known].mean(),
        "curves, known groups": table.eta.between(curves.lower, curves.upper)[known].mean(),
    }


def coverage(name, runs):
    return 100 * pd.DataFrame([covered(CASES[name], seed) for seed in range(runs)]).mean()


@pytest.mark.parametrize("name", ["line", "decay"])
def test_intervals_cover_93_to_97_percent(name):
    found = coverage(name, 200)
    assert found.between(93, 97).all(), found


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        print(f"{name:22}", coverage(name, int(sys.argv[1])).round(1).to_dict(), flush=True)
