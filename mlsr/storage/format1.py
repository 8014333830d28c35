"""The migration of a file of format 1 to format 2: JSON values in, JSON values out, to be checked as any others are.

Format 1 had nested levels only, with the same parameters varying at each. Its errors came in strata, one for each level
and last the residual one, each with its degrees of freedom and a factor that undid maximum likelihood's shrinkage of
its variance. They are carried over, since a file without rows cannot be fitted again.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mlsr.fitting.algebra import inverse, square_root
from mlsr.inference.facts import LEAST_ROWS
from mlsr.storage.consistency import require
from mlsr.storage.envelope import MAX_DEPTH
from mlsr.storage.schema import dump_array

_BINARY = ("add", "sub", "mul", "div", "pow", "spow")
_SINGULAR = 1e-6


@np.errstate(all="ignore")
def upgrade(kind: str, payload: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the payload of a fit or a hierarchy."""
    if kind == "fit":
        return _fit(payload)
    return {**payload, "fits": {name: _fit(each) for name, each in payload["fits"].items()}}


def _fit(old: Any) -> dict[str, Any]:
    encoder, facts, search, rows = _encoder(old["encoder"]), old["facts"], old["search"], old["rows"]
    family, parents = encoder["response"]["family"], [_codes(each) for each in old["parents"]]
    # Calibrated groups come after the fitted ones.
    n_groups = [len(facts["group_sizes"])][: len(parents)]
    for own in parents[:0:-1]:
        n_groups.insert(0, int(own[: n_groups[0]].max()) + 1)
    fitted = [own[:count] for own, count in zip(parents, n_groups, strict=True)]
    finalists = [
        {**each, "estimate": _estimate(each["estimate"], family, fitted)}
        for each in (rows["finalists"] if rows else [])
    ]
    values = {name: found.get("value") for name, found in old["diagnostics"].items()}
    dispersed = family == "poisson" or (family == "binomial" and facts["weighted"])
    return {
        "kind": old["kind"],
        "settings": old["settings"],
        "model": {
            **_pick(old, "formula", "roles", "parameters"),
            "encoder": encoder,
            "parents": [*map(dump_array, parents)],
            "crossed": [False] * len(parents),
            "estimate": _estimate(old["estimate"], family, parents),
            "nobs": facts["nobs"],
        },
        "uncertainty": _uncertainty(old["estimate"], old["freedom"], family, parents),
        "facts": _facts(facts, n_groups),
        "findings": {
            "separation": facts["separation"],
            "pearson": [facts["pearson"], facts["pearson_df"]] if dispersed else None,
        },
        **_pick(search, "notes", "chosen"),
        "candidates": _candidates(search["candidates"], family),
        "ranking": {
            **_pick(search, "criterion", "n_structures"),
            "candidates": finalists,
            "notes": rows["notes"] if rows else [],
        },
        "spec": rows and _spec(old, fitted),
        "reserved": rows["reserved"] if rows else [],
        "icc": values["icc"],
        "mlicc": values["mlicc"],
        "rism": _fit(values["rism"]) if values.get("rism") and not rows else None,
        "failures": {name: found["failure"] for name, found in old["diagnostics"].items() if "failure" in found},
    }


def _candidates(old: Any, family: str) -> dict[str, Any]:
    """Give the winner all belief, since the scores were no probabilities."""
    n = len(old["equation"])
    added = {"weight": [float(k == 0) for k in range(n)], "family": [family] * n, "serial": [""] * n}
    return {**old, **added, "random": old["varying"], "printed": old["equation"]}


def _pick(old: Any, *names: str) -> dict[str, Any]:
    return {name: old[name] for name in names}


def _reals(old: Any, *shape: int) -> np.ndarray:
    return np.array(old, float).reshape(shape)


def _codes(old: Any) -> np.ndarray:
    require(all(type(code) is int and code >= 0 for code in old), "a list of counts holds something else")
    return np.array(old, np.int64)


