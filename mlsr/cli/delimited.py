"""Delimited text to cells as they were written, and back."""

import csv
import io
import re
from types import SimpleNamespace
from typing import Any

import pandas as pd

from mlsr.cli.arguments import HEADER_ADVICE, Dialect
from mlsr.errors import DataError

# In order of precedence: a name such as "dose, mg" is common in a file that semicolons or tabs separate.
SEPARATORS = "\t;,|"
_FORMULA = re.compile(r"[=@].|[-+](?!(?:[-+]*|[\d.,\s]*(?:e[-+]?\d+)?%?|inf|infinity)\Z)", re.DOTALL | re.IGNORECASE)


def read_records(text: str, dialect: Dialect) -> tuple[dict[int, list[str]], str]:
    """Return the fields of each record that is not blank, by the number of its first line, and the separator."""
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()
    filled = (number for number in range(dialect.skip, len(lines)) if lines[number].strip().strip(SEPARATORS))
    first, separator = next(filled, len(lines)), dialect.sep
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', "".join(lines[first : first + 1]), re.IGNORECASE):
        first, separator = next(filled, len(lines)), separator or declared[1]
    unquoted = "".join("".join(lines[first : first + 1]).split('"')[::2])
    separator = separator or next((mark for mark in SEPARATORS if mark in unquoted), ",")
    csv.field_size_limit(2**31 - 1)

    def parse(some: list[str], skip_spaces: bool) -> Any:
        quoting: Any = csv.QUOTE_NONE if dialect.quotes == "no" else csv.QUOTE_MINIMAL
        return csv.reader(some, delimiter=separator, quoting=quoting, skipinitialspace=skip_spaces)

    records: dict[int, list[str]] = {}
    start, width = first, 0
    # Skipping spaces finds the quotation mark in `1, "a, b"`.
    for fields in (reader := parse(lines[first:], skip_spaces=True)):
        own = lines[start : first + reader.line_num]
        width = width or len(fields)
        if len(own) > 1 and dialect.quotes is None and _are_rows(own, separator, width, len(fields) == width):
            raise DataError(
                f"A quotation mark in line {start + 1} makes one cell of everything up to line {start + len(own)}, "
                "though those lines look like rows. If it is a ditto or an inch mark, pass --quotes no; if the cell "
                "does hold these lines, pass --quotes yes."
            )
        if " " in "".join(own):
            spaced = next(parse(own, skip_spaces=False))
            fields = spaced if list(map(str.strip, spaced)) == list(map(str.strip, fields)) else fields
        if "".join(fields).strip():
            records[start + 1] = fields
        start += len(own)
    return records, separator


def _are_rows(lines: list[str], separator: str, width: int, is_whole: bool) -> bool:
    """Tell whether the lines of one record would be rows of the table, were the quotation marks plain text."""
    first, *later = ([field.strip() for field in line.split(separator)] for line in lines)
    if len(first) == len(later[-1]) == width > 1 and '"' in first and '"' in later[-1]:
        return True

    def numeric(fields: list[str]) -> set[int]:
        return {place for place, field in enumerate(fields[:width]) if re.fullmatch(r'"?[-+]?[\d.,]*\d"?', field)}

    length, numbers = width if is_whole else min(len(first), width), numeric(first)
    # After a short first line, the last one is simply the rest of the record.
    rows = later if len(first) >= length else later[:-1]
    return any(len(row) >= length and len(numbers & numeric(row)) > len(numbers) / 2 for row in rows)


def as_cells(records: dict[int, list[str]], sep_given: bool) -> pd.DataFrame:
    """Put the records under the first, which is the header. A short row ends in empty cells."""
    (header_line, *lines), (names, *rows) = records, records.values()
    width = len(names)
    if long := [line for line in lines if "".join(records[line][width:]).strip()]:
        # R's write.table gives its row names no header. Under a single name, 1,5 could as well be a number.
        named_rows = all(len(row) == width + 1 for row in rows) and len({row[0] for row in rows}) == len(rows)
        if not named_rows or (width == 1 and not sep_given):
            raise DataError(
                f"Line {long[0]} has {len(records[long[0]])} fields, but the header in line {header_line} has {width}. "
                f"A cell that holds the separator needs quotation marks. {HEADER_ADVICE}"
            )
        names, width = ["", *names], width + 1
    rows = [row if len(row) == width else (row + [""] * width)[:width] for row in rows]
    return pd.DataFrame(rows, pd.Index(lines, name="line"), pd.Index(names, dtype=object), dtype=object)


def as_text(values: pd.Series) -> list[str]:
    """Spell each cell of a column; a missing one is empty."""
    # As Python's floats, 32-bit ones would gain digits that they never had.
    cells = values.to_numpy() if values.dtype == "float32" else values.tolist()
    return ["" if gap else str(cell) for cell, gap in zip(cells, values.isna().tolist(), strict=True)]


def defused(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula; a signed number is none."""
    return f"'{text}" if _FORMULA.match(text) else text


def as_csv(table: pd.DataFrame) -> str:
    """Write a table with commas between its fields, and no cell that a spreadsheet would run."""
    lines: list[str] = []
    # The writer quotes a cell only for the characters of its own line end, so it must have both.
    writer = csv.writer(SimpleNamespace(write=lambda line: lines.append(line[:-2] + "\n")), lineterminator="\r\n")
    columns = [list(map(defused, as_text(values))) for _, values in table.items()]
    writer.writerow(defused(str(name)) for name in table.columns)
    writer.writerows(zip(*columns, strict=True))
    return "".join(lines)
