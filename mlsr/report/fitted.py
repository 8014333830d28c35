"""All that is known of one fit, which every report is written from. Each part is computed on first use."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mlsr import fitting
from mlsr.control import Settings
from mlsr.diagnostics import icc, mlicc
from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate, Uncertainty
from mlsr.formula import ModelSpec
from mlsr.inference import aliasing, checks, residuals
from mlsr.inference.checks import Findings
from mlsr.inference.facts import Facts, gather_facts
from mlsr.inference.forecast import NEGLIGIBLE, Finalist, normalised
from mlsr.inference.model import Model, build_model
from mlsr.inference.overview import Overview, survey
from mlsr.inference.serial import History, joined
from mlsr.report import equation
from mlsr.report.wording import Wording, word
from mlsr.search.ranking import Candidate, Ranking, spec_for
from mlsr.structures.tree import size

KINDS = ("msr", "nlme", "rism")
MOST_RANDOM_SLOPES, MOST_SLOPES = 20, 200
CANDIDATE_COLUMNS = {
    "equation": str,
    "varying": str,
    "variance": str,
    "parameters": int,
    "complexity": int,
    "score": float,
    "delta": float,
    "llf": float,
    "rmse": float,
    "weight": float,
    "family": str,
    "serial": str,
    "random": str,
    "printed": str,
}


class Fitted:
    """An equation fitted to rows.

    A fit without its rows must be given ``model``, ``uncertainty``, ``facts``, ``findings``, ``notes``,
    ``candidates``, ``finalists``, ``overview``, ``user_family`` and ``diagnostics``.

    Parameters
    ----------
    spec
        The rows, as the user specified them; None for a model that was saved without them.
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
        # The rows that were calibrated on, if a forecast can use their residuals.
        self.calibrated: History | None = None

    @classmethod
    def from_estimate(
        cls,
        spec: ModelSpec,
        estimate: Estimate,
        kind: str = "msr",
        settings: Settings | None = None,
        reserved: Iterable[str] = (),
        notes: Sequence[str] = (),
    ) -> Self:
        """Wrap a finished estimate that no search produced, with any sentences that its summary must show."""
        bic = estimate.n_estimated * np.log(len(spec.y)) - 2 * estimate.llf
        only = Candidate(estimate, bic, size(estimate.tree), tuple(notes))
        return cls(spec, Ranking((only,), "BIC", 1), settings, kind, 0, reserved)

    # The state

    @property
    def has_rows(self) -> bool:
        """False for a model that was saved without its rows."""
        return self._spec is not None

    @property
    def user_spec(self) -> ModelSpec:
        """The fitted rows, with the noise that the user specified. A repeated search starts from these."""
        if self._spec is None:
            raise MlsrError(
                "This needs the fitted rows, and the model was saved without them. Use save(path, rows=True)."
            )
        return self._spec

    @cached_property
    def spec(self) -> ModelSpec:
        """The fitted rows, with this equation's noise."""
        return spec_for(self.user_spec, self.ranking.candidates[self.chosen])

    @cached_property
    def model(self) -> Model:
        """The estimate with its names and groups."""
        model, found = self._examined
        return replace(model, unidentified=found.unidentified)

    @cached_property
    def _examined(self) -> tuple[Model, aliasing.Aliasing]:
        model = build_model(self.spec, self.ranking.candidates[self.chosen].estimate, self.kind, self.reserved)
        examine = aliasing.of_equation if self.kind == "nlme" else aliasing.of_linear_model
        return model, aliasing.Aliasing() if self.kind == "msr" else examine(model, self.spec)

    @property
    def estimate(self) -> Estimate:
        """The fitted arrays."""
        return self.model.estimate

    @cached_property
    def wording(self) -> Wording:
        """How the equation and its parameters are printed."""
        return word(self.model)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The estimate's errors."""
        return fitting.assess(self.spec, self.ranking.candidates[self.chosen].estimate)

    @cached_property
    def finalists(self) -> tuple[Finalist, ...]:
        """The equations that share the belief, this one first: each a ``(weight, model, uncertainty)``.

        Negligible ones are left out, and the weights of the rest add up to 1. An equation that the user wrote, or
        picked with ``select``, stands alone.
        """
        if self.chosen:
            return (Finalist(1.0, self.model, self.uncertainty),)
        weights = self.ranking.weights.tolist()
        found = [Finalist(weights[0], self.model, self.uncertainty)]
        for weight, rival in zip(weights[1:], self.ranking.candidates[1:], strict=True):
            if weight >= NEGLIGIBLE:
                spec = spec_for(self.user_spec, rival)
                model = build_model(spec, rival.estimate, self.kind, self.reserved)
                found.append(Finalist(weight, model, fitting.assess(spec, rival.estimate)))
        return normalised(found)

    @property
    def history(self) -> History | None:
        """The rows whose residuals a forecast may use: the fitted ones, if they were kept, and the calibrated ones."""
        return joined(History.of(self.user_spec) if self.has_rows else None, self.calibrated)

    @cached_property
    def facts(self) -> Facts:
        """Figures about the rows."""
        return gather_facts(self.model, self.spec)

    @cached_property
    def overview(self) -> Overview:
        """The figures about the rows that answers rest on."""
        return survey(self.model, self.spec)

    @property
    def has_overview(self) -> bool:
        """False only for a file of format 1 without rows."""
        return self.has_rows or "overview" in vars(self)

    @cached_property
    def user_family(self) -> str:
        """The family that the user specified."""
        return self.user_spec.family

    @cached_property
    def findings(self) -> Findings:
        """What the checks of the model's assumptions found."""
        return checks.check(self.model, self.uncertainty, self.spec, written=self.kind != "msr")

    @cached_property
    def caveats(self) -> tuple[str, ...]:
        """Faults of an equation that the user wrote. The search avoids them in its own."""
        return tuple(aliasing.describe(self._examined[1], self.model.parameters))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """The caveats, and what the optimiser and the search had to say."""
        own = (with_parameters(note, self.model) for note in self.ranking.candidates[self.chosen].notes)
        return (*self.caveats, *own, *self.ranking.notes)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The finalists, best first; ``delta`` is the gap to the winner's score, ``weight`` the share of belief."""
        rows, best = [], self.ranking.candidates[0].score
        for finalist, weight in zip(self.ranking.candidates, self.ranking.weights, strict=True):
            spec = spec_for(self.user_spec, finalist)
            model = build_model(spec, finalist.estimate, self.kind, self.reserved)
            varying = ", ".join(model.parameters[k] for k in model.estimate.varying)
            form = right_side(model), varying, model.noise.variance, len(model.parameters), finalist.complexity
            scores = finalist.score, finalist.score - best, model.estimate.llf, residuals.rmse(model, spec)
            noise = spec.family, model.encoder.serial or ""
            rows.append((*form, *scores, weight, *noise, random_terms(model), word(model).text))
        return pd.DataFrame(rows, columns=list(CANDIDATE_COLUMNS)).astype(CANDIDATE_COLUMNS)

    # Statistics of the fit

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.model.nobs

    @property
    def df_resid(self) -> int:
        """The rows less the equation's coefficients. Each test has its own degrees of freedom: see ``tidy()``."""
        n_curves = len(self.facts.group_sizes) if self.estimate.pooling == "none" else 1
        return self.nobs - n_curves * len(self.model.free)

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, with all constants; after ``reml=True``, the restricted one."""
        return float(self.estimate.llf)

    @property
    def aic(self) -> float:
        """Akaike's criterion. It does not charge for the search."""
        return 2 * self.estimate.n_estimated - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the number of rows as the sample size. It does not charge for the search."""
        return float(self.estimate.n_estimated * np.log(self.nobs) - 2 * self.llf)

    # Diagnostics

    def icc_table(self) -> pd.DataFrame:
        """Return each level's ``icc``, with ``lower`` and ``upper`` 95% limits."""
        rows = self._diagnostic("icc", lambda: icc.icc_by_level(self.user_spec))
        return pd.DataFrame(rows, columns=["level", "icc", "lower", "upper"]).set_index("level")

    @property
    def mlicc(self) -> float:
        """The mean local intraclass correlation of the innermost level."""
        return self._diagnostic("mlicc", lambda: mlicc.mlicc_of(self.user_spec, self.settings.seed))

    @property
    def rism(self) -> Self:
        """The linear mixed model on the same rows and predictors, with the noise that the user specified."""
        return self if self.kind == "rism" else self._diagnostic("rism", self._linear)

    @property
    def comparator(self) -> Self:
        """``rism``, for a report that nobody asked to wait for it: refused where it has too many slopes to be quick."""
        count = self.model.roles.count("search")
        if self.kind == "msr" and count > (MOST_RANDOM_SLOPES if self.model.n_levels else MOST_SLOPES):
            raise MlsrError(f"it would be slow with {count:,} predictors. fit.rism fits it.")
        return self.rism

    def _linear(self) -> Self:
        estimate = fitting.fit_linear(self.user_spec, reml=self.estimate.reml)
        return self.from_estimate(self.user_spec, estimate, "rism", self.settings, self.reserved)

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


