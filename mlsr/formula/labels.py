"""The labels of a level's groups or of a predictor's categories, and each row's position among them."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlsr.errors import DataError
from mlsr.formula.table import EXACT_IN_FLOAT, column, distinct, listing

# Unicode's collation, which R uses, puts these signs in this order before the digits and the letters.
_SIGNS = "\t\n\r _-\u2013\u2014,;:!?.'\"()[]{}@*/\\&#%`^°+±<=>|~\u2212≤≥$£¥€"
# Letters that sort as accented ones, though Unicode does not decompose them.
_STROKED = str.maketrans({"ø": "o\u0338", "ł": "l\u0335", "đ": "d\u0335", "æ": "a\u0335e", "œ": "o\u0335e"})


@dataclass(frozen=True)
class Labels:
    """What one or more columns held in the fitted rows.

    Attributes
    ----------
    name, columns
        The level or predictor, and the columns that identify a label; for an inner level, the outer ones too.
    values
        The labels in order of their codes; tuples when there are several columns.
    dropped
        Labels that occurred only in rows left out for a missing value.
    """

    name: str
    columns: tuple[str, ...]
    values: tuple[Any, ...]
    dropped: tuple[Any, ...] = ()

    @cached_property
    def index(self) -> pd.Index:
        """The labels as a pandas index."""
        if len(self.columns) > 1:
            return pd.MultiIndex.from_tuples(self.values, names=self.columns)
        return pd.Index(list(self.values), name=self.columns[0], tupleize_cols=False)

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {label: position for position, label in enumerate(self.values)}

    def find(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, list[Any]]:
        """Return each row's code (-1 if unseen or missing), the rows that have a label, and the unseen labels."""
        codes, found = combinations(frame, self.columns)
        known = np.array([*(self._positions.get(label, -1) for label in found), -1], dtype=np.int64)
        return known[codes], codes >= 0, [found[position] for position in np.flatnonzero(known[:-1] < 0)]

    def describe_unseen(self, unseen: list[Any], noun: str) -> str:
        """Say which labels the fit does not know, and why if that can be told."""
        message = f"The fit has no {noun} {listing(unseen)} of {self.name!r}."
        dropped = set(self.dropped)
        if lost := [label for label in unseen if label in dropped]:
            return f"{message} All rows of {listing(lost)} were dropped in fitting for missing values."
        if twins := self.retyped(unseen):
            return f"{message} It has {listing(twins)}: give the column the type that it had in fitting."
        return message

    def retyped(self, unseen: list[Any]) -> list[Any]:
        """List the known labels that differ from an unseen one only in type, as 7 does from "7"."""
        spelt = set(map(_spelling, unseen))
        return [label for label in self.values if _spelling(label) in spelt]


def _spelling(label: Any) -> Any:
    return tuple(map(str, label)) if isinstance(label, tuple) else str(label)


def combinations(frame: pd.DataFrame, columns: tuple[str, ...]) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among the combinations of the columns (-1 if one is missing), and those."""
    codes, found = distinct(column(frame, columns[0]))
    if len(columns) > 1:
        found = [(label,) for label in found]
    for name in columns[1:]:
        inner, labels = distinct(column(frame, name))
        present = (codes >= 0) & (inner >= 0)
        joined, pairs = pd.factorize((codes * len(labels) + inner)[present])
        codes = np.full(len(frame), -1)
        codes[present] = joined
        found = [(*found[pair // len(labels)], labels[pair % len(labels)]) for pair in pairs.tolist()]
    return codes, found


def _alphabetical(text: str) -> tuple[Any, ...]:
    """Sort as R does in an English locale: by the letters, then by their accents, then lower case first."""
    folded = unicodedata.normalize("NFKD", text).casefold().translate(_STROKED)
    letters = [
        _SIGNS.index(each) if each in _SIGNS else ord(each) + (0x110000 if each.isalnum() else len(_SIGNS))
        for each in folded
        if not unicodedata.combining(each)
    ]
    return letters, [unicodedata.combining(each) for each in folded], folded, text.swapcase(), text


def _by_type(label: Any) -> tuple[Any, ...]:
    return ("", label) if isinstance(label, int | float) else (type(label).__name__, _alphabetical(str(label)))


def _ranking(values: pd.Series) -> Callable[[Any], int]:
    """Give each label of a column its place: a categorical's own, or else that in sorted order."""
    if hasattr(getattr(values.dtype, "pyarrow_dtype", None), "ordered"):
        values = values.array.__arrow_array__().to_pandas()
    if isinstance(values.dtype, pd.CategoricalDtype):
        labels = values.dtype.categories.tolist()
    else:
        labels = distinct(values)[1]
        try:
            labels = sorted(labels, key=lambda label: _alphabetical(label) if isinstance(label, str) else label)
        except TypeError:
            labels = sorted(labels, key=_by_type)
    for label in labels:
        # A round number, such as a concentration of 1e18, is no identifier.
        if isinstance(label, float) and abs(label) >= EXACT_IN_FLOAT and float(f"{label:.6g}") != label:
            raise DataError(
                f"The labels in {values.name!r} are floats as large as {label:.3g}, which have lost their last "
                "digits, so that different labels may have merged. Read the column as text or as integers."
            )
    return {label: place for place, label in enumerate(labels)}.__getitem__


def learn_labels(
    name: str, columns: tuple[str, ...], kept: pd.DataFrame, left_out: pd.DataFrame
) -> tuple[Labels, np.ndarray]:
    """Collect and sort the kept rows' labels, and code the rows."""
    codes, found = combinations(kept, columns)
    ranks = [_ranking(column(kept, each)) for each in columns]
    parts = found if len(columns) > 1 else [(label,) for label in found]
    keys = [[rank(part) for rank, part in zip(ranks, label, strict=True)] for label in parts]
    order = sorted(range(len(found)), key=keys.__getitem__)
    seen = set(found)
    dropped = [label for label in combinations(left_out, columns)[1] if label not in seen] if len(left_out) else []
    return Labels(name, columns, tuple(found[position] for position in order), tuple(dropped)), np.argsort(order)[codes]
