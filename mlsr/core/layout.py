"""How a mixed model's effects are laid out for one blocked Cholesky factor.

The nested levels form a tree, whose groups are eliminated from the innermost out and cause no fill-in. What is left is
a dense *trailing block*: the *border*, and last the equation's ``p`` fixed effects. The border's ``m`` columns are the
effects of crossed levels, and then the coefficients of linear terms. Of the parameters, the first ``q`` vary.
"""

from typing import NamedTuple

import numpy as np


class Nesting(NamedTuple):
    """The nested levels' groups, or *nodes*, numbered together from the outermost level in.

    ``parents`` and ``levels`` give each node's parent (``n_nodes`` stands for the population) and level. ``counts``
    gives the groups at each level. The crossed levels come first, and have no nodes.
    """

    parents: np.ndarray
    levels: np.ndarray
    counts: np.ndarray


class Border(NamedTuple):
    """A sparse design. Column ``c`` adds to the parameter ``targets[c]``, or to the equation if that is ``p``.

    Crossed level ``l`` has the columns ``firsts[l]:firsts[l + 1]``, group after group. Row ``i`` has the entries
    ``starts[i]:starts[i + 1]`` of ``columns`` and ``values``. Under serial correlation it also has those of the row
    before it, and ``sources`` tells whose each is.

    A *link* is a node with a column that its rows touch. Node ``k`` has the links ``bounds[k]:bounds[k + 1]``, by
    ascending ``link_columns``, and the population has one for every column. ``links`` gives each entry's link, and
    ``lifts`` the parent's link for each link.
    """

    targets: np.ndarray
    firsts: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    sources: np.ndarray
    links: np.ndarray
    bounds: np.ndarray
    link_columns: np.ndarray
    lifts: np.ndarray
