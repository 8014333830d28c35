"""A fitted equation with its names and its groups, and without its rows: all that a prediction needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlsr.control import suggest
from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate
from mlsr.formula import Encoder, ModelSpec
from mlsr.inference import families
from mlsr.inference.names import name_parameters
from mlsr.report import equation
from mlsr.structures.program import evaluate
from mlsr.structures.symbolic import with_plain_powers
from mlsr.structures.tree import Tree


@dataclass(frozen=True)
class Model:
    """An estimate, and how to read it.

    A *unit* is anything that has a curve: unit 0 is the population, and the groups of each level follow, outermost
    first. A unit's *depth* is the number of levels that it is known at.

    Attributes
    ----------
    formula, encoder, roles
        As in ``ModelSpec``.
    parents
        For each level, each group's position in the level above.
    estimate
        Its tree has the plain powers that the user sees.
    parameters
        The parameters' names.
    """

    formula: str
    encoder: Encoder
    roles: tuple[str, ...]
    parents: tuple[np.ndarray, ...]
    estimate: Estimate
    parameters: tuple[str, ...]

    @property
    def family(self) -> str:
        """The response's family."""
        return self.encoder.response.family

    @property
    def n_levels(self) -> int:
        """The number of levels of grouping."""
        return len(self.parents)

    @cached_property
    def theta(self) -> np.ndarray:
        """``(n_units, p)``: each unit's parameters."""
        return np.vstack([self.estimate.fixed, *self.estimate.coefficients])

    @cached_property
    def theta_covs(self) -> np.ndarray:
        """``(n_units, p, p)``: their maximum-likelihood error covariances."""
        return np.concatenate([self.estimate.fixed_cov[None], *self.estimate.coefficient_covs])

    @cached_property
    def depths(self) -> np.ndarray:
        """``(n_units,)``: each unit's depth."""
        return np.repeat(np.arange(self.n_levels + 1), [1, *map(len, self.parents)])

    @cached_property
    def sigma(self) -> np.ndarray:
        """``(n_units,)``: each unit's residual scale; above the innermost level, the groups' root mean square."""
        own = self.estimate.sigma
        return self.for_units(own, np.sqrt(np.mean(own**2)))

    def for_units(self, of_innermost: np.ndarray, otherwise: float) -> np.ndarray:
        """Spread the innermost groups' values over all units. Groups calibrated since then get ``otherwise``."""
        values = np.full(len(self.depths), otherwise, dtype=float)
        values[self.units_at(self.n_levels)[: len(of_innermost)]] = of_innermost
        return values

    def units_at(self, depth: int) -> np.ndarray:
        """List the units of a depth."""
        return np.flatnonzero(self.depths == depth)

    def locate(self, codes: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        """Return each row's deepest known unit, from its code at each level (-1 for unknown)."""
        units = np.zeros(n_rows, np.int64)
        for depth, level_codes in enumerate(codes, 1):
            units = np.where(level_codes < 0, units, self.units_at(depth)[0] + level_codes)
        return units

    def depth_of(self, level: str | None) -> int:
        """Return a named level's depth, or the innermost one's."""
        names = [each.name for each in self.encoder.levels]
        if level is None:
            return self.n_levels
        if not names:
            raise MlsrError("This fit has a single level, so it has no groups. Leave out level=.")
        if level not in names:
            raise MlsrError(f"The fit has no level {level!r}. {suggest(level, names)}")
        return names.index(level) + 1

    def link(self, x: np.ndarray, units: np.ndarray, gradient: bool = False) -> Any:
        """Evaluate the equation at each row's unit, as ``evaluate`` does."""
        return evaluate(self.estimate.tree, x, self.theta, units, gradient)

    def residual_variance(self, mean: np.ndarray, units: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the variance of each row's response about its mean."""
        estimate = self.estimate
        if self.family != "gaussian":
            return families.unit_variance(self.family, mean, estimate.dispersion) / weights
        return (self.sigma[units] * np.maximum(np.abs(mean), estimate.power_floor) ** estimate.power) ** 2 / weights

    def text(self) -> str:
        """Write the right-hand side as plain text."""
        return equation.as_text(self.estimate.tree, self.encoder.names, self.parameters)

    def latex(self) -> str:
        """Write the right-hand side as LaTeX mathematics."""
        return equation.as_latex(self.estimate.tree, self.encoder.names, self.parameters)


def build_model(spec: ModelSpec, estimate: Estimate, kind: str, reserved: Iterable[str] = ()) -> Model:
    """Name an estimate's parameters, and make its powers plain where the rows allow."""
    encoder = spec.encoder
    in_use = {*reserved, *spec.names, *encoder.symbols(), *encoder.inputs(), spec.response}
    in_use.update(name for level in encoder.levels for name in level.columns)
    names = name_parameters(spec, estimate, kind, in_use)
    model = Model(spec.formula, encoder, spec.roles, tuple(level.parents for level in spec.levels), estimate, names)
    codes = [level.codes for level in spec.levels]

    def values_of(part: Tree) -> np.ndarray:
        # The population's curve counts too: a plain power would leave it undefined where its base is negative.
        at_depths = [model.locate(codes[:depth], len(spec.y)) for depth in range(len(codes) + 1)]
        return np.concatenate([evaluate(part, spec.x, model.theta, units) for units in at_depths])

    return replace(model, estimate=replace(estimate, tree=with_plain_powers(estimate.tree, values_of)))


def own_units(model: Model, spec: ModelSpec) -> np.ndarray:
    """Return the innermost unit of each fitted row."""
    return model.locate([level.codes for level in spec.levels], len(spec.y))
