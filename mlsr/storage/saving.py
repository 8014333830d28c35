"""A fit to plain JSON values, and back with every part checked.

The kernels do not check their indices, so nothing reaches them from a file until its shapes and ranges are known.
"""

import contextlib
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from mlsr.control import VARIANCES, Settings
from mlsr.errors import MlsrError
from mlsr.estimates import KINDS
from mlsr.fit import Fit
from mlsr.fitting.estimate import Estimate
from mlsr.formula import Encoder, Level, ModelSpec
from mlsr.formula.storage import dump_label, restore_label
from mlsr.inference.facts import Facts
from mlsr.inference.freedom import Freedom
from mlsr.inference.model import Model
from mlsr.inference.tables import CANDIDATE_COLUMNS
from mlsr.search.ranking import Candidate, Ranking
from mlsr.storage import plain

ROLES = ("search", "group", "linear", "offset")


def fit_to_dict(fit: Fit, rows: bool = False) -> dict[str, Any]:
    """Write all that predictions and the summary need, and with ``rows`` all that anything needs."""
    model = fit.model
    saved = {
        "kind": fit.kind,
        "formula": model.formula,
        "parameters": model.parameters,
        "roles": model.roles,
        "parents": model.parents,
        "estimate": _dump_estimate(model.estimate),
        "freedom": _fields(fit.freedom),
        "facts": _fields(fit.facts),
        "settings": asdict(fit.settings),
        "search": {
            "criterion": fit.ranking.criterion,
            "n_structures": fit.ranking.n_structures,
            "chosen": fit.chosen,
            "notes": fit.notes,
            "candidates": fit.candidates.to_dict("list"),
        },
    }
    return {
        **plain.dump(saved),
        "encoder": model.encoder.to_dict(),
        "diagnostics": _dump_diagnostics(fit),
        "rows": _dump_rows(fit) if rows else None,
    }


def fit_from_dict(saved: Any) -> Fit:
    """Read what ``fit_to_dict`` wrote; raise ``MlsrError`` for anything else."""
    try:
        return _restore_fit(saved)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise MlsrError(f"{error} is missing" if isinstance(error, KeyError) else str(error)) from error


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _dump_estimate(estimate: Estimate) -> dict[str, Any]:
    return {**_fields(estimate), "tree": plain.dump_tree(estimate.tree)}


def _dump_diagnostics(fit: Fit) -> dict[str, Any]:
    """Compute each diagnostic now, while the rows are here. A failure is kept as its text."""
    names = ("icc", "mlicc") if fit.kind == "rism" else ("icc", "mlicc", "rism")
    for name in names:
        with contextlib.suppress(MlsrError):
            getattr(fit, name)
    saved: dict[str, Any] = {}
    for name in names:
        found = fit.diagnostics[name]
        if isinstance(found, Fit):
            saved[name] = {"value": fit_to_dict(found)}
        else:
            saved[name] = {"failure": found} if isinstance(found, str) else {"value": plain.dump(found)}
    return saved


def _dump_rows(fit: Fit) -> dict[str, Any]:
    spec = fit.spec
    finalists = [{**_fields(each), "estimate": _dump_estimate(each.estimate)} for each in fit.ranking.candidates]
    saved = {
        "y": spec.y,
        "weights": spec.weights,
        "x": spec.x,
        "sources": spec.sources,
        "codes": [level.codes for level in spec.levels],
        "positions": spec.positions,
        "structures": [(plain.dump_tree(tree), names) for tree, names in spec.structures],
        "reserved": fit.reserved,
        "finalists": finalists,
        "notes": fit.ranking.notes,
    }
    index = {"labels": [*map(dump_label, spec.index)], "names": [name and str(name) for name in spec.index.names]}
    return {**plain.dump(saved), "encoder": spec.encoder.to_dict(), "index": index}


