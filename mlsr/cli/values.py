"""Cells to numbers, labels and missing values. Where a cell has two readings, the user is asked."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple, NoReturn
from unicodedata import normalize

import numpy as np
import pandas as pd

from mlsr.cli.arguments import MISSING
from mlsr.cli.delimited import as_text, defused
from mlsr.cli.files import Source, stripped
from mlsr.cli.uses import Uses
from mlsr.errors import DataError
from mlsr.formula.table import kind_of, mostly_numbers, non_numbers, spells_numbers

_TRUTHS = {"true": True, "false": False}
_PADDED = re.compile(r"0[0-9]")
_PLAIN_LABEL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")

# Longer whole numbers could overflow a float.
_MOST_DIGITS = 100


class _Column(NamedTuple):
    """The cells that are not missing: their places in the file, their texts, and their numbers if all are such."""

    index: pd.Index
    texts: list[str]
    numbers: list[Any] | None

    def decimal_marks(self) -> dict[str, bool]:
        """List the marks in a column of numbers, each with whether it is certain not to mark thousands."""
        joined = "".join(self.texts) if self.numbers else ""
        return {
            mark: not all(_COULD_BE_THOUSANDS.fullmatch(text) for text in self.texts if mark in text)
            for mark in ".,"
            if mark in joined
        }

    def loses_labels(self, is_label: bool) -> bool:
        """Tell whether reading it as numbers would change a group's label, or merge codes such as 007 and 7."""
        if self.numbers is None or (is_label and not all(map(_PLAIN_LABEL.fullmatch, set(self.texts)))):
            return True
        are_codes = is_label or (_are_whole(self.numbers) and any(map(_PADDED.match, self.texts)))
        return are_codes and len(set(self.numbers)) < len(set(self.texts))


def _numbers(texts: list[str]) -> list[Any] | None:
    """Read plain numbers, all or none. If all are whole, they stay exact."""
    joined = "".join(texts)
    # Python also reads 1_000, nan and the digits of other scripts.
    if joined.isascii() and not any(sign in joined for sign in "_aA"):
        for kind in (int, float) if "." not in joined and max(map(len, texts), default=0) <= _MOST_DIGITS else (float,):
            with suppress(ValueError):
                return list(map(kind, texts))
    return None


def _are_whole(numbers: list[Any]) -> bool:
    return not numbers or isinstance(numbers[0], int)


