"""The linear mixed model as a statsmodels result. Importing this module imports statsmodels, which is slow.

MixedLM inverts the random-effects covariance, which fails in awkward units and on singular fits. So it is evaluated
on standardised columns, at the optimum that ``fit_linear`` found, and its results are mapped to the user's units.
"""

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.mixed_linear_model import (
    MixedLM,
    MixedLMParams,
    MixedLMResults,
    MixedLMResultsWrapper,
    VCSpec,
)

from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate
from mlsr.formula.spec import Level, ModelSpec
from mlsr.structures.program import evaluate
from mlsr.structures.tree import columns as columns_of
from mlsr.structures.tree import nodes

# MixedLM takes a relative variance below 1e-10 for infinite, not for zero.
VARIANCE_FLOOR = 1e-9
MAX_COMPONENT_CELLS = 50_000_000


def mixedlm_result(spec: ModelSpec, estimate: Estimate) -> Any:
    """Return the maximum-likelihood ``MixedLMResults`` of the model that ``fit_linear`` estimated.

    Inner levels become variance components. On a singular fit the variances have no standard errors.
    """
    _check_expressible(spec, estimate)
    design = _design(spec, estimate)
    y = pd.Series(spec.y - spec.x[spec.with_role("offset")].sum(axis=0), name=spec.response)
    varying = np.flatnonzero(estimate.varying)
    joint = varying if estimate.correlated or len(varying) == 1 else varying[:0]
    separate = [(depth, k) for depth in range(len(spec.levels)) for k in varying if depth or k not in joint]
    components = [(spec.levels[depth], design.iloc[:, k]) for depth, k in separate]

    to_fixed, to_random = _standardiser(design), _standardiser(design.iloc[:, joint])
    to_components = np.array([1 / np.sqrt(np.mean(column**2)) for _, column in components])
    standard = _model(
        spec.levels[0],
        y - y.mean(),
        design.dot(to_fixed).set_axis(design.columns, axis=1),
        design.iloc[:, joint].dot(to_random).set_axis(design.columns[joint], axis=1),
        [(level, column * factor) for (level, column), factor in zip(components, to_components, strict=True)],
    )
    from_random = np.linalg.inv(to_random)
    residual_variance = estimate.sigma[0] ** 2
    relative = from_random @ estimate.covariances[0][np.ix_(joint, joint)] @ from_random.T / residual_variance
    spectrum, axes = np.linalg.eigh(relative)
    variances = np.array([estimate.covariances[depth][k, k] for depth, k in separate]) / residual_variance
    inner = _evaluate(
        standard,
        (axes * np.maximum(spectrum, VARIANCE_FLOOR * spectrum.max(initial=1))) @ axes.T,
        np.maximum(variances / to_components**2, VARIANCE_FLOOR),
        estimate,
    )
    model = _model(spec.levels[0], y, design, design.iloc[:, joint], components)
    return MixedLMResultsWrapper(RescaledResults(model, inner, y.mean(), to_fixed, to_random, to_components))


def _check_expressible(spec: ModelSpec, estimate: Estimate) -> None:
    outer, *inner = spec.levels or (None,)
    if spec.family != "gaussian":
        reason = f"it is Gaussian, and this model is {spec.family}"
    elif np.any(spec.weights != 1):
        reason = "it takes no weights"
    elif estimate.variance != "common":
        reason = "it has one residual variance for all rows"
    elif outer is None or not estimate.varying.any():
        reason = "it needs a level whose groups differ"
    elif inner and estimate.correlated and estimate.varying.sum() > 1:
        reason = "it cannot correlate intercepts and slopes at an inner level"
    elif sum(np.bincount(outer.codes)[_outer_of(outer, level)].sum() for level in inner) > MAX_COMPONENT_CELLS:
        reason = "its matrices for so many nested groups would be too large"
    else:
        return
    raise MlsrError(f"statsmodels' MixedLM cannot express this model: {reason}. Use the fit's own accessors.")


def _outer_of(outer: Level, level: Level) -> np.ndarray:
    """Return the outermost group of each of a level's groups."""
    owners = np.empty(len(level.labels), np.int64)
    owners[level.codes] = outer.codes
    return owners


def _design(spec: ModelSpec, estimate: Estimate) -> pd.DataFrame:
    """Return the column that each parameter multiplies."""
    terms = [term for _, _, term in sorted(node for node in nodes(estimate.tree) if node[0] == "mul")]
    columns = [min(columns_of(term)) for term in terms]
    values = evaluate(estimate.tree, spec.x, estimate.fixed[None], np.zeros(len(spec.y), int), gradient=True)[1].T
    return pd.DataFrame(values, columns=["Intercept", *(spec.names[column] for column in columns)])


def _standardiser(design: pd.DataFrame) -> np.ndarray:
    """Return the matrix that standardises every column but the first, which is the intercept."""
    values = design.to_numpy()[:, 1:]
    matrix = np.eye(design.shape[1])
    matrix[1:, 1:] /= values.std(axis=0)
    matrix[:1, 1:] = -values.mean(axis=0) / values.std(axis=0)
    return matrix


