"""The file that holds a saved result: versioned JSON with a checksum, written atomically and checked on reading."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from mlsr.errors import MlsrError
from mlsr.output import write_file

FORMAT = "mlsr"
VERSION = 2
MAX_BYTES = 256 * 2**20
# Room for an equation that is nested 300 deep.
MAX_DEPTH = 320


def write(path: str | os.PathLike[str], kind: str, payload: dict[str, Any]) -> None:
    """Save plain JSON values under a kind, such as ``fit``. A failure leaves any earlier file as it was."""
    target = _as_path(path)
    document = {"format": FORMAT, "version": VERSION, "kind": kind, "sha256": checksum(payload), "payload": payload}
    content = _dumps(document)
    if len(content) > MAX_BYTES or _too_deep(document):
        raise MlsrError(f"The model is too large to load again: {_LIMITS}. Save it without its rows, or use pickle.")
    write_file(target, content)


def read(path: str | os.PathLike[str]) -> tuple[int, str, dict[str, Any]]:
    """Return a file's version, kind and payload, after checking its size, format and checksum."""
    source = _as_path(path)
    too_large = MlsrError(f"{source} is too large for a saved model: {_LIMITS}.")
    try:
        if source.exists() and not source.is_file():
            raise MlsrError(f"{source} is not a file. Give the path that was passed to save().")
        if source.stat().st_size > MAX_BYTES:
            raise too_large
        content = source.read_bytes()
    except OSError as error:
        raise MlsrError(f"Cannot read {source}: {error.strerror}.") from error
    try:
        document = json.loads(content)
    except RecursionError:
        raise too_large from None
    except ValueError as error:
        raise MlsrError(f"{source} is truncated, or is not a saved model ({error}). Save the model again.") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise MlsrError(f"{source} is not a saved model. Give a file that save() wrote.")
    version, kind, payload = map(document.get, ("version", "kind", "payload"))
    if isinstance(version, int) and version > VERSION:
        raise MlsrError(f"{source} has a newer format (version {version}; this mlsr reads {VERSION}). Upgrade mlsr.")
    if _too_deep(document):
        raise too_large
    if type(version) is not int or version < 1 or not isinstance(kind, str) or not isinstance(payload, dict):
        raise damaged(source, "its heading is incomplete")
    if document.get("sha256") != checksum(payload):
        raise damaged(source, "its checksum does not match")
    return version, kind, payload


def damaged(path: object, cause: str) -> MlsrError:
    """Make the error for a file that is not as it was written."""
    return MlsrError(f"{path} was altered or damaged after it was saved: {cause}. Save the model again.")


def checksum(payload: dict[str, Any]) -> str:
    """Hash the values, so that reindenting a file does not count as altering it."""
    return hashlib.sha256(_dumps(payload)).hexdigest()


_LIMITS = f"the limits are {MAX_BYTES >> 20} MiB and {MAX_DEPTH} levels of nesting"


def _dumps(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise MlsrError(f"Give the path of a file, not {path!r}.")
    return Path(path)


def _too_deep(document: Any) -> bool:
    layer = [document]
    for _ in range(MAX_DEPTH):
        contents = (each.values() if isinstance(each, dict) else each for each in layer)
        layer = [inner for values in contents for inner in values if isinstance(inner, dict | list | tuple)]
        if not layer:
            return False
    return True