@dataclass(frozen=True)
class Converter:
    """Gives the columns of a file their types."""

    source: Source
    _columns: dict[int, _Column] = field(default_factory=dict)

    def table(self, uses: Uses) -> pd.DataFrame:
        """Return the columns that have names, with those converted that a command reads."""
        convert = self._from_text if self.source.is_text else self._from_typed
        columns = [
            (convert(place, uses) if name in uses else self.source.cells.iloc[:, place]).rename(name)
            for place, name in enumerate(self.source.names)
            if name
        ]
        if not columns:
            raise DataError("The table has no named column.")
        return pd.concat(columns, axis=1)

    def as_fitted(self, name: str, known: pd.Index) -> pd.Series:
        """Give each label the type that it had in fitting: one new label "x" must not turn the group 7 into "7"."""
        labels = known.tolist()
        spelt: dict[str, Any] = dict.fromkeys(self._missing)
        # Later spellings win: a label as another system stores its accents, as predict writes it, and as it is.
        for spell in (partial(normalize, "NFC"), partial(normalize, "NFD"), defused, stripped, str):
            for texts in (known.astype(str), map(str, labels)):
                spelt |= zip(map(spell, texts), labels, strict=True)
        spelt |= dict.fromkeys(self.source.dialect.na or ())
        numeric: dict[Any, Any] = {label: label for label in labels if isinstance(label, int | float)}

        def label_of(cell: str) -> Any:
            text = cell if cell in spelt else stripped(cell)
            if text in spelt:
                return spelt[text]
            number = _TRUTHS.get(text.lower(), self._number(text))
            return None if number in self._missing_numbers else numeric.get(number, text)

        cells = as_text(self.source.cells.iloc[:, self.source.names.index(name)])
        found = {cell: label_of(cell) for cell in set(cells)}
        return pd.Series([found[cell] for cell in cells], self.source.cells.index, dtype=object)

    def decimal_mark(self) -> str:
        """Return the decimal mark of a delimited file; for any other, a point."""
        if self._given_decimal or not self.source.separator:
            return self._given_decimal or "."
        return "," if (self.source.separator == ";" or self._shows(",")) and not self._shows(".") else "."

    @cached_property
    def _given_decimal(self) -> str | None:
        return self.source.dialect.decimal or {".": ",", ",": "."}.get(self.source.dialect.thousands or "")

    @cached_property
    def _missing(self) -> Collection[str]:
        given = self.source.dialect.na
        return {"", *(given if given is not None else MISSING if self.source.is_text else ())}

    @cached_property
    def _missing_numbers(self) -> set[float]:
        return {number for mark in self._missing for number in _numbers([mark]) or self._read([mark]) or ()}

    def _column(self, place: int) -> _Column:
        if place not in self._columns:
            cells = self.source.cells.iloc[:, place]
            texts, gaps = list(map(stripped, cells.tolist())), set(self._missing)
            if self._missing_numbers:
                spelt = list(set(texts) - gaps)
                numbers = zip(spelt, self._read(spelt) or map(self._number, spelt), strict=True)
                gaps.update(text for text, number in numbers if number in self._missing_numbers)
            kept = ~np.fromiter(map(gaps.__contains__, texts), bool)
            texts = list(compress(texts, kept.tolist()))
            self._columns[place] = _Column(cells.index[kept], texts, self._read(texts))
        return self._columns[place]

    def _shows(self, mark: str) -> bool:
        """Tell whether some column, read or not, shows a mark to be the decimal one."""
        columns = enumerate(values for _, values in self.source.cells.items())
        marked = (place for place, values in columns if mark in "".join(values.tolist()))
        return any(self._column(place).decimal_marks().get(mark) for place in marked)

    def _read(self, texts: list[str]) -> list[Any] | None:
        """Read numbers with the marks that the options give. Without them, a point or a comma marks decimals."""
        decimal, thousands = self._given_decimal, self.source.dialect.thousands
        if thousands is not None:
            mark, point = r"\s" if thousands == " " else re.escape(thousands), re.escape(decimal or ".,")
            grouped = re.compile(rf"[-+]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}([{point}]\d*)?")
            texts = [re.sub(mark, "", text) if grouped.fullmatch(text) else text for text in texts]
        if decimal not in (None, ".") and "." in "".join(texts):
            return None
        return _numbers([text.replace(decimal or ",", ".") for text in texts])

    def _number(self, text: str) -> float | None:
        return (self._read([text]) or [None])[0]

    def _from_typed(self, place: int, uses: Uses) -> pd.Series:
        name, values = self.source.names[place], self.source.cells.iloc[:, place]
        gaps = values.isin([*self._missing, *self._missing_numbers])
        if gaps.any():
            values = (values if kind_of(values) == "category" else values.astype(object)).mask(gaps)
        if name in uses.measures and kind_of(values) == "text" and mostly_numbers(values):
            self._refuse_text(place, str(non_numbers(values)[0]))
        return values

    def _from_text(self, place: int, uses: Uses) -> pd.Series:
        name, column = self.source.names[place], self._column(place)

        def filled(values: list[Any], dtype: Any) -> pd.Series:
            return pd.Series(values, column.index, dtype=dtype).reindex(self.source.cells.index)

        if column.texts and all(text.lower() in _TRUTHS for text in column.texts):
            return filled([_TRUTHS[text.lower()] for text in column.texts], "boolean")
        if column.numbers is None or column.loses_labels(name in uses.labels):
            texts = filled(column.texts, object)
            if column.numbers is None and name in uses.measures and (mostly_numbers(texts) or spells_numbers(texts)):
                self._refuse_text(place, next(text for text in column.texts if self._number(text) is None))
            return texts
        if name not in uses.labels and not self._given_decimal:
            self._check_marks(name, column)
        if not _are_whole(column.numbers):
            return filled(column.numbers, float)
        whole = filled(column.numbers, object)
        return whole.where(whole.notna(), None) if whole.hasnans else whole.infer_objects()

    def _check_marks(self, name: str, column: _Column) -> None:
        """Refuse a number such as 1,250 or 1.015, unless the rest of the file shows what its mark means."""
        marks, separator = column.decimal_marks(), self.source.separator
        for mark, certain in marks.items():
            # A workbook stores its numbers without marks, so a point there is always a decimal one.
            if (certain and len(marks) == 1) or (mark == "." and (certain or separator is None)):
                continue
            shown = set(filter(self._shows, ".,"))
            # Semicolons are what spreadsheets write where the decimal mark is a comma.
            if len(marks) > 1 or (shown or (set() if separator == ";" else {"."})) != {mark}:
                remedy = "Name the file's decimal mark with --decimal, and its mark between thousands with --thousands."
                example = next(text for text in column.texts if mark in text)
                raise DataError(
                    f"The {'point' if mark == '.' else 'comma'} in {example!r} "
                    f"(column {name!r}) could mark decimals or thousands. {remedy if separator else 'Store a number.'}"
                )

    def _refuse_text(self, place: int, text: str) -> NoReturn:
        name, cells = self.source.names[place], self.source.cells.iloc[:, place]
        at = next(at for at, cell in cells.items() if stripped(str(cell)) == text)
        if any(map(str.isdigit, text)) and not text.startswith("#"):
            remedy = (
                "Write plain numbers, with no unit or sign such as % or $; --decimal and --thousands name the marks."
            )
        elif at == cells.index[0]:
            remedy = (
                "If that is a row of units or a second header, delete it; if the value is missing, name it in --na."
            )
        elif at == cells.index[-1]:
            remedy = "If that is a row of totals or a note, pass --skip-footer 1; if the value is missing, use --na."
        else:
            remedy = "Correct it, or mark it as missing with --na."
        raise DataError(
            f"The column {name!r} must hold numbers, but {cells.index.name} {at} has {text!r}. {remedy} If all its "
            "values are labels, put it in C()."
        )
