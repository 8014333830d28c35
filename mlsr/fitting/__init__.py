"""One structure's parameters: by group, or partially pooled."""

from mlsr.fitting.partial import calibrate, finish, fit_linear, fit_structure

__all__ = ["calibrate", "finish", "fit_linear", "fit_structure"]
