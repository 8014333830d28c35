"""Dataclasses to strict JSON values and back. cattrs follows their annotations; only the leaves are spelt out here."""

import base64
import datetime
import decimal
import math
import reprlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import cattrs
import numpy as np
import pandas as pd
from cattrs.gen import make_dict_unstructure_fn, override

from mlsr.errors import MlsrError
from mlsr.formula.labels import Labels

T = TypeVar("T")

LARGEST_COUNT = 2**63
# More numbers than anyone reads. As bytes they take half the room, unless they are whole.
LONGEST_LIST = 10_000
DTYPES = ("float64", "int64", "int8", "bool")
# Labels that JSON has no type for: the type, its parts, and the way back. A subclass comes before its base.
_TAGGED: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "float": (float, lambda value: [str(value)], float),
    "missing": (type(pd.NA), lambda _: [], lambda: pd.NA),
    "timestamp": (datetime.datetime, lambda value: [value.isoformat()], pd.Timestamp),
    "date": (datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda value: [value.isoformat()], datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda value: [str(pd.Timedelta(value))], pd.Timedelta),
    "period": (pd.Period, lambda value: [str(value), value.freqstr], pd.Period),
    "interval": (pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "decimal": (decimal.Decimal, lambda value: [str(value)], decimal.Decimal),
}


def dump(record: Any, *, rows: bool = False) -> Any:
    """Write a dataclass as JSON values. Only with ``rows`` does it keep the labels of dropped rows."""
    return _converter(rows).unstructure(record)


def parse(saved: Any, kind: type[T]) -> T:
    """Build a dataclass from JSON values, or raise ``ValueError`` at the first that is not of its field's type."""
    try:
        return _converter(True).structure(saved, kind)
    except cattrs.BaseValidationError as error:
        raise ValueError(cattrs.transform_error(error, "payload", lambda cause, _: explain(cause))[0]) from error


def explain(error: BaseException) -> str:
    """Say what an error in reading means."""
    return f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")


def dump_array(values: np.ndarray) -> dict[str, Any]:
    """Write an array's type, shape and values in row order."""
    flat = values.ravel()
    saved: Any
    if values.dtype == float and flat.size > LONGEST_LIST and np.mean(flat == np.round(flat)) < 0.5:
        saved = base64.b64encode(flat.astype("<f8").tobytes()).decode()
    else:
        saved = flat.tolist() if np.isfinite(flat).all() else [*map(_dump_real, flat.tolist())]
    return {"dtype": values.dtype.name, "shape": list(values.shape), "values": saved}


def _parse_array(saved: Any, _: type) -> np.ndarray:
    dtype, values = _expect(saved["dtype"] in DTYPES, saved["dtype"], "a type of array"), saved["values"]
    if isinstance(values, str) and dtype == "float64":
        values = np.frombuffer(base64.b64decode(values, validate=True), "<f8")
    elif not set(map(type, _expect(type(values) is list, values, "a list"))) <= {type(np.zeros((), dtype).item())}:
        values = [*map(_parse_real, _expect(dtype == "float64", values, f"a list of {dtype}"))]
    return np.array(values, dtype).reshape([_parse_count(size) for size in saved["shape"]])


def _dump_index(index: pd.Index) -> dict[str, Any]:
    return {"names": _dump_any(tuple(index.names)), "labels": _dump_any(tuple(index.tolist()))}


def _parse_index(saved: Any, _: type) -> pd.Index:
    names, labels = list(_parse_any(saved["names"])), list(_parse_any(saved["labels"]))
    index = pd.MultiIndex.from_tuples(labels) if len(names) > 1 else pd.Index(labels, tupleize_cols=False)
    return index.set_names(names)


def _dump_any(value: Any) -> Any:
    """Write a label, a tree or a recipe so that its types survive: a tuple as a list, and others under their tag."""
    if isinstance(value, tuple):
        return [*map(_dump_any, value)]
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    for tag, (kind, parts, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {tag: [*map(_dump_any, parts(value))]}
    if callable(value):
        raise MlsrError(
            "A saved model can call only the listed transforms, and a function in this formula came from context=. "
            "Compute that column before fitting, or use pickle."
        )
    raise MlsrError(f"The label {value!r}, a {type(value).__name__}, cannot be saved. Convert its column to text.")


def _parse_any(saved: Any, _: Any = None) -> Any:
    if isinstance(saved, list):
        return tuple(map(_parse_any, saved))
    if isinstance(saved, dict):
        ((tag, parts),) = _expect(len(saved) == 1 and set(saved) <= set(_TAGGED), saved, "a label").items()
        return _TAGGED[tag][2](*map(_parse_any, parts))
    return saved


def _dump_real(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(float(value))


def _parse_real(saved: Any, _: Any = None) -> float:
    return float(_expect(type(saved) in (int, float) or saved in ("nan", "inf", "-inf"), saved, "a number"))


def _parse_count(saved: Any) -> int:
    return _expect(type(saved) is int and 0 <= saved < LARGEST_COUNT, saved, "a count")


def _expect(holds: bool, saved: Any, what: str) -> Any:
    if not holds:
        raise ValueError(f"{reprlib.repr(saved)} is not {what}")
    return saved


@cache
def _converter(rows: bool) -> cattrs.Converter:
    converter = cattrs.Converter(forbid_extra_keys=True)
    # Left to itself, cattrs would read the text "7" as a number and anything as text.
    leaves: dict[Any, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
        str: (str, lambda saved, _: _expect(type(saved) is str, saved, "text")),
        bool: (bool, lambda saved, _: _expect(type(saved) is bool, saved, "true or false")),
        int: (int, lambda saved, _: _expect(type(saved) is int, saved, "a whole number")),
        float: (_dump_real, _parse_real),
        np.ndarray: (dump_array, _parse_array),
        pd.Index: (_dump_index, _parse_index),
    }
    for kind, (write, read) in leaves.items():
        converter.register_unstructure_hook(kind, write)
        converter.register_structure_hook(kind, read)
    converter.register_unstructure_hook_func(lambda kind: kind == tuple[Any, ...], _dump_any)
    converter.register_structure_hook_func(
        lambda kind: kind == tuple[Any, ...], lambda saved, _: _parse_any(_expect(type(saved) is list, saved, "a list"))
    )
    if not rows:
        without_dropped = make_dict_unstructure_fn(Labels, converter, dropped=override(omit=True))
        converter.register_unstructure_hook(Labels, without_dropped)
    return converter
