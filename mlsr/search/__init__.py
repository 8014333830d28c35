"""Which structure: the paper's rule and the default rule, over the same core."""

import numpy as np

from mlsr.blas import one_blas_thread
from mlsr.control import Settings
from mlsr.formula.spec import ModelSpec
from mlsr.parallel import Runner
from mlsr.search.loop import search_mixed
from mlsr.search.paper import search_paper
from mlsr.search.ranking import Ranking


@np.errstate(all="ignore")  # most structures overflow somewhere, and are judged by the result
@one_blas_thread()
def search(spec: ModelSpec, settings: Settings, runner: Runner) -> Ranking:
    """Rank structures for a specification by the settings' method."""
    return (search_paper if settings.method == "paper" else search_mixed)(spec, settings, runner)
