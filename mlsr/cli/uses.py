"""What a command asks of each column. A cell that is in doubt stops a command only if the command reads it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from mlsr.formula.auto import label_columns
from mlsr.formula.parts import split
from mlsr.formula.syntax import parse
from mlsr.formula.transforms import CATEGORICAL


@dataclass(frozen=True)
class Uses:
    """The columns that a command reads.

    Attributes
    ----------
    named
        Those that the user named: a row that lacks one of them is dropped.
    labels
        Those that name groups, and so stay as written.
    categories
        Those that may be labels however they look: in ``C()``, or open to the choice of a level.
    measures
        Those that are numbers, unless they are plainly words.
    """

    named: Collection[str] = ()
    labels: Collection[str] = ()
    categories: Collection[str] = ()
    measures: Collection[str] = ()

    def __contains__(self, name: str) -> bool:
        return name in self.labels or name in self.categories or name in self.measures


def uses_of(
    formula: str, columns: Collection[str], options: Iterable[str] = (), terms: Iterable[str] = (), ranks: bool = False
) -> Uses:
    """Read a formula, the columns named in ``options`` and further ``terms``; ``ranks`` if a level is to be chosen."""
    parts = split(formula, columns)
    nodes = [node for text in (formula, *terms) for node in parse(text).walk()]
    dots = [node for node in nodes if node.kind == "-" and any(part.kind == "dot" for part in node.children[0].walk())]
    taken_out = [node.children[1] for node in dots]
    removed = {node.value for node in taken_out}
    named = {*options, *(node.value for node in nodes if node.kind == "name" and id(node) not in map(id, taken_out))}
    labels = set(label_columns(formula))
    categories = {name for node in nodes if node.calls(*CATEGORICAL) for name in node.names()}
    others = set(columns) - named - removed
    has_dot = any(node.kind == "dot" for node in nodes)
    if parts.auto == [] or (ranks and not labels):
        categories |= others
    return Uses(named, labels, categories, (named | (others if has_dot else set())) - labels - categories)
