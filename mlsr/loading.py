"""Reading a saved fit or hierarchy."""

import os
from typing import Any

from mlsr.fit import Fit
from mlsr.storage import envelope, saving
from mlsr.systems.result import restore_hierarchy
from mlsr.systems.saving import SavedHierarchy


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that ``save()`` wrote. Nothing in it is run as code.

    Parameters
    ----------
    path
        A saved fit or hierarchy, of this release or an earlier one.

    Returns
    -------
    Fit or Hierarchy
        It gives the same predictions and summary as the one that was saved.

    Raises
    ------
    MlsrError
        If the file is missing, too large, truncated, altered, or of a newer format.
    """
    from mlsr.storage import format1, schema

    version, kind, payload = envelope.read(path)
    if kind not in ("fit", "hierarchy"):
        raise envelope.damaged(path, "it holds neither a fit nor a hierarchy")
    try:
        if version == 1:
            payload = format1.upgrade(kind, payload)
        if kind == "fit":
            return saving.restore(schema.parse(payload, saving.SavedFit), Fit)
        return restore_hierarchy(schema.parse(payload, SavedHierarchy))
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise envelope.damaged(path, schema.explain(error)) from error