def with_parameters(note: str, model: Model) -> str:
    """Put the parameters' names for ``{0}``, ``{1}`` and so on, but not inside the name of a column."""
    encoder, names = model.encoder, {f"{{{k}}}": name for k, name in enumerate(model.parameters)}
    columns = {*encoder.names, *encoder.inputs(), encoder.response.name, *(level.name for level in encoder.levels)}
    kept = sorted((name for name in columns if "{" in name and name not in names), key=len, reverse=True)
    return re.sub("|".join([*map(re.escape, kept), r"\{\d+\}"]), lambda found: names.get(found[0], found[0]), note)


def random_terms(model: Model) -> str:
    """Write what varies as lme4 would, such as ``(a + log(k) | Subject)``, with ``||`` where nothing is correlated."""
    written = []
    for place, level in enumerate(model.encoder.levels):
        terms = [term.parameters for term in model.estimate.terms if term.level == place]
        bar = "||" if len(terms) > 1 and max(map(len, terms)) == 1 else "|"
        for own in [sum(terms, ())] if bar == "||" else terms:
            written.append(f"({' + '.join(map(model.working_name, own))} {bar} {level.name})")
    return " + ".join(written)


def right_side(model: Model) -> str:
    """Write the equation's right-hand side as plain text."""
    return equation.as_text(model.estimate.tree, model.encoder.names, model.parameters)
