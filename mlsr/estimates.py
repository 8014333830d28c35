"""The half of a fit that reads off its estimates. ``Fit`` adds what can be done with them."""

from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from mlsr import fitting
from mlsr.control import Settings, check_choice
from mlsr.errors import MlsrError
from mlsr.formula import ModelSpec
from mlsr.inference import groups, residuals, tables
from mlsr.inference.omitted import Omitted
from mlsr.parallel import Runner
from mlsr.report.equation import as_sympy
from mlsr.report.fitted import Fitted, right_side
from mlsr.search.ranking import Ranking, spec_for


class Estimates(Fitted):
    """A fit's equation, estimates and residuals, under the names that users of lme4 and statsmodels know."""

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
    ) -> Self:
        """Report one of a search's finalists, by default the winner."""
        finalists, settings = list(ranking.candidates), settings or Settings()
        if settings.reml:
            restricted = fitting.restricted(spec_for(spec, finalists[chosen]), finalists[chosen].estimate, runner)
            finalists[chosen] = replace(finalists[chosen], estimate=restricted)
        return cls(spec, replace(ranking, candidates=tuple(finalists)), settings, "msr", chosen, reserved)

    # The equation

    @property
    def formula(self) -> str:
        """The formula, with the chosen level in place of ``auto()``."""
        return self.model.formula

    @property
    def family(self) -> str:
        """The response's family, which the search may have chosen."""
        return self.model.noise.name

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters' names."""
        return self.model.parameters

    @cached_property
    def expression(self) -> Any:
        """The equation in SymPy. At ``coef()`` it equals ``predict(scale="link")``."""
        return as_sympy(self.estimate.tree, self.model.encoder.expressions(), self.parameters)

    @property
    def equation(self) -> str:
        """The right-hand side as plain text."""
        return right_side(self.model)

    @property
    def left_out(self) -> pd.DataFrame:
        """Score tests of the predictors in ``sr()`` that the equation does not read, the strongest first.

        A factor is one term. Each is tried as added to the curve (``sum``), on every varying parameter, and as a
        multiplier (``product``) of a curve without a constant. ``acts_on`` is the strongest of these, ``statistic`` its
        F on ``df`` and ``df_resid`` degrees of freedom, and ``p_value`` allows for how many were tried.
        """
        names = [field.name for field in fields(Omitted)]
        return pd.DataFrame(map(vars, self.findings.left_out), columns=names).set_index("name").rename_axis("term")

    # Estimates

    def coef(self, level: str | None = None) -> pd.DataFrame:
        """Return every parameter of each group of a level: the fixed effects, with its own effects and those above it.

        By default the rows are the innermost groups, each combined with every group of any crossed levels.
        """
        return tables.coefficients(self.model, groups.named(self.model, level))

    def coef_se(self, level: str | None = None) -> pd.DataFrame:
        """Return the standard errors of ``coef()``, which include the error of the fixed effects."""
        return tables.coefficient_errors(self.model, self.uncertainty, groups.named(self.model, level))[0]

    def coef_int(self, alpha: float = 0.05, level: str | None = None) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the lower and the upper limits of ``coef()``."""
        return tables.coefficient_errors(self.model, self.uncertainty, groups.named(self.model, level), alpha)[1:]

    def fixef(self) -> pd.Series:
        """Return the fixed effects: the parameters of the population's curve, less those that are 0 by definition."""
        return tables.fixed_values(self.model)

    def ranef(self, level: str | None = None) -> Any:
        """Return each group's effects on the parameters that vary at its level; for several levels, a dict by level.

        The effects on a log-normal parameter ``k`` are in the column ``log(k)``.
        """
        model = self.model
        if not model.n_levels:
            raise MlsrError("This fit has a single level, so it has no random effects. Use fixef().")
        if level is None and model.n_levels > 1:
            return {each.name: self.ranef(each.name) for each in model.encoder.levels}
        return tables.random_effects(model, 0 if level is None else model.level_of(level))

    def varcorr(self) -> pd.DataFrame:
        """Return the variance components, with lme4's columns ``grp``, ``var1``, ``var2``, ``vcov``, ``sdcor``."""
        return tables.variance_components(self.model)

    @property
    def noise_params(self) -> pd.Series:
        """The estimates that describe the scatter about the curves.

        Those that the model has, of: ``sigma``, ``power`` and ``proportion``, for a residual scale of ``sigma``,
        ``sigma * |mean|**power`` or ``sigma + proportion * |mean|``; each group's own ``sigma[label]``; Student's
        ``degrees_of_freedom``, the gamma ``shape`` or the negative binomial ``size``; ``zero_share``; and ``rho``, the
        correlation of residuals one unit apart in the serial column.
        """
        return tables.noise_parameters(self.model)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``lower`` and ``upper`` limits for the fixed effects, given the structure."""
        limits = tables.fixed_effects(self.model, self.uncertainty, alpha)[["conf.low", "conf.high"]]
        return limits.set_axis(["lower", "upper"], axis=1)

    def cov_params(self, corrected: bool = True) -> pd.DataFrame:
        """Return the fixed effects' covariance at the REML variances; with ``corrected=False``, at the fit's own."""
        found = self.uncertainty
        return tables.fixed_covariance(self.model, found.fixed_cov if corrected else found.plain_cov)

    params = property(fixef)

    @property
    def bse(self) -> pd.Series:
        """The fixed effects' standard errors, as in the summary."""
        return tables.fixed_effects(self.model, self.uncertainty)["std.error"]

    @property
    def tvalues(self) -> pd.Series:
        """The fixed effects over their standard errors."""
        return tables.fixed_effects(self.model, self.uncertainty)["statistic"]

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of the fixed effects against zero, given the structure."""
        return tables.fixed_effects(self.model, self.uncertainty)["p.value"]

    # Statistics of the fit

    @property
    def sigma(self) -> float:
        """The residual scale; where each group has its own, their root mean square. See ``noise_params``."""
        return self.model.noise.pooled_sigma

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
        return pd.Series(residuals.fitted_responses(self.model, self.spec).mean, index=self.spec.index)

    def residuals(self, kind: str = "response") -> pd.Series:
        """Return ``response``, ``pearson``, ``deviance`` or ``normalized`` residuals, on the table's index.

        The last are Pearson's, freed of serial correlation. A censored row counts with the median of the values
        beyond its bound.
        """
        check_choice("kind", kind, residuals.KINDS)
        return pd.Series(residuals.residuals(self.model, self.spec, kind), index=self.spec.index)

    resid = property(residuals, doc="The response less ``fittedvalues``.")
    resid_pearson = property(lambda self: self.residuals("pearson"), doc="Residuals over their standard deviations.")
    resid_deviance = property(lambda self: self.residuals("deviance"), doc="Signed roots of the rows' deviances.")
