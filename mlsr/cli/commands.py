"""What each command does, given its parsed arguments."""

import io
import sys
import unicodedata
import warnings
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

import mlsr
from mlsr import datasets
from mlsr.cli.files import Dialect, as_csv, read_table
from mlsr.errors import DataError, MlsrError, MlsrWarning
from mlsr.formula import Encoder
from mlsr.formula.auto import label_columns
from mlsr.formula.table import column
from mlsr.output import write_file

_SHARED = ("family", "weights", "missing", "seed", "n_jobs")
_SEARCH = ("operators", "max_parameters", "effort", "time_limit", "structures")
_CONSTRAINTS = ("require", "increasing", "decreasing", "positive")
_BY_METHOD = {
    "mixed": ("variance", *_SEARCH, *_CONSTRAINTS),
    "paper": ("variance", *_SEARCH, *_CONSTRAINTS),
    "nlme": ("variance", "varying", "start"),
    "rism": (),
}


def fit(arguments: Namespace) -> None:
    """Fit a formula, print the summary, and write the files asked for."""
    _check_outputs(arguments, "save", "plot", "coef")
    own = _given(arguments, *{name for names in _BY_METHOD.values() for name in names})
    for name in sorted(own.keys() - _BY_METHOD[arguments.method]):
        raise MlsrError(f"--{name.replace('_', '-')} does not apply to --method {arguments.method}. Leave it out.")
    if "start" in own:
        own["start"] = dict(own["start"])
    if arguments.method in ("nlme", "rism"):
        call = getattr(mlsr, arguments.method)
    else:
        call, own["method"] = mlsr.msr, arguments.method
    table = _table(arguments, labels=label_columns(arguments.formula))
    result = call(arguments.formula, table, **_given(arguments, *_SHARED), **own)
    _warn_of_twin_labels(result.model.encoder)
    _report(result, arguments)
    if arguments.coef:
        coefficients = result.coef().reset_index(drop=not result.model.encoder.levels, allow_duplicates=True)
        _write(arguments.coef, as_csv(coefficients))


def predict(arguments: Namespace) -> None:
    """Write a table with a saved model's predictions as further columns."""
    _check_outputs(arguments, "output")
    model = mlsr.load(arguments.model)
    options = _given(arguments, "population", "new_groups", "interval", "alpha", "scale", "weights")
    fits = [model] if isinstance(model, mlsr.Fit) else list(model.fits.values())
    if not isinstance(model, mlsr.Fit) and (extra := options.keys() - {"population", "new_groups"}):
        raise MlsrError(f"--{min(extra)} does not apply to a hierarchy. Leave it out.")
    known = {name: labels for each in fits for name, labels in _labels_by_column(each.model.encoder).items()}
    table = _table(arguments, text=known)
    typed = {name: _as_fitted(column(table, name), labels) for name, labels in known.items() if name in table}
    found = model.predict(table.assign(**typed), **options)
    found = found.to_frame("fit") if isinstance(found, pd.Series) else found
    while found.columns.isin(table.columns).any():
        found = found.add_prefix("predicted_")
    _write(arguments.output, as_csv(pd.concat([table, found], axis=1)))


def levels(arguments: Namespace) -> None:
    """Print the candidates for the level, best first."""
    _check_outputs(arguments, "plot")
    table = _table(arguments, labels=label_columns(arguments.formula))
    ranking = mlsr.select_level(arguments.formula, table, **_given(arguments, *_SHARED))
    print(ranking.to_string(float_format="{:.3f}".format, na_rep=""))
    if arguments.plot:
        from mlsr.report.plots import plot_levels

        _write_figure(arguments.plot, plot_levels(ranking))


