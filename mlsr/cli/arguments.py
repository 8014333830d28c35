"""The command line's grammar. It imports nothing heavy, so that ``--help`` answers at once."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import NoReturn

from mlsr.control import VARIANCES
from mlsr.errors import MlsrError

HEADER_ADVICE = "If a title stands above the header, pass --skip with its number of lines; --sep sets the separator."
# Fewer than pandas' own, which would drop a treatment called "None".
MISSING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL")
_DATA = "a CSV, Excel, Stata, SPSS or Parquet file, - for the standard input, or a bundled data set such as sleepstudy"


@dataclass(frozen=True)
class Dialect:
    """The options that say how a file is read. None leaves a choice to the default, and allows its checks."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    quotes: str | None = None
    skip: int = 0
    skip_footer: int | None = None
    na: Collection[str] | None = None
    sheet: str | None = None
    codes: bool = False


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MlsrError(f"{message}. See '{self.prog} --help'.")


def _character(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1:
        raise argparse.ArgumentTypeError("give one character, tab or space")
    return text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("give a whole number from 0")
    return int(text)


def _starting_value(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write NAME=NUMBER, not {text!r}") from None


def _effect(text: str) -> tuple[str, str]:
    name, _, terms = text.partition("=")
    if not (name.strip() and terms.strip()):
        raise argparse.ArgumentTypeError(f"write NAME=TERMS, as in 'A=Diet + weight', not {text!r}")
    return name.strip(), terms.strip()


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file")
    group.add_argument("--sep", type=_character, help="the separator (default: the header's comma, semicolon or tab)")
    group.add_argument("--decimal", type=_character, help="the decimal mark (default: a point or a comma)")
    group.add_argument("--thousands", type=_character, help="the mark between thousands")
    group.add_argument("--encoding", default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    group.add_argument("--skip", type=_count, default=0, metavar="N", help="lines above the header")
    group.add_argument("--skip-footer", type=_count, metavar="N", help="rows to leave out at the end, such as totals")
    group.add_argument("--quotes", choices=["yes", "no"], help='whether " encloses a cell, or is plain text')
    na_help = f"what marks a missing value, beside an empty cell (default: {' '.join(MISSING)})"
    group.add_argument("--na", nargs="*", metavar="TEXT", help=na_help)
    group.add_argument("--sheet", metavar="NAME", help="of a workbook (default: the first)")
    group.add_argument("--codes", action="store_true", help="read Stata's or SPSS's numbers in place of their labels")


def _add_model_options(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("formula", help=f"such as '{example}', in single quotes")
    parser.add_argument("data", help=_DATA)
    family_help = "gaussian, student, gamma, poisson, negative_binomial or binomial (a search picks from the first two)"
    parser.add_argument("--family", help=family_help)
    parser.add_argument("--weights", metavar="COLUMN", help="precisions, or a binomial's trials")
    parser.add_argument("--missing", choices=["drop", "raise"], help="what to do with incomplete rows (default: drop)")
    _add_run_options(parser)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="the same seed gives the same result (default: 0)")
    parser.add_argument("--jobs", "--n-jobs", type=int, dest="n_jobs", metavar="N", help="threads (default: all cores)")


def _add_output_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("output")
    group.add_argument("--format", choices=["text", "html", "latex"], default="text", help="of the summary")
    group.add_argument("--save", metavar="FILE", help="save the model as JSON, for 'mlsr predict' or mlsr.load")
    group.add_argument("--plot", metavar="FILE", help="draw it to a .png, .pdf or .svg file")
    return group


def _add_fit(parser: argparse.ArgumentParser) -> None:
    _add_model_options(parser, "Reaction ~ sr(Days) | Subject")
    parser.add_argument(
        "--method",
        choices=["mixed", "paper", "nlme", "rism"],
        default="mixed",
        help="search with partial pooling (default), or as published; fit your own equation, or the linear model",
    )
    model = parser.add_argument_group("the model")
    model.add_argument(
        "--variance", choices=VARIANCES, help="of the residuals (default: common, or the search's choice)"
    )
    model.add_argument("--reml", action="store_true", default=None, help="estimate the variances by REML")
    model.add_argument("--serial", metavar="COLUMN", help="residuals within a group are correlated along this column")
    model.add_argument("--no-serial", action="store_const", const=False, dest="serial", help="they are independent")
    model.add_argument("--censored", metavar="COLUMN", help="-1, 0 or 1: the true value is below, at or above")
    model.add_argument("--zero-inflated", action="store_true", default=None, help="counts have a share of extra zeros")
    varying_help = "what differs by group, or LEVEL=NAME,NAME for each level (default: the search's choice; nlme: all)"
    model.add_argument("--varying", nargs="*", action="extend", metavar="NAME", help=varying_help)
    search = parser.add_argument_group("the search")
    search.add_argument(
        "--operators", type=str.split, metavar="'+ * exp'", help="from + - * / ** exp log sqrt sin cos min max"
    )
    search.add_argument("--max-parameters", type=int, metavar="N", help="the most parameters in an equation")
    search.add_argument("--effort", type=float, help="scales the work (default: 1)")
    search.add_argument("--time-limit", type=float, metavar="SECONDS", help="then return the best so far")
    search.add_argument("--structures", nargs="+", metavar="EQUATION", help="candidates of your own")
    search.add_argument("--require", nargs="+", metavar="NAME", help="predictors that must appear")
    for direction in ("increasing", "decreasing"):
        search.add_argument(f"--{direction}", nargs="+", metavar="NAME", help=f"the curve is {direction} in these")
    search.add_argument("--positive", action="store_true", default=None, help="the curve is positive")
    own = parser.add_argument_group("with --method nlme")
    own.add_argument("--lognormal", nargs="+", action="extend", metavar="NAME", help="these vary on the log scale")
    effects_help = "a linear model for a parameter, such as 'A=Diet + weight'"
    own.add_argument("--effects", nargs="+", action="extend", type=_effect, metavar="NAME=TERMS", help=effects_help)
    own.add_argument("--start", nargs="+", type=_starting_value, metavar="NAME=NUMBER", help="none are needed")
    output = _add_output_options(parser)
    rows_help = "save the rows too, so that 'mlsr predict --forecast' can use serial correlation"
    output.add_argument("--with-rows", action="store_true", default=None, dest="rows", help=rows_help)
    output.add_argument("--coef", metavar="FILE", help="write each group's parameters as CSV")


def _add_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file that --save wrote")
    parser.add_argument("data", help=_DATA)
    parser.add_argument("--population", action="store_true", default=None, help="the population curve, for all rows")
    parser.add_argument("--new-groups", choices=["error", "population"], help="for an unseen group (default: error)")
    parser.add_argument("--interval", choices=["confidence", "prediction"], help="add the columns lower and upper")
    alone_help = "limits that take the equation as given, and do not allow for the search"
    parser.add_argument("--no-finalists", action="store_const", const=False, dest="finalists", help=alone_help)
    forecast_help = "the best guess over all finalists, with prediction limits, in place of the one equation"
    parser.add_argument("--forecast", action="store_true", help=forecast_help)
    parser.add_argument("--alpha", type=float, help="one less the intervals' coverage (default: 0.05)")
    parser.add_argument("--scale", choices=["response", "link"], help="(default: response)")
    parser.add_argument("--weights", metavar="COLUMN", help="the new rows' weights or trials, for their intervals")
    parser.add_argument("--output", "-o", metavar="FILE", help="write here, not to the standard output")


def _add_levels(parser: argparse.ArgumentParser) -> None:
    _add_model_options(parser, "attain ~ .")
    parser.add_argument("--plot", metavar="FILE", help="draw the ranking to a .png, .pdf or .svg file")


def _add_hierarchy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=_DATA)
    parser.add_argument("--stimuli", nargs="+", required=True, metavar="COLUMN", help="the system's inputs")
    parser.add_argument(
        "--tier", dest="tiers", nargs="+", action="append", metavar="COLUMN", help="one tier; repeat it, earliest first"
    )
    parser.add_argument("--group", metavar="COLUMN", help="give each equation parameters by group")
    parser.add_argument("--method", help="naive, h1 or h2 for a published method")
    _add_run_options(parser)
    _add_output_options(parser).add_argument("--dot", metavar="FILE", help="write the graph for Graphviz")


def build_parser() -> argparse.ArgumentParser:
    """Describe the commands. An option that is not given is None, so that the library's default applies."""
    parser = _Parser(
        prog="mlsr",
        description="Multilevel symbolic regression: one equation for all groups, with parameters for each.",
        epilog="Try: mlsr fit 'Reaction ~ sr(Days) | Subject' sleepstudy",
    )
    try:
        installed = version("mlsr")
    except PackageNotFoundError:
        installed = "(not installed)"
    parser.add_argument("--version", action="version", version=f"mlsr {installed}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add, purpose in [
        ("fit", _add_fit, "find or fit an equation, and print its summary"),
        ("predict", _add_predict, "add a saved model's predictions to a table"),
        ("levels", _add_levels, "rank the columns that could be the level"),
        ("hierarchy", _add_hierarchy, "find the graph of equations among a system's variables"),
    ]:
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        add(command)
        _add_file_options(command)
    commands.add_parser("bench", help="run a benchmark; 'mlsr bench --help' lists them")
    return parser
