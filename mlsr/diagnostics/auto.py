"""``| auto()``: shortlist levels by MLICC, and confirm one by fitting."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr import search
from mlsr.control import Settings
from mlsr.diagnostics.candidates import rank_candidates
from mlsr.errors import MlsrError
from mlsr.formula import ModelSpec, as_frame, build_spec, with_level
from mlsr.formula.response import read_weights
from mlsr.formula.table import column, is_missing
from mlsr.parallel import Runner
from mlsr.search.ranking import Ranking

# Every numeric predictor that matters outscores a modest true level, so the list must be generous.
SHORTLIST = 8
# A sparse column may not cost the comparison more than this share of its rows.
MOST_ROWS_LOST = 0.5
# Scores are deviances. Beside this margin, a level pays for being the best of several.
MARGIN = 4.0


def choose_level(
    formula: str, data: Any, settings: Settings, runner: Runner, **spec_options: Any
) -> tuple[ModelSpec, Ranking]:
    """Search at the candidate level that fits best, or at a single level if none clearly beats that."""
    frame = as_frame(data)
    table = rank_candidates(formula, frame, settings.seed, runner, **spec_options)
    specs, rows = _shortlist(formula, frame, table, settings, spec_options)
    # Only the default method's score is comparable between levels.
    contest = replace(settings, method="mixed", aggregate="harmonic")
    n_stages = len(specs) + (contest != settings or any(len(spec.y) > len(rows) for spec in specs.values()))
    if settings.time_limit is not None:
        contest = replace(contest, time_limit=settings.time_limit / n_stages)

    rankings = {}
    for number, (name, spec) in enumerate(specs.items()):
        with runner.stage(number, n_stages):
            same_rows = spec if len(spec.y) == len(rows) else _on_rows(spec.formula, frame, rows, spec_options)
            rankings[name] = search.search(same_rows, for_spec(contest, same_rows), runner)
    scores = {name: ranking.candidates[0].score for name, ranking in rankings.items()}
    charge = MARGIN + 2 * np.log(len(table))
    differing = [name for name in scores if name is None or _groups_differ(rankings[name])]
    winner = min(differing or scores, key=lambda name: scores[name] + (name is not None) * charge)

    spec, ranking = specs[winner], rankings[winner]
    if settings.method != contest.method or len(spec.y) > len(rows):
        with runner.stage(n_stages - 1, n_stages):
            ranking = search.search(spec, for_spec(replace(settings, time_limit=contest.time_limit), spec), runner)
    return spec, replace(ranking, notes=(_verdict(winner, scores, table, len(rows)), *ranking.notes))


def _shortlist(
    formula: str, frame: pd.DataFrame, table: pd.DataFrame, settings: Settings, options: dict[str, Any]
) -> tuple[dict[str | None, ModelSpec], np.ndarray]:
    """Return the specs to fit, by level (None for a single one), and the rows that all of them have."""
    single = build_spec(with_level(formula, None, frame), frame, **options)
    specs: dict[str | None, ModelSpec] = {None: single}
    rows = single.positions
    # A predictor that the settings speak of must stay a predictor.
    demanded = {*settings.require, *settings.increasing, *settings.decreasing}
    for name in (table["mlicc"] - table["mlicc_shuffled"]).dropna().sort_values(ascending=False, kind="stable").index:
        if len(specs) > SHORTLIST:
            break
        shared = rows[~is_missing(column(frame, name))[rows]]
        if name in demanded or len(shared) < (1 - MOST_ROWS_LOST) * len(single.y):
            continue
        try:
            spec = build_spec(with_level(formula, name, frame), frame, **options)
            for other in (*specs.values(), spec):
                if len(other.y) > len(shared):
                    _on_rows(other.formula, frame, shared, options)
        except MlsrError:  # It is the only predictor, or too few rows remain.
            continue
        specs[name], rows = spec, shared
    return specs, rows


def _on_rows(formula: str, frame: pd.DataFrame, rows: np.ndarray, options: dict[str, Any]) -> ModelSpec:
    return build_spec(
        formula, frame.iloc[rows], **options | {"weights": weights_of_rows(options.get("weights"), frame, rows)}
    )


def weights_of_rows(weights: Any, frame: pd.DataFrame, rows: np.ndarray) -> Any:
    """Return the ``weights=`` that goes with ``frame.iloc[rows]``."""
    values = None if isinstance(weights, str) else read_weights(weights, frame)
    return weights if values is None else values[rows]


def for_spec(settings: Settings, spec: ModelSpec) -> Settings:
    """Give a single-level model one variance where the settings ask for one in each group."""
    return replace(settings, variance="common") if settings.variance == "group" and not spec.levels else settings


def _groups_differ(ranking: Ranking) -> bool:
    estimate = ranking.candidates[0].estimate
    return bool(estimate.varying.any()) or estimate.variance == "group"


def _verdict(winner: str | None, scores: dict[str | None, float], table: pd.DataFrame, n_rows: int) -> str:
    if len(scores) == 1:
        return "auto() found no column that could serve as a level, so this fit has a single level."
    behind = ", ".join(
        f"{'a single level' if name is None else name} {scores[name] - scores[winner]:+.1f}"
        for name in sorted(scores, key=scores.__getitem__)
        if name != winner
    )
    if winner is None:
        outcome = "auto() found no level that clearly beats a single level, so this fit has none."
    else:
        mlicc, shuffled = table.loc[winner, ["mlicc", "mlicc_shuffled"]]
        outcome = f"auto() chose the level {winner} (MLICC {mlicc:.2f}; {shuffled:.2f} when shuffled)."
    return f"{outcome} Scores against it on the same {n_rows:,} rows, lower being better: {behind}."
