"""The object that ``msr``, ``nlme`` and ``rism`` return. Its methods hand the work to the modules beside it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlsr import fitting
from mlsr.control import Settings, check_choice, check_count
from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate
from mlsr.formula import ModelSpec, as_frame
from mlsr.parallel import Runner
from mlsr.results import bootstrap, broom, calibration, envelope, facts, predict, slopes, summary, tables
from mlsr.results.facts import Facts
from mlsr.results.freedom import Freedom, count_freedom
from mlsr.results.model import Model, build_model
from mlsr.results.predict import Points
from mlsr.results.render import Summary
from mlsr.search.ranking import Candidate, Ranking
from mlsr.structures.symbolic import to_sympy
from mlsr.structures.tree import size

KINDS = ("msr", "nlme", "rism")
SCALES = ("response", "link")


class Fit:
    """A fitted equation. Everything is computed on first use.

    Parameters
    ----------
    spec
        The rows; None for a model that was saved without them.
    ranking, chosen
        The finalists, and which of them this is.
    settings
        Those of the search.
    kind
        The call that made the fit: ``msr``, ``nlme`` or ``rism``.
    reserved
        Names that no parameter may take, beside those in the formula.
    """

    def __init__(
        self,
        spec: ModelSpec | None,
        ranking: Ranking,
        settings: Settings | None = None,
        kind: str = "msr",
        chosen: int = 0,
        reserved: Iterable[str] = (),
    ) -> None:
        self._spec = spec
        self.ranking = ranking
        self.settings = settings or Settings()
        self.kind = kind
        self.chosen = chosen
        self.reserved = tuple(reserved)
        # Each diagnostic's value, or the text of its failure.
        self.diagnostics: dict[str, Any] = {}

    @classmethod
    def from_ranking(
        cls,
        spec: ModelSpec,
        ranking: Ranking,
        settings: Settings | None = None,
        runner: Runner | None = None,
        *,
        chosen: int = 0,
        reserved: Iterable[str] = (),
    ) -> "Fit":
        """Take one of a search's finalists, by default the winner, to its exact optimum."""
        finalists = list(ranking.candidates)
        finalists[chosen] = replace(
            finalists[chosen], estimate=fitting.finish(spec, finalists[chosen].estimate, runner)
        )
        return cls(spec, replace(ranking, candidates=tuple(finalists)), settings, "msr", chosen, reserved)

    @classmethod
    def from_estimate(
        cls,
        spec: ModelSpec,
        estimate: Estimate,
        kind: str = "msr",
        settings: Settings | None = None,
        reserved: Iterable[str] = (),
    ) -> "Fit":
        """Wrap a finished estimate that no search produced."""
        bic = estimate.n_estimated * np.log(len(spec.y)) - 2 * estimate.llf
        return cls(
            spec, Ranking((Candidate(estimate, bic, size(estimate.tree)),), "BIC", 1), settings, kind, 0, reserved
        )

    # The values that the other modules work from

    @property
    def has_rows(self) -> bool:
        """False for a model that was saved without its rows."""
        return self._spec is not None

    @property
    def spec(self) -> ModelSpec:
        """The fitted rows."""
        if self._spec is None:
            raise MlsrError(
                "This needs the fitted rows, and the model was saved without them. Use save(path, rows=True)."
            )
        return self._spec

    @cached_property
    def model(self) -> Model:
        """The estimate with its names and groups."""
        return build_model(self.spec, self.ranking.candidates[self.chosen].estimate, self.kind, self.reserved)

    @cached_property
    def freedom(self) -> Freedom:
        """Degrees of freedom and small-sample corrections."""
        return count_freedom(self.model, self.spec)

    @cached_property
    def facts(self) -> Facts:
        """Figures about the rows."""
        return facts.gather_facts(self.model, self.spec)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What the search had to say about this equation."""
        return (*self.ranking.candidates[self.chosen].notes, *self.ranking.notes)

    @property
    def estimate(self) -> Estimate:
        """The fitted arrays."""
        return self.model.estimate

    # The equation

    @property
    def formula(self) -> str:
        """The formula, with the chosen level in place of ``auto()``."""
        return self.model.formula

    @property
    def family(self) -> str:
        """The response's family."""
        return self.model.family

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters' names."""
        return self.model.parameters

    @cached_property
    def expression(self) -> Any:
        """The equation in SymPy. At ``coef()`` it equals ``predict(scale="link")``."""
        return to_sympy(self.estimate.tree, self.model.encoder.expressions(), self.parameters)

    @property
    def equation(self) -> str:
        """The right-hand side as plain text."""
        return self.model.text()

    def latex(self) -> str:
        """Write the whole equation as LaTeX mathematics, without delimiters."""
        return summary.equation_block(self.model).latex

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The finalists, best first; ``delta`` is the distance from the winner's score."""
        finalists = self.ranking.candidates
        models = [build_model(self.spec, each.estimate, self.kind, self.reserved) for each in finalists]
        return tables.candidates(self.spec, finalists, models)

    def select(self, i: int) -> "Fit":
        """Return a full fit of row ``i`` of ``candidates``."""
        spec, count = self.spec, len(self.ranking.candidates)
        if check_count("The candidate's number", i, least=0) >= count:
            raise MlsrError(f"There is no candidate {i}; fit.candidates lists them, from 0 to {count - 1}.")
        if i == self.chosen:
            return self
        other = Fit.from_ranking(spec, self.ranking, self.settings, chosen=int(i), reserved=self.reserved)
        other.diagnostics = self.diagnostics
        return other

    # Estimates

    def coef(self, level: str | None = None) -> pd.DataFrame:
        """Return every parameter of each group of a level, by default the innermost."""
        return tables.coefficients(self.model, self.model.depth_of(level))

    def coef_se(self, level: str | None = None) -> pd.DataFrame:
        """Return the standard errors of ``coef()``, which include the error of the fixed effects."""
        return tables.coefficient_errors(self.model, self.freedom, self.model.depth_of(level))[0]

    def coef_int(self, alpha: float = 0.05, level: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the lower and the upper limits of ``coef()``."""
        margin = tables.coefficient_errors(self.model, self.freedom, self.model.depth_of(level), alpha)[1]
        return self.coef(level) - margin, self.coef(level) + margin

    def fixef(self) -> pd.Series:
        """Return the fixed effects, which are the parameters of the population's curve."""
        return pd.Series(self.estimate.fixed, index=list(self.parameters), copy=True)

    def ranef(self, level: str | None = None) -> Any:
        """Return each group's departure from the level above; for nested levels, a dict of them by level."""
        model = self.model
        if not model.n_levels:
            raise MlsrError("This fit has a single level, so it has no random effects. Use fixef().")
        if level is None and model.n_levels > 1:
            return {each.name: self.ranef(each.name) for each in model.encoder.levels}
        return tables.random_effects(model, model.depth_of(level))

    def varcorr(self) -> pd.DataFrame:
        """Return the variance components, with lme4's columns ``grp``, ``var1``, ``var2``, ``vcov``, ``sdcor``."""
        return tables.variance_components(self.model)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``lower`` and ``upper`` limits for the fixed effects, given the structure."""
        limits = tables.fixed_effects(self.model, self.freedom, alpha)[["conf.low", "conf.high"]]
        return limits.set_axis(["lower", "upper"], axis=1)

    def cov_params(self, corrected: bool = True) -> pd.DataFrame:
        """Return the fixed effects' covariance; with ``corrected=False``, the plain maximum-likelihood one."""
        values = self.freedom.fixed_cov if corrected else self.estimate.fixed_cov
        return pd.DataFrame(values, index=list(self.parameters), columns=list(self.parameters), copy=True)

    params = property(fixef)

    @property
    def bse(self) -> pd.Series:
        """The fixed effects' standard errors, as in the summary."""
        return tables.fixed_effects(self.model, self.freedom)["std.error"]

    @property
    def tvalues(self) -> pd.Series:
        """The fixed effects over their standard errors."""
        return tables.fixed_effects(self.model, self.freedom)["statistic"]

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of the fixed effects against zero, given the structure."""
        return tables.fixed_effects(self.model, self.freedom)["p.value"]

    # Statistics of the fit

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self.spec.y) if self.has_rows else self.facts.nobs

    @property
    def df_resid(self) -> int:
        """The rows less the equation's coefficients. Each test has its own degrees of freedom: see ``tidy()``."""
        n_curves = len(self.facts.group_sizes) if self.estimate.pooling == "none" else 1
        return self.nobs - n_curves * len(self.parameters)

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, with all constants."""
        return float(self.estimate.llf)

    @property
    def aic(self) -> float:
        """Akaike's criterion. It does not charge for the search."""
        return 2 * self.estimate.n_estimated - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the number of rows as the sample size. It does not charge for the search."""
        return float(self.estimate.n_estimated * np.log(self.nobs) - 2 * self.llf)

    @property
    def sigma(self) -> float:
        """The residual standard deviation; where each group has its own, their root mean square."""
        return float(self.model.sigma[0])

    @property
    def converged(self) -> bool:
        """Whether the optimiser met its tolerance."""
        return bool(self.estimate.converged)

    @property
    def singular(self) -> bool:
        """Whether a covariance of random effects lost rank."""
        return bool(self.estimate.singular)

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted rows' means, group effects included, on the table's index."""
        return pd.Series(facts.fitted_mean(self.model, self.spec), index=self.spec.index)

    def residuals(self, kind: str = "response") -> pd.Series:
        """Return ``response``, ``pearson`` or ``deviance`` residuals, on the table's index."""
        check_choice("kind", kind, ("response", "pearson", "deviance"))
        return pd.Series(facts.residuals(self.model, self.spec, kind), index=self.spec.index)

    resid = property(residuals, doc="The response less ``fittedvalues``.")
    resid_pearson = property(lambda self: self.residuals("pearson"), doc="Residuals over their standard deviations.")
    resid_deviance = property(lambda self: self.residuals("deviance"), doc="Signed roots of the rows' deviances.")

    # Prediction

    def predict(
        self,
        new: Any = None,
        *,
        population: bool = False,
        new_groups: str = "error",
        interval: str | None = None,
        alpha: float = 0.05,
        scale: str = "response",
        weights: Any = None,
    ) -> Any:
        """Predict every row of a table.

        Parameters
        ----------
        new
            The table; by default the fitted rows.
        population
            Use the curve at the fixed effects for all rows. It needs no group column.
        new_groups
            ``"error"``, or ``"population"`` to give an unseen group the curve of the level above it.
        interval
            ``"confidence"`` for the curve, or ``"prediction"`` for a new row.
        alpha
            One less the intervals' coverage.
        scale
            ``"response"`` or ``"link"``.
        weights
            The new rows' weights or trials, for a prediction interval: a number, an array or a column's name.

        Returns
        -------
        Series or DataFrame
            On the table's index; with an interval, the columns ``fit``, ``lower`` and ``upper``. NaN where a value
            is missing or the equation is undefined.
        """
        check_choice("new_groups", new_groups, ("error", "population"))
        check_choice("interval", interval, (None, "confidence", "prediction"))
        check_choice("scale", scale, SCALES)
        points = self._points(new, "ignore" if population else "known" if new_groups == "error" else "any")
        if interval is None:
            found = predict.values(self.model, points.x, points.units, scale)
            return pd.Series(predict.blank_undefined(found, points.complete), index=points.index)
        if interval == "confidence" or (new is None and weights is None):
            weights = self.spec.weights if new is None else np.ones(len(points.index))
        else:
            frame = pd.DataFrame(index=points.index) if new is None else as_frame(new)
            weights = predict.new_weights(self.model, frame, weights, self.facts.weighted)
        found = predict.with_interval(
            self.model, self.freedom, points.x, points.units, weights, interval, population, alpha, scale
        )
        return pd.DataFrame(predict.blank_undefined(found, points.complete).T, points.index, ["fit", "lower", "upper"])

    def curve(
        self,
        x: np.ndarray,
        group: np.ndarray | None = None,
        interval: str | None = None,
        alpha: float = 0.05,
        scale: str = "response",
    ) -> np.ndarray:
        """Predict from ``(d, n)`` encoded columns and innermost group codes: ``(n,)``, or ``(3, n)`` with limits."""
        model, n = self.model, x.shape[1]
        units = np.zeros(n, np.int64) if group is None else model.units_at(model.n_levels)[group]
        if interval is None:
            return predict.values(model, x, units, scale)
        return predict.with_interval(model, self.freedom, x, units, np.ones(n), interval, group is None, alpha, scale)

    def slopes(
        self, new: Any = None, *, by_group: bool = False, scale: str = "response", alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the response's slope in each term, averaged over rows, with standard errors.

        Parameters
        ----------
        new
            The rows to average over; by default the fitted ones. One row gives the slopes at that point.
        by_group
            Use each group's own curve and rows, in place of the population's curve on all rows.
        scale, alpha
            As in ``predict``.
        """
        check_choice("scale", scale, SCALES)
        points = self._points(new, "known" if by_group else "ignore")
        x, units = points.x[:, points.complete], points.units[points.complete]
        return slopes.average_slopes(self.model, self.freedom, x, units, scale, alpha)

    def simulate(self, n: int = 1, *, seed: int = 0, conditional: bool = False) -> pd.DataFrame:
        """Draw ``n`` responses for each fitted row: with fresh group effects, or ``conditional`` on the fitted ones."""
        spec, rng = self.spec, np.random.default_rng(check_count("seed", seed, least=0))
        names = [f"sim_{number + 1}" for number in range(check_count("n", n))]
        return pd.DataFrame({name: predict.simulate(self.model, spec, conditional, rng) for name in names}, spec.index)

    def calibrate(self, rows: Any, *, weights: Any = None) -> "Fit":
        """Return a copy that also knows the new groups in ``rows``. No other estimate changes."""
        model = calibration.add_groups(self.model, as_frame(rows), weights)
        other = Fit(self._spec, self.ranking, self.settings, self.kind, self.chosen, self.reserved)
        other.model, other.freedom, other.facts, other.notes = model, self.freedom, self.facts, self.notes
        other.candidates, other.diagnostics = self.candidates, self.diagnostics
        return other

    def _points(self, new: Any, groups: str) -> Points:
        if new is None:
            return predict.fitted_points(self.model, self.spec, groups)
        return predict.new_points(self.model, as_frame(new), groups)

    # Diagnostics

    @property
    def icc(self) -> Any:
        """The response's intraclass correlation: a float, or for nested levels a Series by level."""
        values = self.icc_table()["icc"]
        return float(values.iloc[0]) if len(values) == 1 else values

    def icc_table(self) -> pd.DataFrame:
        """Return each level's ``icc``, with ``lower`` and ``upper`` 95% limits."""
        from mlsr.diagnostics.icc import icc_by_level

        rows = self._diagnostic("icc", lambda: icc_by_level(self.spec))
        return pd.DataFrame(rows, columns=["level", "icc", "lower", "upper"]).set_index("level")

    @property
    def mlicc(self) -> float:
        """The mean local intraclass correlation of the innermost level."""
        from mlsr.diagnostics.mlicc import mlicc_of

        return self._diagnostic("mlicc", lambda: mlicc_of(self.spec, self.settings.seed))

    @property
    def rism(self) -> "Fit":
        """The linear mixed model of the same family, on the same rows and predictors."""

        def linear() -> Fit:
            return Fit.from_estimate(self.spec, fitting.fit_linear(self.spec), "rism", self.settings, self.reserved)

        return self if self.kind == "rism" else self._diagnostic("rism", linear)

    @cached_property
    def statsmodels(self) -> Any:
        """For a ``rism`` fit, the same model as a statsmodels ``MixedLMResults``."""
        if self.kind != "rism":
            raise MlsrError("Only the linear mixed model has a statsmodels result. Use fit.rism.statsmodels.")
        from mlsr.diagnostics.mixedlm import mixedlm_result

        return mixedlm_result(self.spec, self.ranking.candidates[0].estimate)

    def _diagnostic(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self.diagnostics:
            try:
                self.diagnostics[name] = compute()
            except Exception as error:  # Whatever goes wrong here must not cost the user the summary.
                cause = str(error) if isinstance(error, MlsrError) else f"{type(error).__name__}: {error}"
                self.diagnostics[name] = cause
                raise MlsrError(cause) from error
        if isinstance(self.diagnostics[name], str):
            raise MlsrError(self.diagnostics[name])
        return self.diagnostics[name]

    def bootstrap(
        self,
        n: int = 100,
        *,
        seed: int = 0,
        n_jobs: int | None = None,
        executor: Any = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Repeat the search on ``n`` resamples of whole groups, and count how often each structure wins."""
        with Runner(n_jobs, executor, progress) as runner:
            return bootstrap.count_wins(self, check_count("n", n), check_count("seed", seed, least=0), runner)

    # Reports

    def summary(self, max_groups: int | None = 20) -> Summary:
        """Report the fit as text, HTML or LaTeX. A table of more than ``max_groups`` groups is shortened."""
        return summary.summarise(self, None if max_groups is None else check_count("max_groups", max_groups))

    def tidy(self, effects: str | Iterable[str] = ("fixed", "ran_pars"), alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate ``fixed``, ``ran_pars``, ``ran_vals`` or ``ran_coefs`` effects, as broom.mixed does."""
        return broom.tidy(self, effects, alpha)

    def glance(self) -> pd.DataFrame:
        """Tabulate the statistics of the fit in one row, as broom.mixed does."""
        return broom.glance(self)

    def augment(self, data: Any = None, *, new_groups: str = "error") -> pd.DataFrame:
        """Add ``.fitted``, ``.resid`` and ``.fixed`` to a table, or these and influence measures to the fitted rows."""
        return broom.augment(self, data, new_groups)

    def plot(self, kind: str = "curves", **options: Any) -> Any:
        """Draw a matplotlib figure and return it; see ``mlsr.results.plots.plot``."""
        from mlsr.results import plots

        return plots.plot(self, kind, **options)

    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> None:
        """Write a JSON file for ``mlsr.load``. It holds the fitted rows only with ``rows=True``."""
        from mlsr.results.saving import fit_to_dict

        envelope.write(path, "fit", fit_to_dict(self, rows))

    def __repr__(self) -> str:
        return summary.brief(self).as_text()

    def _repr_html_(self) -> str:
        return summary.brief(self).as_html()

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    # maketables takes anything with params, bse and pvalues for a statsmodels result, and then asks for these two.
    endog_names = property(lambda self: self.model.encoder.response.name, doc="The response's name.")
    rsquared = property(lambda self: self.facts.r_squared, doc="R2 of the groups' own curves on the fitted rows.")
    __maketables_coef_table__ = property(broom.maketables_coefficients)
    __maketables_depvar__ = endog_names
    __maketables_stat_labels__ = property(lambda _: dict(broom.MAKETABLES_LABELS))
    __maketables_default_stat_keys__ = property(lambda _: ["N", "n_groups", "ll", "aic", "bic"])

    def __maketables_stat__(self, key: str) -> Any:
        return broom.maketables_statistics(self).get(key)
