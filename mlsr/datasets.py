"""Grouped data sets from R. ``data/README.md`` gives the source, credit and terms of each."""

from pathlib import Path

import pandas as pd

from mlsr.errors import MlsrError

_NAMES = (
    *("BodyWeight", "cbpp", "CO2", "Loblolly", "Mmmec", "Orange", "Ovary", "Pastes", "Penicillin"),
    *("ScotsSec", "sleepstudy", "Theoph"),
)


def names() -> list[str]:
    """List the bundled data sets."""
    return list(_NAMES)


def load(name: str) -> pd.DataFrame:
    """Read a bundled data set, with R's column names.

    Parameters
    ----------
    name
        One of ``names()``, in any case.

    Returns
    -------
    pandas.DataFrame
        A new table. A factor of R is a column of integers if its labels are numbers, and else of text.
    """
    for known in _NAMES:
        if known.casefold() == str(name).casefold():
            package = Path(__file__).parent
            # The wheel holds the folder inside the package, and a checkout beside it.
            folder = package / "data" if (package / "data").is_dir() else package.parent / "data"
            return pd.read_csv(folder / f"{known}.csv")
    raise MlsrError(f"There is no bundled data set {name!r}. Choose from {', '.join(_NAMES)}.")
