"""Compiled kernels: arrays in, arrays out. Nothing else in the package imports numba."""
