"""The object that ``hierarchy`` returns."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_flag, check_names, suggest
from mlsr.errors import MlsrError, MlsrWarning
from mlsr.fit import Fit
from mlsr.formula import as_frame
from mlsr.formula.table import column, listing, numbers
from mlsr.report.render import Summary
from mlsr.storage import envelope, saving
from mlsr.storage.consistency import require
from mlsr.systems import drawing, report
from mlsr.systems.fitted import FittedSystem
from mlsr.systems.graph import depths, on_cycles, precedence
from mlsr.systems.report import METHODS
from mlsr.systems.saving import SavedHierarchy

NOISES = ("process", "measurement")


class Hierarchy(FittedSystem):
    """A system's equations, as a dependency graph. ``system["y"]`` is the fit of the state ``y``."""

    def __getitem__(self, state: str) -> Fit:
        if state in self.fits:
            return self.fits[state]
        if state in self.layers:
            raise MlsrError(f"{state!r} is {'a stimulus' if state in self.stimuli else 'unexplained'}: it has no fit.")
        raise MlsrError(f"The system has no variable {state!r}. {suggest(state, self.states)}")

    def predict(
        self, new: Any, *, given: str | Iterable[str] = (), population: bool = False, new_groups: str = "error"
    ) -> pd.DataFrame:
        """Predict every state from the stimuli alone, passing each prediction on through the graph.

        Parameters
        ----------
        new
            A table of the stimuli that the equations read, and of the group.
        given
            States to take from the table as well. An unexplained state that is not given is held at its mean.
        population, new_groups
            As in ``Fit.predict``.

        Returns
        -------
        DataFrame
            One column for each state, on the table's index. NaN where an input is missing or an equation undefined.
        """
        frame, given = as_frame(new), check_names("given", given)
        for name in given:
            if name not in self.inputs:
                raise MlsrError(f"given= takes states, and {name!r} is none. {suggest(name, self.states)}")
        inputs = {name: () if name in given else own for name, own in self.inputs.items()}
        if circular := on_cycles(inputs):
            raise MlsrError(
                f"The graph has cycles through {listing(circular)}, so the stimuli alone do not determine it. Use "
                "the default method, or name some of these in given=."
            )
        read = {source for own in inputs.values() for source in own}
        if guessed := [name for name in self.means if name in read and name not in given]:
            message = f"Holding the unexplained {listing(guessed)} at the mean. Pass given= to use the table's values."
            warnings.warn(message, MlsrWarning, 2)
        levels = {name for fit in self.fits.values() for level in fit.model.encoder.levels for name in level.columns}
        known = {name: column(frame, name).array for name in self.stimuli if name in read}
        known |= {name: column(frame, name).array for name in levels.intersection(frame.columns)}
        for name in depths(inputs):
            if name in given:
                known[name] = numbers(column(frame, name))
            elif name in self.means:
                known[name] = np.full(len(frame), self.means[name])
            else:
                own = pd.DataFrame({each: known[each] for each in known if each in levels or each in inputs[name]})
                known[name] = self.fits[name].predict(own, population=population, new_groups=new_groups).to_numpy()
        return pd.DataFrame({name: known[name] for name in self.states}, index=frame.index)

    def summary(self) -> Summary:
        """Report the graph and its equations as text, HTML or LaTeX."""
        return report.summarise(self)

    def plot(self, *, equations: bool = True) -> Any:
        """Draw the graph in layers, from the stimuli on the left, and return the matplotlib figure."""
        return drawing.plot(self, equations)

    def to_dot(self) -> str:
        """Write the graph in Graphviz's DOT language."""
        return drawing.to_dot(self)

    def to_networkx(self) -> Any:
        """Return a ``networkx.DiGraph``. Nodes have a ``role``, a ``layer`` and, if explained, an ``equation``."""
        try:
            import networkx
        except ImportError as error:
            raise MlsrError("to_networkx() needs networkx. Install it, or mlsr with its extra 'graph'.") from error
        graph = networkx.DiGraph()
        graph.add_nodes_from((name, {"role": self.role(name), "layer": layer}) for name, layer in self.layers.items())
        networkx.set_node_attributes(graph, self.equations, "equation")
        for source, target, ambiguous in self.edges.itertuples(index=False):
            graph.add_edge(source, target, ambiguous=ambiguous)
        return graph

    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> None:
        """Write a JSON file for ``mlsr.load``. It holds the fitted rows only with ``rows=True``."""
        from mlsr.storage import schema

        own = {field.name: getattr(self, field.name) for field in fields(self)}
        own["fits"] = {name: saving.record(fit, check_flag("rows", rows)) for name, fit in self.fits.items()}
        own["ambiguous"] = tuple(sorted(self.ambiguous))
        envelope.write(path, "hierarchy", schema.dump(SavedHierarchy(**own), rows=rows))

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def restore_hierarchy(saved: SavedHierarchy) -> Hierarchy:
    """Make a hierarchy from its record, or raise ``ValueError`` if the record's parts do not fit together."""
    fits = {name: saving.restore(each, Fit) for name, each in saved.fits.items()}
    own: dict[str, Any] = vars(saved) | {"fits": fits, "ambiguous": frozenset(saved.ambiguous)}
    found = Hierarchy(**own)
    names = [*found.stimuli, *found.fits, *found.means]
    require(found.method in METHODS and found.noise in NOISES, "the method is unknown")
    require(found.nobs > 0 and found.n_dropped >= 0, "the rows do not add up")
    require(len(names) == len(set(names)) > len(found.stimuli), "the variables need one role each")
    require(all(set(own) <= set(names) for own in found.inputs.values()), "an equation reads an unknown variable")
    listed, earlier = [name for tier in found.tiers for name in tier], precedence(found.tiers)
    require(len(listed) == len(set(listed).intersection(names)), "the tiers need known variables, each once")
    backward = any(state in earlier.get(source, ()) for state, own in found.inputs.items() for source in own)
    require(not backward, "an edge runs against the tiers")
    return found
