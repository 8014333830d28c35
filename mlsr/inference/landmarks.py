"""Crossings, areas and tops of a fit's curves, in tables whose limits allow for the other finalists."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import MlsrError, MlsrWarning
from mlsr.formula import ModelSpec
from mlsr.formula.table import listing
from mlsr.formula.transforms import compute
from mlsr.inference import areas, crossings, peaks
from mlsr.inference.cases import Cases, categories, check_predictor, encode, predictors, reader
from mlsr.inference.curves import Axis, Curves
from mlsr.inference.forecast import Finalist
from mlsr.inference.overview import Overview
from mlsr.inference.quantity import Quantity, tabulate


class Landmarks:
    """Each finalist's curves along one predictor, in some cases."""

    def __init__(
        self, finalists: Sequence[Finalist], overview: Overview, spec: ModelSpec | None, name: str, cases: Cases
    ) -> None:
        model = finalists[0].model
        check_predictor(model.encoder, name)
        if categories(model.encoder, name):
            raise MlsrError(f"{name!r} is a factor, so no curve runs along it. Compare its categories with means().")
        if name in cases.values:
            raise MlsrError(f"The curve runs along {name!r}, so at= cannot hold it still. Leave it out of at=.")
        if name not in predictors(model, cases.by_group):
            raise MlsrError(f"The equation does not depend on {name!r}. It reads {listing(predictors(model))}.")
        cases.complete([each for each in predictors(model, cases.by_group) if each != name], spec)
        # The user need not know what the other finalists read, so that is put at its mean or its reference.
        for each in {each for rival in finalists[1:] for each in predictors(rival.model, cases.by_group)} - {name}:
            cases.fill(each, (categories(model.encoder, each) or [overview.means.get(each)])[0], spec)
        self.model, self.overview, self.name, self.cases = model, overview, name, cases
        self.curves = Curves(model, finalists[0].uncertainty, cases, name)
        self.rivals = [(weight, Curves(other, errors, cases, name)) for weight, other, errors in finalists[1:]]
        self._check_estimable()

    def solve(self, response: Any, within: Any, alpha: float) -> pd.DataFrame:
        """Tabulate where the curves reach a response: a row for each crossing, and NaN for a curve without one."""
        if not isinstance(response, Real) or not np.isfinite(float(response)):
            raise MlsrError(f"response= takes one finite number, on the response's scale; got {response!r}.")
        axis, n = self._axis(within), len(self.curves)
        target, subject = np.full(n, float(response)), f"{self.model.encoder.response.name} = {response:g}"
        every = crossings.find(self.curves, axis, target)
        if not len(every.owners):
            values = self.model.noise.mean(self.curves.link(axis.grid[axis.covers(axis.grid), None]))
            raise MlsrError(
                f"{subject} is never reached, for {axis}. Between {axis.low:g} and {axis.high:g} the fit runs from "
                f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}: ask for a response in that range."
            )
        inside, width = axis.covers(every.places), axis.high - axis.low
        spare = ~inside & np.isin(every.owners, every.owners[inside])
        found, counts = every.take(~spare), np.bincount(every.owners[~spare], minlength=n)
        again = spare & (np.abs(every.places - every.places.clip(axis.low, axis.high)) < width)
        times = "twice" if counts.max() == 2 else f"up to {counts.max()} times"
        self._warn(counts == 0, f"{subject} is never reached{{}}, for {axis}; the result there is NaN.")
        self._warn(counts > 1, f"{subject} is reached {times}{{}}, and each place has a row. Pass within= for one.")
        self._warn(
            np.isin(np.arange(n), every.owners[again]),
            f"{subject} is reached twice or more{{}}, but outside the data too. Pass within= to choose the stretch.",
        )
        self._warn_outside(axis, found.owners[~axis.covers(found.places)])

        quantity = crossings.assess(self.curves.take(found.owners), axis, target, found)
        rivals = [(weight, crossings.counterparts(own, axis, target, found)) for weight, own in self.rivals]
        table = tabulate(quantity, pd.RangeIndex(len(found.owners)), alpha, rivals=rivals)
        owners = np.append(found.owners, np.flatnonzero(counts == 0))
        order = np.argsort(owners, kind="stable")
        owners = owners[order]
        more: dict[str, Any] = {} if self.cases.labels else {"quantity": [self.name] * len(owners)}
        if counts.max() > 1:
            more["crossing"] = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
        return table.reindex(order).set_axis(self.cases.index(owners, **more))

    def area(self, start: Any, end: Any, alpha: float) -> pd.DataFrame:
        """Tabulate the areas under the curves."""
        if not (isinstance(start, Real) and isinstance(end, Real) and -np.inf < float(start) < float(end)):
            raise MlsrError(
                f"An area runs from a finite start to a greater end, such as 0, 24; got {start!r}, {end!r}."
            )
        low, high = self.overview.ranges[self.name]
        options = float(start), float(end), high - low, self.overview.never_negative
        quantity, rows = areas.under(self.curves, *options), self.curves.rows
        self._refuse(np.isnan(quantity.value), f"The area from {start:g} to {end:g} is infinite or undefined{{}}.")
        rivals = [(weight, areas.under(own, *options)) for weight, own in self.rivals]
        more = {} if self.cases.labels else {"quantity": ["area"]}
        return tabulate(quantity, self.cases.index(rows, **more), alpha, rivals=rivals)

    def peak(self, within: Any, alpha: float) -> pd.DataFrame:
        """Tabulate the place and the height of each curve's top."""
        axis, rows = self._axis(within), self.curves.rows
        found: Sequence[Quantity] = peaks.top(self.curves, axis, self.overview.never_negative)
        lost = ~np.isfinite(found[0].value)
        self._refuse(lost, f"The curve has no peak{{}} for {axis}: it keeps rising, or has a pole.", "within=")
        self._warn_outside(axis, rows[~lost & ~axis.covers(found[0].value)])
        others = [(weight, peaks.top(own, axis, self.overview.never_negative)) for weight, own in self.rivals]
        place, height = (
            tabulate(
                found[k].blanked(lost),
                self.cases.index(rows, quantity=[name] * len(rows)),
                alpha,
                rivals=[(weight, own[k]) for weight, own in others],
            )
            for k, name in enumerate(("place", "height"))
        )
        place[["lower", "upper"]] = place[["lower", "upper"]].clip(*axis.ends)
        return pd.concat([place, height]).iloc[np.argsort(np.tile(rows, 2), kind="stable")]

    def _axis(self, within: Any) -> Axis:
        if within is None:
            return Axis(self.name, *self.overview.ranges[self.name], closed=False)
        ends = list(within) if pd.api.types.is_list_like(within) else []
        if len(ends) != 2 or not all(isinstance(end, Real) for end in ends) or not -np.inf < ends[0] < ends[1] < np.inf:
            raise MlsrError(f"within= takes a finite start and a greater end, such as (0, 24); got {within!r}.")
        return Axis(self.name, float(ends[0]), float(ends[1]), closed=True)

    def _check_estimable(self) -> None:
        encoder, ends = self.model.encoder, np.array(self.overview.ranges[self.name])[:, None]
        values, shape = {**self.cases.values, self.name: ends}, (2, len(self.curves))
        for each in encoder.dependences:
            own = np.broadcast_to(compute(each.recipe, reader(encoder, values)), shape).ravel()
            if each.broken(own, encode(self.model, values, each.columns, shape).reshape(-1, own.size)).any():
                raise MlsrError(
                    f"The fitted rows cannot estimate {listing(encoder.aliased)}, which this curve needs. Give at= a "
                    "combination that the data hold."
                )

    def _counted(self, chosen: np.ndarray, message: str) -> str:
        counted = "" if len(chosen) == 1 else f" in {chosen.sum():,} of the {len(chosen):,} curves"
        return counted.join(message.rsplit("{}", 1))

    def _warn(self, chosen: np.ndarray, message: str, depth: int = 4) -> None:
        """Warn of some of the curves, with their count in place of ``{}``."""
        if chosen.any():
            warnings.warn(self._counted(chosen, message), MlsrWarning, depth)

    def _warn_outside(self, axis: Axis, owners: np.ndarray) -> None:
        message = (
            f"The answer lies outside the data{{}}: they have {self.name} from about {axis.low:g} to {axis.high:g}."
        )
        self._warn(np.isin(self.curves.rows, owners), message, 5)

    def _refuse(self, lost: np.ndarray, message: str, option: str = "its ends") -> None:
        """Raise an error if no curve has an answer, and warn if some have none."""
        if lost.all():
            raise MlsrError(f"{self._counted(lost, message)} Choose a stretch of {self.name} by {option}.")
        self._warn(lost, f"{message} The result there is NaN.", 5)
