"""The one engine, and its one fitted state."""

from mlsr.fitting.calibration import calibrate
from mlsr.fitting.given import fit_linear, fit_structure, refit, restricted
from mlsr.fitting.uncertainty import assess

__all__ = ["assess", "calibrate", "fit_linear", "fit_structure", "refit", "restricted"]
