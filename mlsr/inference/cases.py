"""The predictors that an equation reads, and the values that ``at=`` gives them."""

from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import suggest
from mlsr.errors import MlsrError
from mlsr.formula import Encoder, ModelSpec
from mlsr.formula.table import listing
from mlsr.formula.transforms import Recipe, compute, leaves
from mlsr.inference import groups
from mlsr.inference.model import Model
from mlsr.structures.tree import columns

Read = Callable[[Recipe], np.ndarray]
# For each predictor, an array of numbers, or of a factor's labels as objects. The arrays broadcast together.
Values = dict[str, np.ndarray]

MAX_SETTINGS = 1_000_000


def name_of(encoder: Encoder, leaf: Recipe) -> str:
    """Name the predictor behind a leaf: a column, a factor, or a part such as ``within(x, g)``."""
    return encoder.factors[leaf[1]].name if leaf[0] == "is" else encoder.name_of(leaf)


def names_in(encoder: Encoder, recipes: Iterable[Recipe]) -> list[str]:
    """List the predictors that some recipes read."""
    return list(dict.fromkeys(name_of(encoder, leaf) for recipe in recipes for leaf in leaves(recipe)))


def predictors(model: Model, by_group: bool = False) -> list[str]:
    """List the predictors of the population's curve, or of the groups', which may have random slopes in others."""
    used = [column for column in sorted(columns(model.estimate.tree)) if by_group or model.roles[column] != "random"]
    return names_in(model.encoder, [model.encoder.recipes[column] for column in used])


def categories(encoder: Encoder, name: str) -> tuple[Any, ...]:
    """Return a factor's labels, and none for a number."""
    return next((factor.values for factor in encoder.factors if factor.name == name), ())


def check_predictor(encoder: Encoder, name: Any) -> None:
    """Refuse a name that is not among the formula's predictors."""
    known = names_in(encoder, [*encoder.recipes, *(each.recipe for each in encoder.dependences)])
    if not isinstance(name, str) or name not in known:
        if any(name in level.columns for level in encoder.levels):
            raise MlsrError(f"{name!r} gives the groups, and is no predictor. For each group, pass by_group=True.")
        raise MlsrError(f"The fit has no predictor {name!r}. {suggest(name, known) if known else 'It has none.'}")


def read_at(encoder: Encoder, at: Any) -> Values:
    """Check ``at=``, and return each predictor's one or more values."""
    if at is not None and not isinstance(at, Mapping):
        raise MlsrError(f"at= takes a dict of values by predictor, such as {{'Time': 64}}; got {at!r}.")
    found = {}
    for name, given in (at or {}).items():
        check_predictor(encoder, name)
        values = list(given) if pd.api.types.is_list_like(given) else [given]
        if not values:
            raise MlsrError(f"at= gives {name!r} no value. Give it one, or a list of several.")
        if labels := categories(encoder, name):
            found[name] = as_labels([_label(name, value, labels) for value in values])
        elif all(isinstance(value, Real | np.bool_) and np.isfinite(float(value)) for value in values):
            found[name] = np.array(values, float)
        else:
            raise MlsrError(f"{name!r} is a number, so at= must give it finite numbers; got {given!r}.")
    return found


def _label(name: str, value: Any, labels: tuple[Any, ...]) -> Any:
    for label in labels:
        if str(label) == str(value) or (pd.notna(value) is True and label == value):
            return label
    raise MlsrError(f"{name!r} has no category {value!r}. Choose from {listing(labels)}.")


def as_labels(labels: Collection[Any]) -> np.ndarray:
    """Put labels in an array as they are."""
    return np.fromiter(labels, object, len(labels))


def crossed(values: Values) -> Values:
    """List every combination of some predictors' values; the last changes fastest."""
    sizes = [len(own) for own in values.values()]
    if np.prod(sizes, dtype=float) > MAX_SETTINGS:
        raise MlsrError(f"{listing(values)} make over {MAX_SETTINGS:,} combinations. Fix some of them with at=.")
    places = np.indices(sizes).reshape(len(sizes), -1) if sizes else ()
    return {name: own[place] for (name, own), place in zip(values.items(), places, strict=True)}


