"""The questions that can be put to a fit. Its methods hand the work to ``mlsr.inference``."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from mlsr.control import check_flag, check_names
from mlsr.errors import MlsrError
from mlsr.estimates import Estimates
from mlsr.inference import components, derived, marginal, terms
from mlsr.inference.cases import Cases
from mlsr.inference.landmarks import Landmarks

At = Mapping[str, Any] | None
Names = str | Iterable[str]


class Answers(Estimates):
    """Tests, marginal means, derived quantities and shares of variance."""

    # Tests and marginal means

    def anova(self) -> pd.DataFrame:
        """Return type III tests of the equation's terms, with Satterthwaite's degrees of freedom as in lmerTest.

        A term's test covers all its coefficients, in whichever parameters they act. A predictor that has none of its
        own, as ``x`` in ``A*x/(K + x)``, is tested by how far the curve rises over its range.

        Returns
        -------
        DataFrame
            By term: Wald's F ``statistic``, its ``df`` and ``df_resid``, and the ``p_value``.
        """
        return terms.type_three(self.model, self.uncertainty, lambda: self.overview)

    def means(self, predictors: Names, *, at: At = None, scale: str = "response", alpha: float = 0.05) -> pd.DataFrame:
        """Return the population's marginal means, as R's emmeans does.

        Parameters
        ----------
        predictors
            One or more factors, or numbers that have values in ``at``. There is a row for each combination.
        at
            A value, or a list of them, for any predictors. Otherwise a number is at its mean, and a factor takes all
            its categories. Those not in ``predictors`` are averaged over with equal weights, on the link scale.
        scale, alpha
            As in ``predict``.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``df``, ``lower`` and ``upper``.
        """
        grid = marginal.grid_for(self.model, check_names("The predictor", predictors), at, self._mean_of)
        return marginal.means(self.uncertainty, grid, scale, alpha)

    def contrasts(
        self,
        predictors: Names,
        *,
        at: At = None,
        by: Names | None = None,
        scale: str = "response",
        adjust: str = "tukey",
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return the pairwise differences of ``means``, each less every later one.

        Parameters
        ----------
        predictors, at, alpha
            As in ``means``.
        by
            Other predictors, within each combination of which the comparisons are made and adjusted.
        scale
            ``"response"`` or ``"link"``; or, under a log or logit link, ``"ratio"`` for rate or odds ratios.
        adjust
            ``"tukey"``, ``"bonferroni"`` or ``"none"``, for the limits and the p-values alike.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``df``, ``lower``, ``upper`` and ``p_value``.
        """
        compared, within = marginal.contrasted(predictors, by)
        grid = marginal.grid_for(self.model, (*within, *compared), at, self._mean_of)
        return marginal.contrasts(self.uncertainty, grid, within, scale, adjust, alpha)

    def _mean_of(self, name: str) -> float:
        if not self.has_overview:
            raise MlsrError(f"The saved model lacks the mean of {name!r}. Give it a value in at=.")
        return self.overview.means[name]

    # Derived quantities

    def derive(
        self, expression: Names | Mapping[str, str], *, at: At = None, by_group: bool = False, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Estimate any function of the parameters.

        Parameters
        ----------
        expression
            Such as ``"log(2)/k"``; or a list of expressions, or a dict of them by name. It is written as an equation
            is, in the parameters' own units, and may hold numeric predictors.
        at
            A value, or a list of them, for each predictor that the expression holds. A parameter in ``effects=``
            includes its effects if their predictors have values here, or under ``by_group``, unless the expression
            names those coefficients itself.
        by_group
            Give a row for each innermost group, at its own value of any predictor that is constant within groups.
        alpha
            One less the intervals' coverage.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``df``, ``lower`` and ``upper``; and a ``p_value`` against zero, if it can be zero.
        """
        cases = Cases(self.model, at, check_flag("by_group", by_group))
        return derived.derive(self.model, self.uncertainty, self._spec, expression, cases, alpha)

    def solve(
        self,
        predictor: str,
        response: float,
        *,
        at: At = None,
        by_group: bool = False,
        within: tuple[float, float] | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Find the value of a predictor at which the mean response reaches a level, as an ED50 is found.

        A curve that reaches it twice has two rows, and one that never does has NaN, both with a warning. If no curve
        does, that is an error. After a search, the errors and limits allow for the other finalists.

        Parameters
        ----------
        predictor, response
            The predictor's name, and the level on the response's scale.
        at
            A value, or a list of them, for each other predictor in the equation.
        by_group, alpha
            As in ``derive``.
        within
            The stretch of the predictor to look in. By default it is the data's, and beyond them if need be.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``df``, ``lower`` and ``upper``. The limits are where the curve's confidence band
            reaches the level, and an end of the stretch, such as infinity, if it never does.
        """
        return self._along(predictor, at, by_group).solve(response, within, alpha)

    def area(
        self, predictor: str, start: float, end: float, *, at: At = None, by_group: bool = False, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the area under the mean response from ``start`` to ``end``, which may be infinite.

        The other arguments and the result are as in ``solve``.
        """
        return self._along(predictor, at, by_group).area(start, end, alpha)

    def peak(
        self,
        predictor: str,
        *,
        at: At = None,
        by_group: bool = False,
        within: tuple[float, float] | None = None,
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Return the top of the mean response, in the rows ``place`` and ``height``.

        The arguments and the columns are as in ``solve``. A curve that keeps rising has no top, except ``within`` a
        stretch.
        """
        return self._along(predictor, at, by_group).peak(within, alpha)

    def _along(self, predictor: str, at: At, by_group: bool) -> Landmarks:
        cases = Cases(self.model, at, check_flag("by_group", by_group))
        return Landmarks(self.finalists, self.overview, self._spec, predictor, cases)

    # Variances

    def varcorr(self, conf_int: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return the variance components, with lme4's columns ``grp``, ``var1``, ``var2``, ``vcov``, ``sdcor``.

        With ``conf_int``, ``lower`` and ``upper`` are limits for ``sdcor``, from the profile of the fit's likelihood.
        A model saved without its rows, or fitted without pooling, has Wald's limits instead.
        """
        if not check_flag("conf_int", conf_int):
            return super().varcorr()
        fitted = (self.spec, self.ranking.candidates[self.chosen].estimate) if self.has_rows else None
        return components.with_limits(self.model, self.uncertainty, fitted, alpha)

    def variance_explained(self) -> pd.Series:
        """Return Nakagawa and Schielzeth's shares of variance, on the link scale.

        Returns
        -------
        Series
            ``marginal_r2`` is the share of the fixed effects, and ``conditional_r2`` that of the fixed and the random
            ones. ``adjusted_icc`` is the groups' share of what the fixed effects leave.
        """
        return pd.Series(self.overview.explained)

    def shrinkage(self) -> pd.DataFrame:
        """Return the spread and the shrinkage of each random effect.

        Returns
        -------
        DataFrame
            By level and parameter: ``sd``, as in ``varcorr()``; a log-normal parameter's coefficient of variation,
            ``cv_percent``; and ``shrinkage``, which is one less the standard deviation of ``ranef()`` over ``sd``. It
            runs from 0, where a group's rows fix its effect, to 1, where they say nothing of it.
        """
        return components.shrinkage(self.model, self.facts.n_groups)
