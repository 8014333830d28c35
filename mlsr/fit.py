"""The object that ``msr``, ``nlme`` and ``rism`` return. Its methods hand the work to the modules beside it."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlsr import bootstrap
from mlsr.answers import Answers
from mlsr.control import check_choice, check_count, check_flag
from mlsr.errors import MlsrError
from mlsr.formula import as_frame
from mlsr.inference import calibration, forecast, predict, simulation, slopes
from mlsr.inference.predict import Points
from mlsr.inference.serial import joined
from mlsr.parallel import Runner
from mlsr.report import broom, summary
from mlsr.report.render import Summary
from mlsr.storage import envelope, saving
from mlsr.structures.tree import columns

SCALES = ("response", "link")
BAND = ["fit", "lower", "upper"]


def _groups(population: bool, new_groups: str) -> str:
    """Translate the options of a prediction into the encoder's."""
    check_choice("new_groups", new_groups, ("error", "population"))
    return "ignore" if check_flag("population", population) else "known" if new_groups == "error" else "any"


class Fit(Answers):
    """A fitted equation: its estimates, predictions, diagnostics and reports. Each is computed on first use."""

    def select(self, i: int) -> "Fit":
        """Return a full fit of row ``i`` of ``candidates``."""
        count = len(self.candidates)
        if check_count("The candidate's number", i, least=0) >= count:
            raise MlsrError(f"There is no candidate {i}; fit.candidates lists them, from 0 to {count - 1}.")
        if i == self.chosen:
            return self
        other = Fit.from_ranking(self.user_spec, self.ranking, self.settings, chosen=int(i), reserved=self.reserved)
        other.diagnostics = self.diagnostics
        return other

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
        finalists: bool = True,
    ) -> Any:
        """Predict every row of a table.

        Parameters
        ----------
        new
            The table; by default the fitted rows.
        population
            Use the curve at the fixed effects for all rows. It needs no group column.
        new_groups
            ``"error"``, or ``"population"`` to give an unseen group, at any level, no effects of its own.
        interval
            ``"confidence"`` for the curve, or ``"prediction"`` for a new row.
        alpha
            One less the intervals' coverage.
        scale
            ``"response"`` or ``"link"``.
        weights
            The new rows' weights or trials, for a prediction interval: a number, an array or a column's name.
        finalists
            Whether the limits allow for the search: they are then those of the finalists' mixture, and always hold
            ``fit``. False takes this equation as given.

        Returns
        -------
        Series or DataFrame
            On the table's index; with an interval, the columns ``fit``, ``lower`` and ``upper``. NaN where a value
            is missing, the equation is undefined, or the fitted rows cannot estimate the result.
        """
        check_choice("interval", interval, (None, "confidence", "prediction"))
        check_choice("scale", scale, SCALES)
        groups, mixed = _groups(population, new_groups), check_flag("finalists", finalists) and interval is not None
        points = self._points(new, groups, forecast.columns_of(self.finalists) if mixed else ())
        usable = predict.answerable(self.model.encoder, points.complete, points.estimable)
        if interval is None:
            found = predict.values(self.model, points.x, points.codes, scale)
            return pd.Series(predict.blank_undefined(found, usable), index=points.index)
        if interval == "confidence":
            weights = None
        else:
            weights = predict.new_weights(self.model, *self._weighted(new, weights), self.facts.weighted)
        fresh = (points.codes < 0) & (interval == "prediction" or not population)
        equations = self.finalists if mixed else [forecast.Finalist(1.0, self.model, self.uncertainty)]
        found = forecast.band(equations, points.x, points.codes, fresh, weights, alpha, scale)
        return pd.DataFrame(predict.blank_undefined(found, usable).T, points.index, BAND)

    def forecast(
        self,
        new: Any = None,
        *,
        population: bool = False,
        new_groups: str = "error",
        alpha: float = 0.05,
        weights: Any = None,
    ) -> pd.DataFrame:
        """Give the best guess at new rows: the finalists' weighted mean, with limits from their mixture.

        Where residuals are serially correlated, a row borrows from those of its group's nearest earlier and later
        rows; a model that was saved without its rows has none. The parameters are those of ``predict``.

        Returns
        -------
        DataFrame
            ``fit``, ``lower`` and ``upper``, on the table's index. A finalist drops out at a row where it is undefined.
        """
        points = self._points(new, _groups(population, new_groups), forecast.columns_of(self.finalists))
        usable = predict.answerable(self.model.encoder, points.complete, points.estimable)
        weights = predict.new_weights(self.model, *self._weighted(new, weights), self.facts.weighted)
        times = self.user_spec.times if new is None else predict.new_times(self.model, as_frame(new))
        found = forecast.forecast(self.finalists, self.history, points.x, points.codes, times, weights, alpha)
        return pd.DataFrame(predict.blank_undefined(found, usable).T, points.index, BAND)

    def slopes(
        self, new: Any = None, *, by_group: bool = False, scale: str = "response", alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the response's slope in each predictor, averaged over rows, with standard errors.

        Parameters
        ----------
        new
            The rows to average over; by default the fitted ones. One row gives the slopes at that point.
        by_group
            Use each innermost group's own curve and rows, in place of the population's curve on all rows.
        scale, alpha
            As in ``predict``.
        """
        check_choice("scale", scale, SCALES)
        points = self._points(new, "known" if check_flag("by_group", by_group) else "ignore")
        used = columns(self.estimate.tree)
        inputs = self.spec.inputs() if new is None else self.model.encoder.read(as_frame(new), used)
        return slopes.average_slopes(self.model, self.uncertainty, points, inputs, scale, alpha)

    def simulate(self, n: int = 1, *, seed: int = 0, conditional: bool = False) -> pd.DataFrame:
        """Draw ``n`` responses for each fitted row: with fresh group effects, or ``conditional`` on the fitted ones.

        The draws are true values: none is censored.
        """
        check_flag("conditional", conditional)
        spec, rng = self.spec, np.random.default_rng(check_count("seed", seed, least=0))
        draws = [simulation.simulate(self.model, spec, conditional, rng) for _ in range(check_count("n", n))]
        return pd.DataFrame({f"sim_{number}": values for number, values in enumerate(draws, 1)}, spec.index)

    def calibrate(self, rows: Any, *, weights: Any = None) -> "Fit":
        """Return a copy that also knows the new groups in ``rows``. No other estimate changes."""
        other = Fit(self._spec, self.ranking, self.settings, self.kind, self.chosen, self.reserved)
        other.finalists, added = calibration.calibrate(self.finalists, as_frame(rows), weights)
        _, other.model, other.uncertainty = other.finalists[0]
        other.calibrated = joined(self.calibrated, added)
        other.facts, other.findings, other.notes = self.facts, self.findings, self.notes
        other.candidates, other.diagnostics, other.user_family = self.candidates, self.diagnostics, self.user_family
        if self.has_overview:
            other.overview = self.overview
        return other

    def _points(self, new: Any, groups: str, optional: Iterable[int] = ()) -> Points:
        if new is None:
            return predict.fitted_points(self.model, self.spec, groups)
        return predict.new_points(self.model, as_frame(new), groups, optional)

    def _weighted(self, new: Any, weights: Any) -> tuple[pd.DataFrame, Any]:
        """Return the table in which to look for the weights of new rows, and what to look for."""
        if new is not None:
            return as_frame(new), weights
        if isinstance(weights, str):
            raise MlsrError(f"weights={weights!r} names a column, so pass the table too: predict(table, ...).")
        return pd.DataFrame(index=self.spec.index), self.spec.weights if weights is None else weights

    # Diagnostics

    @property
    def icc(self) -> Any:
        """The paper's ICC of the response: a float, or for several levels a Series by level.

        It ignores the predictors. ``variance_explained()`` has the ICC of the model.
        """
        values = self.icc_table()["icc"]
        return float(values.iloc[0]) if len(values) == 1 else values

    @cached_property
    def statsmodels(self) -> Any:
        """For a ``rism`` fit, the same model as a statsmodels ``MixedLMResults``."""
        if self.kind != "rism":
            raise MlsrError("Only the linear mixed model has a statsmodels result. Use fit.rism.statsmodels.")
        from mlsr.diagnostics.mixedlm import mixedlm_result

        return mixedlm_result(self.spec, self.ranking.candidates[0].estimate)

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
        """Report the fit as text, HTML or LaTeX. Of more than ``max_groups`` groups or categories, few are shown."""
        return summary.summarise(self, None if max_groups is None else check_count("max_groups", max_groups))

    def latex(self) -> str:
        """Write the whole equation as LaTeX mathematics, without delimiters."""
        return summary.equation_block(self).latex

    def tidy(self, effects: str | Iterable[str] = ("fixed", "ran_pars"), alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate ``fixed``, ``ran_pars``, ``ran_vals`` or ``ran_coefs`` effects, as broom.mixed does."""
        return broom.tidy(self, effects, alpha)

    def glance(self) -> pd.DataFrame:
        """Tabulate the statistics of the fit in one row, as broom.mixed does."""
        return broom.glance(self)

    def augment(self, data: Any = None, *, new_groups: str = "error") -> pd.DataFrame:
        """Add broom.mixed's columns to a table, or these and influence measures to the fitted rows.

        ``.fitted`` and the population's ``.fixed`` are on the link scale, and ``.mu`` on the response's. Under a link,
        ``.resid`` is the deviance residual.
        """
        if data is None:
            return broom.augment(self)
        frame = as_frame(data)
        link = self.predict(frame, new_groups=new_groups, scale="link").to_numpy()
        return broom.augment_table(self, frame, link)

    def plot(self, kind: str = "curves", **options: Any) -> Any:
        """Draw a matplotlib figure and return it; see ``mlsr.report.plots.plot``."""
        from mlsr.report import plots

        return plots.plot(self, kind, **options)

    def save(self, path: str | os.PathLike[str], *, rows: bool = False, finalists: bool = True) -> None:
        """Write a JSON file for ``mlsr.load``.

        It holds the fitted rows only with ``rows=True``. With ``finalists=False`` it holds this equation alone, so that
        it is smaller, and its intervals and forecasts take the equation as given.
        """
        from mlsr.storage import schema

        record = saving.record(self, check_flag("rows", rows), check_flag("finalists", finalists))
        envelope.write(path, "fit", schema.dump(record, rows=rows))

    def __getstate__(self) -> dict[str, Any]:
        # statsmodels looks up the call stack to unpickle a formula, which fails at the top of a script.
        return {name: value for name, value in vars(self).items() if name != "statsmodels"}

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
