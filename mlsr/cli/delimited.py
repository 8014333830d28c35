"""Delimited text to cells as they were written, and back."""

import csv
import io
import re
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import pandas as pd

from mlsr.cli.arguments import HEADER_ADVICE, Dialect
from mlsr.errors import DataError

# In order of precedence: a name such as "dose, mg" is common in a file that semicolons or tabs separate.
SEPARATORS = "\t;,|"
_FORMULA = re.compile(r"[=@].|[-+](?!(?:[-+]*|[\d.,\s]*(?:e[-+]?\d+)?%?|inf|infinity)\Z)", re.DOTALL | re.IGNORECASE)

# The fields of each record that is not blank, by the number of its first line.
Records = dict[int, Sequence[str]]


def read_records(text: str, dialect: Dialect) -> tuple[Records, str]:
    """Return the records and the separator. pandas' reader tells no line numbers, and stops at a long row."""
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()
    filled = (number for number in range(dialect.skip, len(lines)) if lines[number].strip().strip(SEPARATORS))
    first, separator = next(filled, len(lines)), dialect.sep
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', "".join(lines[first : first + 1]), re.IGNORECASE):
        first, separator = next(filled, len(lines)), separator or declared[1]
    unquoted = "".join("".join(lines[first : first + 1]).split('"')[::2])
    separator = separator or next((mark for mark in SEPARATORS if mark in unquoted), ",")
    if dialect.quotes != "no" and ' "' in text:
        # The quotation mark in `1, "a, b"` opens a cell. The reader's own option would also trim unquoted cells.
        quoted = rf'(^|[\r\n{re.escape(separator)}]) *("[^"]*(?:""[^"]*)*")'
        lines[first:] = io.StringIO(re.sub(quoted, r"\1\2", "".join(lines[first:])), newline="")
    csv.field_size_limit(2**31 - 1)
    quoting: Any = csv.QUOTE_NONE if dialect.quotes == "no" else csv.QUOTE_MINIMAL
    reader = csv.reader(lines[first:], delimiter=separator, quoting=quoting, skipinitialspace=separator == " ")
    records: Records = {}
    start, width = first, 0
    # As lists, the records would keep the garbage collector busy.
    for fields in map(tuple, reader):
        end, width = first + reader.line_num, width or len(fields)
        if end > start + 1 and not dialect.quotes and _are_rows(lines[start:end], separator, width, len(fields)):
            raise DataError(
                f"A quotation mark in line {start + 1} makes one cell of everything up to line {end}, though those "
                "lines look like rows. If it is a ditto or an inch mark, pass --quotes no; if the cell does hold "
                "these lines, pass --quotes yes."
            )
        if "".join(fields).strip():
            records[start + 1] = fields
        start = end
    return records, separator


def _are_rows(lines: list[str], separator: str, width: int, n_fields: int) -> bool:
    """Tell whether the lines of one record would be rows of the table, were the quotation marks plain text."""
    first, *later = ([field.strip() for field in line.split(separator)] for line in lines)
    if len(first) == len(later[-1]) == width > 1 and '"' in first and '"' in later[-1]:
        return True

    def numeric(fields: list[str]) -> set[int]:
        return {place for place, field in enumerate(fields[:width]) if re.fullmatch(r'"?[-+]?[\d.,]*\d"?', field)}

    length, numbers = width if n_fields == width else min(len(first), width), numeric(first)
    # After a short first line, the last one is simply the rest of the record.
    rows = later if len(first) >= length else later[:-1]
    return any(len(row) >= length and len(numbers & numeric(row)) > len(numbers) / 2 for row in rows)


def as_cells(records: Records, sep_given: bool) -> pd.DataFrame:
    """Put the records under the first, which is the header. A short row ends in empty cells."""
    (header_line, *lines), (names, *rows) = records, records.values()
    width = len(names)
    if long := [line for line, row in records.items() if len(row) > width and "".join(row[width:]).strip()]:
        # R's write.table gives its row names no header. Under a single name, 1,5 could as well be a number.
        named_rows = all(len(row) == width + 1 for row in rows) and len({row[0] for row in rows}) == len(rows)
        if not named_rows or (width == 1 and not sep_given):
            raise DataError(
                f"Line {long[0]} has {len(records[long[0]])} fields, but the header in line {header_line} has {width}. "
                f"A cell that holds the separator needs quotation marks. {HEADER_ADVICE}"
            )
        names, width = ["", *names], width + 1
    rows = [row if len(row) == width else (*row, *[""] * width)[:width] for row in rows]
    return pd.DataFrame(rows, pd.Index(lines, int, name="line"), pd.Index(names, dtype=object), dtype=object)


def as_text(values: pd.Series) -> list[str]:
    """Spell each cell of a column; a missing one is empty."""
    # As Python's floats, 32-bit ones would gain digits that they never had.
    cells = values.to_numpy() if values.dtype == "float32" else values.tolist()
    return ["" if gap else str(cell) for cell, gap in zip(cells, values.isna().tolist(), strict=True)]


def defused(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula; a signed number is none."""
    return f"'{text}" if text[:1] in "=@-+" and _FORMULA.match(text) else text


def as_csv(table: pd.DataFrame, separator: str = ",") -> str:
    """Write a table with no cell that a spreadsheet would run."""
    lines: list[str] = []
    # The writer quotes a cell only for the characters of its own line end, so it must have both.
    file = SimpleNamespace(write=lambda line: lines.append(line[:-2] + "\n"))
    writer = partial(csv.writer, file, delimiter=separator, lineterminator="\r\n")
    names = [defused(str(name)) for name in table.columns]
    # A bare semicolon or tab in a name would be read back as the separator.
    misleading = set(SEPARATORS.partition(separator)[0]) & set("".join(names))
    writer(quoting=csv.QUOTE_ALL if misleading else csv.QUOTE_MINIMAL).writerow(names)
    writer().writerows(zip(*(map(defused, as_text(values)) for _, values in table.items()), strict=True))
    return "".join(lines)