def reader(encoder: Encoder, values: Values) -> Read:
    """Make the function from a leaf to its values. A predictor without any is NaN."""

    def read(leaf: Recipe) -> np.ndarray:
        own = values.get(name_of(encoder, leaf))
        if own is None:
            return np.array(np.nan)
        return (own == encoder.factors[leaf[1]].values[leaf[2]] if leaf[0] == "is" else own).astype(float)

    return read


def encode(model: Model, values: Values, wanted: Iterable[int], shape: tuple[int, ...]) -> np.ndarray:
    """Return ``(d, *shape)`` columns. Those that are not wanted are 0, as is a random slope's without a value."""
    x, read = np.zeros((len(model.roles), *shape)), reader(model.encoder, values)
    for column in wanted:
        own = compute(model.encoder.recipes[column], read)
        x[column] = np.nan_to_num(own) if model.roles[column] == "random" else own
    return x


def index_of(labels: Mapping[Any, Any]) -> pd.Index:
    """Make an index with a level for each name."""
    index = pd.MultiIndex.from_arrays([list(own) for own in labels.values()], names=list(labels))
    return index if index.nlevels > 1 else index.get_level_values(0)


class Cases:
    """The population or each group, at each combination of the values in ``at=``.

    Attributes
    ----------
    codes
        ``(n_levels, n)``.
    values, labels
        ``(n,)`` for each predictor; and for each name that tells the cases apart.
    """

    def __init__(self, model: Model, at: Any, by_group: bool) -> None:
        if by_group and not model.n_levels:
            raise MlsrError("This fit has a single level, so it has no groups. Leave out by_group=.")
        given = read_at(model.encoder, at)
        own = groups.of_level(model, model.n_levels - 1) if by_group else None
        codes, n_settings = model.population(1) if own is None else own.codes, np.prod([1, *map(len, given.values())])
        owners = np.arange(codes.shape[1]).repeat(n_settings)
        self.model, self.by_group, self.codes = model, by_group, codes[:, owners]
        self.values = {name: np.tile(values, codes.shape[1]) for name, values in crossed(given).items()}
        self.labels = (
            {} if own is None else {name: own.labels.get_level_values(name)[owners] for name in own.labels.names}
        )
        self.labels |= {name: values for name, values in self.values.items() if len(given[name]) > 1}

    def complete(self, needed: Iterable[str], spec: ModelSpec | None) -> None:
        """Give each group its own value of a predictor that is constant within groups; refuse any other without one."""
        if missing := [name for name in needed if not self._find(name, spec)]:
            example = {name: (categories(self.model.encoder, name) or [1])[0] for name in missing}
            raise MlsrError(f"The answer depends on {listing(missing)}. Give a value for each, as in at={example!r}.")

    def fill(self, name: str, value: Any, spec: ModelSpec | None) -> None:
        """Do as ``complete`` for one predictor, with a value to use where that would refuse."""
        if not self._find(name, spec):
            self.values[name] = as_labels([value] * self.codes.shape[1])

    def _find(self, name: str, spec: ModelSpec | None) -> bool:
        if name not in self.values and self.by_group and spec is not None:
            own = _own_values(self.model.encoder, spec, name)
            if own is not None and self.codes[-1].max() < len(own):
                self.values[name] = own[self.codes[-1]]
        return name in self.values

    def index(self, rows: np.ndarray, **more: Any) -> pd.Index:
        """Label some of the cases, with further levels."""
        return index_of({name: np.asarray(own, object)[rows] for name, own in self.labels.items()} | more)


def _own_values(encoder: Encoder, spec: ModelSpec, name: str) -> np.ndarray | None:
    """Return each innermost group's value of a predictor, if it has just one."""
    inputs = {leaf: own for leaf, own in spec.inputs().items() if set(leaves(leaf)) == {leaf}}
    inputs = {leaf: own for leaf, own in inputs.items() if name_of(encoder, leaf) == name}
    first, level = next(iter(inputs)), spec.levels[-1]
    values = inputs[first]
    if first[0] == "is":
        places = sum(leaf[2] * own for leaf, own in inputs.items() if leaf[:2] == first[:2])
        values = as_labels(encoder.factors[first[1]].values)[np.asarray(places, int)]
    found = np.empty(len(level.labels), values.dtype)
    found[level.codes] = values
    return found if np.array_equal(found[level.codes], values) else None
