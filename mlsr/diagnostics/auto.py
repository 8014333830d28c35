"""``| auto()``: shortlist levels by MLICC, and confirm one by fitting."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr import search
from mlsr.control import Settings
from mlsr.diagnostics.candidates import rank_candidates, weights_of_rows, without_level
from mlsr.errors import DataError, MlsrError
from mlsr.formula import ModelSpec, as_frame, with_level
from mlsr.formula.table import column, is_missing
from mlsr.model.specify import specify
from mlsr.parallel import Runner
from mlsr.search.ranking import Ranking
from mlsr.structures.tree import columns

Specs = dict[str | None, ModelSpec]

# Every numeric predictor that matters outscores a modest true level, so the list must be generous.
SHORTLIST = 8
FINALISTS = 2
HEATS_EFFORT = 0.02
# Shares of a time limit. The rest is for searching again, with other rows or another method.
HEATS_TIME, FINAL_TIME = 0.3, 0.5
# A sparse column may not cost the comparison more than this share of its rows.
MOST_ROWS_LOST = 0.5
# Scores are deviances. Beside this margin, a level pays for being the best of several.
MARGIN = 4.0
# Fits this close differ by about a tenth in their residuals.
SIMILAR_PER_ROW = 0.2


def choose_level(
    formula: str, data: Any, settings: Settings, runner: Runner, **spec_options: Any
) -> tuple[ModelSpec, Ranking]:
    """Search at the candidate level that fits best, or at a single level if none clearly beats that."""
    frame = as_frame(data)
    table = rank_candidates(formula, frame, settings.seed, runner, **spec_options)
    specs, rows = _shortlist(formula, frame, table, settings, spec_options)
    rivals = {
        name: spec if len(spec.y) == len(rows) else _on_rows(spec.formula, frame, rows, spec_options)
        for name, spec in specs.items()
    }
    # Only the default method's score is comparable between levels.
    contest = replace(settings, method="mixed", aggregate="harmonic")
    with runner.stage(0, 3):
        finalists = _finalists(rivals, _with_time(contest, HEATS_TIME), runner)
    with runner.stage(1, 3):
        rankings = _search_each(finalists, _with_time(contest, FINAL_TIME), runner)
    scores = {name: ranking.candidates[0].score for name, ranking in rankings.items()}
    charge = MARGIN + 2 * np.log(len(table))
    differing = [name for name in scores if name is None or _groups_differ(rankings[name])] or list(scores)
    honest = [name for name in differing if not any(_disguises(name, level, rivals, rankings) for level in differing)]
    winner = min(honest, key=lambda name: scores[name] + (name is not None) * charge)

    spec, ranking = specs[winner], rankings[winner]
    if settings != contest or spec is not rivals[winner]:
        with runner.stage(2, 3):
            ranking = _search_each({winner: spec}, _with_time(settings, 1 - HEATS_TIME - FINAL_TIME), runner)[winner]
    return spec, replace(ranking, notes=(_verdict(winner, scores, table, len(rows)), *ranking.notes))


def _finalists(specs: Specs, settings: Settings, runner: Runner) -> Specs:
    """Keep the single level, and the levels that a brief search favours."""
    levels: Specs = {name: spec for name, spec in specs.items() if name is not None}
    if len(levels) <= FINALISTS:
        return specs
    heats = _search_each(levels, replace(settings, effort=HEATS_EFFORT * settings.effort), runner)
    best = sorted(heats, key=lambda name: (not _groups_differ(heats[name]), heats[name].candidates[0].score))
    return {name: specs[name] for name in (None, *best[:FINALISTS]) if name in specs}


def _search_each(specs: Specs, settings: Settings, runner: Runner) -> dict[str | None, Ranking]:
    rankings = {}
    for number, (name, spec) in enumerate(specs.items()):
        with runner.stage(number, len(specs)):
            rankings[name] = search.search(spec, for_spec(_with_time(settings, 1 / len(specs)), spec), runner)
    return rankings


def _with_time(settings: Settings, share: float) -> Settings:
    return settings if settings.time_limit is None else replace(settings, time_limit=share * settings.time_limit)


def _shortlist(
    formula: str, frame: pd.DataFrame, table: pd.DataFrame, settings: Settings, options: dict[str, Any]
) -> tuple[Specs, np.ndarray]:
    """Return the specs to fit, by level (None for a single one), and the rows that all of them have."""
    single = without_level(formula, frame, **options)
    specs: Specs = {} if options.get("serial") and single.times is None else {None: single}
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
            spec = specify(with_level(formula, name, frame), frame, **options)
            for other in (*specs.values(), spec):
                if len(other.y) > len(shared):
                    _on_rows(other.formula, frame, shared, options)
        except MlsrError:  # It is the only predictor, or too few rows remain.
            continue
        specs[name], rows = spec, shared
    if not specs:
        raise DataError(
            f"serial= needs each row of a group at its own time, and {options['serial']!r} repeats within every level "
            "that auto() could choose. Name the level that tells the series apart, such as '| a:b'."
        )
    return specs, rows


def _on_rows(formula: str, frame: pd.DataFrame, rows: np.ndarray, options: dict[str, Any]) -> ModelSpec:
    return specify(
        formula, frame.iloc[rows], **options | {"weights": weights_of_rows(options.get("weights"), frame, rows)}
    )


def for_spec(settings: Settings, spec: ModelSpec) -> Settings:
    """Leave out, for a single-level model, what the settings say of groups."""
    if spec.levels:
        return settings
    return replace(settings, variance="common" if settings.variance == "group" else settings.variance, varying=())


def _groups_differ(ranking: Ranking) -> bool:
    estimate = ranking.candidates[0].estimate
    return bool(estimate.varying) or estimate.noise.by_group


def _disguises(rival: str | None, level: str | None, specs: Specs, rankings: dict[str | None, Ranking]) -> bool:
    """Tell whether a rival only spells out a level: it reads the labels as numbers, with a parameter for each."""
    if level is None:
        return False
    theirs, own = rankings[rival].candidates[0], rankings[level].candidates[0]
    return (
        level in specs[rival].encoder.inputs(columns(theirs.estimate.tree))
        and len(theirs.estimate.fixed) - len(own.estimate.fixed) >= len(specs[level].levels[0].labels) - 1
        and own.score - theirs.score < SIMILAR_PER_ROW * len(specs[level].y)
    )


def _verdict(winner: str | None, scores: dict[str | None, float], table: pd.DataFrame, n_rows: int) -> str:
    if len(scores) == 1 and winner is not None:
        return f"auto() chose the level {winner}, the only one with a row at each time of serial=."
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
    if winner is not None and scores[winner] > min(scores.values()):
        outcome += " A rival with a lower score has no differing groups, or only spells this level out in numbers."
    return f"{outcome} Scores against it on the same {n_rows:,} rows, lower being better: {behind}."
