"""What each command does, given its parsed arguments."""

import sys
import warnings
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

import mlsr
from mlsr.cli import checks
from mlsr.cli.arguments import Dialect
from mlsr.cli.delimited import as_csv, as_text
from mlsr.cli.files import OTHER_FORMATS, Source, read_source
from mlsr.cli.uses import Uses, uses_of
from mlsr.cli.values import Converter
from mlsr.errors import MlsrError, MlsrWarning
from mlsr.formula import Encoder
from mlsr.formula.table import column
from mlsr.formula.transforms import leaves
from mlsr.output import write_figure, write_file

_SHARED = ("family", "weights", "missing", "seed", "n_jobs")
_MODEL = ("variance", "reml", "serial", "censored", "zero_inflated")
_SEARCH = ("operators", "max_parameters", "effort", "time_limit", "structures")
_CONSTRAINTS = ("require", "increasing", "decreasing", "positive")
_BY_METHOD = {
    "mixed": (*_SEARCH, *_CONSTRAINTS, "varying"),
    "paper": (*_SEARCH, *_CONSTRAINTS),
    "nlme": ("varying", "start", "lognormal", "effects"),
    "rism": (),
}


def fit(arguments: Namespace) -> None:
    """Fit a formula, print the summary, and write the files asked for."""
    _check_outputs(arguments, "save", "plot", "coef")
    if arguments.rows and not arguments.save:
        raise MlsrError("--with-rows adds the rows to a saved model. Give --save FILE too.")
    own = _given(arguments, *{name for names in _BY_METHOD.values() for name in names})
    for name in sorted(own.keys() - _BY_METHOD[arguments.method]):
        raise MlsrError(f"--{name.replace('_', '-')} does not apply to --method {arguments.method}. Leave it out.")
    for name, read in {"start": dict, "effects": _effects, "varying": _varying, "lognormal": _names}.items():
        if name in own:
            own[name] = read(own[name])  # type: ignore[operator]
    if arguments.method in ("nlme", "rism"):
        call = getattr(mlsr, arguments.method)
    else:
        call, own["method"] = mlsr.msr, arguments.method
    source, options = _source(arguments), _given(arguments, "weights", "serial", "censored").values()
    table = _table(source, uses_of(arguments.formula, source.names, options, own.get("effects", {}).values()))
    result = call(arguments.formula, table, **_given(arguments, *_SHARED, *_MODEL), **own)
    checks.warn_of_twin_labels(result.model.encoder)
    _report(result, arguments, **_given(arguments, "rows"))
    if arguments.coef:
        coefficients = result.coef().reset_index(drop=not result.model.encoder.levels, allow_duplicates=True)
        _write(arguments.coef, as_csv(coefficients))


def predict(arguments: Namespace) -> None:
    """Write a table with a saved model's predictions as further columns."""
    _check_outputs(arguments, "output")
    model = mlsr.load(arguments.model)
    options = _given(arguments, "population", "new_groups", "interval", "alpha", "scale", "weights", "finalists")
    fits = [model] if isinstance(model, mlsr.Fit) else list(model.fits.values())
    flags = {"no-finalists" if name == "finalists" else name for name in options.keys() - {"population", "new_groups"}}
    if not isinstance(model, mlsr.Fit) and (extra := [*flags, *["forecast"] * arguments.forecast]):
        raise MlsrError(f"--{min(extra)} does not apply to a hierarchy. Leave it out.")
    if arguments.forecast and (clash := flags & {"interval", "scale", "no-finalists"}):
        raise MlsrError(f"--forecast gives new rows' values and limits over all finalists. Leave out --{min(clash)}.")
    known = {name: labels for each in fits for name, labels in _labels_by_column(each.model.encoder).items()}
    converter = Converter(source := _source(arguments))
    inputs = {*(name for each in fits for name in each.model.encoder.inputs()), *_given(arguments, "weights").values()}
    if (arguments.interval == "prediction" or arguments.forecast) and arguments.weights is None:
        inputs |= _weight_columns(fits[0].model.encoder)
    if arguments.forecast and (times := fits[0].model.encoder.response.serial):
        inputs.add(times)
    table = converter.table(Uses(measures=inputs - known.keys()))
    for name in known.keys() & source.names:
        column(table, name)  # refuses a repeated name
        table[name] = converter.as_fitted(name, known[name])
    if arguments.forecast and not model.has_rows and any(own.model.encoder.serial for own in model.finalists):
        message = "The model was saved without its rows, so the forecast cannot use their serial correlation."
        warnings.warn(f"{message} Fit again with --with-rows.", MlsrWarning, 1)
    found = (model.forecast if arguments.forecast else model.predict)(table, **options)
    found = found.to_frame("fit") if isinstance(found, pd.Series) else found
    while found.columns.isin(table.columns).any():
        found = found.add_prefix("predicted_")
    # One file has one convention, and spreadsheets that use decimal commas expect semicolons.
    if commas := converter.decimal_mark() == ",":
        found = found.apply(lambda values: [text.replace(".", ",") for text in as_text(values)])
    separator = ";" if commas or source.separator == ";" else ","
    _write(arguments.output, as_csv(pd.concat([source.cells, found], axis=1), separator))


