"""Figures quoted from Fong and Motani (2024), Multi-Level Symbolic Regression, AISTATS, PMLR 238."""

import pandas as pd

_SETUPS = pd.Index([f"{n}var-{kind}" for kind in ("default", "noise", "size") for n in (3, 2)], name="set-up")

TABLE_2 = pd.DataFrame(
    {
        "MSR": [87, 80, 76, 73, 89, 80],
        "MSR-A": [79, 75, 54, 41, 78, 76],
        "MSR-U": [76, 65, 16, 10, 88, 66],
        "DistilSR": 0,
        "RISM": 10,
        "gplearn": 0,
        "DSO": 0,
        "PS-Tree": 0,
    },
    _SETUPS,
)

TABLE_3 = pd.DataFrame(
    {
        "MSR": [78, 81, 79, 82, 92, 94],
        "DistilSR": 0,
        "RISM": [16, 16, 7, 2, 2, 1],
        "gplearn": 0,
        "DSO": [6, 3, 14, 16, 6, 5],
        "PS-Tree": 0,
    },
    _SETUPS,
)

TABLE_4 = pd.DataFrame(
    {
        "synthetic, MLICC": [1.09, 2.55, 3.64],
        "synthetic, ICC": [1.36, 2.81, 3.45],
        "real, MLICC": [1.50, 2.09, 2.91],
        "real, ICC": [1.95, 2.55, 3.36],
    },
    pd.Index([1, 2, 3], name="place by coefficient"),
)

# The paper's text and its appendix disagree on which of the first two rows is which; this follows the appendix.
TABLE_5 = pd.DataFrame(
    {
        "MSR": [0.642, 0.672, 0.651, 0.736, 0.754, 0.501, 0.207],
        "DistilSR": [0.995, 1.00, 0.82, 0.851, 1.04, None, 0.894],
        "RISM": [0.775, 0.700, 0.681, 0.807, 0.804, 0.668, 0.447],
        "gplearn": [1.18, 0.731, 0.812, 0.833, 0.801, None, 0.771],
        "DSO": [1.07, 1.00, 0.708, 0.828, 1.03, None, 0.904],
        "PS-Tree": [0.849, 0.700, 0.674, 0.787, 0.869, None, 0.288],
    },
    pd.Index(["mmmec", "scotssec", "lev", "era", "sleuth", "housing", "treasury"], name="data"),
)
