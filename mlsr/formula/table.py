"""Reading a user's table, whatever its library and column types."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mlsr.errors import DataError
from mlsr.formula.syntax import quote

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_DATES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")


def as_frame(data: Any) -> pd.DataFrame:
    """Return a table as a pandas DataFrame whose columns are named by strings.

    Parameters
    ----------
    data
        A pandas or polars DataFrame, an Arrow table, or a dict of columns. It is never changed.
    """
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, Mapping):
        try:
            one_row = all(types.is_scalar(value) for value in data.values())
            frame = pd.DataFrame([dict(data)] if one_row else dict(data))
        except (TypeError, ValueError) as error:
            raise DataError(f"The dict is not a table of equally long columns: {error}") from error
    elif hasattr(data, "get_columns"):
        # Column by column, since polars' own conversion needs pyarrow.
        frame = pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()})
    elif hasattr(data, "to_pandas") and hasattr(data, "columns"):
        frame = data.to_pandas()
    else:
        raise DataError(
            f"The data must be a pandas or polars DataFrame or a dict of columns, not a {type(data).__name__}."
        )
    if all(isinstance(name, str) for name in frame.columns):
        return frame
    return frame.set_axis([str(name) for name in frame.columns], axis=1)


def _from_polars(source: Any) -> Any:
    if type(source.dtype).__name__ == "Enum":
        return pd.Categorical(source.to_numpy(), categories=source.dtype.categories.to_list())
    return source.to_numpy()


def nearest(name: str, names: Any, cutoff: float = 0.6) -> str | None:
    """Return the name most like a misspelt one, if any is close."""
    folded = {other.casefold(): other for other in names}
    close = difflib.get_close_matches(name.casefold()[:200], folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def listing(values: Any, limit: int = 5) -> str:
    """Show the first few values in a message."""
    values = list(values)
    more = f" and {len(values) - limit} more" if len(values) > limit else ""
    return ", ".join(repr(value) for value in values[:limit]) + more


def n_rows(count: Any) -> str:
    """Count rows in a message."""
    return "1 row" if count == 1 else f"{count:,} rows"


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return a column, or say what was probably meant."""
    if name not in frame.columns:
        if name in frame.index.names:
            hint = "It is in the index: call reset_index() first."
        elif (close := nearest(name, frame.columns)) is not None:
            hint = f"Did you mean {quote(close)}?"
        else:
            hint = f"Its columns are {listing(frame.columns, 12) or 'none'}."
        raise DataError(f"The table has no column {name!r}. {hint}")
    found = frame[name]
    if isinstance(found, pd.DataFrame):
        raise DataError(f"The table has {found.shape[1]} columns named {name!r}. Rename or drop all but one.")
    return found


def kind_of(values: pd.Series) -> str:
    """Classify a column as ``number`` (booleans too), ``category``, ``date`` or ``text``."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_bool_dtype(values) or (types.is_numeric_dtype(values) and not types.is_complex_dtype(values)):
        return "number"
    if values.dtype.kind in "mM":
        return "date"
    inferred = types.infer_dtype(values)
    return "number" if inferred in _NUMBERS else "date" if inferred in _DATES else "text"


def is_missing(values: pd.Series) -> np.ndarray:
    """Mark the missing entries; an Arrow column can hold NaN beside its nulls."""
    return np.isnan(numbers(values)) if values.dtype.kind == "f" else values.isna().to_numpy()


def distinct(values: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among the distinct values (-1 where missing), and those values."""
    try:
        codes, found = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"The column {values.name!r} must hold numbers or labels, one in each row.") from error
    if values.dtype.kind == "f":
        codes = np.where(is_missing(values), -1, codes)
    return codes, [value.item() if isinstance(value, np.number | np.bool_) else value for value in found.tolist()]


def _parsed(labels: list[Any]) -> np.ndarray:
    as_text = pd.Series([str(label) for label in labels], dtype=object)
    return pd.to_numeric(as_text, errors="coerce").to_numpy(dtype=float)


def spells_numbers(values: pd.Series) -> bool:
    """Tell whether every label of a text or categorical column is a number."""
    return not np.isnan(_parsed(distinct(values)[1])).any()


def mostly_numbers(values: pd.Series) -> bool:
    """Tell whether a text column is a numeric one spoilt by a few words, such as "n/a"."""
    words = np.isnan(_parsed(distinct(values)[1]))
    return bool(0 < words.sum() < len(words) / 2)


def numbers(values: pd.Series, remedy: str = "") -> np.ndarray:
    """Return a column as floats, NaN where missing; ``remedy`` ends the message if it holds text."""
    kind = kind_of(values)
    if kind == "number":
        return values.to_numpy(dtype=float, na_value=np.nan)
    if kind == "date":
        raise DataError(
            f"The column {values.name!r} holds dates or times. Convert it to a number first, such as the days "
            "since the start: (dates - dates.min()) / pandas.Timedelta(days=1)."
        )
    codes, labels = distinct(values)
    parsed = _parsed(labels)
    if np.isnan(parsed).any():
        first = labels[int(np.argmax(np.isnan(parsed)))]
        mend = "Correct such values, or mark them as missing." if np.isfinite(parsed).any() else ""
        message = f"The column {values.name!r} must hold numbers, but holds text, first {first!r}."
        raise DataError(" ".join(filter(None, [message, mend, remedy])))
    return np.append(parsed, np.nan)[codes]
