"""The one engine, and its one fitted state."""

from mlsr.fitting.calibration import calibrate
from mlsr.fitting.given import finish, fit_linear, fit_structure, refit
from mlsr.fitting.uncertainty import assess

__all__ = ["assess", "calibrate", "finish", "fit_linear", "fit_structure", "refit"]
