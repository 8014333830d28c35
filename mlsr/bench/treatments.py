"""How often a treatment is found when the search is repeated each time, beside the true model."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import mlsr
from mlsr.bench import laws
from mlsr.bench.report import Table
from mlsr.bench.runs import choose
from mlsr.parallel import Runner

SUBJECTS, VISITS, RHO = 24, 10, 0.6
# A treatment is given to half of the subjects throughout, or to each for four visits in a row; and its real effect.
EFFECTS = {"between": 2.0, "within": 0.35}
CASES = {
    f"{design}-{place}-{noise}": (design, place, noise == "serial")
    for design, place, noise in product(EFFECTS, ("inside", "outside"), ("independent", "serial"))
}


def treatment(runner: Runner, *, runs: int = 20, cases: Sequence[str] = (), seed: int = 0) -> list[Table]:
    """How often a null treatment and a real one are significant, after a search and under the true model."""
    items = list(product(choose(cases, CASES), (False, True), range(seed, seed + runs)))
    results = pd.DataFrame(runner.map(_attempt, None, items))
    rates = 100 * results.pivot_table(["search", "true model"], "case", "effect", sort=False)
    frame = pd.DataFrame(
        {
            f"{effect}: {model}": rates[model, effect]
            for effect in ("null", "real")
            for model in ("search", "true model")
        }
    )
    frame.loc["all"] = frame.mean()
    return [Table(f"Treatments significant at 5%, in % of {runs} runs: {SUBJECTS} subjects, {VISITS} visits", frame)]


def _simulate(rng: np.random.Generator, design: str, serial: bool, effect: float) -> pd.DataFrame:
    subject, time = np.repeat(np.arange(SUBJECTS), VISITS), np.tile(np.arange(1.0, VISITS + 1), SUBJECTS)
    first = rng.integers(1, VISITS - 2, SUBJECTS)[subject]
    treated = subject % 2 == 1 if design == "between" else (first <= time) & (time < first + 4)
    noise = rng.normal(size=(SUBJECTS, VISITS))
    for visit in range(1, VISITS * serial):
        noise[:, visit] = RHO * noise[:, visit - 1] + np.sqrt(1 - RHO**2) * noise[:, visit]
    start, end = rng.normal(10, 2, SUBJECTS)[subject], rng.normal(25, 3, SUBJECTS)[subject]
    y = end + (start - end) * np.exp(-0.3 * time) + effect * treated + noise.ravel()
    return pd.DataFrame({"subject": subject, "time": time, "treated": 1 * treated, "y": y})


def _is_significant(fit: mlsr.Fit) -> bool:
    tests = pd.concat([fit.anova().p_value, fit.left_out.p_value])
    return bool(tests["treated"] < 0.05)


def _attempt(_: None, item: tuple[str, bool, int]) -> dict[str, Any]:
    name, real, seed = item
    design, place, serial = CASES[name]
    data = _simulate(laws.generator(name, seed), design, serial, real * EFFECTS[design])
    formula = "y ~ sr(time + treated) | subject" if place == "inside" else "y ~ treated + sr(time) | subject"
    found = mlsr.msr(formula, data, n_jobs=1, progress=False)
    law = "y ~ a + (b - a)*exp(-c*time) + d*treated | subject"
    true = mlsr.nlme(law, data, varying=["a", "b"], serial=serial and "time", n_jobs=1)
    return {
        "case": name,
        "effect": "real" if real else "null",
        "search": _is_significant(found),
        "true model": bool(true.pvalues["d"] < 0.05),
    }
