"""MSRBench's synthetic data (Fong and Motani, 2024), following the authors' files where their text differs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mlsr.bench.laws import Law, Sample, generator

CLIP = 9999.0


def _structure(equation: str, redundant: int = 0) -> Law:
    if "x3" in equation:
        return Law(equation, {"a": 2}, dict.fromkeys(("x1", "x2", "x3"), (0.1, 3)))
    return Law(equation, {"a": 2, "b": 2}, dict.fromkeys(("x1", "x2"), (0.1, 3)), redundant)


STRUCTURES = {
    "S1": _structure("x1 / x2 - x3**a"),
    "S2": _structure("spow(x1 - x2, x3 - a)"),
    "S3": _structure("(x1 + x2) * (x3 - a)"),
    "S4": _structure("(x1 * x2) / (x3 * a)"),
    "S5": _structure("x1**x2 * (x3 - a)"),
    "S6": _structure("(x1 + x2) * x3 * a"),
    "S7": _structure("(x1 + x2) - x3 * a"),
    "S8": _structure("x1**x2 * a / x3"),
    "S9": _structure("x1 * x2 * x3**a"),
    "S10": _structure("(x1 / x2)**(x3 / a)"),
    "S11": _structure("x1 / a - x2**b"),
    "S12": _structure("spow(x1 - a, x2 - b)"),
    "S13": _structure("(x1 + a) * (x2 - b)"),
    "S14": _structure("(x1 * a) / (x2 * b)", redundant=1),
    "S15": _structure("x1**a * (x2 - b)"),
    "S16": _structure("(x1 + a) * x2 * b"),
    "S17": _structure("(x1 + a) - x2 * b"),
    "S18": _structure("x1**a * b / x2"),
    "S19": _structure("x1 * a * x2**b"),
    "S20": _structure("(x1 / a)**(x2 / b)"),
}


@dataclass(frozen=True)
class Setup:
    """The number of predictors, and each group's rows and noise (a standard deviation)."""

    n_predictors: int
    rows: tuple[int, ...]
    noise: tuple[float, ...]

    @property
    def structures(self) -> list[str]:
        """The names of its ten structures."""
        return [name for name, law in STRUCTURES.items() if len(law.ranges) == self.n_predictors]


SETUPS = {
    f"{n_predictors}var-{name}": Setup(n_predictors, rows, noise)
    for name, rows, noise in [
        ("default", (100, 100, 100), (0, 0, 0)),
        ("noise", (100, 100, 100), (10, 0.1, 0.001)),
        ("size", (5, 25, 100), (0.1, 0.1, 0.1)),
        # The paper's text has two groups, without the files' smallest.
        ("size-2groups", (25, 100), (0.1, 0.1)),
    ]
    for n_predictors in (3, 2)
}


def generate(setup: str, structure: str, seed: int, *, keep_clipped: bool = False) -> Sample:
    """Draw one data set.

    Inputs lie on the grid 0.1, 0.2, ..., 3.0, and parameters are uniform from 1 to 3. The published files clip the
    response at 9999 beside a pole; such rows do not follow the law, and are left out unless ``keep_clipped``.
    """
    law, shape, rng = STRUCTURES[structure], SETUPS[setup], generator(structure, seed)
    truth = rng.uniform(1, 3, (len(shape.rows), len(law.typical)))
    group = np.repeat(np.arange(len(shape.rows)), shape.rows)
    x = rng.integers(1, 31, (len(law.ranges), group.size)) / 10
    exact = np.nan_to_num(law(x, truth[group].T), nan=CLIP).clip(-CLIP, CLIP)
    y = exact + rng.normal(0, np.take(shape.noise, group))
    table = pd.DataFrame({"g": group, **dict(zip(law.ranges, x, strict=True)), "y": y})
    return Sample(law, table if keep_clipped else table[np.abs(exact) < CLIP], truth)
