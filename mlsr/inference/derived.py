"""Functions of the parameters that the user writes, such as a half-life."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import check_names, suggest
from mlsr.errors import FormulaError, MlsrError, MlsrWarning
from mlsr.fitting.equation import summands
from mlsr.fitting.estimate import Uncertainty
from mlsr.formula import ModelSpec
from mlsr.formula.learner import Learner
from mlsr.formula.syntax import COMPARISONS, parse
from mlsr.formula.table import n_rows
from mlsr.formula.transforms import FUNCTIONS, Recipe, compute, constant, derivative, leaves
from mlsr.inference import variance
from mlsr.inference.cases import Cases, Read, categories, encode, names_in
from mlsr.inference.model import Model
from mlsr.inference.quantity import Quantity, measure, p_values, tabulate
from mlsr.structures.tree import nodes

# The steps in which the way from an estimate to a limit is checked for a pole or a turn, and how often those are
# divided again about one.
_STEPS, _ZOOMS = 16, 8


def derive(
    model: Model, uncertainty: Uncertainty, spec: ModelSpec | None, expressions: Any, cases: Cases, alpha: float
) -> pd.DataFrame:
    """Tabulate one expression, a list of them, or a dict of them by name, in each case."""
    texts = check_names("The expression", list(expressions.values()) if isinstance(expressions, dict) else expressions)
    if not texts:
        raise MlsrError("derive() needs an expression in the parameters, such as 'log(2)/k'.")
    parts, rows = [], np.arange(cases.codes.shape[1])
    for label, text in expressions.items() if isinstance(expressions, dict) else zip(texts, texts, strict=True):
        quantity = _Function(model, uncertainty, spec, text, cases).quantity()
        if not (defined := np.isfinite(quantity.value)).any():
            raise MlsrError(f"{text} is undefined at the estimates. Check the parameters' signs in fixef().")
        if not defined.all():
            warnings.warn(f"{text} is undefined in {n_rows((~defined).sum())}; the result is NaN.", MlsrWarning, 3)
        # Beside the groups' labels, a lone expression needs none.
        named = {} if cases.labels and isinstance(expressions, str) else {"quantity": [label] * len(rows)}
        quantity = quantity.blanked(~defined)
        parts.append(tabulate(quantity, cases.index(rows, **named), alpha).assign(p_value=_tests(quantity)))
    table = pd.concat(parts).iloc[np.argsort(np.tile(rows, len(parts)), kind="stable")]
    return table if table["p_value"].notna().any() else table.drop(columns="p_value")


def _tests(quantity: Quantity) -> np.ndarray:
    """Return p-values against zero that agree with the limits; NaN for a quantity that cannot be zero."""
    side = -np.sign(quantity.value)
    low, high = (
        np.zeros(len(side)),
        4 * np.abs(quantity.value) / np.where(quantity.error.value > 0, quantity.error.se, 1),
    )
    crosses = side * quantity.at((side * high)[None])[0] > 0
    for _ in range(30 * crosses.any()):
        middle = (low + high) / 2
        past = side * quantity.at((side * middle)[None])[0] > 0
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return p_values(Quantity(np.where(crosses, high * quantity.error.se, np.nan), quantity.error))


def _read(model: Model, text: str) -> Recipe:
    """Read an expression as a recipe whose columns are parameters and numeric predictors."""
    node, encoder, nothing = parse(text), model.encoder, pd.DataFrame()
    for piece in node.walk():
        if piece.kind == "call" and piece.value not in FUNCTIONS:
            raise FormulaError(f"An expression cannot call {piece.value}(). It can call {', '.join(FUNCTIONS)}.")
        if piece.kind in (*COMPARISONS, "string"):
            raise FormulaError(f"{piece.text} is not arithmetic. Use parameters, numbers, + - * / ** and functions.")
    numbers = [name for name in names_in(encoder, encoder.recipes) if not categories(encoder, name)]
    known = [*model.parameters, *numbers]
    for name in node.names():
        if name not in known and constant(name, nothing, {}) is None:
            raise MlsrError(f"The fit has no parameter {name!r}. {suggest(name, model.parameters)}")
    if not set(node.names()) & set(model.parameters):
        raise MlsrError(f"{text!r} holds no parameter. Write it in terms of {', '.join(model.parameters)}.")
    return Learner(pd.DataFrame(columns=known), {}).recipe(node)


def _effects(model: Model) -> dict[int, dict[int, int]]:
    """Map each parameter in ``effects=`` to its coefficients, each with its column."""
    found: dict[int, dict[int, int]] = {}
    for node in nodes(model.estimate.tree):
        match node:
            case ("mul", ("p", host), ("exp", terms)) | ("add", ("p", host), terms):
                products = [term for term in summands(terms) if term[0] == "mul" and term[2][0] == "x"]
                own = {term[1][1]: term[2][1] for term in products if model.roles[term[2][1]] == "effect"}
                if len(own) == len(summands(terms)) and (node[0] == "mul") == (host in model.estimate.lognormal):
                    found[host] = own
    return found


class _Function:
    """An expression in some cases. Each parameter in it is a linear form in the working ones."""

    def __init__(self, model: Model, uncertainty: Uncertainty, spec: ModelSpec | None, text: str, cases: Cases) -> None:
        self.model, self.uncertainty, self.cases, self.recipe = model, uncertainty, cases, _read(model, text)
        names, encoder, n = [leaf[1] for leaf in leaves(self.recipe)], model.encoder, cases.codes.shape[1]
        named = {model.parameters.index(name) for name in names if name in model.parameters}
        cases.complete([name for name in dict.fromkeys(names) if name not in model.parameters], spec)
        self.forms = {k: np.repeat(np.eye(len(model.parameters))[:, [k]], n, axis=1) for k in named}
        for host, own in _effects(model).items():
            needed = names_in(encoder, [encoder.recipes[column] for column in own.values()])
            if host in named and not named & set(own) and (cases.by_group or set(needed) & set(cases.values)):
                cases.complete(needed, spec)
                self.forms[host][list(own)] = encode(model, cases.values, own.values(), (n,))[[*own.values()]]
        theta = model.working(model.departures(cases.codes)).T
        self.working = {k: (form * theta).sum(axis=0) for k, form in self.forms.items()}

    def _reader(self, working: dict[int, np.ndarray]) -> Read:
        model, values = self.model, dict(self.cases.values)
        values |= {
            model.parameters[k]: np.exp(own) if k in model.estimate.lognormal else own for k, own in working.items()
        }
        return lambda leaf: values[leaf[1]].astype(float)

    @np.errstate(all="ignore")
    def quantity(self) -> Quantity:
        """Estimate it. Its limits are its own values where the parameters would put the delta method's limits.

        So a half-life has those that follow from its rate's, and a product of log-normal parameters a log-normal's.
        """
        model, read = self.model, self._reader(self.working)
        gradient = np.zeros((len(model.parameters), self.cases.codes.shape[1]))
        for k, form in self.forms.items():
            leaf = ("column", model.parameters[k])
            gradient += (
                form * derivative(self.recipe, read, leaf) * (read(leaf) if k in model.estimate.lognormal else 1)
            )
        value = compute(self.recipe, read)
        gradient[:, gradient[list(model.unidentified)].any(axis=0)] = np.nan
        error = measure(model, self.uncertainty, value, gradient, self.cases.codes).error
        pull = variance.covariance_with(model, self.uncertainty, gradient, self.cases.codes) / error.se
        steps = {k: (form * pull).sum(axis=0) for k, form in self.forms.items()}

        def reach(multiples: np.ndarray) -> np.ndarray:
            def along(shares: np.ndarray) -> np.ndarray:
                moved = {k: own + shares * multiples * steps[k] for k, own in self.working.items()}
                return np.sign(multiples) * compute(self.recipe, self._reader(moved))

            return np.sign(multiples) * _farthest(along, multiples.shape)

        return Quantity(value, error, reach)


def _farthest(along: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Follow functions from 0 towards 1 while they rise, and return the value there; infinity at a pole."""
    low, high, found = np.zeros(shape), np.ones(shape), []
    for _ in range(_ZOOMS):
        shares = np.linspace(low, high, _STEPS + 1)
        values = along(shares)
        last = np.logical_and.accumulate(np.diff(values, axis=0) >= 0).sum(axis=0)[None]
        found.append(np.take_along_axis(values, last, 0)[0])
        if (last == _STEPS).all():
            return found[-1]
        low, high = (np.take_along_axis(shares, np.clip(last + step, 0, _STEPS), 0)[0] for step in (-1, 1))
    return np.where(
        found[-1] - found[-3] > 0.05 * (found[-3] - along(np.zeros(shape))) + 1e-9 * abs(found[0]), np.inf, found[-1]
    )
