"""What is saved of a fit, and the fit that is made from it again."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from mlsr.control import Settings
from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate, Uncertainty
from mlsr.formula import ModelSpec
from mlsr.inference.checks import Findings
from mlsr.inference.facts import LEAST_ROWS, Facts
from mlsr.inference.forecast import Finalist
from mlsr.inference.model import Model
from mlsr.inference.overview import Overview
from mlsr.inference.serial import History
from mlsr.report.fitted import CANDIDATE_COLUMNS, KINDS, Fitted
from mlsr.search.ranking import Ranking
from mlsr.storage import consistency
from mlsr.storage.consistency import require

F = TypeVar("F", bound=Fitted)


@dataclass(frozen=True)
class SavedRival:
    """A finalist after the first, by what it does not share with that one."""

    weight: float
    estimate: Estimate
    parameters: tuple[str, ...]
    serial_row: int | None
    uncertainty: Uncertainty

    def beside(self, first: Model) -> Finalist:
        """Make the finalist whole again."""
        encoder = first.encoder.with_noise(self.estimate.noise.name, self.serial_row)
        model = replace(first, encoder=encoder, estimate=self.estimate, parameters=self.parameters, unidentified=())
        return Finalist(self.weight, model, self.uncertainty)


@dataclass(frozen=True)
class SavedFit:
    """A fit as a file holds it. The fields are those of ``Fitted``, but for these.

    Attributes
    ----------
    spec, ranking, reserved, calibrated
        Without the rows there is no specification, and there are no ranked candidates, reserved names or calibrated
        rows. The specification is the user's.
    weight, rivals
        The fit's own weight among its ``finalists``, and the others.
    overview, user_family
        Format 1 had neither.
    candidates
        The columns of the finalists' table.
    icc, mlicc, rism, failures
        The diagnostics, and the messages of those that failed. With the rows the comparator is fitted again.
    """

    kind: str
    settings: Settings
    model: Model
    uncertainty: Uncertainty
    facts: Facts
    findings: Findings
    notes: tuple[str, ...]
    candidates: dict[str, tuple[Any, ...]]
    chosen: int
    ranking: Ranking
    spec: ModelSpec | None
    reserved: tuple[str, ...]
    icc: tuple[tuple[str, float, float, float], ...] | None
    mlicc: float | None
    rism: "SavedFit | None"
    failures: dict[str, str]
    weight: float = 1.0
    rivals: tuple[SavedRival, ...] = ()
    calibrated: History | None = None
    overview: Overview | None = None
    user_family: str | None = None


def record(fit: Fitted, rows: bool, finalists: bool = True) -> SavedFit:
    """Gather all that predictions and the summary need, and with ``rows`` all that anything needs."""
    first, *rivals = fit.finalists if finalists else [Finalist(1.0, fit.model, fit.uncertainty)]
    found: dict[str, Any] = {}
    for name in ("icc", "mlicc", "rism"):
        with contextlib.suppress(MlsrError):
            found[name] = fit.comparator if name == "rism" else getattr(fit, name)
    compared = "rism" in found and fit.kind != "rism" and not rows
    return SavedFit(
        kind=fit.kind,
        settings=fit.settings,
        model=fit.model,
        uncertainty=fit.uncertainty,
        facts=fit.facts,
        findings=fit.findings,
        notes=fit.notes,
        candidates={name: tuple(values.tolist()) for name, values in fit.candidates.items()},
        chosen=fit.chosen,
        ranking=fit.ranking if rows else replace(fit.ranking, candidates=(), notes=()),
        spec=fit.user_spec if rows else None,
        reserved=fit.reserved if rows else (),
        icc=fit.diagnostics["icc"] if "icc" in found else None,
        mlicc=found.get("mlicc"),
        rism=_without_tiny_groups(found["rism"]) if compared else None,
        failures={name: value for name, value in sorted(fit.diagnostics.items()) if isinstance(value, str)},
        weight=first.weight,
        rivals=tuple(
            SavedRival(weight, model.estimate, model.parameters, model.encoder.serial_row, uncertainty)
            for weight, model, uncertainty in rivals
        ),
        calibrated=fit.calibrated if rows else None,
        overview=fit.overview if fit.has_overview else None,
        user_family=fit.user_family,
    )


def _without_tiny_groups(rival: Fitted) -> SavedFit:
    """Blank the comparator's tiny groups: a line through one or two rows gives them away, and no summary shows it."""
    saved = record(rival, rows=False)
    estimate, errors = saved.model.estimate, saved.uncertainty
    sizes = [np.full(len(own), LEAST_ROWS) for own in estimate.effects[:-1]] + [saved.facts.group_sizes]
    if rival.has_rows:
        sizes = [np.bincount(level.codes) for level in rival.spec.levels]

    def blank(by_level: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        return tuple(np.where(size < LEAST_ROWS, np.nan, own.T).T for own, size in zip(by_level, sizes, strict=False))

    return replace(
        saved,
        model=replace(saved.model, estimate=replace(estimate, effects=blank(estimate.effects))),
        uncertainty=replace(errors, group_loadings=blank(errors.group_loadings), group_covs=blank(errors.group_covs)),
    )


def restore(saved: SavedFit, cls: type[F]) -> F:
    """Make a fit of a class from its record, or raise ``ValueError`` if the record's parts do not fit together."""
    first = Finalist(saved.weight, saved.model, saved.uncertainty)
    finalists = (first, *(rival.beside(saved.model) for rival in saved.rivals))
    consistency.check_finalists(finalists, saved.facts, saved.calibrated)
    candidates = pd.DataFrame(saved.candidates)[list(CANDIDATE_COLUMNS)].astype(CANDIDATE_COLUMNS)
    require(saved.kind in KINDS and saved.chosen in range(len(candidates)), "the fit is not among its candidates")
    require(len(saved.ranking.candidates) == len(candidates) * (saved.spec is not None), "the finalists do not add up")
    if saved.spec is not None:
        consistency.check_rows(saved.spec, saved.model, saved.facts, saved.ranking.candidates, saved.chosen)
    fit = cls(saved.spec, saved.ranking, saved.settings, saved.kind, saved.chosen, saved.reserved)
    fit.model, fit.uncertainty, fit.facts, fit.findings = saved.model, saved.uncertainty, saved.facts, saved.findings
    fit.notes, fit.candidates, fit.finalists, fit.calibrated = saved.notes, candidates, finalists, saved.calibrated
    fit.user_family = saved.user_family or saved.model.noise.name
    if saved.overview is not None:
        fit.overview = saved.overview
    require(saved.rism is None or saved.rism.kind == "rism" != saved.kind, "the comparator is not a linear model")
    found = {"icc": saved.icc, "mlicc": saved.mlicc, "rism": saved.rism and restore(saved.rism, cls)}
    fit.diagnostics = {name: value for name, value in found.items() if value is not None} | saved.failures
    return fit
