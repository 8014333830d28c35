"""Reading a user's table, whatever its library and column types."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mlsr.errors import DataError
from mlsr.formula.syntax import quote

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
_DATES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")
# Floats hold every whole number up to this size, and only some beyond it.
EXACT_IN_FLOAT = 2**53
# A number as people write it, with a currency, a percent sign, a decimal comma or marks between thousands.
_SIGNS = r"[-+\u2212()%‰$¢£¥\u20a0-\u20bf\s]*"
_DRESSED_NUMBER = re.compile(rf"{_SIGNS}(\d{{1,3}}([.,'\u2019\s]\d{{3}})+|\d+|(?=[.,]\d))([.,]\d+)?{_SIGNS}")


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
            frame = pd.DataFrame([dict(data)] if one_row else {name: _exact(data[name]) for name in data})
        except (TypeError, ValueError) as error:
            raise DataError(f"The dict is not a table of equally long columns: {error}") from error
    elif hasattr(data, "get_columns"):
        # Column by column, since polars' own conversion needs pyarrow.
        frame = pd.DataFrame({column.name: _exact(column) for column in data.get_columns()})
    elif hasattr(data, "to_pandas") and hasattr(data, "columns"):
        frame = data.to_pandas(**({"integer_object_nulls": True} if _library(data) == "pyarrow" else {}))
    else:
        raise DataError(
            f"The data must be a pandas or polars DataFrame or a dict of columns, not a {type(data).__name__}."
        )
    if all(isinstance(name, str) for name in frame.columns):
        return frame
    return frame.set_axis([str(name) for name in frame.columns], axis=1)


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _exact(source: Any) -> Any:
    """Hand a column to pandas, which left alone makes floats of whole numbers as soon as one is missing."""
    if _library(source) == "polars":
        if type(source.dtype).__name__ == "Enum":
            return pd.Categorical(source.to_numpy(), categories=source.dtype.categories.to_list())
        if not source.dtype.is_integer() or not (source.has_nulls() or str(source.dtype).endswith("128")):
            return source.to_numpy()
        source = source.to_list()
    elif _library(source) == "pyarrow":
        return source.to_pandas(integer_object_nulls=True).array
    elif isinstance(source, np.ma.MaskedArray):
        source = source.tolist()
    if isinstance(source, list | tuple):
        kind = types.infer_dtype(source, skipna=True)
        long = kind == "mixed-integer-float" and any(isinstance(v, int) and abs(v) > EXACT_IN_FLOAT for v in source)
        if (long or kind == "integer") and pd.Series(source).dtype.kind == "f":
            return np.array(source, dtype=object)
    return source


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


def non_numbers(values: pd.Series) -> list[Any]:
    """List the distinct labels of a column that cannot be read as numbers, in order of appearance."""
    labels = distinct(values)[1]
    return [labels[position] for position in np.flatnonzero(np.isnan(_parsed(labels)))]


def mostly_numbers(values: pd.Series) -> bool:
    """Tell whether a text column is a numeric one, spoilt by a few words such as "n/a" or written as "27%"."""
    unread = non_numbers(values)
    n_words = sum(not _DRESSED_NUMBER.fullmatch(str(label)) for label in unread)
    return bool(unread) and n_words < len(distinct(values)[1]) / 2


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
        if _DRESSED_NUMBER.fullmatch(str(first)):
            mend = "Write plain numbers, with a decimal point and no unit or mark between thousands."
        message = f"The column {values.name!r} must hold numbers, but holds text, first {first!r}."
        raise DataError(" ".join(filter(None, [message, mend, remedy])))
    return np.append(parsed, np.nan)[codes]
