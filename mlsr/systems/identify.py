"""The public call: table, graph, equations, result."""

from collections.abc import Iterable
from typing import Any

from mlsr.blas import one_blas_thread
from mlsr.control import DEFAULT_OPERATORS, Settings, check_choice, check_flag
from mlsr.errors import MlsrError
from mlsr.parallel import Runner
from mlsr.systems import published
from mlsr.systems.equations import settle
from mlsr.systems.report import METHODS
from mlsr.systems.result import NOISES, Hierarchy
from mlsr.systems.shortest import Graph, shortest_graph
from mlsr.systems.variables import read_system


def hierarchy(
    data: Any,
    stimuli: str | Iterable[str],
    *,
    states: str | Iterable[str] | None = None,
    tiers: Iterable[str | Iterable[str]] | None = None,
    method: str = "shortest",
    shared_inputs: bool | None = None,
    noise: str | None = None,
    group: str | Iterable[str] | None = None,
    weights: Any = None,
    missing: str = "drop",
    operators: Iterable[str] | None = None,
    effort: float = 1.0,
    seed: int = 0,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Hierarchy:
    """Find which of a system's variables depend on which, and by what equations.

    Parameters
    ----------
    data
        A pandas or polars DataFrame, or a dict of columns: at least 20 complete rows, and at most 200 variables.
    stimuli
        The system's inputs, which nothing in the table causes.
    states
        The variables to explain; by default every other numeric column.
    tiers
        Lists of variables, earliest first. No edge runs from a later tier to an earlier one, and neither does a path
        through variables that are in no tier, except with ``naive``. A stimulus may be in a tier too.
    method : {"shortest", "naive", "h1", "h2"}
        The acyclic graph that describes the whole table most briefly, or one of Icke and Bongard's methods.
    shared_inputs
        Whether one variable may feed several equations. By default it may, but for ``h1`` and ``h2``.
    noise : {None, "process", "measurement"}
        For ``shortest``: whether a state's noise passes on to those that depend on it, or is only in its record.
        By default the data decide.
    group
        A column of labels, or several nested ones, outermost first. The groups share the graph and the equations'
        structure, and have their own parameters.
    weights, missing
        As in ``msr``. A row is dropped if any variable is missing in it.
    operators, effort
        As in ``msr``, for each equation. Sums and products are always used.
    seed
        Draws the validation rows, and the sample of a large table.
    n_jobs, executor, progress
        As in ``msr``. They do not change the result.

    Returns
    -------
    Hierarchy

    Examples
    --------
    >>> system = mlsr.hierarchy(table, stimuli=["light", "water"])
    >>> system.edges
    """
    check_choice("method", method, list(METHODS))
    check_choice("noise", noise, (None, *NOISES))
    shared = method not in ("h1", "h2") if shared_inputs is None else check_flag("shared_inputs", shared_inputs)
    if method == "naive" and not shared:
        raise MlsrError('method="naive" puts no constraint on the graph. Leave out shared_inputs=.')
    if method != "shortest" and noise is not None:
        raise MlsrError('noise= belongs to method="shortest". Leave one of them out.')
    settings = Settings.from_keywords({"variance": "common", "operators": operators, "effort": effort, "seed": seed})
    system = read_system(data, stimuli, states, tiers, group, weights, missing)
    rows = system.observations(settings.operators or DEFAULT_OPERATORS, settings.seed)

    with Runner(n_jobs, executor, progress) as runner, one_blas_thread():
        doubtful, rivals, noise_found = set[tuple[int, int]](), list[Graph](), "process"
        if method == "shortest":
            found = shortest_graph(rows, system.states, shared, noise, runner)
            graph, noise_found = found.graph, "measurement" if found.denoise else "process"
            doubtful, rivals = found.rivals()
        elif method == "naive":
            graph = published.naive(rows, system.states, settings.seed, runner)
        else:
            graph = published.hierarchical(rows, system.states, method, shared, settings.seed, runner)
        nodes, close = settle(system, rows, graph, rivals, settings, shared, runner)

    names = system.names
    doubtful = {(source, target) for source, target in doubtful | close if source in nodes[target].inputs}
    fits = {names[state]: nodes[state].fit for state in system.states}
    return Hierarchy(
        stimuli=tuple(name for name in names if name not in fits),
        fits={name: fit for name, fit in fits.items() if fit is not None},
        means={name: float(system.table[name].mean()) for name, fit in fits.items() if fit is None},
        ambiguous=frozenset((names[source], names[target]) for source, target in doubtful),
        method=method,
        shared_inputs=shared,
        noise=noise_found,
        nobs=len(system.table),
        n_dropped=system.whole.n_dropped,
        tiers=system.tiers,
    )
