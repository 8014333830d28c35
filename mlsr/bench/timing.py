"""The time of each public call, on inputs of several shapes."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

import mlsr
from mlsr.bench import laws
from mlsr.bench.report import Table
from mlsr.bench.runs import Timed, choose, timed
from mlsr.parallel import Runner

# Its values suit every family's link scale.
LAW = laws.Law("a * x1 / (b + x1) - c * x2", {"a": 4, "b": 2, "c": 0.5}, {"x1": (0.2, 20), "x2": (0, 4)})


@dataclass(frozen=True)
class Input:
    """A table's shape, with the data and the fit that the calls on it share."""

    groups: int
    rows: int
    n_predictors: int = 2

    def scaled(self, size: float) -> "Input":
        """Scale the longer side, but keep ten."""
        side = "groups" if self.groups > self.rows else "rows"
        return replace(self, **{side: max(10, round(getattr(self, side) * size))})

    def draw(self, family: str) -> laws.Sample:
        """Draw the data for a family."""
        law, rng = LAW.with_decoys(self.n_predictors - 2), laws.generator("timing", 0)
        return laws.simulate(law, rng, groups=self.groups, rows=self.rows, noise=0.1, spread=0.1, family=family)

    @cached_property
    def sample(self) -> laws.Sample:
        """The Gaussian data."""
        return self.draw("gaussian")

    @cached_property
    def fit(self) -> Any:
        """The default fit to the Gaussian data."""
        return mlsr.msr(self.sample.formula, self.sample.table, progress=False)

    @property
    def linear(self) -> str:
        """The formula with every predictor and no search."""
        return f"y ~ {' + '.join(self.sample.law.ranges)} | g"


INPUTS = {
    "small": Input(7, 5),
    "thousand-rows": Input(50, 20),
    "many-rows": Input(100, 300),
    "tiny-groups": Input(3000, 3),
    "huge-groups": Input(3, 10_000),
    "many-predictors": Input(20, 50, 15),
}


def _in_family(family: str, **options: str) -> Callable[[Input], Timed]:
    def call(case: Input) -> Timed:
        sample = case.draw(family)
        return timed(mlsr.msr, sample.formula, sample.table, family=family, progress=False, **options)

    return call


def _on_fit(action: Callable[[Any, pd.DataFrame], Any]) -> Callable[[Input], Timed]:
    def call(case: Input) -> Timed:
        fitted = timed(lambda: case.fit)
        return fitted if fitted.error else timed(action, case.fit, case.sample.table)

    return call


def _answer(ask: Callable[[Any, dict[str, float]], Any]) -> Callable[[Input], Timed]:
    """Time a question about the curve along ``x1``, given values for the other predictors."""
    return _on_fit(lambda fit, table: ask(fit, table.filter(like="x").drop(columns="x1").mean().to_dict()))


def _likelihood_ratio(case: Input) -> Timed:
    fits = timed(
        lambda: [mlsr.nlme(f"y ~ {LAW.equation} | g", case.sample.table, varying=own) for own in (["a"], None)]
    )
    return fits if fits.error else timed(mlsr.anova, *fits.value)


