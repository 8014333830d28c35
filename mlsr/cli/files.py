"""A file of any format to a table of cells, in which nothing is converted yet."""

import sys
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import pandas as pd

from mlsr import datasets
from mlsr.cli import delimited, foreign
from mlsr.cli.arguments import HEADER_ADVICE, Dialect
from mlsr.errors import DataError, MlsrError

OTHER_FORMATS = (*foreign.WORKBOOKS, *foreign.READERS)


@dataclass(frozen=True)
class Source:
    """What a file holds.

    Attributes
    ----------
    cells
        The columns as they were written. The index gives each row's place in the file, and is named for a message.
    is_text
        Whether every cell is text. If not, the columns have the file's own types.
    separator
        That of a delimited file.
    dialect
        The options with which it was read.
    """

    cells: pd.DataFrame
    is_text: bool
    separator: str | None
    dialect: Dialect

    @cached_property
    def names(self) -> list[str]:
        """The columns' names, without padding. That of R's row names is empty."""
        return [stripped(name) for name in self.cells.columns]


def stripped(text: str) -> str:
    """Remove the padding round a name or a value."""
    return text.strip("\0").strip()


def read_source(path: str, dialect: Dialect) -> Source:
    """Read a file by its suffix, the standard input for ``-``, or else a bundled data set."""
    if path != "-" and (not Path(path).exists() or Path(path).is_dir()):
        if path.casefold() not in map(str.casefold, datasets.names()):
            raise DataError(f"There is no file {path!r}, and the bundled data sets are {', '.join(datasets.names())}.")
        return _numbered(datasets.load(path), dialect)
    suffix = Path(path).suffix.lower()
    if suffix not in OTHER_FORMATS:
        _allow(path, dialect, "sep", "decimal", "thousands", "encoding", "quotes", "skip")
        return _under_header(path, *delimited.read_records(_decode(path, dialect.encoding), dialect), dialect)
    _allow(path, dialect, *(("skip", "sheet") if suffix in foreign.WORKBOOKS else ("codes",)))
    try:
        if suffix in foreign.READERS:
            return _numbered(foreign.READERS[suffix](path, dialect), dialect)
        records = foreign.read_sheet(path, dialect)
    except ImportError as error:
        raise MlsrError(f"Reading {path} needs a further package: pip install 'mlsr[files]'.") from error
    except MlsrError:
        raise
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise DataError(
            f"{path} cannot be read as a {suffix} file: {str(error).strip().rstrip('.')}. Save it again, or give it "
            "the suffix of its true format."
        ) from error
    return _under_header(path, records, None, dialect)


def _allow(path: str, dialect: Dialect, *options: str) -> None:
    for option in fields(dialect):
        if option.name not in (*options, "na", "skip_footer") and getattr(dialect, option.name) != option.default:
            raise MlsrError(f"--{option.name} does not apply to a file such as {path}. Leave it out.")


def _decode(path: str, encoding: str) -> str:
    try:
        return (sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()).decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8 CSV, or name its encoding, as in --encoding "
            "cp1252 or --encoding utf-16. Excel, Stata, SPSS and Parquet files are known by their suffix."
        ) from error


def _numbered(table: pd.DataFrame, dialect: Dialect) -> Source:
    table = table.iloc[: max(0, len(table) - (dialect.skip_footer or 0))]
    if table.empty:
        raise DataError("The table has no rows.")
    return Source(table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row")), False, None, dialect)


def _under_header(path: str, records: delimited.Records, separator: str | None, dialect: Dialect) -> Source:
    for line in list(records)[::-1][: dialect.skip_footer or 0]:
        del records[line]
    if len(records) < 2:
        raise DataError(f"{path} has no rows below a header line.")
    if "\0" in "".join(next(iter(records.values()))):
        raise DataError(f"{path} is not {dialect.encoding} text. Name its encoding, as in --encoding utf-16-le.")
    cells = delimited.as_cells(records, dialect.sep is not None).rename_axis("line" if separator else "row")
    shown = [bool(name.strip() or "".join(values).strip()) for name, values in cells.items()]
    cells = cells.loc[:, shown]
    # The first column may hold R's row names.
    if not all(name.strip() for name in cells.columns[1:]):
        raise DataError(f"In {path}, a column has no name in the header. {HEADER_ADVICE}")
    return Source(cells, True, separator, dialect)
