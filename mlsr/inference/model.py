"""A fitted equation with its names and its groups, and without its rows: all that a prediction needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlsr.control import suggest
from mlsr.errors import MlsrError
from mlsr.fitting.estimate import Estimate
from mlsr.formula import Encoder, ModelSpec
from mlsr.inference.names import name_parameters
from mlsr.model.noise import Noise
from mlsr.structures.program import evaluate
from mlsr.structures.symbolic import with_plain_powers
from mlsr.structures.tree import Tree

CHUNK_CELLS = 2**20


@dataclass(frozen=True)
class Model:
    """An estimate, and how to read it.

    Rows are placed by ``codes``, an ``(n_levels, n)`` array of their group at each level, with -1 where it is unknown.

    Attributes
    ----------
    formula, encoder, roles
        As in ``ModelSpec``.
    parents, crossed
        For each level, as in ``Level``.
    estimate
        Its tree has the plain powers that the user sees.
    parameters
        The parameters' names.
    nobs
        The number of fitted rows.
    unidentified
        The parameters that the rows do not determine, and whose errors are therefore shown as NaN.
    """

    formula: str
    encoder: Encoder
    roles: tuple[str, ...]
    parents: tuple[np.ndarray, ...]
    crossed: tuple[bool, ...]
    estimate: Estimate
    parameters: tuple[str, ...]
    nobs: int
    unidentified: tuple[int, ...] = ()

    @property
    def noise(self) -> Noise:
        """The distribution of the responses about their curves."""
        return self.estimate.noise

    @property
    def n_levels(self) -> int:
        """The number of levels of grouping."""
        return len(self.parents)

    @cached_property
    def free(self) -> list[int]:
        """The parameters that have a fixed effect."""
        return [k for k in range(len(self.parameters)) if k not in self.estimate.pinned]

    @property
    def fixed_names(self) -> list[str]:
        """Their names."""
        return [self.parameters[k] for k in self.free]

    @property
    def zero_share_variance(self) -> float:
        """The squared relative error that an estimated share of extra zeros leaves in a mean."""
        return (1 / self.noise.kept_share - 1) / self.nobs

    def working_name(self, parameter: int) -> str:
        """Name a parameter on the scale on which it varies."""
        name = self.parameters[parameter]
        return f"log({name})" if parameter in self.estimate.lognormal else name

    def level_of(self, name: str) -> int:
        """Return a named level's position."""
        names = [each.name for each in self.encoder.levels]
        if not names:
            raise MlsrError("This fit has a single level, so it has no groups. Leave out level=.")
        if name not in names:
            raise MlsrError(f"The fit has no level {name!r}. {suggest(name, names)}")
        return names.index(name)

    def population(self, n: int) -> np.ndarray:
        """Return the codes of ``n`` rows that are in no known group."""
        return np.full((self.n_levels, n), -1)

    def lineage(self, level: int, groups: np.ndarray) -> np.ndarray:
        """Return the codes of some groups of one level: their own, and those of the groups that they are nested in."""
        codes = self.population(len(groups))
        codes[level] = groups
        while level and not self.crossed[level] and not self.crossed[level - 1]:
            codes[level - 1] = self.parents[level][codes[level]]
            level -= 1
        return codes

    def departures(self, codes: np.ndarray, effects: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """Return ``(n, q)``: the sum of the effects of each row's known groups; by default the estimated ones."""
        total = np.zeros((codes.shape[1], len(self.estimate.varying)))
        for own, groups in zip(self.estimate.effects if effects is None else effects, codes, strict=True):
            total += np.vstack([own, np.zeros(own.shape[1])]).take(groups, axis=0)
        return total

    def working(self, departures: np.ndarray) -> np.ndarray:
        """Return ``(n, p)`` parameters on the working scale."""
        theta = np.tile(self.estimate.fixed, (len(departures), 1))
        theta[:, self.estimate.varying] += departures
        return theta

    def link(self, x: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Evaluate the equation on ``(d, n)`` columns, with each row's own parameters."""
        return self.link_at(x, self.departures(codes))

    @np.errstate(over="ignore")
    def link_at(self, x: np.ndarray, departures: np.ndarray, tree: Tree | None = None) -> np.ndarray:
        """Evaluate the equation, or a part of it, at given departures from the fixed effects."""
        eta = np.empty(len(departures))
        for rows in chunks(len(eta), len(self.parameters)):
            theta = self.estimate.natural(self.working(departures[rows]))
            eta[rows] = evaluate(tree or self.estimate.tree, x[:, rows], theta, np.arange(len(theta)))
        return eta

    def gradient(self, x: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what ``link`` does, and its ``(p, n)`` derivatives in the working parameters."""
        theta, logged = self.estimate.natural(self.working(self.departures(codes))), list(self.estimate.lognormal)
        eta, jacobian = evaluate(self.estimate.tree, x, theta, np.arange(len(theta)), True)
        jacobian[logged] *= theta.T[logged]
        return eta, jacobian


def chunks(n: int, width: int) -> Iterator[slice]:
    """Cut ``n`` rows, of ``width`` numbers each, into pieces that keep memory small. There is always one piece."""
    step = CHUNK_CELLS // max(width, 1) + 1
    return (slice(start, start + step) for start in range(0, max(n, 1), step))


def innermost(codes: np.ndarray) -> np.ndarray:
    """Return each row's innermost group; -1 if it is unknown, or there are no levels."""
    return codes[-1] if len(codes) else np.full(codes.shape[1], -1)


def own_codes(spec: ModelSpec) -> np.ndarray:
    """Return the codes of the fitted rows."""
    return np.array([level.codes for level in spec.levels], np.int64).reshape(len(spec.levels), len(spec.y))


def build_model(spec: ModelSpec, estimate: Estimate, kind: str, reserved: Iterable[str] = ()) -> Model:
    """Name an estimate's parameters, and make its powers plain where the rows allow."""
    encoder = spec.encoder
    in_use = {*reserved, *spec.names, *encoder.symbols(), *encoder.inputs(), spec.response}
    in_use.update(name for level in encoder.levels for name in level.columns)
    names = name_parameters(spec, estimate, kind, in_use)
    parents, crossed = tuple(level.parents for level in spec.levels), tuple(level.crossed for level in spec.levels)
    model = Model(spec.formula, encoder, spec.roles, parents, crossed, estimate, names, len(spec.y))

    def values_of(part: Tree) -> np.ndarray:
        # The population's curve counts too: a plain power would leave it undefined where its base is negative.
        curves = [model.population(len(spec.y)), *(model.lineage(k, own.codes) for k, own in enumerate(spec.levels))]
        curves += [own_codes(spec)] * any(crossed)
        return np.concatenate([model.link_at(spec.x, model.departures(codes), part) for codes in curves])

    return replace(model, estimate=replace(estimate, tree=with_plain_powers(estimate.tree, values_of)))