def _plain_labels(level: Level) -> np.ndarray:
    """Return labels that MixedLM can sort."""
    if isinstance(level.labels, pd.MultiIndex):
        return np.array([str(label) for label in level.labels])
    return np.asarray(level.labels.astype(str) if "mixed" in level.labels.inferred_type else level.labels)


def _model(
    outer: Level, y: pd.Series, fixed: pd.DataFrame, random: pd.DataFrame, components: list[tuple[Level, pd.Series]]
) -> MixedLM:
    groups = _plain_labels(outer)[outer.codes]
    names, members, matrices = [], [], []
    for level, column in components:
        labels, values = _plain_labels(level), column.to_numpy()
        rows = [own for _, own in sorted(pd.Series(groups).groupby(groups).indices.items())]
        present = [np.unique(level.codes[own]) for own in rows]
        names.append(level.name if column.name == "Intercept" else f"{level.name} {column.name}")
        members.append([labels[codes].tolist() for codes in present])
        matrices.append(
            [(level.codes[own, None] == codes) * values[own, None] for own, codes in zip(rows, present, strict=True)]
        )
    model = MixedLM(y, fixed, groups, random if random.shape[1] else None, VCSpec(names, members, matrices))
    # MixedLM.fit would set these.
    model.reml, model.cov_pen, model._freepat, model._cov_sing = False, None, None, 0
    return model


def _evaluate(model: MixedLM, cov_re: np.ndarray, vcomp: np.ndarray, estimate: Estimate) -> MixedLMResults:
    """Do what ``MixedLM.fit`` does once its optimiser has found the relative variances."""
    fixed, _ = model.get_fe_params(cov_re, vcomp)
    params = MixedLMParams.from_components(fixed, cov_re, vcomp=vcomp)
    information = -model.hessian(params)[0]
    covariance = np.full_like(information, np.nan)
    regular = not estimate.singular and np.linalg.eigvalsh(information)[0] > 0
    known = slice(None) if regular else slice(model.k_fe)
    covariance[known, known] = np.linalg.inv(information[known, known])
    scale = model.get_scale(fixed, cov_re, vcomp)
    result = MixedLMResults(model, params.get_packed(use_sqrt=False, has_fe=True), covariance / scale)
    _describe(result, params, scale, estimate.converged)
    return result


def _describe(result: MixedLMResults, params: MixedLMParams, scale: float, converged: bool) -> None:
    result.params_object, result.fe_params, result.cov_re_unscaled = params, params.fe_params, params.cov_re
    result.scale, result.cov_re, result.vcomp = scale, scale * params.cov_re, scale * params.vcomp
    result.method, result.converged, result.hist, result.freepat = "ML", converged, None, None
    for name in ("reml", "cov_pen", "k_fe", "k_re", "k_re2", "k_vc", "use_sqrt"):
        setattr(result, name, getattr(result.model, name))


class RescaledResults(MixedLMResults):
    """A MixedLM result in the user's units, whose ill-conditioned parts come from its standardised twin."""

    def __init__(
        self,
        model: MixedLM,
        standard: MixedLMResults,
        mean: float,
        to_fixed: np.ndarray,
        to_random: np.ndarray,
        to_components: np.ndarray,
    ) -> None:
        self._standard, self._to_random, self._to_components = standard, to_random, to_components

        def convert(packed: np.ndarray) -> MixedLMParams:
            old = MixedLMParams.from_packed(packed, model.k_fe, model.k_re, use_sqrt=False, has_fe=True)
            return MixedLMParams.from_components(
                to_fixed @ old.fe_params, to_random @ old.cov_re @ to_random.T, vcomp=old.vcomp * to_components**2
            )

        params = convert(standard.params)
        params.fe_params[0] += mean
        jacobian = np.array([convert(unit).get_packed(False, True) for unit in np.eye(len(standard.params))]).T
        unknown = np.isnan(standard.normalized_cov_params)
        covariance = jacobian @ np.where(unknown, 0, standard.normalized_cov_params) @ jacobian.T
        super().__init__(model, params.get_packed(False, True), np.where(unknown, np.nan, covariance))
        _describe(self, params, standard.scale, standard.converged)
        self._cache = {"llf": standard.llf}

    def _to_effects(self, group: int) -> np.ndarray:
        """Return the matrix that takes a group's standardised effects to the user's units."""
        counts = [matrices[group].shape[1] for matrices in self.model.exog_vc.mats]
        matrix = np.diag(np.r_[np.zeros(self.k_re), np.repeat(self._to_components, counts)])
        matrix[: self.k_re, : self.k_re] = self._to_random
        return matrix

    @property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each group's conditional means."""
        return {
            label: pd.Series(self._to_effects(group) @ effects.to_numpy(), effects.index)
            for group, (label, effects) in enumerate(self._standard.random_effects.items())
        }

    @property
    def random_effects_cov(self) -> dict[Any, pd.DataFrame]:
        """Each group's conditional covariance."""
        return {
            label: pd.DataFrame(
                self._to_effects(group) @ own.to_numpy() @ self._to_effects(group).T, own.index, own.columns
            )
            for group, (label, own) in enumerate(self._standard.random_effects_cov.items())
        }
