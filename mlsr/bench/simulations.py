"""How often the default search returns a known law."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

import mlsr
from mlsr.bench import laws
from mlsr.bench.recovery import Equation, Verdict, judge
from mlsr.bench.report import Table
from mlsr.bench.runs import choose, timed
from mlsr.parallel import Runner


@dataclass(frozen=True)
class Scenario:
    """A law, with the arguments of ``simulate`` and of ``msr``. With ``decoy``, leaving that column out is success."""

    law: laws.Law
    design: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    decoy: str = ""


TEXTBOOK = {name: Scenario(law) for name, law in laws.TEXTBOOK.items()}
UNLISTED = {name: Scenario(law, settings={"textbook": False}) for name, law in laws.UNLISTED.items()}
NULL = {
    "line": Scenario(laws.LINEAR, {"noise": 0.3}),
    "plane": Scenario(laws.PLANE, {"noise": 0.3}),
    "noise": Scenario(laws.CONSTANT, {"noise": 1, "spread": 0}),
    "noise-by-group": Scenario(laws.CONSTANT, {"noise": 1}),
    "decoy-beside-line": Scenario(laws.LINEAR.with_decoys(1), {"noise": 0.3}, decoy="z1"),
    "decoy-beside-curve": Scenario(laws.TEXTBOOK["michaelis-menten"].with_decoys(1), {"noise": 0.1}, decoy="z1"),
}


def _in_family(family: str, curves: dict[str, laws.Law], **settings: str) -> dict[str, Scenario]:
    design = {"groups": 30, "rows": 30, "spread": 0.1, "family": family}
    return {f"{family}-{name}": Scenario(law, design, {"family": family, **settings}) for name, law in curves.items()}


FAMILIES = {
    **_in_family("poisson", laws.LOG_LINK),
    **_in_family("negative_binomial", laws.LOG_LINK),
    **_in_family("binomial", laws.LOGIT_LINK, weights="trials"),
    **{
        f"nested-{name}": Scenario(laws.TEXTBOOK[name], {"groups": 40, "outer": 8, "noise": 0.03})
        for name in ("michaelis-menten", "logistic")
    },
}


def textbook(runner: Runner, *, runs: int = 5, cases: Sequence[str] = (), seed: int = 0) -> list[Table]:
    """Recovery of ten textbook curves."""
    return _rates("Textbook laws: 20 groups of 12 rows, 1% noise", TEXTBOOK, runner, runs, cases, seed)


def unlisted(runner: Runner, *, runs: int = 3, cases: Sequence[str] = (), seed: int = 0) -> list[Table]:
    """Recovery of twenty other laws, with the textbook curves switched off."""
    return _rates("Unlisted laws, textbook=False: 20 groups of 12 rows, 1% noise", UNLISTED, runner, runs, cases, seed)


def null(runner: Runner, *, runs: int = 10, cases: Sequence[str] = (), seed: int = 0) -> list[Table]:
    """Whether linear data give a line, noise gives a constant, and an irrelevant predictor stays out."""
    return _rates("Nothing to discover: 20 groups of 12 rows", NULL, runner, runs, cases, seed)


def families(runner: Runner, *, runs: int = 5, cases: Sequence[str] = (), seed: int = 0) -> list[Table]:
    """Recovery from counts, from proportions, and with three levels."""
    title = f"Families (30 groups of 30 rows; {laws.TRIALS} trials a row) and nesting (8 x 5 groups of 12, 3% noise)"
    return _rates(title, FAMILIES, runner, runs, cases, seed)


def _rates(
    title: str, scenarios: dict[str, Scenario], runner: Runner, runs: int, cases: Sequence[str], seed: int
) -> list[Table]:
    items = [(name, number) for name in choose(cases, scenarios) for number in range(seed, seed + runs)]
    results = pd.DataFrame(runner.map(_attempt, scenarios, items))
    frame = (
        pd.concat([results, results.assign(case="all")])
        .groupby("case", sort=False)
        .agg(**{"runs": ("right", "size"), "right, %": ("right", "mean"), "median CPU s": ("cpu", "median")})
    )
    frame["right, %"] *= 100
    frame.insert(0, "law", pd.Series({name: f"`{scenario.law.equation}`" for name, scenario in scenarios.items()}))
    misses = [f"Missed {row.case}, seed {row.seed}: `{row.found}`" for row in results[~results.right].itertuples()]
    return [Table(title, frame.fillna({"law": ""}), tuple(misses))]


def _attempt(scenarios: dict[str, Scenario], item: tuple[str, int]) -> dict[str, Any]:
    name, seed = item
    scenario = scenarios[name]
    sample = laws.simulate(scenario.law, laws.generator(name, seed), **scenario.design)
    run = timed(mlsr.msr, sample.formula, sample.table, n_jobs=1, progress=False, **scenario.settings)
    if run.error:
        right = False
    elif scenario.decoy:
        right = scenario.decoy not in map(str, run.value.expression.free_symbols)
    else:
        right = judge(Equation.of(run.value), sample) is Verdict.EXACT
    return {"case": name, "seed": seed, "right": right, "cpu": run.cpu, "found": run.error or str(run.value.expression)}