def _restore_fit(saved: Any) -> Fit:
    model = _restore_model(saved)
    facts = _restore_facts(saved["facts"], model)
    search = saved["search"]
    candidates = _restore_candidates(search["candidates"])
    spec, finalists = None, []
    notes: tuple[str, ...] = ()
    reserved: tuple[str, ...] = ()
    if (rows := saved["rows"]) is not None:
        spec = _restore_spec(rows, model, facts)
        finalists = [_restore_finalist(each, spec) for each in rows["finalists"]]
        plain.require(len(finalists) == len(candidates), "the finalists do not match their table")
        notes, reserved = plain.texts(rows["notes"]), plain.texts(rows["reserved"])
    ranking = Ranking(tuple(finalists), plain.text(search["criterion"]), plain.count(search["n_structures"]), notes)
    chosen = plain.count(search["chosen"], below=len(candidates))
    fit = Fit(spec, ranking, Settings(**saved["settings"]), plain.choice(saved["kind"], KINDS), chosen, reserved)
    fit.model, fit.facts, fit.candidates, fit.notes = model, facts, candidates, plain.texts(search["notes"])
    fit.freedom = _restore_freedom(saved["freedom"], model, len(facts.group_sizes))
    for name in ("icc", "mlicc") if fit.kind == "rism" else ("icc", "mlicc", "rism"):
        found = saved["diagnostics"][name]
        if "failure" in found:
            fit.diagnostics[name] = plain.text(found["failure"])
        # With the rows at hand the comparator is fitted again, so that it has them too.
        elif name != "rism" or spec is None:
            fit.diagnostics[name] = _restore_diagnostic(name, found["value"])
    return fit


def _restore_diagnostic(name: str, saved: Any) -> Any:
    if name == "icc":
        return [(plain.text(level), *plain.array(values, 3)) for level, *values in saved]
    if name == "mlicc":
        return plain.real(saved)
    plain.choice(saved["kind"], ("rism",))
    return _restore_fit(saved)


def _restore_model(saved: Any) -> Model:
    encoder = Encoder.from_dict(saved["encoder"])
    sizes = [len(level.values) for level in encoder.levels]
    estimate = _restore_estimate(saved["estimate"], len(encoder.names), sizes)
    names, roles = plain.texts(saved["parameters"]), tuple(plain.choice(role, ROLES) for role in saved["roles"])
    plain.require(len(names) == len(set(names) - {""}) == len(estimate.fixed), "the parameters need one name each")
    plain.require(len(roles) == len(encoder.names), "the terms need one role each")
    parents = [
        plain.codes(each, size, above)
        for each, size, above in zip(saved["parents"], sizes, [1, *sizes][:-1], strict=True)
    ]
    return Model(plain.text(saved["formula"]), encoder, roles, tuple(parents), estimate, names)


def _restore_estimate(saved: Any, n_columns: int, sizes: list[int]) -> Estimate:
    p = len(saved["fixed"])

    def by_level(name: str, shapes: list[tuple[int, ...]]) -> tuple[np.ndarray, ...]:
        return tuple(plain.array(each, *shape) for each, shape in zip(saved[name], shapes, strict=True))

    return Estimate(
        tree=plain.tree(saved["tree"], n_columns, p),
        pooling=plain.choice(saved["pooling"], ("partial", "none")),
        fixed=plain.array(saved["fixed"], p),
        fixed_cov=plain.array(saved["fixed_cov"], p, p),
        varying=plain.codes(saved["varying"], p, 2).astype(bool),
        covariances=by_level("covariances", [(p, p) for _ in sizes]),
        coefficients=by_level("coefficients", [(size, p) for size in sizes]),
        coefficient_covs=by_level("coefficient_covs", [(size, p, p) for size in sizes]),
        variance=plain.choice(saved["variance"], VARIANCES),
        sigma=plain.array(saved["sigma"], [1, *sizes][-1]),
        n_estimated=plain.count(saved["n_estimated"]),
        correlated=plain.flag(saved["correlated"]),
        converged=plain.flag(saved["converged"]),
        singular=plain.flag(saved["singular"]),
        **{name: plain.real(saved[name]) for name in ("power", "power_floor", "dispersion", "llf")},
    )


