"""Cells that can be read, but that a fit would probably take for something they are not."""

import re
import unicodedata
import warnings
from typing import Any

import numpy as np
import pandas as pd

from mlsr.cli.arguments import MISSING
from mlsr.cli.uses import Uses
from mlsr.errors import DataError, MlsrWarning
from mlsr.formula import Encoder
from mlsr.formula.table import distinct, kind_of, numbers

_MAY_BE_MISSING = {
    *MISSING,
    ".",
    "..",
    "?",
    "-",
    "n/a",
    "N/a",
    "n.a.",
    "N.A.",
    "na",
    "null",
    "<NA>",
    "#REF!",
    "#VALUE!",
}
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|(sum|summe|gesamt|mean|average|overall):?", re.IGNORECASE)
# A sum that is this many times the largest value above it is no coincidence of small counts.
_SUM_OVER_LARGEST = 4


def check_missing_marks(table: pd.DataFrame, uses: Uses) -> None:
    """Refuse a label such as "." or "n/a", which would become a group or a category."""
    for name, values in table.items():
        if (name in uses.named or name in uses.categories) and kind_of(values) in ("text", "category"):
            labels = distinct(values)[1]
            for label in labels:
                if label in _MAY_BE_MISSING and not (label == "-" and "+" in labels):
                    raise DataError(
                        f"In {table.index.name} {(values == label).idxmax()}, {label!r} (column {name!r}) could be a "
                        f"label or mark a missing value. Pass --na NA '{label}' if it is missing, or a bare --na if "
                        "only empty cells are."
                    )


def check_last_row(table: pd.DataFrame, uses: Uses) -> None:
    """Refuse a row of totals that would be fitted as an observation."""
    if any(values.isna().iloc[-1] for name, values in table.items() if name in uses.named):
        return
    for name, values in table.items():
        last, above = values.iloc[-1], values.iloc[:-1]
        if isinstance(last, str) and _TOTAL.fullmatch(last.strip()) and not above.isin([last]).any():
            sign = f"it says {last!r}"
        elif name in uses.measures and kind_of(values) == "number" and _ends_in_its_sum(numbers(values)):
            sign = f"its {name!r} is the sum of those above"
        else:
            continue
        raise DataError(
            f"The last {table.index.name}, {table.index[-1]}, looks like a row of totals: {sign}. Pass --skip-footer "
            "with the number of rows to leave out at the end, or --skip-footer 0 to keep it."
        )


def _ends_in_its_sum(values: np.ndarray) -> bool:
    last, above = values[-1], values[:-1][np.isfinite(values[:-1])]
    return bool(abs(last) > _SUM_OVER_LARGEST * np.abs(above).max(initial=0) and np.isclose(last, above.sum(), 1e-4, 0))


def warn_of_twin_labels(encoder: Encoder) -> None:
    """Point out labels that a slip in typing may have split."""
    for labels in (*encoder.levels, *encoder.factors):
        seen: dict[str, Any] = {}
        for label in labels.values:
            first = seen.setdefault(unicodedata.normalize("NFKC", str(label)).casefold().rstrip("."), label)
            if first != label:
                warnings.warn(f"{first!r} and {label!r} count as different labels of {labels.name!r}.", MlsrWarning, 1)
                break
