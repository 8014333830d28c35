"""Named curves, in their usual spellings."""

import ast
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlsr.structures.operators import SPELLINGS
from mlsr.structures.program import evaluate, slopes
from mlsr.structures.tree import Tree, substitute

# Each curve has a name, its field, how common it is (from 4 to 1), its equation, and what its parameters mean. One that
# is marked + is positive. Where two could swap places, the one marked > is the larger.
_TABLE = """
proportional line; growth; 3; a*(1 + b*x); the value at zero, the relative slope
exponential; growth; 3; a*exp(b*x); the value at zero, the relative rate
exponential decay; kinetics; 4; a*exp(-b*x); the value at zero, +the rate
power law; allometry; 4; a*x**b; the value at one, the exponent
logarithmic; many fields; 3; a + b*log(x); the value at one, the gain for each factor e
quadratic; many fields; 4; a + b*x + c*x**2; the value at zero, the slope at zero, half the curvature
cubic; many fields; 2; a + b*x + c*x**2 + d*x**3; the value at zero, the slope at zero, a coefficient, a coefficient
logistic; growth; 4; a/(1 + exp((b - x)/c)); the asymptote, the midpoint, the scale
four-parameter logistic; growth and dose response; 3; a + (b - a)/(1 + exp((c - x)/d));
    the left asymptote, the right asymptote, the midpoint, +the scale
Gompertz; growth; 3; a*exp(-exp((b - x)/c)); the asymptote, the point of inflection, the scale
Gompertz with a baseline; microbial growth; 2; a + (b - a)*exp(-exp((c - x)/d));
    the baseline, the asymptote, the point of inflection, the scale
Richards; growth; 2; a/(1 + b*exp((c - x)/d))**(1/b); the asymptote, +the shape, the point of inflection, the scale
Richards with a baseline; microbial growth; 1; a + (b - a)/(1 + c*exp((d - x)/e))**(1/c);
    the baseline, the asymptote, +the shape, the point of inflection, +the scale
asymptotic (Brody, Mitscherlich, von Bertalanffy); growth and yield; 4; a + (b - a)*exp(-c*x);
    the asymptote, the value at zero, +the rate
asymptotic through the origin; growth and kinetics; 3; a*(1 - exp(-b*x)); the asymptote, +the rate
asymptotic with an offset; gas exchange; 2; a*(1 - exp(-b*(x - c))); the asymptote, +the rate, where it is zero
exponential with a baseline; growth; 2; a + b*exp(c*x); the baseline, the excess at zero, +the rate
Chapman-Richards; forestry; 2; a*(1 - exp(-b*x))**c; the asymptote, +the rate, +the shape
Weibull; growth and dose response; 2; a + (b - a)*exp(-(x/c)**d);
    the asymptote, the value at zero, +the scale, +the shape
Weibull decay; survival and dose response; 2; a*exp(-(x/b)**c); the value at zero, +the scale, +the shape
Weibull rise; germination and dissolution; 2; a*(1 - exp(-(x/b)**c)); the asymptote, +the scale, +the shape
Jenss-Bayley; infant growth; 1; a + b*x + c*exp(-d*x);
    the intercept of the final line, its slope, the departure from it at zero, +the rate
Preece-Baines; human growth; 2; a - 2*(a - b)/(exp(c*(x - d)) + exp(e*(x - d)));
    the adult size, the size at the spurt, +the rate before it, the time of the spurt, +>the rate during it
expolinear; crop growth; 1; a*log(1 + exp(b*(x - c)))/b; the final slope, +the early relative rate, the lost time
Michaelis-Menten; kinetics; 4; a*x/(b + x); the maximum, +where half of it is reached
Emax; pharmacodynamics; 3; a + b*x/(c + x); the baseline, the maximal effect, +where half of it is reached
hyperbolic decay; kinetics and yield; 2; a/(1 + x/b); the value at zero, +where half of it is left
Hill; dose response; 3; a*x**b/(c**b + x**b); the maximum, +the Hill coefficient, +where half of it is reached
log-logistic; dose response; 3; a/(1 + (x/b)**c); the value at zero, +the ED50, +the slope
four-parameter log-logistic (sigmoid Emax); dose response; 4; a + (b - a)/(1 + (x/c)**d);
    the limit at high doses, the value at zero, +the ED50, +the slope
Brain-Cousens; hormesis; 1; (a + b*x)/(1 + (x/c)**d); the value at zero, the stimulation, +the scale, +the slope
substrate inhibition (Haldane); kinetics; 2; a*x/(b + x + x**2/c);
    the maximum without inhibition, +the Michaelis constant, +the inhibition constant
biexponential; pharmacokinetics; 3; a*exp(-b*x) + c*exp(-d*x);
    +the fast amount, +>the fast rate, +the slow amount, +the slow rate
first-order absorption; pharmacokinetics; 4; a*b*(exp(-c*x) - exp(-b*x))/(b - c);
    the dose over the volume, +>the rate of absorption, +the rate of elimination
first-order absorption with a lag; pharmacokinetics; 3; a*b*(exp(-c*max(x - d, 0)) - exp(-b*max(x - d, 0)))/(b - c);
    the dose over the volume, +>the rate of absorption, +the rate of elimination, +the lag
asymptotic with a lag; digestion and kinetics; 1; a + b*(1 - exp(-c*max(x - d, 0)));
    the baseline, the rise, +the rate, the lag
Arrhenius; thermal response; 2; a*exp(-b/x); the limit, +the activation energy over the gas constant
Briere; thermal response; 1; a*x*(x - b)*sqrt(max(c - x, 0)); the scale, the lower threshold, +the upper threshold
Ratkowsky; thermal response; 1; a*((x - b)*(1 - exp(c*(x - d))))**2;
    the scale, the lower threshold, +the steepness of the fall, the upper threshold
Ricker; recruitment; 2; a*x*exp(-b*x); the slope at zero, +the reciprocal of the peak's place
Wood; lactation; 2; a*x**b*exp(-c*x); the scale, +the shape of the rise, +the rate of decline
Gaussian peak; optimum response; 3; a*exp(-((x - b)/c)**2/2); the height, the place, +the width
Gaussian peak on a baseline; optimum response; 1; a + b*exp(-((x - c)/d)**2/2);
    the baseline, the height, the place, +the width
log-normal peak; optimum response; 1; a*exp(-(log(x/b)/c)**2/2); the height, +the place, +the relative width
linear plateau; yield; 3; a + b*min(x, c); the value at zero, the slope, the breakpoint
quadratic plateau; yield; 4; a - b*max(c - x, 0)**2; the plateau, half the curvature before it, the breakpoint
square-root response; yield; 1; a + b*x + c*sqrt(x); the value at zero, a coefficient, a coefficient
threshold line; dose response; 2; a + b*max(x - c, 0); the baseline, the slope, the threshold
broken line; many fields; 2; a + b*x + c*max(x - d, 0);
    the value at zero, the first slope, the change of slope, the breakpoint
Nelson-Siegel; yield curves; 1; a + b*(1 - exp(-x/c))/(x/c) + d*((1 - exp(-x/c))/(x/c) - exp(-x/c));
    the level, the slope, +the time scale, the curvature
cycle; rhythms; 4; a + b*sin(2*pi*(x - c)/d); the mean, the amplitude, where it rises through the mean, +the period
"""

