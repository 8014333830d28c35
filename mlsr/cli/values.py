"""Cells to numbers, labels and missing values. Where a cell has two readings, the user is asked."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn
from unicodedata import normalize

import pandas as pd

from mlsr.cli.arguments import MISSING
from mlsr.cli.delimited import as_text, defused
from mlsr.cli.files import Source, stripped
from mlsr.cli.uses import Uses
from mlsr.errors import DataError
from mlsr.formula.table import kind_of, mostly_numbers, non_numbers, spells_numbers

_TRUTHS = {"true": True, "false": False}
_WHOLE = re.compile(r"[-+]?[0-9]{1,100}")
_PLAIN = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
_PLAIN_LABEL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_COULD_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")

# A column's distinct cells that are not missing, each with its number if it is one.
Readings = dict[str, float | None]


def _number(text: str) -> float | None:
    """Read a plain number; a whole one stays exact, however long."""
    if "." not in text and _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _PLAIN.fullmatch(text) else None


def _decimal_marks(readings: Readings) -> dict[str, bool]:
    """List the marks in a column of numbers, each with whether it is certain not to mark thousands."""
    marked = {} if None in readings.values() else {mark: [text for text in readings if mark in text] for mark in ".,"}
    return {mark: not all(map(_COULD_BE_THOUSANDS.fullmatch, texts)) for mark, texts in marked.items() if texts}


@dataclass(frozen=True)
class Converter:
    """Gives the columns of a file their types."""

    source: Source

    def table(self, uses: Uses) -> pd.DataFrame:
        """Convert every column that has a name."""
        convert = self._from_text if self.source.is_text else self._from_typed
        columns = [convert(place, uses).rename(name) for place, name in enumerate(self.source.names) if name]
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
            number = _TRUTHS.get(text.lower(), self._read(text))
            return None if number in self._missing_numbers else numeric.get(number, text)

        cells = as_text(self.source.cells.iloc[:, self.source.names.index(name)])
        found = {cell: label_of(cell) for cell in set(cells)}
        return pd.Series([found[cell] for cell in cells], self.source.cells.index, dtype=object)

    @cached_property
    def _missing(self) -> Collection[str]:
        given = self.source.dialect.na
        return {"", *(given if given is not None else MISSING if self.source.is_text else ())}

    @cached_property
    def _missing_numbers(self) -> set[float]:
        numbers = (_number(mark) if _PLAIN.fullmatch(mark) else self._read(mark) for mark in self._missing)
        return {number for number in numbers if number is not None}

    @cached_property
    def _readings(self) -> list[Readings]:
        def read(values: pd.Series) -> Readings:
            texts = dict.fromkeys(map(stripped, values.tolist()))
            numbers = ((text, self._read(text)) for text in texts if text not in self._missing)
            return {text: number for text, number in numbers if number not in self._missing_numbers}

        return [read(values) for _, values in self.source.cells.items()]

    def _read(self, text: str) -> float | None:
        """Read a number with the marks that the options give. Without them, a point or a comma marks decimals."""
        decimal, thousands = self.source.dialect.decimal, self.source.dialect.thousands
        if decimal is None and thousands is None:
            return _number(text.replace(",", "."))
        decimal = decimal or ("," if thousands == "." or ("," in text and thousands != ",") else ".")
        if thousands is not None:
            mark = r"\s" if thousands == " " else re.escape(thousands)
            if re.fullmatch(rf"[-+]?\d{{1,3}}({mark}\d{{2,3}})*{mark}\d{{3}}({re.escape(decimal)}\d*)?", text):
                text = re.sub(mark, "", text)
        return None if decimal != "." and "." in text else _number(text.replace(decimal, "."))

    def _from_typed(self, place: int, uses: Uses) -> pd.Series:
        name, values = self.source.names[place], self.source.cells.iloc[:, place]
        if name not in uses:
            return values
        gaps = values.isin([*self._missing, *self._missing_numbers])
        if gaps.any():
            values = (values if kind_of(values) == "category" else values.astype(object)).mask(gaps)
        if name in uses.measures and kind_of(values) == "text" and mostly_numbers(values):
            self._refuse_text(place, str(non_numbers(values)[0]))
        return values

    def _from_text(self, place: int, uses: Uses) -> pd.Series:
        name, readings, cells = self.source.names[place], self._readings[place], self.source.cells.iloc[:, place]

        def column(meanings: dict[str, Any], dtype: Any) -> pd.Series:
            return pd.Series(list(map(meanings.get, map(stripped, cells.tolist()))), cells.index, dtype=dtype)

        if readings and all(text.lower() in _TRUTHS for text in readings):
            return column({text: _TRUTHS[text.lower()] for text in readings}, "boolean")
        if None in readings.values() or _loses_labels(readings, name in uses.labels):
            texts = column({text: text for text in readings}, object)
            unread = [text for text, number in readings.items() if number is None]
            if unread and name in uses.measures and (mostly_numbers(texts) or spells_numbers(texts)):
                self._refuse_text(place, unread[0])
            return texts
        if name in uses and name not in uses.labels:
            self._check_marks(name, readings)
        if not all(isinstance(number, int) for number in readings.values()):
            return column(readings, float)
        whole = column(readings, object)
        return whole if whole.isna().any() else whole.infer_objects()

    def _check_marks(self, name: str, readings: Readings) -> None:
        """Refuse a number such as 1,250 or 1.015, unless the rest of the file shows what its mark means."""
        dialect, separator = self.source.dialect, self.source.separator
        if dialect.decimal is not None or dialect.thousands in (".", ","):
            return
        marks = _decimal_marks(readings)
        for mark, certain in marks.items():
            # A workbook stores its numbers without marks, so a point there is always a decimal one.
            if (certain and len(marks) == 1) or (mark == "." and (certain or separator is None)):
                continue
            shown = {each for column in self._readings for each, sure in _decimal_marks(column).items() if sure}
            # Semicolons are what spreadsheets write where the decimal mark is a comma.
            if len(marks) > 1 or (shown or (set() if separator == ";" else {"."})) != {mark}:
                remedy = "Name the file's decimal mark with --decimal, and its mark between thousands with --thousands."
                raise DataError(
                    f"The {'point' if mark == '.' else 'comma'} in {next(text for text in readings if mark in text)!r} "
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


def _loses_labels(readings: Readings, is_label: bool) -> bool:
    """Tell whether reading a column as numbers would change a group's label, or merge codes such as 007 and 7."""
    merges = len(set(readings.values())) < len(readings)
    if is_label:
        return merges or not all(map(_PLAIN_LABEL.fullmatch, readings))
    return merges and all(map(_WHOLE.fullmatch, readings)) and any(re.match(r"0\d", text) for text in readings)
