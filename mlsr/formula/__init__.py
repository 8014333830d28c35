"""Text and table to a frozen ``ModelSpec``."""

from mlsr.formula.auto import auto_candidates, with_level
from mlsr.formula.build import build_spec
from mlsr.formula.encoder import Encoder, Rows
from mlsr.formula.spec import Level, ModelSpec, RandomColumns
from mlsr.formula.syntax import quote
from mlsr.formula.table import as_frame

__all__ = [
    "Encoder",
    "Level",
    "ModelSpec",
    "RandomColumns",
    "Rows",
    "as_frame",
    "auto_candidates",
    "build_spec",
    "quote",
    "with_level",
]