def _label(old: Any) -> Any:
    if not isinstance(old, list):
        return old
    parts = [*map(_label, old[1:])]
    return parts if old[0] == "tuple" else {old[0]: parts}


def _encoder(old: Any) -> dict[str, Any]:
    def labels(own: Any) -> Any:
        return own and {**own, **{name: [*map(_label, own[name])] for name in ("values", "dropped")}}

    response = {**old["response"], "classes": labels(old["response"]["classes"])}
    return {**old, **{name: [*map(labels, old[name])] for name in ("factors", "levels")}, "response": response}


def _tree(tokens: Any) -> list[Any]:
    """Nest the nodes, which were listed in prefix order."""

    def read(rest: Iterator[Any], depth: int) -> list[Any]:
        token: Any = next(rest, [])
        require(depth < MAX_DEPTH, "an equation is nested too deeply")
        if isinstance(token, list):
            return token
        return [token, read(rest, depth + 1), *([read(rest, depth + 1)] if token in _BINARY else [])]

    tree = read(rest := iter(tokens), 0)
    require(not list(rest), "an equation has nodes after its end")
    return tree


def _noise(old: Any, family: str, inflation: float = 1.0) -> dict[str, Any]:
    return {
        **_pick(old, "variance", "power"),
        "name": family,
        "sigma": dump_array(_reals(old["sigma"], -1) * np.sqrt(inflation)),
        "floor": old["power_floor"],
        "shape": old["dispersion"] if family == "negative_binomial" else None,
    }


def _covariances(old: Any) -> list[np.ndarray]:
    p, varying = len(old["fixed"]), np.flatnonzero(old["varying"])
    return [_reals(each, p, p)[np.ix_(varying, varying)] for each in old["covariances"]]


def _estimate(old: Any, family: str, parents: list[np.ndarray]) -> dict[str, Any]:
    p, varying, covariances = len(old["fixed"]), np.flatnonzero(old["varying"]), _covariances(old)
    whole = [_reals(old["fixed"], 1, p)]
    whole += [_reals(each, len(own), p) for each, own in zip(old["coefficients"], parents, strict=True)]
    slots = list(range(len(varying)))
    blocks = [slots] if old["correlated"] and slots else [[slot] for slot in slots]
    terms = [(level, block) for level in range(len(parents)) for block in blocks]
    singular = []
    if old["singular"] and terms:
        # The file does not say which term lost rank, so it is those with least spread in some direction.
        units = np.sqrt(np.diag(sum(covariances)) + np.diag(_reals(old["fixed_cov"], p, p))[varying])
        scaled = [np.nan_to_num(each / np.outer(units, units)) for each in covariances]
        least = [np.linalg.eigvalsh(scaled[level][np.ix_(block, block)])[0] for level, block in terms]
        singular = [term for term, own in zip(terms, least, strict=True) if own <= max(min(least), _SINGULAR)]
    return {
        **_pick(old, "pooling", "llf", "n_estimated", "converged"),
        "tree": _tree(old["tree"]),
        "fixed": dump_array(whole[0][0]),
        "lognormal": [],
        "pinned": [],
        "terms": [[level, varying[block].tolist()] for level, block in terms],
        "covariances": [*map(dump_array, covariances)],
        "effects": [dump_array((whole[k + 1] - whole[k][own])[:, varying]) for k, own in enumerate(parents)],
        "noise": _noise(old, family),
        "reml": False,
        "singular": [[level, varying[block].tolist()] for level, block in singular],
    }


