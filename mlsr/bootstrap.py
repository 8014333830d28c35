"""The bootstrap over groups, which repeats the whole search."""

from collections import Counter
from collections.abc import Hashable

import numpy as np
import pandas as pd

from mlsr import search
from mlsr.control import Settings
from mlsr.errors import MlsrError
from mlsr.formula import ModelSpec
from mlsr.formula.subsets import resample
from mlsr.inference.model import build_model
from mlsr.parallel import Runner
from mlsr.report.fitted import Fitted, right_side
from mlsr.structures.normal import normal_form
from mlsr.structures.spelling import anonymous
from mlsr.structures.tree import Tree


def count_wins(fit: Fitted, n: int, seed: int, runner: Runner) -> pd.DataFrame:
    """Tabulate each winning ``equation``, its ``wins``, their ``share``, and its row in ``fit.candidates``."""
    if fit.kind != "msr":
        raise MlsrError(f"bootstrap() repeats a search, and {fit.kind}() makes none. Use msr(), or conf_int().")
    winners = runner.map(_winner, (fit.user_spec, fit.settings, fit.reserved, seed), range(n), "bootstrap")
    if all(tree is None for tree, _ in winners):
        raise MlsrError(f"The search failed on every resample. {winners[0][1]}")
    positive = np.flatnonzero(fit.spec.x.min(axis=1) > 0).tolist()

    def shape(tree: Tree | None) -> Hashable:
        """Give two spellings of one family of curves the same key."""
        return tree and normal_form(anonymous(tree, positive))

    finalists = [shape(finalist.estimate.tree) for finalist in fit.ranking.candidates]
    named: dict[Hashable, tuple[str, int | None]] = {shape(tree): (text, None) for tree, text in reversed(winners)}
    named.update(reversed([(key, (fit.candidates["equation"][rank], rank)) for rank, key in enumerate(finalists)]))
    wins = Counter(shape(tree) for tree, _ in winners)
    wins[finalists[fit.chosen]] += 0
    rows = [(named[key][0], count, count / n, named[key][1]) for key, count in wins.most_common()]
    return pd.DataFrame(rows, columns=["equation", "wins", "share", "candidate"]).astype({"candidate": "Int64"})


def _winner(shared: tuple[ModelSpec, Settings, tuple[str, ...], int], number: int) -> tuple[Tree | None, str]:
    spec, settings, reserved, seed = shared
    sample = resample(spec, np.random.default_rng([seed, number]))
    try:
        estimate = search.search(sample, settings, Runner(1, progress=False)).candidates[0].estimate
    except MlsrError as error:
        return None, f"Failed: {error}"
    return estimate.tree, right_side(build_model(sample, estimate, "msr", reserved))
