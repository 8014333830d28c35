"""A system's fitted equations, and the graph that they make. Reports and drawings work from this."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mlsr.fit import Fit
from mlsr.report.equation import as_text
from mlsr.structures.tree import LEAVES, Tree, columns, substitute
from mlsr.systems.graph import depths


@dataclass(frozen=True, repr=False, eq=False)
class FittedSystem:
    """A system's equations, as a dependency graph.

    Attributes
    ----------
    stimuli
        The system's inputs.
    fits
        The ``Fit`` of each state that has an equation.
    means
        The mean of each state that has none.
    ambiguous
        The edges, as ``(source, target)``, that another graph does about as well without.
    method, shared_inputs, noise
        As passed to ``hierarchy``, with the defaults filled in.
    nobs, n_dropped
        Rows used, and rows left out for a missing value.
    tiers
        The variables in each tier, earliest first; empty if none were given.
    """

    stimuli: tuple[str, ...]
    fits: dict[str, Fit]
    means: dict[str, float]
    ambiguous: frozenset[tuple[str, str]]
    method: str
    shared_inputs: bool
    noise: str
    nobs: int
    n_dropped: int
    tiers: tuple[tuple[str, ...], ...]

    @property
    def unexplained(self) -> tuple[str, ...]:
        """The states that nothing explains. They may still explain others."""
        return tuple(self.means)

    @cached_property
    def inputs(self) -> dict[str, tuple[str, ...]]:
        """The variables that each state's equation reads."""
        read = {name: fit.model.encoder.inputs(sorted(columns(fit.estimate.tree))) for name, fit in self.fits.items()}
        return {name: tuple(read.get(name, ())) for name in (*self.means, *self.fits)}

    @cached_property
    def layers(self) -> dict[str, int]:
        """Every variable's layer, lowest first: 0 without inputs, and otherwise one above its highest input."""
        return dict.fromkeys(self.stimuli, 0) | depths(self.inputs)

    @property
    def states(self) -> tuple[str, ...]:
        """The variables that are not stimuli, each after its inputs."""
        return tuple(name for name in self.layers if name in self.inputs)

    @property
    def edges(self) -> pd.DataFrame:
        """One row for each input of each equation: ``source``, ``target``, and whether it is ``ambiguous``."""
        pairs = [(source, target) for target in self.states for source in self.inputs[target]]
        table = pd.DataFrame(pairs, columns=["source", "target"])
        return table.assign(ambiguous=np.array([pair in self.ambiguous for pair in pairs], dtype=bool))

    @property
    def adjacency(self) -> pd.DataFrame:
        """A square table with 1 where the row's variable is an input of the column's."""
        names = list(self.layers)
        ones = [[int(source in self.inputs.get(target, ())) for target in names] for source in names]
        return pd.DataFrame(ones, pd.Index(names, name="source"), pd.Index(names, name="target"))

    @property
    def equations(self) -> dict[str, str]:
        """Each right-hand side as text, with rounded numbers for the parameters that are common to all groups."""
        return {name: with_numbers(self.fits[name]) for name in self.states if name in self.fits}

    def role(self, name: str) -> str:
        """Tell whether a variable is a ``stimulus``, a ``state`` with an equation, or ``unexplained``."""
        return "stimulus" if name in self.stimuli else "unexplained" if name in self.means else "state"


def with_numbers(fit: Fit, digits: int = 4) -> str:
    """Write a fit's right-hand side with each common parameter as a rounded number."""
    estimate = fit.estimate
    common = [k for k in range(len(estimate.fixed)) if k not in estimate.varying]
    values = {("p", k): ("c", float(f"{estimate.fixed[k]:.{digits}g}")) for k in common}
    return as_text(_without_ones(substitute(estimate.tree, values)), fit.model.encoder.names, fit.parameters)


def _without_ones(tree: Tree) -> Tree:
    if tree[0] in LEAVES:
        return tree
    match (tree[0], *map(_without_ones, tree[1:])):
        case ("mul", ("c", 1), other):
            return other
        case ("mul", ("c", -1), other):
            return ("neg", other)
        case ("neg", ("c", value)):
            return ("c", -value)
        case whole:
            return whole
