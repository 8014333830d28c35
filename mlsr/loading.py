"""Reading a saved fit or hierarchy."""

import os
from importlib import import_module
from typing import Any

from mlsr.storage import envelope

# The file only picks a row of this table. It never names a module or a function.
_READERS = {"fit": ("mlsr.storage.saving", "fit_from_dict"), "hierarchy": ("mlsr.systems", "hierarchy_from_dict")}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that ``save()`` wrote. Nothing in it is run as code.

    Parameters
    ----------
    path
        A saved fit or hierarchy.

    Returns
    -------
    Fit or Hierarchy
        It gives the same predictions and summary as the one that was saved.

    Raises
    ------
    MlsrError
        If the file is missing, too large, truncated, altered, or of a newer format.
    """
    kind, payload = envelope.read(path)
    if kind not in _READERS:
        raise envelope.damaged(path, f"it holds neither a {' nor a '.join(_READERS)}")
    module, name = _READERS[kind]
    try:
        return getattr(import_module(module), name)(payload)
    except (LookupError, TypeError, ValueError) as error:
        raise envelope.damaged(path, str(error).rstrip(".")) from error
