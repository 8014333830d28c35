"""One complete model that the search weighs: a curve, its covariates, what varies, and the noise."""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

from mlsr.fitting.border import ADDITIVE
from mlsr.structures.curves import Curve
from mlsr.structures.folding import ZERO, fold
from mlsr.structures.operators import KINKS
from mlsr.structures.program import linear_parameters
from mlsr.structures.tree import Tree, columns, map_leaves, nodes, parameters, total

# A parameter keeps its key while the model round it changes: a number for the curve's own, or a host and a term.
Key = Any
CONSTANT: Tree = ("p", 0)


class Effect(NamedTuple):
    """Terms that enter together, each with a coefficient: one covariate, or a factor's indicators.

    They add to the curve's parameter ``host``, on the log scale if that is log-normal; or to the whole equation.
    """

    host: int
    terms: tuple[Tree, ...]

    @property
    def keys(self) -> list[Key]:
        """The coefficients' keys."""
        return [(self.host, term) for term in self.terms]

    @property
    def columns(self) -> frozenset[int]:
        """The columns that it reads."""
        return frozenset().union(*map(columns, self.terms))


def _order(effect: Effect) -> tuple[int, int, list[int]]:
    """Put main effects before products, and both in the formula's order."""
    return effect.host, sum(node[0] in ("mul", "pow") for node in nodes(effect.terms[0])), sorted(effect.columns)


class Scatter(NamedTuple):
    """A variance model, and whether the search has added heavy tails or serial correlation to the user's noise."""

    variance: str = "common"
    heavy: bool = False
    serial: bool = False


PLAIN = Scatter()


@dataclass(frozen=True)
class Hypothesis:
    """A model, less what the formula adds to all.

    Attributes
    ----------
    curve, name
        The curve, whose parameters' numbers may have gaps; and the named curve that it is, or the user's own.
    effects
        Its covariates. The linear model is the constant curve with covariates.
    lognormal
        The curve's parameters that are estimated as logarithms.
    varying, correlated
        For each open level, the keys of the parameters that vary there; and whether they are correlated.
    parent
        A hypothesis of which this is a special case, with some parameters fixed or tied.
    """

    curve: Tree
    name: Curve | None = None
    effects: tuple[Effect, ...] = ()
    lognormal: frozenset[int] = frozenset()
    varying: tuple[frozenset[Key], ...] = ()
    correlated: bool = True
    scatter: Scatter = PLAIN
    parent: "Hypothesis | None" = field(default=None, compare=False)

    @cached_property
    def own(self) -> list[int]:
        """The keys of the curve's own parameters."""
        return sorted(parameters(self.curve))

    @cached_property
    def keys(self) -> list[Key]:
        """All keys, in the order of the parameters of ``tree``."""
        return [*self.own, *(key for effect in self.effects for key in effect.keys)]

    @cached_property
    def columns(self) -> frozenset[int]:
        """The columns that the curve or a covariate reads."""
        return frozenset(columns(self.curve)).union(*(effect.columns for effect in self.effects))

    @cached_property
    def nonlinear(self) -> list[int]:
        """The curve's parameters that cannot be solved for."""
        return sorted(set(self.own) - linear_parameters(self.curve))

    @cached_property
    def corners(self) -> frozenset[int]:
        """The curve's parameters that place a corner."""
        return frozenset(k for node in nodes(self.curve) if node[0] in KINKS for k in parameters(node))

    @cached_property
    def is_line(self) -> bool:
        """Whether the curve is a sum of parameters, numbers and plain columns."""
        return all(node[0] in ("add", "sub", "neg", "x", "p", "c") for node in nodes(self.curve))

    @cached_property
    def tree(self) -> Tree:
        """The equation as the engine takes it, in the logarithms of the log-normal parameters."""
        return self._spell(working=True)

    @cached_property
    def printed(self) -> Tree:
        """The equation with all parameters in their own units."""
        return self._spell(working=False)

    def _spell(self, working: bool) -> Tree:
        def multiples(host: int) -> list[Tree]:
            return [("mul", ("p", self.keys.index(key)), key[1]) for key in self.hosted_by(host)]

        def parameter(leaf: Tree) -> Tree:
            if leaf[0] != "p":
                return leaf
            own, added = ("p", self.keys.index(leaf[1])), multiples(leaf[1])
            if leaf[1] not in self.lognormal:
                return total([own, *added])
            if working:
                return ("exp", total([own, *added]))
            factors = [("pow", term[1], slope) for _, slope, term in added if term[0] == "log"]
            rest = [multiple for multiple in added if multiple[2][0] != "log"]
            return reduce(lambda u, v: ("mul", u, v), [own, *factors, *([("exp", total(rest))] if rest else [])])

        curve, added = map_leaves(self.curve, parameter), multiples(ADDITIVE)
        return total(added if curve == ZERO and added else [curve, *added])

    def hosted_by(self, key: Key) -> list[Key]:
        """List the keys of the coefficients that act on a parameter."""
        return [own for effect in self.effects if effect.host == key for own in effect.keys]

    def having(self, **changes: Any) -> "Hypothesis":
        """Change some fields, and forget what was said of parameters that are gone."""
        changed = replace(self, **changes)
        effects = tuple(sorted((each for each in changed.effects if each.host in (ADDITIVE, *changed.own)), key=_order))
        keys = {*changed.own, *(key for effect in effects for key in effect.keys)}
        varying = tuple(own & keys for own in changed.varying)
        correlated = changed.correlated or all(len(own) < 2 for own in varying)
        return replace(
            changed, effects=effects, lognormal=changed.lognormal & keys, varying=varying, correlated=correlated
        )

    def with_normal_scales(self) -> "Hypothesis":
        """Take the linear parameters off the log scale, unless they are positive by nature or have covariates."""
        kept = {*self.nonlinear, *(self.name.positive if self.name else ()), *filter(self.hosted_by, self.own)}
        return self.having(lognormal=self.lognormal & kept)

    def respelt(self, replacements: dict[int, Tree]) -> "Hypothesis":
        """Put trees in the place of some of the curve's parameters."""
        curve = map_leaves(self.curve, lambda leaf: replacements.get(leaf[1], leaf) if leaf[0] == "p" else leaf)
        return self.having(curve=fold(curve), name=None, parent=self if self.name else self.parent)
