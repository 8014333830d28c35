"""Other packages, each fitted to a ``Problem`` on one thread. ``budget`` scales a search's default effort."""

import io
import os
import re
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sympy

from mlsr.bench.problems import Model, Problem
from mlsr.bench.recovery import Equation
from mlsr.errors import MlsrError

PACKAGES = {"operon": "pyoperon", "eggp": "eggp", "gplearn": "gplearn"}
MODULES = {
    "operon": "pyoperon.sklearn",
    "eggp": "eggp",
    "gplearn": "gplearn.genetic",
    "mixedlm": "statsmodels.formula.api",
}
EGGP_SECONDS = 30
EGGP_ROWS = 10


def preload(method: str) -> None:
    """Import a peer before its clock starts."""
    if method == "eggp":
        os.environ.setdefault("GHCRTS", "-N1")  # it would take four threads
    import_module(MODULES[method])


def operon(problem: Problem, seed: int, budget: float) -> Model:
    """Operon on each group apart. By default it tunes no constants; here it does, as its rivals do."""
    from pyoperon.sklearn import SymbolicRegressor

    fits = {
        label: SymbolicRegressor(
            allowed_symbols="add,sub,mul,div,pow,exp,log,sqrt,constant,variable",
            optimizer_iterations=5,
            max_evaluations=max(2000, round(1_000_000 * budget)),
            random_state=seed,
        ).fit(problem.inputs(rows), rows[problem.response].to_numpy(float, copy=True))
        for label, rows in problem.train.groupby(problem.level)
    }

    def predict(rows: pd.DataFrame) -> np.ndarray:
        values = np.empty(len(rows))
        for label, positions in rows.groupby(problem.level).indices.items():
            values[positions] = fits[label].predict(problem.inputs(rows.iloc[positions]))
        return values

    def equations() -> list[Equation]:
        names = list(problem.predictors)
        return [free_constants(fit.get_model_string(fit.model_, 12, names), label) for label, fit in fits.items()]

    return Model(predict, equations)


def free_constants(text: str, group: Any) -> Equation:
    """Read one group's printed equation, with a parameter in place of each decimal number."""
    values: dict[str, float] = {}

    def name(number: re.Match[str]) -> str:
        parameter = f"t{len(values)}"
        values[parameter] = float(number[0])
        return parameter

    expression = sympy.parse_expr(re.sub(r"\d+\.\d+", name, text).replace("^", "**"))
    return Equation(expression, pd.DataFrame([values], [group]))


