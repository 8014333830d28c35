"""The half of a fit that holds its state and reads off its estimates. ``Fit`` adds what can be done with them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mlsr import fitting
from mlsr.control import Settings, check_choice
from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate
from mlsr.formula import ModelSpec
from mlsr.inference import facts, tables
from mlsr.inference.caveats import caveats
from mlsr.inference.facts import Facts
from mlsr.inference.freedom import Freedom, count_freedom
from mlsr.inference.model import Model, build_model
from mlsr.parallel import Runner
from mlsr.search.ranking import Candidate, Ranking
from mlsr.structures.symbolic import to_sympy
from mlsr.structures.tree import size

KINDS = ("msr", "nlme", "rism")


class Estimates:
    """An equation fitted to rows, with its estimates and statistics. Everything is computed on first use.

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
    ) -> Self:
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
    ) -> Self:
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
        """Faults of the equation on these rows, and what the search had to say about it."""
        return (
            *caveats(self.model, self.spec, self.kind),
            *self.ranking.candidates[self.chosen].notes,
            *self.ranking.notes,
        )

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

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The finalists, best first; ``delta`` is the distance from the winner's score."""
        finalists = self.ranking.candidates
        models = [build_model(self.spec, each.estimate, self.kind, self.reserved) for each in finalists]
        return tables.candidates(self.spec, finalists, models)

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
