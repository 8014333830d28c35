"""Score tests of the predictors that a search was offered and left out.

The fit is linearised and whitened: ``y = A d + e``, where ``A`` has a column for each fixed effect and each
standardised random effect. With ``P`` the projection that takes out what ``A`` explains, further columns ``C`` have
the score ``C'P y`` and the information ``C'P C``. One factorisation serves every predictor, with no new fit.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc

from mlsr.fitting.algebra import square_root
from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import ModelSpec
from mlsr.inference import residuals, serial
from mlsr.inference.model import Model, chunks, own_codes
from mlsr.structures.tree import columns

# A column that keeps less than this share of its square is spanned by the equation.
SPANNED = 1e-9
RIDGE = 1e-12


@dataclass(frozen=True)
class Omitted:
    """A predictor's strongest F test. The figures are NaN if the equation leaves nothing to test.

    Attributes
    ----------
    acts_on
        The parameter that it would change; or ``sum`` or ``product``, if it would add to the curve or multiply it.
    p_value
        It allows for the number of those ways that were tried.
    """

    name: str
    acts_on: str = ""
    statistic: float = np.nan
    df: int = 0
    df_resid: float = np.nan
    p_value: float = np.nan


def left_out(model: Model, spec: ModelSpec) -> dict[str, list[int]]:
    """Map each predictor in ``sr()`` that the equation does not read to its rows of ``x``; a factor has several."""
    terms, used = defaultdict(list), columns(model.estimate.tree)
    for row, role in enumerate(spec.roles):
        if role in ("search", "group"):
            recipe = spec.encoder.recipes[row]
            terms[spec.encoder.factors[recipe[1]].name if recipe[0] == "is" else spec.names[row]].append(row)
    return {name: rows for name, rows in terms.items() if used.isdisjoint(rows)}


@np.errstate(all="ignore")
def score_tests(model: Model, uncertainty: Uncertainty, spec: ModelSpec) -> tuple[Omitted, ...]:
    """Test each predictor that was left out, the strongest first."""
    if not (terms := left_out(model, spec)):
        return ()
    linearised, best = _Linearised(model, uncertainty, spec), {name: Omitted(name) for name in terms}
    ways, tried = _ways(model, spec), dict.fromkeys(terms, 0)
    single = [name for name, rows in terms.items() if len(rows) == 1]
    batches = [single[part] for part in chunks(len(single), len(spec.y)) if single]
    for names in [*batches, *([name] for name, rows in terms.items() if len(rows) > 1)]:
        values = spec.x[[row for name in names for row in terms[name]]]
        values -= values.mean(axis=1, keepdims=True)
        for way, slope in ways.items():
            for name, test in zip(names, linearised.tests((values * slope).T, len(names)), strict=True):
                if test is not None:
                    tried[name] += 1
                    if not test[-1] >= best[name].p_value:
                        best[name] = Omitted(name, way, *test)
    found = [replace(own, p_value=_least_of(own.p_value, tried[name])) for name, own in best.items()]
    return tuple(sorted(found, key=lambda own: (np.nan_to_num(own.p_value, nan=2.0), -np.nan_to_num(own.statistic))))


def _least_of(p_value: float, count: int) -> float:
    """Return Sidak's chance that the least of so many p-values is as small."""
    return float(-np.expm1(count * np.log1p(-p_value)))


def _ways(model: Model, spec: ModelSpec) -> dict[str, np.ndarray]:
    """Return the equation's slope in each way that a predictor may act.

    It must be tried on each varying parameter, whose random effects would otherwise take up all that it does.
    """
    varying, codes = model.estimate.varying, own_codes(spec)
    parts = [model.gradient(spec.x[:, rows], codes[:, rows]) for rows in chunks(len(spec.y), len(model.parameters))]
    slopes = np.hstack([gradient[varying] for _, gradient in parts])
    ways = {"sum": np.ones(len(spec.y)), **{model.parameters[k]: own for k, own in zip(varying, slopes, strict=True)}}
    if not np.all([(gradient == 1).all(axis=1) for _, gradient in parts], axis=0).any():
        # Without a constant term, the curve's height is a matter of scale.
        offset = spec.x[spec.with_role("offset")].sum(axis=0)
        ways["product"] = np.concatenate([eta for eta, _ in parts]) - offset
    distinct: dict[str, np.ndarray] = {}
    for way, slope in ways.items():
        unit = np.nan_to_num(slope / np.linalg.norm(slope))
        # Slopes this alike give one test.
        if all(abs(unit @ other) < 0.98 for other in distinct.values()):
            distinct[way] = unit
    return distinct