# How much likelier a curve is than one of the next rarer class.
_COMMONER = 4
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}


@dataclass(frozen=True)
class Curve:
    """A named curve in column 0, with its ``share`` of the named curves' prior probability.

    Its ``positive`` parameters are estimated as logarithms. The ``larger``, if any, could swap with the other rate.
    """

    name: str
    field: str
    share: float
    tree: Tree
    meanings: tuple[str, ...]
    positive: frozenset[int]
    larger: int | None

    @cached_property
    def needs_a_zero(self) -> bool:
        """Whether the curve depends on its column's origin: its parameters cannot make up for a shift."""
        x, theta, owners = np.linspace(0.3, 3, 20)[None], np.array([[0.7, 0.9, 1.2, 1.6, 2.1]]), np.zeros(20, int)
        jacobian, shift = (
            evaluate(self.tree, x, theta, owners, gradient=True)[1].T,
            slopes(self.tree, x, theta, owners)[0],
        )
        return not np.allclose(jacobian @ np.linalg.lstsq(jacobian, shift)[0], shift, rtol=0, atol=1e-9)

    def at(self, column: int) -> Tree:
        """Write the curve in a column."""
        return substitute(self.tree, {("x", 0): ("x", column)})


def _tree(node: Any) -> Tree:
    match node:
        case ast.BinOp(ast.Constant(2), ast.Mult(), ast.Name("pi")):
            return ("c", 2 * math.pi)
        case ast.BinOp(left, op, right):
            return (_OPERATORS[type(op)], _tree(left), _tree(right))
        case ast.UnaryOp(_, operand):
            return ("neg", _tree(operand))
        case ast.Call(ast.Name(name), arguments):
            return (SPELLINGS[name].name, *map(_tree, arguments))
        case ast.Name(name):
            return ("x", 0) if name == "x" else ("p", "abcde".index(name))
    return ("c", float(node.value))


def _read(table: str) -> tuple[Curve, ...]:
    rows = [line.split("; ") for line in table.strip().replace("\n   ", "").splitlines()]
    total, curves = sum(_COMMONER ** int(row[2]) for row in rows), []
    for name, field, weight, equation, listed in rows:
        marked = listed.split(", ")
        curves.append(
            Curve(
                name=name,
                field=field,
                share=_COMMONER ** int(weight) / total,
                tree=_tree(ast.parse(equation, mode="eval").body),
                meanings=tuple(meaning.lstrip("+>") for meaning in marked),
                positive=frozenset(k for k, meaning in enumerate(marked) if meaning[0] == "+"),
                larger=next((k for k, meaning in enumerate(marked) if ">" in meaning), None),
            )
        )
    return tuple(curves)


CURVES = _read(_TABLE)