def _save_and_load(fit: Any, _: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.json"))
        mlsr.load(path)


def _hierarchy(case: Input) -> Timed:
    table = case.sample.table.drop(columns="g")
    return timed(mlsr.hierarchy, table.assign(w=table.y * table.x2), stimuli=list(case.sample.law.ranges))


def _command_line(case: Input) -> Timed:
    with tempfile.TemporaryDirectory() as folder:
        case.sample.table.to_csv(path := Path(folder, "rows.csv"), index=False)
        command = [sys.executable, "-m", "mlsr", "fit", case.sample.formula, str(path)]
        return timed(subprocess.run, command, capture_output=True, check=True)


CALLS: dict[str, Callable[[Input], Timed]] = {
    "msr": lambda case: timed(lambda: case.fit),
    "msr-paper": _in_family("gaussian", method="paper"),
    "msr-poisson": _in_family("poisson"),
    "msr-negative-binomial": _in_family("negative_binomial"),
    "msr-binomial": _in_family("binomial", weights="trials"),
    "nlme": lambda case: timed(mlsr.nlme, f"y ~ {LAW.equation} | g", case.sample.table),
    "rism": lambda case: timed(mlsr.rism, case.linear, case.sample.table),
    "icc": lambda case: timed(mlsr.icc, case.linear, case.sample.table),
    "mlicc": lambda case: timed(mlsr.mlicc, case.linear, case.sample.table),
    "select_level": lambda case: timed(mlsr.select_level, "y ~ .", case.sample.table),
    "predict": _on_fit(lambda fit, table: fit.predict(table)),
    "predict-interval": _on_fit(lambda fit, table: fit.predict(table, interval="prediction")),
    "summary": _on_fit(lambda fit, _: str(fit.summary())),
    "plot": _on_fit(lambda fit, _: fit.plot().savefig(io.BytesIO(), format="png")),
    "anova": _likelihood_ratio,
    "fit.anova": _on_fit(lambda fit, _: fit.anova()),
    "means": _on_fit(lambda fit, _: fit.means("x1", at={"x1": [1, 5, 10, 20]})),
    "contrasts": _on_fit(lambda fit, _: fit.contrasts("x1", at={"x1": [1, 5, 10, 20]})),
    "derive": _on_fit(lambda fit, _: fit.derive(f"log(2)/{fit.parameters[0]}", by_group=True)),
    "solve": _answer(lambda fit, at: fit.solve("x1", 1.5, at=at, by_group=True)),
    "area": _answer(lambda fit, at: fit.area("x1", 1, 20, at=at, by_group=True)),
    "peak": _answer(lambda fit, at: fit.peak("x1", at=at, by_group=True, within=(1, 20))),
    "varcorr-limits": _on_fit(lambda fit, _: fit.varcorr(conf_int=True)),
    "variance_explained": _on_fit(lambda fit, _: (fit.variance_explained(), fit.shrinkage())),
    "broom": _on_fit(lambda fit, _: (fit.tidy(["fixed", "ran_vals"]), fit.glance(), fit.augment())),
    "save-load": _on_fit(_save_and_load),
    "cross_validate": lambda case: timed(mlsr.cross_validate, case.sample.formula, case.sample.table, progress=False),
    "hierarchy": _hierarchy,
    "command-line": _command_line,
}


def timing(runner: Runner, *, cases: Sequence[str] = (), calls: Sequence[str] = (), size: float = 1.0) -> list[Table]:
    """Elapsed time of each public call, on small and large inputs. The calls use every core, so keep to one job."""
    inputs = {name: INPUTS[name].scaled(size) if name != "small" else INPUTS[name] for name in choose(cases, INPUTS)}
    names = choose(calls, CALLS)
    results = dict(zip(inputs, runner.map(_time_calls, names, inputs.values()), strict=True))
    columns = {
        f"{name}: {case.groups:,} groups of {case.rows:,}, {case.n_predictors} predictors": [
            None if error else seconds for seconds, error in results[name]
        ]
        for name, case in inputs.items()
    }
    notes = [
        f"{call} on {name}: {error}"
        for name, own in results.items()
        for call, (_, error) in zip(names, own, strict=True)
        if error
    ]
    return [Table("Elapsed seconds of each call", pd.DataFrame(columns, pd.Index(names, name="call")), tuple(notes))]


_warm: set[str] = set()


def _time_calls(names: list[str], case: Input) -> list[tuple[float, str]]:
    # A call's first use in a process loads its code, which the start-up benchmark measures.
    rehearsal = Input(6, 6)
    for name in names:
        if name not in _warm and name not in ("command-line", "cross_validate"):
            CALLS[name](rehearsal)
            _warm.add(name)
    fresh = replace(case)
    return [(run.elapsed, run.error) for run in (CALLS[name](fresh) for name in names)]
