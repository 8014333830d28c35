"""Random hierarchical systems, as Icke and Bongard (2013) describe them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

OPERATORS = ("+", "-", "*", "/")
# Protected division gives 1 where the divisor is nearer to zero than this.
SMALLEST_DIVISOR = 1e-6


@dataclass(frozen=True)
class RandomSystem:
    """A table whose column names and order say nothing of the tree, its stimuli, and each state's true equation."""

    table: pd.DataFrame
    stimuli: tuple[str, ...]
    equations: dict[str, tuple[str, ...]]

    @property
    def edges(self) -> set[tuple[str, str]]:
        """The true edges, as ``(source, target)``."""
        return {(source, target) for target, tokens in self.equations.items() for source in tokens[::2]}


def random_system(arity: int, height: int, n_rows: int, noise: float, rng: np.random.Generator) -> RandomSystem:
    """Draw a full tree of equations, in which no two share an input.

    An equation joins its ``arity`` inputs by ``+ - * /``, never with two of ``* /`` in a row, and has no constants.
    Stimuli are uniform from 1 to 3. Each state gets normal noise of ``noise`` times its interquartile range, and
    passes it on.
    """
    n_stimuli = arity**height
    names = [f"v{number}" for number in rng.permutation(sum(arity**depth for depth in range(height + 1)))]
    values = {name: rng.uniform(1, 3, n_rows) for name in names[:n_stimuli]}
    equations = {}
    for position, state in enumerate(names[n_stimuli:]):
        first, *others = names[position * arity : (position + 1) * arity]
        tokens = [first]
        for name in others:
            nonlinear = len(tokens) > 1 and tokens[-2] in "*/"
            tokens += [OPERATORS[rng.integers(2 if nonlinear else 4)], name]
        equations[state] = tuple(tokens)
        exact = _compute(tokens, values)
        values[state] = exact + rng.normal(0, noise * np.ptp(np.quantile(exact, [0.25, 0.75])), n_rows)
    return RandomSystem(pd.DataFrame(values)[sorted(values)], tuple(sorted(names[:n_stimuli])), equations)


def _compute(tokens: list[str], values: dict[str, np.ndarray]) -> np.ndarray:
    signs, terms = [1.0], [values[tokens[0]]]
    for operator, name in zip(tokens[1::2], tokens[2::2], strict=True):
        operand = values[name]
        if operator == "*":
            terms[-1] = terms[-1] * operand
        elif operator == "/":
            terms[-1] = np.divide(terms[-1], operand, np.ones(len(operand)), where=np.abs(operand) >= SMALLEST_DIVISOR)
        else:
            signs.append(1.0 if operator == "+" else -1.0)
            terms.append(operand)
    return np.array(signs) @ np.array(terms)