def _restore_facts(saved: Any, model: Model) -> Facts:
    n_groups, nobs = len(saved["group_sizes"]), plain.count(saved["nobs"])
    sizes = plain.codes(saved["group_sizes"], n_groups, nobs + 1)
    plain.require(0 < n_groups <= len(model.estimate.sigma) and sizes.sum() == nobs > 0, "the rows do not add up")
    return Facts(
        nobs=nobs,
        n_dropped=plain.count(saved["n_dropped"]),
        weighted=plain.flag(saved["weighted"]),
        quantiles=plain.array(saved["quantiles"], 5),
        group_sizes=sizes,
        group_rmse=plain.array(saved["group_rmse"], n_groups),
        group_r_squared=plain.array(saved["group_r_squared"], n_groups),
        separation=plain.text(saved["separation"]),
        **{name: plain.real(saved[name]) for name in ("rmse", "r_squared", "mean_variance", "pearson", "pearson_df")},
    )


def _restore_freedom(saved: Any, model: Model, n_groups: int) -> Freedom:
    strata, p = model.n_levels + 1, len(model.parameters)
    return Freedom(
        df=plain.array(saved["df"], strata),
        inflation=plain.array(saved["inflation"], strata),
        fixed_parts=plain.array(saved["fixed_parts"], strata, p, p),
        group_df=plain.array(saved["group_df"], n_groups),
    )


def _restore_candidates(saved: Any) -> pd.DataFrame:
    readers: dict[type, Any] = {str: plain.text, int: plain.count, float: plain.real}
    columns = {name: [*map(readers[kind], saved[name])] for name, kind in CANDIDATE_COLUMNS.items()}
    return pd.DataFrame(columns).astype(CANDIDATE_COLUMNS)


def _restore_finalist(saved: Any, spec: ModelSpec) -> Candidate:
    estimate = _restore_estimate(saved["estimate"], len(spec.names), [len(level.labels) for level in spec.levels])
    return Candidate(
        estimate, plain.real(saved["score"]), plain.count(saved["complexity"]), plain.texts(saved["notes"])
    )


def _restore_spec(saved: Any, model: Model, facts: Facts) -> ModelSpec:
    # Calibration adds groups to the model's encoder, and none to that of the rows.
    encoder, n = Encoder.from_dict(saved["encoder"]), facts.nobs
    plain.require(encoder.names == model.encoder.names, "the rows belong to another formula")
    levels = []
    for known, codes, parents in zip(encoder.levels, saved["codes"], model.parents, strict=True):
        count = len(known.values)
        levels.append(Level(known.name, known.index, plain.codes(codes, n, count), parents[:count]))
        above = levels[-2].codes if len(levels) > 1 else np.zeros(n)
        complete = len(np.unique(levels[-1].codes)) == count <= len(parents)
        plain.require(complete and np.array_equal(parents[levels[-1].codes], above), "the rows' groups do not match")
    labels, names = [*map(restore_label, saved["index"]["labels"])], saved["index"]["names"]
    plain.require(len(labels) == n, "the index has another length than the rows")
    index = pd.MultiIndex.from_tuples(labels) if len(names) > 1 else pd.Index(labels, tupleize_cols=False)
    structures = [
        (plain.tree(tree, len(encoder.names), len(own)), plain.texts(own)) for tree, own in saved["structures"]
    ]
    return ModelSpec(
        formula=model.formula,
        response=model.encoder.response.name,
        family=model.family,
        y=plain.array(saved["y"], n),
        weights=plain.array(saved["weights"], n),
        x=plain.array(saved["x"], len(encoder.names), n),
        names=encoder.names,
        roles=model.roles,
        levels=tuple(levels),
        positions=plain.codes(saved["positions"], n, n + facts.n_dropped),
        index=index.set_names(names),
        n_dropped=facts.n_dropped,
        encoder=encoder,
        structures=tuple(structures),
        sources=tuple(plain.array(each, n) for each, _ in zip(saved["sources"], encoder.sources(), strict=True)),
    )