def hierarchy(arguments: Namespace) -> None:
    """Identify a system, print the summary, and write the files asked for."""
    _check_outputs(arguments, "save", "plot", "dot")
    table = _table(arguments, labels=[arguments.group] if arguments.group else [])
    stimuli = [part for name in arguments.stimuli for part in ([name] if name in table else name.split(","))]
    result = mlsr.hierarchy(table, stimuli=stimuli, **_given(arguments, "group", "method", "seed", "n_jobs"))
    _report(result, arguments)
    if arguments.dot:
        _write(arguments.dot, result.to_dot())


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _table(arguments: Namespace, labels: Collection[str] = (), text: Collection[str] = ()) -> pd.DataFrame:
    source = arguments.data
    if source == "-" or (Path(source).exists() and not Path(source).is_dir()):
        dialect = Dialect(**_given(arguments, "sep", "decimal", "thousands", "encoding", "skip", "na"))
        return read_table(source, dialect, labels, text)
    if source.casefold() not in map(str.casefold, datasets.names()):
        raise DataError(f"There is no file {source!r}, and the bundled data sets are {', '.join(datasets.names())}.")
    return datasets.load(source)


def _labels_by_column(encoder: Encoder) -> dict[str, pd.Index]:
    every = (*encoder.levels, *encoder.factors, *(centre.groups for centre in encoder.centres))
    return {name: labels.index.unique(level=name) for labels in every for name in labels.columns}


def _as_fitted(written: pd.Series, labels: pd.Index) -> pd.Series:
    """Give each label the type that it had in fitting: one new label "x" must not turn the group 7 into "7"."""
    spelt = dict(zip(labels.astype(str), labels, strict=True))
    if labels.dtype.kind == "b":
        spelt |= {"TRUE": True, "FALSE": False, "true": True, "false": False}
    if labels.dtype.kind in "iuf":
        others = [text for text in written.dropna().unique() if text not in spelt]
        numbers = pd.to_numeric(pd.Series(others, index=others, dtype=object), errors="coerce")
        spelt |= numbers[numbers.isin(labels)].to_dict()
    return pd.Series([spelt.get(text, text) for text in written], written.index, dtype=object)


def _warn_of_twin_labels(encoder: Encoder) -> None:
    """Point out labels that a slip in typing may have split."""
    for labels in (*encoder.levels, *encoder.factors):
        seen: dict[str, Any] = {}
        for label in labels.values:
            first = seen.setdefault(unicodedata.normalize("NFKC", str(label)).casefold().rstrip("."), label)
            if first != label:
                warnings.warn(f"{first!r} and {label!r} count as different labels of {labels.name!r}.", MlsrWarning, 1)
                break


def _check_outputs(arguments: Namespace, *options: str) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace an input."""
    inputs = [Path(name) for name in (arguments.data, getattr(arguments, "model", "-")) if name != "-"]
    taken: set[Path] = set()
    for option, name in _given(arguments, *options).items():
        path = Path(name)
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise MlsrError(f"--{option} {name} would overwrite an input file. Choose another name.")
        if path.resolve() in taken:
            raise MlsrError(f"Two outputs are both named {name}. Give each its own file.")
        if path.is_dir() or not path.parent.is_dir():
            raise MlsrError(f"--{option} takes a file in a folder that exists; got {name!r}.")
        if option == "plot" and path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps", ".tiff"):
            raise MlsrError(f"--plot takes a file that ends in .png, .pdf, .svg, .jpg, .eps or .tiff; got {name!r}.")
        taken.add(path.resolve())


def _report(result: Any, arguments: Namespace) -> None:
    summary = getattr(result.summary(), f"as_{arguments.format}")()
    try:
        if arguments.save:
            result.save(arguments.save)
        if arguments.plot:
            _write_figure(arguments.plot, result.plot())
    finally:
        # Last, so that neither a closed pipe loses the files nor a full disk the summary.
        print(summary)


def _write(path: str | None, text: str) -> None:
    if path is None:
        sys.stdout.write(text)
    else:
        write_file(path, text)


def _write_figure(path: str, figure: Any) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=Path(path).suffix[1:].lower())
    write_file(path, image.getvalue())