def eggp(problem: Problem, seed: int, budget: float) -> Model:
    """eggp's multi-view search, with a view for each group, and a time limit. It takes no seed."""
    from eggp import EGGP, eggp_run

    groups, defaults = problem.train.groupby(problem.level), EGGP()
    # Its fit_mvsr, in version 2.2.2, fits the first view's rows for every view; a file for each view works.
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{view}.csv") for view in range(groups.ngroups)]
        for file, (_, rows) in zip(files, groups, strict=True):
            view = rows[[*problem.predictors, problem.response]].astype(float)
            # eggp ends the process if a view has no more rows than parameters. Copies leave its mean error as it is.
            pd.concat([view] * -(-EGGP_ROWS // len(view))).to_csv(file, index=False)
        kept = ("nPop", "maxSize", "nTournament", "pc", "pm", "loss", "optIter", "optRepeat", "nParams")
        output = eggp_run(
            " ".join(map(str, files)),
            gen=max(1, round(defaults.gen * budget)),
            nonterminals="add,sub,mul,div,power,exp,log,sqrt",
            split=1,
            max_time=max(1, round(EGGP_SECONDS * budget)),
            **{name: getattr(defaults, name) for name in kept},
            **dict.fromkeys(("simplify", "trace", "generational", "useFracBayes"), 0),
            **dict.fromkeys(("dumpTo", "loadFrom", "varnames"), ""),
        )
    front = pd.read_csv(io.StringIO(output), dtype={"theta": str})
    return _from_equation(best_of_front(front, problem), problem)


def best_of_front(front: pd.DataFrame, problem: Problem) -> Equation:
    """Choose from eggp's Pareto front by BIC over all views; its own ``predict`` looks at the best view alone."""
    sizes = problem.train.groupby(problem.level).size()
    n, floor = sizes.sum(), 1e-12 * problem.train[problem.response].var()

    def parameters(views: pd.DataFrame) -> pd.DataFrame:
        values = [[float(text) for text in theta.split(";") if text] for theta in views.theta.fillna("")]
        return pd.DataFrame(values, sizes.index).add_prefix("t")

    def bic(views: pd.DataFrame) -> float:
        error = np.average(views.loss_train.astype(float), weights=sizes)
        return np.nan_to_num(n * np.log(error + floor) + parameters(views).size * np.log(n), nan=np.inf)

    best = min((views for _, views in front.sort_values("view").groupby("id")), key=bic)
    coefficients = parameters(best)
    if len(sizes) > 1 and coefficients.size and len(coefficients.drop_duplicates()) == 1:
        raise MlsrError("eggp gave every group the same parameters, so it did not fit the views apart.")
    text = re.sub(r"t\[(\d+)\]", r"t\1", best.Numpy.iloc[0].replace("np.", ""))
    text = re.sub(r"x\[:, (\d+)\]", r"column\1", text)
    columns = {f"column{number}": sympy.Symbol(name) for number, name in enumerate(problem.predictors)}
    return Equation(sympy.parse_expr(text, columns), coefficients)


def _signed_power(base: np.ndarray, power: np.ndarray) -> np.ndarray:
    # gplearn requires every function to be finite everywhere.
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.sign(base) * np.abs(base) ** power).clip(-1e12, 1e12)


def gplearn(problem: Problem, seed: int, budget: float) -> Model:
    """gplearn with the paper's operators: one equation for all rows, with the group's number as a predictor."""
    from gplearn.functions import make_function
    from gplearn.genetic import SymbolicRegressor

    labels = pd.Index(problem.train[problem.level].unique()).sort_values()

    def inputs(rows: pd.DataFrame) -> np.ndarray:
        return np.column_stack([problem.inputs(rows), labels.get_indexer(rows[problem.level])])

    power = make_function(function=_signed_power, name="pow", arity=2, wrap=False)
    fit = SymbolicRegressor(
        function_set=("add", "sub", "mul", "div", power), generations=max(1, round(20 * budget)), random_state=seed
    ).fit(inputs(problem.train), problem.train[problem.response].to_numpy(float))
    return Model(lambda rows: fit.predict(inputs(rows)))


def default_mixedlm(rows: pd.DataFrame, response: str, terms: str, level: str) -> Any:
    """Fit random intercepts and slopes by maximum likelihood, with statsmodels' other defaults."""
    from statsmodels.formula.api import mixedlm

    return mixedlm(f"{response} ~ {terms}", rows, groups=rows[level], re_formula=f"~ {terms}").fit(reml=False)


def mixedlm(problem: Problem, seed: int, budget: float) -> Model:
    """MixedLM as it comes, with the group effects added to its predictions."""
    fit = default_mixedlm(problem.train, problem.response, problem.terms, problem.level)
    effects = pd.DataFrame(fit.random_effects).T
    coefficients = pd.DataFrame(effects.to_numpy() + fit.fe_params.to_numpy(), effects.index).add_prefix("t")
    terms = zip(coefficients.columns, [1, *map(sympy.Symbol, problem.predictors)], strict=True)
    return _from_equation(Equation(sum(sympy.Symbol(name) * term for name, term in terms), coefficients), problem)


def _from_equation(equation: Equation, problem: Problem) -> Model:
    def predict(rows: pd.DataFrame) -> np.ndarray:
        theta = equation.coefficients.loc[rows[problem.level]].to_numpy().T
        return equation.function(problem.predictors)(problem.inputs(rows).T, theta)

    return Model(predict, lambda: [equation])
