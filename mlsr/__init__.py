"""Multilevel symbolic regression: one readable equation for all groups, with parameters for each."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlsr.errors import DataError, FormulaError, MlsrError, MlsrWarning

if TYPE_CHECKING:
    from mlsr import datasets
    from mlsr.api import msr, nlme, rism, sr_list
    from mlsr.comparison import anova, compare
    from mlsr.fit import Fit
    from mlsr.levels import icc, mlicc, select_level
    from mlsr.loading import load
    from mlsr.report.plots import plot_levels
    from mlsr.systems import hierarchy
    from mlsr.validation import cross_validate

__all__ = [
    "DataError",
    "Fit",
    "FormulaError",
    "MlsrError",
    "MlsrWarning",
    "anova",
    "compare",
    "cross_validate",
    "datasets",
    "hierarchy",
    "icc",
    "load",
    "mlicc",
    "msr",
    "nlme",
    "plot_levels",
    "rism",
    "select_level",
    "sr_list",
]

# Each name is imported on first use, so that `import mlsr` loads neither numba nor pandas.
_HOMES = {
    "Fit": "fit",
    "anova": "comparison",
    "compare": "comparison",
    "cross_validate": "validation",
    "hierarchy": "systems",
    "icc": "levels",
    "load": "loading",
    "mlicc": "levels",
    "msr": "api",
    "nlme": "api",
    "plot_levels": "report.plots",
    "rism": "api",
    "select_level": "levels",
    "sr_list": "api",
}


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("mlsr.datasets")
    if name == "__version__":
        return import_module("importlib.metadata").version("mlsr")
    if name in _HOMES:
        return getattr(import_module(f"mlsr.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'mlsr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
