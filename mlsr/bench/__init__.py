"""Benchmarks, through mlsr's public interface: ``mlsr bench --help`` lists them."""

from mlsr.bench.commands import main, run

__all__ = ["main", "run"]