def _uncertainty(old: Any, freedom: Any, family: str, parents: list[np.ndarray]) -> dict[str, Any]:
    """Give each stratum a coordinate: the relative error of a variance on ``df`` degrees is ``sqrt(2 / df)``."""
    p, k, varying = len(old["fixed"]), len(parents) + 1, np.array(old["varying"], bool)
    df, inflation = _reals(freedom["df"], k), _reals(freedom["inflation"], k)
    parts, plain_cov = _reals(freedom["fixed_parts"], k, p, p), _reals(old["fixed_cov"], p, p)
    slopes, loadings = np.diag(np.sqrt(2 / df)), square_root(parts.sum(axis=0))
    covariances = [each * inflation[level] for level, each in enumerate(_covariances(old))]
    group_loadings, group_covs, prior = [], [], parts.sum(axis=0)[np.ix_(varying, varying)]
    for level, own in enumerate(parents):
        # A group's error is its regression on the errors of the common parameters, and a remainder.
        covs = _reals(old["coefficient_covs"][level], len(own), p, p)[:, varying]
        regression = covs[..., ~varying] @ inverse(plain_cov[np.ix_(~varying, ~varying)])
        remainder = covs[..., varying] - regression @ covs[..., ~varying].swapaxes(1, 2)
        # That rests on the level's variance as far as the group is shrunk, and on the residual one for the rest.
        prior = prior + covariances[level]
        shrunk = np.nan_to_num(np.einsum("nqr,rq->n", remainder, inverse(prior)) / len(prior)).clip(0, 1)
        factor = shrunk * inflation[level] + (1 - shrunk) * inflation[-1]
        group_loadings.append(regression @ loadings[~varying] - loadings[varying])
        group_covs.append(remainder * factor[:, None, None])
    group_df = None
    if parents and old["variance"] == "group":
        own = _reals(freedom["group_df"], -1)
        group_df = dump_array(np.append(own, np.full(len(parents[-1]) - len(own), df[-1])))
    return {
        "plain_cov": dump_array(plain_cov),
        "loadings": dump_array(loadings),
        "group_loadings": [*map(dump_array, group_loadings)],
        "group_covs": [*map(dump_array, group_covs)],
        "covariances": [*map(dump_array, covariances)],
        "noise": _noise(old, family, inflation[-1]),
        "fixed_slopes": dump_array(np.tensordot(slopes, parts, 1)),
        "covariance_slopes": [dump_array(np.multiply.outer(slopes[k], own)) for k, own in enumerate(covariances)],
        "residual_slopes": dump_array(slopes[-1]),
        "group_df": group_df,
    }


def _facts(old: Any, n_groups: list[int]) -> dict[str, Any]:
    sizes = _codes(old["group_sizes"])
    return {
        **_pick(old, "n_dropped", "weighted", "rmse", "r_squared", "mean_variance"),
        "n_censored": [0, 0],
        "n_groups": n_groups,
        "quantiles": dump_array(_reals(old["quantiles"], -1)),
        "group_sizes": dump_array(sizes),
        **{
            name: dump_array(np.where(sizes < LEAST_ROWS, np.nan, _reals(old[name], len(sizes))))
            for name in ("group_rmse", "group_r_squared")
        },
    }


def _spec(old: Any, parents: list[np.ndarray]) -> dict[str, Any]:
    rows, n = old["rows"], len(old["rows"]["y"])
    encoder = _encoder(rows["encoder"])
    levels = [
        {
            "name": known["name"],
            "labels": {"names": known["columns"], "labels": known["values"]},
            "codes": dump_array(_codes(codes)),
            "parents": dump_array(own),
        }
        for known, codes, own in zip(encoder["levels"], rows["codes"], parents, strict=True)
    ]
    return {
        **_pick(old, "formula", "roles"),
        "response": encoder["response"]["name"],
        "family": encoder["response"]["family"],
        **{name: dump_array(_reals(rows[name], n)) for name in ("y", "weights")},
        "x": dump_array(_reals(rows["x"], len(encoder["names"]), n)),
        "names": encoder["names"],
        "levels": levels,
        "positions": dump_array(_codes(rows["positions"])),
        "index": {**rows["index"], "labels": [*map(_label, rows["index"]["labels"])]},
        "n_dropped": old["facts"]["n_dropped"],
        "encoder": encoder,
        "structures": [[_tree(tree), names] for tree, names in rows["structures"]],
        "sources": [dump_array(_reals(each, n)) for each in rows["sources"]],
    }
