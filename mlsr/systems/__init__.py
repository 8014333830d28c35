"""The hierarchy among a system's variables, as a graph of equations."""

from mlsr.systems.identify import hierarchy
from mlsr.systems.result import Hierarchy

__all__ = ["Hierarchy", "hierarchy"]