def levels(arguments: Namespace) -> None:
    """Print the candidates for the level, best first."""
    _check_outputs(arguments, "plot")
    source = _source(arguments)
    table = _table(source, uses_of(arguments.formula, source.names, _given(arguments, "weights").values(), ranks=True))
    ranking = mlsr.select_level(arguments.formula, table, **_given(arguments, *_SHARED))
    print(ranking.to_string(float_format="{:.3f}".format, na_rep=""))
    if arguments.plot:
        from mlsr.report.plots import plot_levels

        write_figure(arguments.plot, plot_levels(ranking))


def hierarchy(arguments: Namespace) -> None:
    """Identify a system, print the summary, and write the files asked for."""
    _check_outputs(arguments, "save", "plot", "dot")
    source, group = _source(arguments), set(_given(arguments, "group").values())
    stimuli = [part for name in arguments.stimuli for part in ([name] if name in source.names else name.split(","))]
    table = _table(source, Uses(named={*stimuli, *group}, labels=group, measures=set(source.names) - group))
    result = mlsr.hierarchy(table, stimuli=stimuli, **_given(arguments, "tiers", "group", "method", "seed", "n_jobs"))
    _report(result, arguments)
    if arguments.dot:
        _write(arguments.dot, result.to_dot())


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _names(words: list[str]) -> list[str]:
    return [name.strip() for word in words for name in word.split(",") if name.strip()]


def _effects(pairs: list[tuple[str, str]]) -> dict[str, str]:
    return {name: " + ".join(terms for other, terms in pairs if other == name) for name, _ in pairs}


def _varying(words: list[str]) -> list[str] | dict[str, list[str]]:
    """Read ``a b`` as the parameters that vary, and ``school=a,b child=a`` as those of each level."""
    if not any("=" in word for word in words):
        return _names(words)
    by_level: dict[str, list[str]] = {}
    for word in words:
        level, _, names = word.rpartition("=")
        if not level.strip():
            raise MlsrError(f"--varying names a level for some parameters, but not for {word!r}. Write LEVEL=a,b.")
        by_level.setdefault(level.strip(), []).extend(_names([names]))
    return by_level


def _source(arguments: Namespace) -> Source:
    return read_source(arguments.data, Dialect(**_given(arguments, *(option.name for option in fields(Dialect)))))


def _table(source: Source, uses: Uses) -> pd.DataFrame:
    """Make the table to fit. The user settles each check by giving the option that it asks for."""
    table = Converter(source).table(uses)
    if source.dialect.na is None:
        checks.check_missing_marks(table, uses)
    if source.dialect.skip_footer != 0:
        checks.check_last_row(table, uses)
    return table.reset_index(drop=True)


def _labels_by_column(encoder: Encoder) -> dict[str, pd.Index]:
    every = (*encoder.levels, *encoder.factors, *(centre.groups for centre in encoder.centres))
    return {name: labels.index.unique(level=name) for labels in every for name in labels.columns}


def _weight_columns(encoder: Encoder) -> set[str]:
    """Name the columns from which new rows take their weights or trials, as the fitted ones did."""
    response = encoder.response
    counts = response.recipes if len(response.recipes) == 2 else ()
    return set(filter(None, [response.weights, *(leaf[1] for recipe in counts for leaf in leaves(recipe))]))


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
        if option in ("output", "coef") and path.suffix.lower() in OTHER_FORMATS:
            raise MlsrError(f"--{option} writes CSV, which {name} would not open as. Name a .csv file.")
        taken.add(path.resolve())


def _report(result: Any, arguments: Namespace, **saving: Any) -> None:
    summary = getattr(result.summary(), f"as_{arguments.format}")()
    try:
        if arguments.save:
            result.save(arguments.save, **saving)
        if arguments.plot:
            write_figure(arguments.plot, result.plot())
    finally:
        # Last, so that neither a closed pipe loses the files nor a full disk the summary.
        print(summary)


def _write(path: str | None, text: str) -> None:
    if path is None:
        sys.stdout.write(text)
    else:
        write_file(path, text)
