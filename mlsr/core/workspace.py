"""The arrays that fitting a mixed model works on."""

from typing import NamedTuple

import numpy as np

from mlsr.core.conditioning import Posterior
from mlsr.core.expansion import RUN, Data, Expansion
from mlsr.core.layout import Border
from mlsr.core.likelihoods import Likelihood, Terms
from mlsr.core.linearise import Rows
from mlsr.core.marginal import Messages
from mlsr.core.trailing import Trailing
from mlsr.core.variances import Components, Linearised, Model, Scoring, Steps


class Work(NamedTuple):
    """One program's fit in progress.

    ``trial`` has a point and crosses of its own, and shares the rest with ``present``. Each group's ``relaxation``
    shortens its steps, by how they compare with its ``last_steps``.
    """

    data: Data
    present: Expansion
    trial: Expansion
    linearised: Linearised
    last_steps: np.ndarray
    relaxation: np.ndarray


def allocate(rows: Rows, likelihood: Likelihood, border: Border, model: Model, longest: int, detailed: bool) -> Work:
    """Make room for a fit whose largest group has ``longest`` rows; if ``detailed``, for every group's covariance."""
    n_groups, n_nodes, (n_levels, q) = len(rows.offsets) - 1, len(model.nesting.parents), model.terms.shape
    p, m, n_links = len(model.pinned), len(border.targets), len(border.link_columns)
    spreading = detailed or model.reml or n_levels > 1
    n_spread, w, run = n_nodes * spreading, p if model.reml else q, min(max(RUN, longest), len(rows.y))
    empty, zeros = np.empty, np.zeros
    present = Expansion(
        modes=empty((n_groups, p)),
        coefficients=empty(m),
        crosses=zeros((n_groups, p + 1, p + 1)),
        link_crosses=zeros((n_links, p + 1)),
        entries=empty(len(border.values)),
        scatters=empty(n_groups),
        signs=empty(len(rows.y) * likelihood.inflated),
    )
    linearised = Linearised(
        fixed=empty(p),
        components=Components(factors=empty((n_levels, q, q)), variances=empty(n_groups)),
        messages=Messages(
            roots=empty((n_groups, p + 1, p + 1)),
            link_roots=empty((n_links, p + 1)),
            within=empty((m, m)),
            nodes=empty((n_nodes + 1, p + 1, p + 1)),
            links=empty((n_links, p + 1)),
            whiteners=empty((n_spread, q, q)),
            shifts=empty((n_nodes + 1, p)),
            scores=empty((n_nodes, q)),
            lower=empty((q, q)),
            diagonal=empty(q),
            column=empty(q),
            unpacked=empty(m),
        ),
        trailing=Trailing(
            information=empty((m + p + 1, m + p + 1)),
            system=empty((m + p + 1, m + p + 1)),
            roots=empty((len(border.firsts) - 1, q, q)),
            step=empty(m + p),
            modes=empty(m + p),
            idle=empty(m + p, bool),
            words=empty(4, np.int32),
        ),
        posterior=Posterior(
            spreads=empty((n_spread + 1, w, w)),
            link_spreads=empty((n_links * spreading, w)),
            gains=empty((n_spread, q, q)),
            information=zeros((n_levels, q, q)),
            scatter=zeros((n_levels, q, q)),
            degrees=zeros(n_groups),
            with_parent=empty((w, q)),
            with_border=empty((m, q)),
            squares=empty((6, q, q)),
        ),
        steps=Steps(
            modes=empty((n_groups, p)),
            losses=empty(n_groups),
            overlaps=zeros((n_groups, p)),
            pulls=zeros(n_groups),
            squares=zeros(n_groups),
        ),
        scoring=Scoring(
            best=Components(factors=empty((n_levels, q, q)), variances=empty(n_groups)),
            information=empty((n_levels, q, q)),
            scatter=empty((n_levels, q, q)),
            aimed_variances=empty(n_groups),
            class_sums=empty(n_groups),
            class_degrees=empty(n_groups),
            free=empty(q),
        ),
    )
    return Work(
        data=Data(
            rows, likelihood, empty(4), border, Terms(*zeros((len(Terms._fields), run))), jacobian=empty((p, run))
        ),
        present=present,
        trial=present._replace(modes=empty((n_groups, p)), coefficients=empty(m), crosses=zeros(present.crosses.shape)),
        linearised=linearised,
        last_steps=empty((n_groups, p)),
        relaxation=empty(n_groups),
    )
