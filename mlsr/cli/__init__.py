"""The ``mlsr`` command: runs one subcommand, and turns errors and warnings into single lines."""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from mlsr.cli.arguments import HEADER_ADVICE, build_parser
from mlsr.errors import MlsrError

# The library's remedies are Python. Each is respelt as the option that does the same here.
_RESPELLINGS = (
    (r"\b(population|reml|zero_inflated)=True", lambda m: f"--{m[1].replace('_', '-')}"),
    (
        r"\b(new_groups|family|missing|method|variance|serial|censored)=['\"](\w+)['\"]",
        lambda m: f"--{m[1].replace('_', '-')} {m[2]}",
    ),
    (r"\b(weights|family|varying|start|effort|operators|require|seed|alpha)=(?![^\s.,])", r"--\1"),
    (r"\b(variance|serial|censored|lognormal|effects)=(?![^\s.,])", r"--\1"),
    (r"\bserial=False", "--no-serial"),
    (r"\b(rism|nlme)\(\)", r"--method \1"),
    (r"Its columns are .*", rf"\g<0> {HEADER_ADVICE}"),
    (r"mark them as missing\.", "mark them as missing with --na."),
)


def _say(label: str, message: object) -> None:
    text = " ".join(str(message).split())
    for pattern, option in _RESPELLINGS:
        text = re.sub(pattern, option, text)  # type: ignore[call-overload]
    print(f"mlsr: {label}: {text}", file=sys.stderr)


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    _say("warning", message)


def _run(argv: list[str]) -> int:
    if argv[:1] == ["bench"]:
        from mlsr import bench

        return bench.main(argv[1:])
    arguments = build_parser().parse_args(argv)
    if "formula" in arguments and "~" in arguments.data and "~" not in arguments.formula:
        arguments.formula, arguments.data = arguments.data, arguments.formula
    from mlsr.cli import commands

    getattr(commands, arguments.command)(arguments)
    sys.stdout.flush()
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line.

    Parameters
    ----------
    argv
        The arguments after ``mlsr``; by default those of this process.

    Returns
    -------
    int
        The exit status: 0, or 2 after an error, 130 after Ctrl-C and 141 when the reader of the output has gone.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _run(list(sys.argv[1:] if argv is None else argv) or ["--help"])
    except BrokenPipeError:
        # Python flushes again at exit, and would report the same closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MlsrError, OSError) as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        return 130