class _Linearised:
    """The whitened linear mixed model about a fit, at the REML variances."""

    def __init__(self, model: Model, uncertainty: Uncertainty, spec: ModelSpec) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        noise, codes, n, varying = uncertainty.noise, own_codes(spec), len(spec.y), model.estimate.varying
        information = residuals.fitted_responses(model, spec, noise).information
        self.uncertainty, self.whitening = uncertainty, serial.whitening(noise, spec) * np.sqrt(information)
        pieces = chunks(n, len(model.parameters))
        slopes = [model.gradient(spec.x[:, rows], codes[:, rows])[1].T for rows in pieces]
        slopes = sparse.vstack([sparse.csr_array(np.nan_to_num(each)) for each in slopes], format="csc")
        own, q = slopes[:, varying].toarray(), len(varying)
        # For each level, the slopes in its groups' effects.
        self.designs, blocks = [], []
        for groups, level, covariance in zip(codes, spec.levels, uncertainty.covariances, strict=True) if q else ():
            places = (q * groups[:, None] + np.arange(q)).ravel(), q * np.arange(n + 1)
            design, standardised = (
                self.whitening @ sparse.csr_array((values.ravel(), *places), shape=(n, q * len(level.labels)))
                for values in (own, own @ square_root(covariance))
            )
            self.designs.append(design)
            blocks.append(standardised)
        fixed = self.whitening @ slopes[:, model.free]
        fixed = fixed * (1 / np.sqrt((fixed * fixed).sum(axis=0)).clip(np.finfo(float).tiny))
        self.columns = sparse.hstack([*blocks, fixed], format="csr")
        prior = np.r_[np.ones(self.columns.shape[1] - fixed.shape[1]), np.full(fixed.shape[1], RIDGE)]
        system = (self.columns.T @ self.columns + sparse.diags_array(prior)).tocsc()
        self.solve = splu(system, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve
        scores = serial.whiten(noise, spec, residuals.residuals(model, spec, "pearson", noise))
        if noise.family.scaled and noise.shape is not None:
            scores *= np.sqrt((noise.shape + 1) * (noise.shape + 3)) / (noise.shape + scores**2)
        self.response = scores + self.whitening @ (own * model.departures(codes)).sum(axis=1)

    def tests(self, values: np.ndarray, n_terms: int) -> list[tuple[float, int, float, float] | None]:
        """Test ``(n, m)`` columns, each alone or all as one term. A test is None if the equation spans its columns."""
        white = self.whitening @ values
        white /= np.linalg.norm(white, axis=0).clip(np.finfo(float).tiny)
        left = white - self.columns @ self.solve(self.columns.T @ white)
        if n_terms == values.shape[1]:
            sizes = np.einsum("nm,nm->m", white, left)
        else:
            sizes, turn = np.linalg.eigh(white.T @ left)
            left = left @ turn
        tested = sizes > SPANNED
        left *= tested / np.sqrt(sizes.clip(SPANNED))
        squares, slopes = (self.response @ left) ** 2, self._slopes(left)
        return [
            _f_test(squares[own].sum(), int(tested[own].sum()), slopes[:, own].sum(axis=1))
            for own in np.split(np.arange(len(sizes)), n_terms)
        ]

    def _slopes(self, left: np.ndarray) -> np.ndarray:
        """Return ``(k, m)``: the slopes of the scores' variances, which are 1, in those of the variance parameters."""
        slopes: Any = np.outer(self.uncertainty.residual_slopes, np.einsum("nm,nm->m", left, left))
        for design, own in zip(self.designs, self.uncertainty.covariance_slopes, strict=False):
            sums = (design.T @ left).reshape(-1, own.shape[-1], left.shape[1])
            slopes += np.einsum("kqr,qrm->km", own, np.einsum("gqm,grm->qrm", sums, sums))
        return slopes


def _f_test(score: float, df: int, slopes: np.ndarray) -> tuple[float, int, float, float] | None:
    """Turn a score statistic into F, its two degrees of freedom, and its p-value.

    The variances were estimated without the term, on Satterthwaite's degrees of freedom, and so hold its effect. Taking
    that out gives the exact F test of a balanced design.
    """
    if not (df and np.isfinite(score)):
        return None
    whole = 2 * df**2 / (slopes @ slopes)
    if whole == np.inf:
        return float(score / df), df, np.inf, float(chdtrc(df, score))
    df_resid = max(whole - df, 1.0)
    # Where the degrees of freedom are rough the score can pass them, so one of them is always left over.
    statistic = score / df / (max(whole - score, 1.0) / df_resid)
    return float(statistic), df, float(df_resid), float(fdtrc(df, df_resid, statistic))
