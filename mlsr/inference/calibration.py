"""Parameters for new groups, from a few of their rows, with all other estimates held fixed."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr import fitting
from mlsr.errors import DataError, MlsrError
from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import Encoder, Level
from mlsr.formula.centring import GroupMeans
from mlsr.formula.table import listing
from mlsr.inference import predict
from mlsr.inference.forecast import Finalist, columns_of, normalised
from mlsr.inference.model import Model
from mlsr.inference.serial import History


def calibrate(
    finalists: Sequence[Finalist], frame: pd.DataFrame, weights: Any
) -> tuple[tuple[Finalist, ...], History | None]:
    """Give each finalist a table's new groups, and return the rows too if a forecast can use their residuals.

    A finalist after the first drops out if the table cannot give it the same groups.
    """
    kept = [Finalist(finalists[0].weight, *add_groups(*finalists[0][1:], frame, weights))]
    model = kept[0].model
    for each in finalists[1:]:
        with contextlib.suppress(DataError):
            rival = Finalist(each.weight, *add_groups(each.model, each.uncertainty, frame, weights))
            if rival.model.encoder.levels == model.encoder.levels:
                kept.append(rival)
    if all(each.model.noise.correlation is None for each in kept):
        return normalised(kept), None
    points, times = predict.new_points(model, frame, "any", columns_of(kept)), predict.new_times(model, frame)
    y, weights = model.encoder.encode_response(frame, weights)
    rows = points.complete & points.estimable & np.isfinite(y + weights) & (points.codes >= 0).all(axis=0)
    times = None if times is None else times[rows]
    return normalised(kept), History(points.x[:, rows], points.codes[:, rows], y[rows], weights[rows], times)


def add_groups(model: Model, uncertainty: Uncertainty, frame: pd.DataFrame, weights: Any) -> tuple[Model, Uncertainty]:
    """Return the model and its uncertainty, with the table's new groups appended to each level."""
    if not model.n_levels:
        raise MlsrError("This fit has a single level, so there is no group to calibrate.")
    encoder, noise = model.encoder, model.noise
    points = predict.new_points(model, frame, "any")
    y, weights = encoder.encode_response(frame, weights)
    noise.family.check(y, encoder.response.name)
    extras = encoder.encode_extras(frame) if noise.correlation is not None or noise.censored else (None, None)
    usable = (
        points.complete & points.estimable & np.isfinite(y + weights + sum(each for each in extras if each is not None))
    )
    for level in encoder.levels:
        usable &= level.find(frame)[1]
    if not usable.any():
        raise DataError("No row is complete. Calibration needs the response, the predictors and the group.")
    frame, x, known = frame.iloc[usable], points.x[:, usable], points.codes[:, usable]
    if old := [encoder.levels[-1].values[code] for code in np.unique(known[-1, (known >= 0).all(axis=0)])]:
        raise DataError(f"The fit already has the group {listing(old)}. Give new groups only, or fit again.")
    if not np.isfinite(model.link(x, known)).all():
        raise DataError("The equation is undefined at some of the rows to calibrate on. Leave those rows out.")

    labels = tuple(replace(level, values=(*level.values, *level.find(frame)[2])) for level in encoder.levels)
    levels: list[Level] = []
    for own, fitted_parents, crossed in zip(labels, model.parents, model.crossed, strict=True):
        codes = own.find(frame)[0]
        parents = np.pad(fitted_parents, (0, len(own.values) - len(fitted_parents)))
        if levels and not crossed and not levels[-1].crossed:
            new = codes >= len(fitted_parents)
            parents[codes[new]] = levels[-1].codes[new]
            if astray := [own.values[code] for code in np.unique(codes[parents[codes] != levels[-1].codes])]:
                raise DataError(
                    f"Each group of {own.name!r} lies in one of {levels[-1].name!r}, but {listing(astray)} would lie "
                    "in several. Correct the labels."
                )
        levels.append(Level(own.name, own.index, codes, parents, crossed))
    times, censoring = (None if each is None else each[usable] for each in extras)
    if times is not None and noise.correlation is not None:
        _check_times(levels[-1].codes, times, noise.correlation, encoder.serial)
    estimate, uncertainty = fitting.calibrate(
        model.estimate, uncertainty, tuple(levels), np.nan_to_num(x), y[usable], weights[usable], times, censoring
    )
    encoder = replace(encoder, levels=labels, centres=_centres(encoder, frame))
    return replace(model, encoder=encoder, parents=tuple(own.parents for own in levels), estimate=estimate), uncertainty


def _check_times(groups: np.ndarray, times: np.ndarray, correlation: float, name: str | None) -> None:
    order = np.lexsort((times, groups))
    distances = np.diff(times[order])[np.diff(groups[order]) == 0]
    if not distances.all():
        raise DataError(
            f"Serial correlation needs each row of a group at its own time, but {name!r} repeats within a group to "
            "calibrate. Average the repeated rows."
        )
    if correlation < 0 and (distances % 1).any():
        raise DataError(f"The serial correlation is negative, so a group's rows must be whole units of {name!r} apart.")


def _centres(encoder: Encoder, frame: pd.DataFrame) -> tuple[GroupMeans, ...]:
    """Keep the new groups' means, so that ``within()`` centres later rows as it did those calibrated on."""
    centres = []
    for place, old in enumerate(encoder.centres):
        groups = replace(old.groups, values=(*old.groups.values, *old.groups.find(frame)[2]))
        means = np.pad(old.means, (0, len(groups.values) - len(old.means)))
        means[groups.find(frame)[0]] = encoder.read_leaves(frame, [("between", place)])["between", place]
        centres.append(replace(old, groups=groups, means=tuple(means.tolist())))
    return tuple(centres)
