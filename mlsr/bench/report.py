"""Markdown for the benchmarks' results."""

import os
import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class Table:
    """One result: its heading, its figures, and the lines that follow them."""

    title: str
    frame: pd.DataFrame
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        frame = self.frame.reset_index()
        rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
        grid = "\n".join(f"| {' | '.join(map(_cell, row))} |" for row in rows)
        notes = "\n".join(f"- {note}" for note in self.notes)
        return f"### {self.title}\n\n{grid}\n\n{notes}".rstrip() + "\n"


def _cell(value: object) -> str:
    if pd.isna(value):
        return "n/a"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value).replace("|", r"\|")


def hardware() -> str:
    """Describe the machine and the versions that decide speed."""
    processor = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        models = [line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line]
        processor = models[0] if models else processor
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba"))
    return (
        f"Hardware: {processor}, {cores} cores, {platform.system()}; Python {platform.python_version()}, {libraries}."
    )
