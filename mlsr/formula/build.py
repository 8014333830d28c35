"""A formula and a table to a ``ModelSpec``. This is the only place where rows are dropped."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_choice, suggest
from mlsr.errors import DataError, FormulaError, MlsrError, MlsrWarning
from mlsr.formula.algebra import Expansion, Terms, expand
from mlsr.formula.design import Design, check_identified
from mlsr.formula.encoder import Encoder
from mlsr.formula.equation import equation_of, offered_equations, own_equation, read_effects
from mlsr.formula.labels import Labels
from mlsr.formula.learner import check_magnitude
from mlsr.formula.levels import learn_levels
from mlsr.formula.parts import Parts, centring_columns, split
from mlsr.formula.response import Response, check_varies, learn_response, read_weights
from mlsr.formula.spec import ModelSpec
from mlsr.formula.syntax import Node
from mlsr.formula.table import as_frame, column, is_missing, listing, n_rows
from mlsr.formula.terms import DOT, Coder, predictors, resolve
from mlsr.formula.transforms import check_calls, constant


def build_spec(
    formula: str,
    data: Any,
    *,
    kind: str = "msr",
    weights: Any = None,
    missing: str = "drop",
    family: str = "gaussian",
    discrete: bool = False,
    structures: Iterable[str] = (),
    context: Mapping[str, Any] | None = None,
    serial: str | None = None,
    censored: str | None = None,
    effects: Mapping[str, str] | None = None,
) -> ModelSpec:
    """Read a formula, and encode the complete rows of a table.

    Parameters
    ----------
    formula
        Such as ``"y ~ sex + sr(x1 + x2) | school"``.
    data
        A pandas or polars DataFrame, or a dict of columns.
    kind
        ``"msr"`` needs ``sr()``. ``"nlme"`` reads an equation with parameters. ``"linear"`` reads ordinary terms;
        unless random terms are its only levels, the role ``search`` goes to numeric main effects, and to factors that
        change within groups. ``"predictors"`` is for measures of the data: it gives that role to all numeric main
        effects, aliased or not, and to nothing else. With ``sr()``, both read as ``"msr"`` does.
    weights
        A column's name, or one number for each row: precisions, or a binomial's trials.
    missing
        ``"drop"`` or ``"raise"``.
    family
        Its name, which the model checks. ``"binomial"`` also reads two labels, shares and ``cbind()``.
    discrete
        Whether the family lacks a residual variance, which a random effect for each row would duplicate.
    structures
        Equations over the predictors in ``sr()``, to be offered as candidates.
    context
        Functions and numbers that the formula may use, by name, beside the listed transforms.
    serial, censored
        The columns that give ``times`` and ``censoring``.
    effects
        Linear terms for parameters of the equation, such as ``{"A": "Diet + weight"}``.
    """
    check_choice("kind", kind, ("msr", "nlme", "linear", "predictors"))
    check_choice("missing", missing, ("drop", "raise"))
    if not isinstance(context := {} if context is None else context, Mapping):
        raise MlsrError("context= takes a dict of functions and numbers by name.")
    if effects is not None and kind != "nlme":
        raise MlsrError("effects= is for the parameters of nlme(). Elsewhere, write the terms in the formula.")
    frame = as_frame(data)
    parts = split(formula, frame.columns)
    if parts.auto is not None:
        raise FormulaError("Only msr() and select_level() can choose the level with auto(). Name a column after |.")
    check_calls(parts.response, context, also=("cbind",))
    check_calls(parts.right, context, also=("sr", "offset"))
    extras = _extra_columns(parts, serial=serial, censored=censored)

    equation = equation_of(parts) if kind == "nlme" else None
    searched, terms = ([], []) if equation else _terms(parts, frame, kind, reserved_columns(parts, weights, censored))
    fixed = _fixed(parts, terms)
    acting = read_effects({} if effects is None else effects, frame.columns, context)
    pieces = [*searched, *(term for _, term in terms), *(term.children[0] for term in parts.random)]
    pieces += [node for model in acting.values() for term in model.terms for node in term]
    read = [name for node in pieces for name in node.names()]
    read += [name for name in equation.names() if name in frame.columns] if equation else []
    _check_response_apart(parts, read, frame)
    read = [*parts.response.names(), *read, *(name for node in parts.offsets for name in node.names())]
    used = [name for name in read if constant(name, frame, context) is None]
    used = list(dict.fromkeys([*used, *parts.level_columns(), *extras]))

    all_weights = read_weights(weights, frame)
    keep = _complete_rows(frame, used, all_weights, missing)
    kept, left_out = (frame, frame.iloc[:0]) if keep.all() else (frame[used].iloc[keep], frame[used].iloc[~keep])
    coder = Coder(kept, left_out, context)
    response = learn_response(parts.response, family, coder, left_out, weights)
    response = replace(response, serial=serial, censored=censored)
    y, kept_weights = response.encode(kept, None if all_weights is None else all_weights[keep])
    times, censoring = response.encode_extras(kept)
    if censoring is not None and censoring.all():
        raise DataError(f"{censored!r} marks every row as censored. It must be 0 where the response was observed.")
    named_times = None if times is None else pd.Series(times, name=serial)
    labels, levels = learn_levels(parts.levels, kept, left_out, not discrete, named_times)
    check_varies(response, y)
    check_magnitude(response.name, y)

    design = Design(coder)
    columns = design.columns
    columns += [found for node in searched for found in coder.searched(node, levels)]
    _add_fixed(design, fixed, parts, kind)
    if kind == "linear" and parts.searched is None:
        design.let_factors_vary(levels, fixed.intercept)
    places = {frozenset(each.columns): place for place, each in enumerate(labels)}
    random = tuple(dict.fromkeys(block for term in parts.random for block in design.add_random(term, places)))
    for block in () if discrete else random:
        check_identified(block, levels[block.level])
    if equation:
        equations = [own_equation(equation, coder, frame, columns)]
    else:
        equations = offered_equations(structures, coder, frame, columns)
    effect_rows = _add_effects(design, acting, equations[0][1]) if acting else ()
    columns += coder.offset(parts.offsets)

    encoder = _encoder(design, labels, response)
    return ModelSpec(
        formula=formula,
        response=response.name,
        family=family,
        y=y,
        weights=kept_weights,
        x=np.array([found.values for found in columns], dtype=float).reshape(len(columns), len(y)),
        names=encoder.names,
        roles=tuple(found.role for found in columns),
        levels=levels,
        positions=np.flatnonzero(keep),
        index=kept.index,
        n_dropped=len(frame) - len(y),
        encoder=encoder,
        structures=tuple(equations),
        sources=tuple(values.copy() for values in encoder.read_leaves(kept, encoder.sources()).values()),
        intercept=fixed.intercept,
        random=random,
        effects=effect_rows,
        times=None if times is None else times.copy(),
        censoring=None if censoring is None else censoring.copy(),
    )


def reserved_columns(parts: Parts, weights: Any, censored: str | None = None) -> set[str]:
    """Name the columns of the response, the offsets, the levels, the weights and the censoring."""
    found = {name for node in (parts.response, *parts.offsets) for name in node.names()}
    return found.union(parts.level_columns(), [name for name in (weights, censored) if isinstance(name, str)])


def _extra_columns(parts: Parts, **options: Any) -> list[str]:
    given = {option: name for option, name in options.items() if name is not None}
    for option, name in given.items():
        if not isinstance(name, str):
            raise MlsrError(f"{option}= takes the name of a column, not a {type(name).__name__}.")
        if parts.response.names() == [name]:
            raise MlsrError(f"{option}= names the response, {name!r}. It takes another column.")
    return list(given.values())


def _terms(parts: Parts, frame: pd.DataFrame, kind: str, taken: set[str]) -> tuple[list[Node], Terms]:
    """Return the predictors inside ``sr()`` and the terms outside it, with the dot expanded to what is not taken."""
    taken = taken.union(centring_columns(parts.right))
    if parts.searched is None:
        if kind != "msr":
            return [], resolve(parts.terms, frame, taken)
        inside = " + ".join(term.text for added, term in parts.terms if added and term.kind != "number") or "x"
        right = " + ".join([f"sr({inside})", *(term.spelt for term in parts.random)])
        level = f" | {parts.grouping.text}" if parts.grouping else ""
        raise FormulaError(
            f"Put the predictors to search in sr(): '{parts.response.text} ~ {right}{level}'. "
            "For a linear model use rism(), and for an equation of your own nlme()."
        )
    if any(DOT in term.walk() for _, term in parts.terms):
        raise FormulaError("The dot belongs inside sr(), as in 'y ~ sr(.) | g'. Name the linear terms one by one.")
    taken.update(name for _, term in parts.terms for name in term.names())
    searched = predictors(resolve(parts.searched, frame, taken))
    if not searched and kind == "msr":
        raise FormulaError("sr() holds no predictor. Name one; the dot stands for the unused numeric columns only.")
    return searched, parts.terms


def _fixed(parts: Parts, terms: Terms) -> Expansion:
    fixed = expand(terms)
    if not fixed.intercept and parts.searched is not None:
        raise FormulaError(
            "The intercept cannot be removed beside sr(): the search decides whether the equation has one, and can "
            "build it in many ways, such as a*(x + b). Leave out 0 or - 1, or write the equation for nlme()."
        )
    if not (fixed.intercept or fixed.terms or parts.random):
        raise FormulaError("Without its intercept the formula has nothing to fit. Add a term, or write 'y ~ 1'.")
    return fixed


def _add_fixed(design: Design, fixed: Expansion, parts: Parts, kind: str) -> None:
    spelt_out = kind == "linear" and parts.random and parts.grouping is None
    block = design.coder.linear(fixed, "linear", "search" if parts.searched is None and not spelt_out else None)
    if kind == "predictors":
        design.columns += [found for found in block if found.role == "search"]
        block = [found for found in block if found.role != "search"]
    design.add(block, fixed.intercept)


def _add_effects(
    design: Design, acting: dict[str, Expansion], parameters: tuple[str, ...]
) -> tuple[tuple[int, tuple[int, ...]], ...]:
    for name in acting:
        if name not in parameters:
            raise MlsrError(
                f"effects= names {name!r}, which is not a parameter of the equation. {suggest(name, parameters)}"
            )
    found = [
        (place, tuple(design.add(design.coder.linear(acting[name], "effect"), True, ("effect",))))
        for place, name in enumerate(parameters)
        if name in acting
    ]
    return tuple((place, rows) for place, rows in found if rows)


def _encoder(design: Design, levels: tuple[Labels, ...], response: Response) -> Encoder:
    if design.aliased:
        message = f"Left out {listing(design.aliased)}: constant, or a combination of other terms."
        warnings.warn(message, MlsrWarning, stacklevel=4)
    return Encoder(
        names=tuple(found.name for found in design.columns),
        recipes=tuple(found.recipe for found in design.columns),
        factors=tuple(design.coder.factors),
        levels=levels,
        response=response,
        centres=tuple(design.coder.centres),
        aliased=tuple(design.aliased),
        dependences=tuple(design.dependences),
    )


def _check_response_apart(parts: Parts, read: list[str], frame: pd.DataFrame) -> None:
    response = parts.response.names()
    if not response:
        raise FormulaError(f"The response {parts.response.text!r} names no column.")
    # A response of several columns, such as I(after - before), can share one with the predictors.
    on_right = {*read, *parts.level_columns()}
    if len(response) == 1 and response[0] in on_right and response[0] in frame.columns:
        raise FormulaError(f"The response {response[0]!r} is also on the right of ~. Remove or rename it there.")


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
