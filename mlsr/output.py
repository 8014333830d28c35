"""The one way in which a file is written: whole, or not at all."""

import errno
import io
import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlsr.errors import MlsrError


def write_file(path: str | os.PathLike[str], content: bytes | str) -> None:
    """Write a file. A failure leaves any earlier file as it was, and raises an error that names the file.

    Parameters
    ----------
    path
        A link is followed. A file that is replaced hands on its mode. A device or a pipe is written in place.
    content
        Text is written as UTF-8, with its line ends unchanged.
    """
    target = Path(path)
    data = content.encode() if isinstance(content, str) else content
    try:
        try:
            earlier = target.stat()
        except FileNotFoundError:
            earlier = None
        if earlier is None or stat.S_ISREG(earlier.st_mode):
            _replace(target.resolve(), data, earlier)
        else:
            target.write_bytes(data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise MlsrError(f"Cannot write {target}: {error.strerror}. Give a file in a writable folder.") from error


def write_figure(path: str | os.PathLike[str], figure: Any, **options: Any) -> None:
    """Write a Matplotlib figure as ``write_file`` does, in the format of the suffix and with ``savefig``'s options."""
    image = io.BytesIO()
    figure.savefig(image, format=Path(path).suffix[1:] or None, **options)
    write_file(path, image.getvalue())


def _replace(target: Path, data: bytes, earlier: os.stat_result | None) -> None:
    # Renaming asks only the folder's permission, and would defeat a file's write protection.
    if earlier is not None and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only")
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    # Private until it has the earlier file's mode, so that nobody else can open it meanwhile.
    mode = 0o666 if earlier is None else 0o600
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if earlier is not None:
            if hasattr(os, "chown"):
                with suppress(OSError):  # only root may give a file away, and only a member to a group
                    os.chown(scratch, -1, earlier.st_gid)
                    os.chown(scratch, earlier.st_uid, -1)
            scratch.chmod(stat.S_IMODE(earlier.st_mode))
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
