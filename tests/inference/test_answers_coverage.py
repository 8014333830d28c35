"""Intervals for a half-life, an ED50 and an area cover at about their nominal rate.

For a table of rates from many replications, run this file: ``python tests/inference/test_answers_coverage.py 500``.
"""

import sys

import numpy as np
import pandas as pd

import mlsr

GROUPS = 16


def replicate(seed):
    """Simulate a decay and a dose-response study; say whether each interval holds the truth."""
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(GROUPS), 7)
    t, dose = np.tile([0.5, 1, 2, 4, 8, 12, 24], GROUPS), np.tile([0, 1, 3, 10, 30, 100, 300], GROUPS)
    start, rate = rng.normal(10, 1.5, GROUPS), 0.15 * rng.lognormal(0, 0.3, GROUPS)
    level = start[g] * np.exp(-rate[g] * t) + rng.normal(0, 0.4, len(g))
    decay = mlsr.nlme("y ~ A*exp(-k*t) | g", {"y": level, "t": t, "g": g}, lognormal="k", n_jobs=1)
    base, top = rng.normal(10, 4, GROUPS), rng.normal(80, 10, GROUPS)
    effect = base[g] + top[g] * dose / (20 + dose) + rng.normal(0, 6, len(g))
    table = {"y": effect, "dose": dose, "g": g}
    emax = mlsr.nlme("y ~ E0 + Emax*dose/(ED50 + dose) | g", table, varying=["E0", "Emax"], n_jobs=1)
    answers = {
        "half-life, by derive": (decay.derive("log(2)/k"), np.log(2) / 0.15),
        "ED50, by derive": (emax.derive("ED50"), 20),
        "ED50, by solve": (emax.solve("dose", 50), 20),
        "area": (decay.area("t", 0, 24), 10 / 0.15 * -np.expm1(-0.15 * 24)),
        "groups' half-lives": (decay.derive("log(2)/k", by_group=True), np.log(2) / rate),
        "groups' areas": (decay.area("t", 0, 24, by_group=True), start / rate * -np.expm1(-rate * 24)),
    }
    return {name: ((own.lower <= truth) & (truth <= own.upper)).mean() for name, (own, truth) in answers.items()}


def coverage(n):
    return pd.DataFrame(map(replicate, range(n))).mean()


def test_intervals_cover():
    rates = coverage(12)
    assert (rates >= 0.75).all()
    assert rates.filter(like="groups").between(0.9, 0.99).all()


if __name__ == "__main__":
    print((100 * coverage(int(sys.argv[1]))).round(1).to_string())
