"""Excel, Stata, SPSS and Parquet files, each through its usual reader."""

import datetime
import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd

from mlsr.cli.arguments import Dialect
from mlsr.cli.delimited import Records
from mlsr.errors import DataError, MlsrWarning
from mlsr.formula.table import EXACT_IN_FLOAT, as_frame, listing

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet(path: str, dialect: Dialect) -> Records:
    """Return the cells of each row that is not blank, as text, by the row's number."""
    with pd.ExcelFile(path, engine="calamine") as book:
        names = book.sheet_names
        if dialect.sheet is not None and dialect.sheet not in names:
            raise DataError(f"{path} has no sheet {dialect.sheet!r}. Choose --sheet from {listing(names, 12)}.")
        if dialect.sheet is None and len(names) > 1:
            message = f"Read only the first of the sheets {listing(names, 12)}. Name one with --sheet."
            warnings.warn(message, MlsrWarning, 1)
        cells = book.parse(dialect.sheet or 0, header=None, dtype=object, na_filter=False)
    rows = enumerate((list(map(_spelt, row)) for row in cells.to_numpy()), 1)
    return {number: row for number, row in rows if number > dialect.skip and "".join(row).strip()}


def _spelt(cell: Any) -> str:
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return "" if pd.isna(cell) else str(cell)


def _read_stata(path: str, dialect: Dialect) -> pd.DataFrame:
    return _tidied(pd.read_stata(path, convert_categoricals=not dialect.codes))


def _read_spss(path: str, dialect: Dialect) -> pd.DataFrame:
    import pyreadstat

    # pandas.read_spss sorts the categories by their labels, and so changes the reference.
    table, about = pyreadstat.read_sav(path)
    for name, labels in () if dialect.codes else about.variable_value_labels.items():
        order = [labels.get(code, code) for code in sorted(table[name].dropna().unique())]
        table[name] = pd.Categorical([labels.get(code, code) for code in table[name]], list(dict.fromkeys(order)))
    return _tidied(table)


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    """Undo two habits of these formats: whole numbers stored as floats, and labels on a few values of a measure."""
    for name, values in table.items():
        if isinstance(values.dtype, pd.CategoricalDtype):
            if all(isinstance(label, str) for label in values.dtype.categories):
                continue
            table[name] = values = values.astype(object).infer_objects()
        if values.dtype.kind == "f" and ((present := values.dropna()).abs() < EXACT_IN_FLOAT).all():
            table[name] = values if (present % 1).any() else values.astype("Int64")
    return table


def _read_parquet(path: str, _: Dialect) -> pd.DataFrame:
    from pyarrow import parquet

    # Without pandas' metadata, a named index is a column like any other.
    table = parquet.read_table(path).replace_schema_metadata()
    return as_frame(table.select([name for name in table.column_names if not name.startswith("__index_level_")]))


# Formats whose columns have types of their own.
READERS: dict[str, Callable[[str, Dialect], pd.DataFrame]] = {
    ".dta": _read_stata,
    ".sav": _read_spss,
    ".zsav": _read_spss,
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
}
