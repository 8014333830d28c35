"""The tables of a summary that only a search has: its finalists, and the predictors that it left out."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from mlsr.formula.table import listing
from mlsr.report.fitted import Fitted
from mlsr.report.render import Block, Table, Text, number, p_value

SHOWN_CANDIDATES = 5
SHOWN_PREDICTORS = 8


def candidates(fit: Fitted) -> Iterator[Block]:
    """Tabulate the best finalists, with all that tells them apart."""
    if fit.kind != "msr":
        return
    table, in_units = fit.candidates, fit.settings.method == "paper"
    shown = table[(table.index < SHOWN_CANDIDATES) | (table.index == fit.chosen)]
    columns: dict[str, Any] = {"Equation": list(shown["printed"])}
    if fit.model.n_levels and not in_units:
        columns["Varying"] = [terms or "none" for terms in shown["random"]]
    if not in_units and len(set(noises := [_noise(row, fit.user_family) for row in shown.itertuples()])) > 1:
        columns["Noise"] = noises
    seen = Counter[tuple[str, ...]]()
    for place, row in enumerate(list(zip(*columns.values(), strict=True))):
        seen[row] += 1
        columns["Equation"][place] += f" (solution {seen[row]})" * (seen[row] > 1)
    columns = {"": [f"{position}{'*' * (position == fit.chosen)}" for position in shown.index], **columns}
    n_text = len(columns)
    columns["Size"] = map(str, shown["complexity"])
    if in_units:
        columns["Score"] = map(number, shown["score"])
    columns["Delta"] = map(number if in_units else "{:.1f}".format, shown["delta"])
    if not in_units:
        columns["Weight"] = map("{:.2f}".format, shown["weight"])
    columns["RMSE"] = map(number, shown["rmse"])
    title = f"Best of {fit.ranking.n_structures:,} structures, by {fit.ranking.criterion} (* is this fit)"
    yield Table(title, list(columns), list(zip(*columns.values(), strict=True)), n_text)


def _noise(row: Any, family: str) -> str:
    parts = [row.family] * (row.family != family) + [f"{row.variance} variance"] * (row.variance != "common")
    return ", ".join(parts + [f"serial in {row.serial}"] * bool(row.serial)) or "plain"


def left_out(fit: Fitted) -> Iterator[Block]:
    """Tabulate the tests of the predictors that were offered and left out; of many, the strongest."""
    found = fit.findings.left_out
    if found and all(np.isnan(each.p_value) for each in found):
        yield Text("Left out of the equation", [f"{listing([each.name for each in found], SHOWN_PREDICTORS)}."])
    elif found:
        rows = [
            [each.name, "nothing new", "", "", "", ""]
            if np.isnan(each.p_value)
            else [
                each.name,
                {"sum": "added", "product": "as a multiplier"}.get(each.acts_on, f"on {each.acts_on}"),
                number(each.statistic, 3),
                str(each.df),
                f"{round(each.df_resid, 1):g}" if each.df_resid < 1e4 else ">9999",
                p_value(each.p_value),
            ]
            for each in found[:SHOWN_PREDICTORS]
        ]
        title = "Left out of the equation, with score tests"
        if len(found) > len(rows):
            title += f" (strongest {len(rows)} of {len(found):,}; chance alone gives one p near {1 / len(found):.1g})"
        yield Table(title, ["", "Strongest", "F", "df", "df.resid", "Pr(>F)"], rows, 2)
