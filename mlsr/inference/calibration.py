"""Parameters for new groups, from a few of their rows, with all other estimates held fixed."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr import fitting
from mlsr.errors import DataError, MlsrError
from mlsr.formula.table import listing
from mlsr.inference import families, predict
from mlsr.inference.freedom import precision
from mlsr.inference.model import Model
from mlsr.structures.program import evaluate

# A group, as its position at each level from the outermost down to its own.
Path = tuple[int, ...]


@dataclass(frozen=True)
class _Evidence:
    """A group's log-likelihood near its mode: ``score @ d - d @ information @ d / 2``, for ``d = theta - mode``."""

    mode: np.ndarray
    score: np.ndarray
    information: np.ndarray


def add_groups(model: Model, frame: pd.DataFrame, weights: Any) -> Model:
    """Return the model with the table's groups appended to each level."""
    if not model.n_levels:
        raise MlsrError("This fit has a single level, so there is no group to calibrate.")
    points = predict.new_points(model, frame, "any")
    y, weights = model.encoder.encode_response(frame, weights)
    labelled = model.encoder.levels[-1].find(frame)[1]
    usable = points.complete & labelled & np.isfinite(y + weights)
    if not usable.any():
        raise DataError("No row is complete. Calibration needs the response, the predictors and the group.")
    frame, x, y, weights = frame.iloc[usable], points.x[:, usable], y[usable], weights[usable]
    innermost = model.encoder.levels[-1]
    if known := [innermost.values[code] for code in np.unique(innermost.find(frame)[0]) if code >= 0]:
        raise DataError(f"The fit already has the group {listing(known)}. Give new groups only, or fit again.")

    levels = [replace(old, values=(*old.values, *old.find(frame)[2])) for old in model.encoder.levels]
    codes = np.array([level.find(frame)[0] for level in levels])
    known_depths = model.depths[points.units[usable]]
    # New groups inform one another only through a new ancestor that they share.
    clusters: dict[Path, dict[Path, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, (path, depth) in enumerate(zip(map(tuple, codes.T.tolist()), known_depths, strict=True)):
        clusters[path[: depth + 1]][path].append(row)

    found: dict[Path, tuple[np.ndarray, np.ndarray]] = {}
    for top, members in clusters.items():
        anchor = model.units_at(len(top) - 1)[top[-2] if len(top) > 1 else 0]
        evidence = {
            path: _evidence(model, anchor, x[:, rows], y[rows], weights[rows]) for path, rows in members.items()
        }
        found.update(_combine(model, anchor, evidence))

    estimate, parents, coefficients, covariances = model.estimate, [], [], []
    for level in range(model.n_levels):
        paths = sorted((path for path in found if len(path) == level + 1), key=lambda path: path[-1])
        parents.append(np.array([*model.parents[level], *(path[-2] if level else 0 for path in paths)], np.int64))
        coefficients.append(np.array([*estimate.coefficients[level], *(found[path][0] for path in paths)]))
        covariances.append(np.array([*estimate.coefficient_covs[level], *(found[path][1] for path in paths)]))
    sigma = np.append(estimate.sigma, np.full(len(parents[-1]) - len(estimate.sigma), model.sigma[0]))
    estimate = replace(estimate, coefficients=tuple(coefficients), coefficient_covs=tuple(covariances), sigma=sigma)
    encoder = replace(model.encoder, levels=tuple(levels))
    return replace(model, encoder=encoder, parents=tuple(parents), estimate=estimate)


def _evidence(model: Model, anchor: int, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> _Evidence:
    """Find one innermost group's mode, under the prior that its nearest known ancestor gives."""
    estimate, group = model.estimate, np.zeros(len(y), np.int64)
    if not np.isfinite(model.link(x, group + anchor)).all():
        raise DataError("The equation is undefined at some of the rows to calibrate on. Leave those rows out.")
    prior_cov = np.sum(estimate.covariances[model.depths[anchor] :], axis=0)
    mode = fitting.calibrate(estimate, model.family, np.nan_to_num(x), y, weights, model.theta[anchor], prior_cov)[0]
    eta, jacobian = evaluate(estimate.tree, x, mode[None], group, gradient=True)
    mean = families.inverse_link(model.family, eta)
    if model.family == "gaussian":
        pull = (y - mean) / model.residual_variance(mean, group, weights)
    else:
        # The link's derivative is cancelled against the variance, since both are zero at a mean of 0 or 1.
        pull = weights * (y - mean) / (1 + mean / estimate.dispersion)
    return _Evidence(mode, jacobian @ pull, (jacobian * precision(model, mean, group, weights)) @ jacobian.T)


def _combine(model: Model, anchor: int, evidence: dict[Path, _Evidence]) -> dict[Path, tuple[np.ndarray, np.ndarray]]:
    """Return the parameters and error covariance of some innermost groups, and of their new ancestors."""
    depth, prior_mean, p = model.depths[anchor], model.theta[anchor], len(model.parameters)
    paths = list(dict.fromkeys(path[:end] for path in evidence for end in range(depth + 1, model.n_levels + 1)))
    prior = np.zeros((len(paths) * p, len(paths) * p))
    for level in range(depth, model.n_levels):
        shared = [[len(one) > level and one[: level + 1] == other[: level + 1] for other in paths] for one in paths]
        prior += np.kron(shared, model.estimate.covariances[level])
    blocks = {path: slice(k * p, (k + 1) * p) for k, path in enumerate(paths)}
    information, score = np.zeros_like(prior), np.zeros(len(prior))
    for path, own in evidence.items():
        information[blocks[path], blocks[path]] = own.information
        score[blocks[path]] = own.score + own.information @ (own.mode - prior_mean)
    # This form needs no inverse of the prior, which is singular in the common parameters.
    shrinkage = np.linalg.inv(np.eye(len(prior)) + prior @ information)
    conditional = shrinkage @ prior
    inherited = shrinkage @ np.tile(np.eye(p), (len(paths), 1))
    shifts, error = conditional @ score, conditional + inherited @ model.theta_covs[anchor] @ inherited.T
    varying = model.estimate.varying
    return {path: (prior_mean + shifts[block] * varying, error[block, block]) for path, block in blocks.items()}
