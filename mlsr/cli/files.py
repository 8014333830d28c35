"""Delimited text files for the command line, read and written by pandas."""

import io
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mlsr.cli.arguments import HEADER_ADVICE, MISSING
from mlsr.errors import DataError

# In order of precedence: a name such as "dose, mg" is common in a file that semicolons or tabs separate.
SEPARATORS = "\t;,|"


@dataclass(frozen=True)
class Dialect:
    """The options of ``pandas.read_csv`` that the command line offers."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    skip: int = 0
    na: Collection[str] = MISSING


def read_table(path: str, dialect: Dialect, labels: Collection[str] = (), text: Collection[str] = ()) -> pd.DataFrame:
    """Read a file with a header line; ``-`` is the standard input.

    The columns in ``text`` stay as written. Those in ``labels`` do if reading them as numbers would change a label.
    """
    try:
        content = (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode(dialect.encoding)
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{path} is not {dialect.encoding} text ({error}). Save it as UTF-8 CSV, or name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16."
        ) from error
    lines = io.StringIO(content.removeprefix("\ufeff"), newline=None).readlines()
    first = next((n for n in range(dialect.skip, len(lines)) if lines[n].strip().strip(SEPARATORS)), len(lines))
    try:
        written, table = _parse(lines[first:], first, dialect)
    except pd.errors.EmptyDataError as error:
        raise DataError(f"{path} has no rows below a header line.") from error
    except ValueError as error:
        raise DataError(
            f"{path} cannot be read as a table: {str(error).strip().rstrip('.')}. {HEADER_ADVICE}"
        ) from error
    if dialect.decimal is None and dialect.thousands is None:
        _read_decimal_commas(table, written, {*labels, *text})
    for position, name in enumerate(table.columns):
        spelt, typed = written.iloc[:, position], table.iloc[:, position]
        if name in text or _loses_labels(spelt, typed, name in labels):
            table.isetitem(position, spelt)
    return table


def _parse(lines: list[str], n_above: int, dialect: Dialect) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table twice: as written, and with pandas' types."""
    unquoted = "".join("".join(lines[:1]).split('"')[::2])
    separator = dialect.sep or next((mark for mark in SEPARATORS if mark in unquoted), ",")
    # Blank lines in place of the skipped ones keep the line numbers in pandas' messages true.
    content = "\n" * n_above + "".join(lines)

    def read(**options: Any) -> pd.DataFrame:
        source = io.StringIO(content)
        return pd.read_csv(source, sep=separator, skipinitialspace=True, keep_default_na=False, **options)

    # The header is read apart because pandas would rename a repeated name.
    names = [name.strip() for name in read(header=None, nrows=1, dtype=str).iloc[0]]
    missing = ["", *dialect.na]
    options: dict[str, Any] = {"decimal": dialect.decimal or ".", "thousands": dialect.thousands}
    written = read(dtype=str)
    if not isinstance(written.index, pd.RangeIndex):
        # Rows longer than the header start with R's row names, or end with a separator.
        if written.iloc[:, -1].eq("").all():
            options.update(usecols=range(len(names)), index_col=False)
            written = read(dtype=str, **options)
        # Under a single name, 1,5 could as well be a number as a row's name and a value.
        elif written.index.nlevels > 1 or written.index.has_duplicates or (len(names) == 1 and not dialect.sep):
            raise ValueError("the rows have more fields than the header")
    table = read(na_values=missing, low_memory=False, **options)
    written = written.apply(lambda values: values.str.strip())
    written = written.mask(written.isin(missing))
    if any(not name and written.iloc[:, position].notna().any() for position, name in enumerate(names) if position):
        raise ValueError("a column has no name in the header")
    rows, named = written.notna().any(axis=1).to_numpy(), [bool(name) for name in names]
    if not rows.any():
        raise pd.errors.EmptyDataError
    written, table = (
        frame.loc[rows, named].set_axis(list(filter(None, names)), axis=1).reset_index(drop=True)
        for frame in (written, table)
    )
    return written, table


def _read_decimal_commas(table: pd.DataFrame, written: pd.DataFrame, labels: Collection[str]) -> None:
    """Convert the columns of numbers such as 2,5, unless the commas could as well mark thousands."""
    others = [position for position, name in enumerate(table.columns) if name not in labels]
    kinds = [dtype.kind for dtype in table.dtypes]
    spelt = {at: written.iloc[:, at].dropna().drop_duplicates() for at in others if kinds[at] == "O"}
    commas = {
        position: values[values.str.contains(",")]
        for position, values in spelt.items()
        if values.str.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?").all() and values.str.contains(",").any()
    }
    if not commas:
        return
    points = any(written.iloc[:, at].str.contains(".", regex=False).any() for at in others if kinds[at] == "f")
    if points or all(values.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all() for values in commas.values()):
        position, values = next(iter(commas.items()))
        raise DataError(
            f"The comma in {values.iloc[0]!r} (column {table.columns[position]!r}) could mark decimals or thousands. "
            "Name the file's decimal mark with --decimal, and its mark between thousands with --thousands."
        )
    for position in commas:
        table.isetitem(position, written.iloc[:, position].str.replace(",", ".").astype(float))


def _loses_labels(spelt: pd.Series, typed: pd.Series, is_label: bool) -> bool:
    if typed.dtype.kind not in "iuf":
        return pd.api.types.infer_dtype(typed) == "string"
    if not is_label and (typed % 1).any():
        return False
    distinct = spelt.dropna().drop_duplicates()
    padded, merged = distinct.str.match(r"0\d").any(), len(distinct) > typed.nunique()
    return bool(padded or merged) if is_label else bool(padded and merged)


def as_csv(table: pd.DataFrame) -> str:
    """Write a table so that a spreadsheet takes none of its text for a formula."""

    def defuse(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@" else cell

    safe = table.apply(lambda values: values.map(defuse) if values.dtype.kind == "O" else values)
    return safe.rename(columns=defuse).to_csv(index=False, lineterminator="\n")
