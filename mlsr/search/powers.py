"""Powers of the response. What lies under a root, a reciprocal or an exponential is linear in one of them."""

from typing import NamedTuple

import numpy as np

from mlsr.core.linearise import Rows
from mlsr.structures.folding import fold
from mlsr.structures.tree import Tree


class Power(NamedTuple):
    """An ``exponent`` of the response times its ``sign``; 0 stands for the logarithm."""

    exponent: int = 1
    sign: float = 1.0

    def of(self, rows: Rows) -> Rows:
        """Transform rows, with weights that keep their errors on the response's scale."""
        size, power = np.abs(rows.y), self.exponent
        y, slopes = (size**power, abs(power) * size ** (power - 1)) if power else (np.log(size), 1 / size)
        return rows._replace(y=y, root_weights=rows.root_weights / slopes)

    def undo(self, tree: Tree) -> Tree | None:
        """Turn an equation for the power into one for the response; None if that only respells a plain term."""
        if self.exponent == 1:
            return tree
        size = ("pow", tree, ("c", 1 / self.exponent)) if self.exponent else ("exp", tree)
        return fold(("mul", ("c", self.sign), size)) if _has_sum(tree) else None


ITSELF = Power()


def powers_for(y: np.ndarray) -> list[Power]:
    """List the other powers worth trying: none unless the response keeps one sign."""
    return [Power(exponent, float(np.sign(y[0]))) for exponent in (-1, 2, 0, -2) if (y * y[0] > 0).all()]


def _has_sum(tree: Tree) -> bool:
    """Tell whether a tree is a sum, or has one as a factor."""
    return tree[0] in ("add", "sub") or (tree[0] in ("mul", "div", "neg") and any(map(_has_sum, tree[1:])))
