"""Numbers, arrays and trees as strict JSON values, and readers that raise ``ValueError`` for anything else."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlsr.errors import MlsrError
from mlsr.structures.tree import BINARY, LEAVES, UNARY, Tree, nodes, parameters

MAX_TREE_NODES = 5_000
MAX_TREE_DEPTH = 300
LARGEST_COUNT = 2**53


def dump(value: Any) -> Any:
    """Write nested values. An array becomes a flat list; NaN and infinities, which JSON lacks, become text."""
    if isinstance(value, np.ndarray):
        flat = value.ravel().tolist()
        return flat if np.isfinite(value).all() else dump(flat)
    if isinstance(value, np.generic):
        return dump(value.item())
    if isinstance(value, dict):
        return {key: dump(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [dump(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def dump_tree(root: Tree) -> list[Any]:
    """List a tree's nodes in prefix order: an operator's name, or a leaf as a pair."""
    saved = dump([node if node[0] in LEAVES else node[0] for node in nodes(root)])
    try:
        tree(saved, LARGEST_COUNT, len(parameters(root)))
    except ValueError as error:
        raise MlsrError(f"The model cannot be saved: {error}. Use pickle.") from error
    return saved


def require(holds: Any, otherwise: str) -> None:
    """Refuse, with a cause, unless something holds."""
    if not holds:
        raise ValueError(otherwise)


def _expect(holds: bool, saved: Any, what: str) -> Any:
    if not holds:
        raise ValueError(f"{reprlib.repr(saved)} is not {what}")
    return saved


def text(saved: Any) -> str:
    """Read a string."""
    return _expect(isinstance(saved, str), saved, "text")


def texts(saved: Any) -> tuple[str, ...]:
    """Read a list of strings."""
    return tuple(map(text, _expect(isinstance(saved, list), saved, "a list")))


def choice(saved: Any, choices: Sequence[str]) -> str:
    """Read one of some strings."""
    return _expect(saved in choices, saved, f"one of {', '.join(choices)}")


def flag(saved: Any) -> bool:
    """Read a truth value."""
    return _expect(isinstance(saved, bool), saved, "true or false")


def count(saved: Any, below: int = LARGEST_COUNT) -> int:
    """Read a whole number from 0 up to ``below``."""
    return _expect(type(saved) is int and 0 <= saved < below, saved, f"a whole number below {below}")


def real(saved: Any) -> float:
    """Read a number."""
    return float(_expect(type(saved) in (int, float) or saved in ("nan", "inf", "-inf"), saved, "a number"))


def array(saved: Any, *shape: int) -> np.ndarray:
    """Read an array of a known shape."""
    _expect(isinstance(saved, list) and len(saved) == math.prod(shape), saved, f"a list of {math.prod(shape)} numbers")
    values = saved if set(map(type, saved)) <= {float} else [*map(real, saved)]
    return np.array(values, dtype=float).reshape(shape)


def codes(saved: Any, length: int, below: int) -> np.ndarray:
    """Read a known number of whole numbers, each from 0 up to ``below``."""
    whole = isinstance(saved, list) and len(saved) == length and set(map(type, saved)) <= {int, bool}
    in_range = whole and min(saved, default=0) >= 0 and max(saved, default=0) < below
    return np.array(_expect(in_range, saved, f"a list of {length} whole numbers below {below}"), dtype=np.int64)


def tree(saved: Any, n_columns: int, n_parameters: int) -> Tree:
    """Read a tree that uses known columns, and every one of some parameters."""
    require(len(saved) <= MAX_TREE_NODES, f"an equation has more than {MAX_TREE_NODES} nodes")
    tokens = iter(saved)

    def read(depth: int) -> Tree:
        require(depth <= MAX_TREE_DEPTH, f"an equation is nested more than {MAX_TREE_DEPTH} deep")
        match token := next(tokens, None):
            case ["x", column]:
                return ("x", count(column, n_columns))
            case ["p", parameter]:
                return ("p", count(parameter, n_parameters))
            case ["c", value] if math.isfinite(real(value)):
                return ("c", real(value))
        choice(token, (*BINARY, *UNARY))
        return (token, read(depth + 1), read(depth + 1)) if token in BINARY else (token, read(depth + 1))

    found = read(0)
    require(not list(tokens) and len(parameters(found)) == n_parameters, "an equation does not match its parameters")
    return found
