"""A formula and a table to a ``ModelSpec``. This is the only place where rows are dropped."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_choice
from mlsr.errors import DataError, FormulaError, MlsrError
from mlsr.formula.encoder import Encoder
from mlsr.formula.equation import equation_of, read_equation
from mlsr.formula.labels import Labels, learn_labels
from mlsr.formula.parts import Parts, Terms, split
from mlsr.formula.response import FAMILIES, check_varies, learn_response, read_weights
from mlsr.formula.spec import Level, ModelSpec
from mlsr.formula.syntax import Node, parse
from mlsr.formula.table import as_frame, column, is_missing, listing, n_rows
from mlsr.formula.terms import Coder, Column, predictors, resolve
from mlsr.formula.transforms import LEAVES, check_calls, constant
from mlsr.structures.tree import Tree

# Variances of slopes hold the fourth power of this, and must stay within a float's range.
MAX_MAGNITUDE = 1e60


def build_spec(
    formula: str,
    data: Any,
    *,
    kind: str = "msr",
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    structures: Iterable[str] = (),
    context: Mapping[str, Any] | None = None,
) -> ModelSpec:
    """Read a formula, and encode the complete rows of a table.

    Parameters
    ----------
    formula
        Such as ``"y ~ sex + sr(x1 + x2) | school"``.
    data
        A pandas or polars DataFrame, or a dict of columns.
    kind
        ``"msr"`` needs ``sr()``. ``"nlme"`` reads an equation with parameters. ``"linear"`` reads ordinary terms,
        of which the numeric ones get the role ``search``; with ``sr()`` it reads as ``"msr"`` does.
    weights
        A column's name, or one number for each row: precisions, or a binomial's trials.
    missing
        ``"drop"`` or ``"raise"``.
    family
        ``"gaussian"``, ``"poisson"``, ``"negative_binomial"`` or ``"binomial"``.
    structures
        Equations over the predictors in ``sr()``, to be offered as candidates.
    context
        Functions and numbers that the formula may use, by name, beside the listed transforms.
    """
    check_choice("kind", kind, ("msr", "nlme", "linear"))
    check_choice("missing", missing, ("drop", "raise"))
    check_choice("family", family, FAMILIES)
    if not isinstance(context := {} if context is None else context, Mapping):
        raise MlsrError("context= takes a dict of functions and numbers by name.")
    frame = as_frame(data)
    parts = split(formula, frame.columns)
    if parts.auto is not None:
        raise FormulaError("Only msr() and select_level() can choose the level with auto(). Name a column after |.")
    check_calls(parts.response, context, also=("cbind",))
    check_calls(parts.right, context, also=("sr", "offset"))

    equation = equation_of(parts) if kind == "nlme" else None
    searched, linear = ([], []) if equation else _terms(parts, frame, kind, weights)
    read = [name for node in (*searched, *(term for _, term in linear)) for name in node.names()]
    read += [name for name in equation.names() if name in frame.columns] if equation else []
    _check_response_apart(parts, read, frame)
    read = [*parts.response.names(), *read, *(name for node in parts.offsets for name in node.names())]
    used = [name for name in read if constant(name, frame, context) is None]
    used = list(dict.fromkeys([*used, *(name for level in parts.levels for name in level)]))

    all_weights = read_weights(weights, frame)
    keep = _complete_rows(frame, used, all_weights, missing)
    positions = np.flatnonzero(keep)
    kept, left_out = (frame, frame.iloc[:0]) if keep.all() else (frame[used].iloc[keep], frame[used].iloc[~keep])
    coder = Coder(kept, left_out, context)
    response = learn_response(parts.response, family, coder, left_out, weights)
    y, kept_weights = response.encode(kept, None if all_weights is None else all_weights[keep])
    labels, levels = _levels(parts, kept, left_out, family)
    check_varies(response, y)
    _check_magnitude(response.name, y)

    columns = [found for node in searched for found in coder.searched(node, levels)]
    columns += coder.linear(linear, "search" if parts.searched is None else "linear")
    if equation:
        equations = [_own_equation(equation, coder, frame, columns)]
    else:
        equations = [_offered(text, coder, frame, columns) for text in _texts(structures)]
    columns += coder.offset(parts.offsets)
    for found in columns:
        _check_magnitude(found.name, found.values)
    names = tuple(found.name for found in columns)
    encoder = Encoder(names, tuple(found.recipe for found in columns), tuple(coder.factors), labels, response)
    inputs = encoder.read(kept, [place for place, recipe in enumerate(encoder.recipes) if recipe[0] not in LEAVES])
    return ModelSpec(
        formula=formula,
        response=response.name,
        family=family,
        y=y,
        weights=kept_weights,
        x=np.array([found.values for found in columns], dtype=float).reshape(len(columns), len(y)),
        names=names,
        roles=tuple(found.role for found in columns),
        levels=levels,
        positions=positions,
        index=kept.index,
        n_dropped=len(frame) - len(y),
        encoder=encoder,
        structures=tuple(equations),
        sources=tuple(inputs[leaf].copy() for leaf in encoder.sources()),
    )


def reserved_columns(parts: Parts, weights: Any) -> set[str]:
    """Name the columns of the response, the offsets, the levels and the weights."""
    found = {name for node in (parts.response, *parts.offsets) for name in node.names()}
    return found.union(*parts.levels, [weights] if isinstance(weights, str) else [])


def _terms(parts: Parts, frame: pd.DataFrame, kind: str, weights: Any) -> tuple[list[Node], Terms]:
    """Return the predictors inside ``sr()`` and the terms outside it, with the dot expanded."""
    taken = reserved_columns(parts, weights)
    if parts.searched is None:
        if kind == "linear":
            return [], resolve(parts.terms, frame, taken)
        inside = " + ".join(term.text for added, term in parts.terms if added and term.kind != "number") or "x"
        level = "/".join(":".join(level) for level in parts.levels)
        raise FormulaError(
            f"Put the predictors to search in sr(): '{parts.response.text} ~ sr({inside}){level and ' | ' + level}'. "
            "For a linear model use rism(), and for an equation of your own nlme()."
        )
    if any(term.kind == "dot" for _, term in parts.terms):
        raise FormulaError("The dot belongs inside sr(), as in 'y ~ sr(.) | g'. Name the linear terms one by one.")
    linear = resolve(parts.terms, frame, taken)
    taken.update(name for _, term in linear for name in term.names())
    searched = predictors(resolve(parts.searched, frame, taken))
    if not searched and kind == "msr":
        raise FormulaError("sr() holds no predictor. Name one; the dot stands for the unused numeric columns only.")
    return searched, linear


def _check_response_apart(parts: Parts, read: list[str], frame: pd.DataFrame) -> None:
    response = parts.response.names()
    if not response:
        raise FormulaError(f"The response {parts.response.text!r} names no column.")
    # A response of several columns, such as I(after - before), can share one with the predictors.
    on_right = {*read, *(name for level in parts.levels for name in level)}
    if len(response) == 1 and response[0] in on_right and response[0] in frame.columns:
        raise FormulaError(f"The response {response[0]!r} is also on the right of ~. Remove or rename it there.")


def _check_magnitude(name: str, values: np.ndarray) -> None:
    largest = np.abs(values).max()
    if largest and not 1 / MAX_MAGNITUDE <= largest <= MAX_MAGNITUDE:
        raise DataError(
            f"The largest size in {name} is {largest:.3g}, and it must lie between {1 / MAX_MAGNITUDE:g} and "
            f"{MAX_MAGNITUDE:g}. Change its units or take its logarithm; mark a code for no value as missing."
        )


def _complete_rows(frame: pd.DataFrame, used: list[str], weights: np.ndarray | None, missing: str) -> np.ndarray:
    gaps = {f"the column {name!r}": is_missing(column(frame, name)) for name in used}
    if len(frame) == 0:
        raise DataError("The table has no rows.")
    if weights is not None:
        gaps["the weights"] = np.isnan(weights)
    keep = np.ones(len(frame), dtype=bool)
    for subject, gap in gaps.items():
        if gap.all():
            raise DataError(f"All values are missing in {subject}. Fill them in, or leave it out of the model.")
        keep &= ~gap
    if not keep.all() and (missing == "raise" or not keep.any()):
        counts = ", ".join(f"{gap.sum()} in {subject}" for subject, gap in gaps.items() if gap.any())
        if keep.any():
            raise DataError(
                f"Values are missing in {n_rows((~keep).sum())}: {counts}. Fill them, or use missing='drop'."
            )
        raise DataError(f"No rows are complete; values are missing: {counts}. Leave a sparse column out.")
    return keep


def _levels(
    parts: Parts, kept: pd.DataFrame, left_out: pd.DataFrame, family: str
) -> tuple[tuple[Labels, ...], tuple[Level, ...]]:
    all_labels: list[Labels] = []
    levels: list[Level] = []
    columns: tuple[str, ...] = ()
    for own in parts.levels:
        name, columns = ":".join(own), columns + own
        labels, codes = learn_labels(name, columns, kept, left_out)
        count = len(labels.values)
        if count == 1:
            raise DataError(
                f"The level {name!r} has only one group, {labels.values[0]!r}. Leave it out of the formula."
            )
        # Counts have no residual variance, so an inner level of single rows can carry their overdispersion.
        if count == len(kept) and (family == "gaussian" or not levels):
            raise DataError(
                f"The level {name!r} has as many groups as rows ({count}), so groups cannot be told from noise. "
                "Use a column whose labels repeat."
            )
        parents = np.zeros(count, dtype=np.int64)
        if levels:
            if count == len(levels[-1].labels):
                raise DataError(
                    f"Each group of {levels[-1].name!r} holds only one of {name!r}, so the two levels are the same. "
                    "Name the outer level first (outer/inner), or keep one."
                )
            parents[codes] = levels[-1].codes
        all_labels.append(labels)
        levels.append(Level(name, labels.index, codes, parents))
    return tuple(all_labels), tuple(levels)


def _position(piece: Node, columns: list[Column]) -> int | None:
    matches = (place for place, found in enumerate(columns) if found.role == "search" and found.node == piece)
    return next(matches, None)


def _own_equation(
    equation: Node, coder: Coder, frame: pd.DataFrame, columns: list[Column]
) -> tuple[Tree, tuple[str, ...]]:
    """Read the equation of ``nlme``, adding its predictors to ``columns``."""

    def position_of(piece: Node, required: bool) -> int | None:
        if required and _position(piece, columns) is None:
            columns.append(coder.numeric(piece, "search"))
        return _position(piece, columns)

    return read_equation(equation, coder, frame.columns, position_of)


def _texts(structures: Any) -> Iterable[str]:
    if structures is None:
        return ()
    if isinstance(structures, Mapping):
        raise MlsrError("structures= takes a list of equations, such as ['A*x/(K + x)'], not a dict.")
    return [structures] if isinstance(structures, str) or not isinstance(structures, Iterable) else structures


def _offered(text: str, coder: Coder, frame: pd.DataFrame, columns: list[Column]) -> tuple[Tree, tuple[str, ...]]:
    """Read one of ``structures=``, which can use only the predictors of ``sr()``."""
    node = parse(text)
    if node.kind in ("~", "|"):
        raise FormulaError(f"A structure is a right-hand side alone, such as 'a + b*x'; got {text!r}.")
    check_calls(node, coder.context)
    searched = [found for found in columns if found.role == "search"]
    allowed = {name for found in searched if found.node for name in found.node.names()}

    def refusal(name: str) -> FormulaError:
        return FormulaError(
            f"The structure {text!r} reads {name!r}, which is not among the predictors of sr(): "
            f"{listing(found.name for found in searched)}. Add it there, or give the parameter another name."
        )

    def position_of(piece: Node, required: bool) -> int | None:
        position = _position(piece, columns)
        if required and position is None:
            raise refusal(piece.label)
        return position

    for name in node.names():
        if name in frame.columns and name not in allowed:
            raise refusal(name)
    return read_equation(node, coder, frame.columns, position_of)
