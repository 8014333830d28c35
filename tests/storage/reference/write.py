"""Save small fits, with the answers that they give, in the format of whichever mlsr is imported.

    PYTHONPATH=<a checkout of 0.1.0> python tests/storage/reference/write.py v1
    python tests/storage/reference/write.py v2 crossed

A folder is written once, by the release that introduced its format. Later releases must give the same answers.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import mlsr

HERE = Path(__file__).parent


def make_table():
    """Twelve plots of uneven size, in four sites."""
    rng = np.random.default_rng(7)
    plot = np.repeat(np.arange(12), [6, 7, 5, 8, 6, 6, 2, 7, 8, 5, 6, 7])
    n, site = len(plot), plot // 3
    x, z = rng.uniform(0.5, 4, (2, n))
    kind = rng.choice(["a", "b", "c"], n)
    level = rng.normal(0, 0.8, 4)[site] + rng.normal(0, 0.6, 12)[plot]
    slope = rng.normal(1, 0.4, 12)[plot]
    curve = (10 + 2 * level) * x / (1.2 + x)
    columns = {
        "y": 3 + level + slope * x + 0.5 * z + (kind == "b") + rng.normal(0, 0.5, n),
        "uneven": 3 + level + x + rng.normal(0, 0.2 + 0.3 * (plot % 3)),
        "rate": curve * rng.normal(1, 0.05, n),
        "count": rng.poisson(np.exp(0.5 + 0.5 * level + 0.3 * x)),
        "burst": rng.poisson(rng.gamma(2, np.exp(1 + 0.7 * level + 0.3 * x) / 2)),
        "hits": rng.binomial(12, 1 / (1 + np.exp(1 - level - 0.5 * x))),
        "product": x * z + rng.normal(0, 0.05, n),
    }
    table = pd.DataFrame({"site": [f"s{k}" for k in site], "plot": plot, "x": x, "z": z, "kind": kind, **columns})
    return table.assign(tries=12).round(3)


def cases(t):
    """Each case's fit, and whether it is saved with its rows."""
    curve, first = "rate ~ V*x/(K + x) | plot", t["plot"] < 8
    days = t.assign(plot=pd.Timestamp("2020-01-01") + pd.to_timedelta(t["plot"], "D"))
    return {
        "slopes": lambda: (mlsr.rism("y ~ x | plot", t), False),
        "nested": lambda: (mlsr.rism("y ~ x + z | site/plot", t, slopes=False), True),
        "factor": lambda: (mlsr.rism("y ~ kind + scale(z) + sr(log(x)) | plot", t), False),
        "single": lambda: (mlsr.nlme("rate ~ V*x/(K + x)", t), False),
        "dates": lambda: (mlsr.rism("y ~ x | plot", days, slopes=False), False),
        "singular": lambda: (mlsr.rism("product ~ x + z | site", t), False),
        "poisson": lambda: (mlsr.rism("count ~ x + offset(log(z)) | plot", t, family="poisson", slopes=False), False),
        "negative_binomial": lambda: (mlsr.rism("burst ~ x | plot", t, family="negative_binomial", slopes=False), True),
        "binomial": lambda: (mlsr.rism("cbind(hits, tries - hits) ~ x | plot", t, family="binomial"), False),
        "power": lambda: (mlsr.nlme(curve, t, varying="V", variance="power"), False),
        "group": lambda: (mlsr.nlme("uneven ~ a + b*x | plot", t, varying="a", variance="group"), False),
        "searched": lambda: (mlsr.msr("rate ~ sr(x) | plot", t, effort=0.2), True),
        "paper": lambda: (mlsr.msr("y ~ sr(x) | plot", t, method="paper", head=2), True),
        "calibrated": lambda: (mlsr.rism("y ~ x | site/plot", t[first], slopes=False).calibrate(t[~first]), True),
        "hierarchy": lambda: (mlsr.hierarchy(t[["x", "z", "product"]], ["x", "z"]), False),
        "crossed": lambda: (mlsr.rism("y ~ within(x, plot) + poly(z, 2) + (x | plot) + (1 | kind)", t), True),
    }


def new_rows(table, name):
    """One row of each plot."""
    rows = table.drop_duplicates("plot")
    if name == "dates":
        return rows.assign(plot=pd.Timestamp("2020-01-01") + pd.to_timedelta(rows["plot"], "D"))
    return rows


def answers(fit, rows):
    """Everything that a loaded fit must repeat, as lists."""
    if not isinstance(fit, mlsr.Fit):
        return {"equations": fit.equations, "predict": fit.predict(rows).to_numpy().tolist()}
    strangers = rows.assign(site="elsewhere", plot=-1)
    found = {
        "params": fit.params,
        "bse": fit.bse,
        "df": fit.tidy("fixed")["df"],
        "plain_cov": fit.cov_params(corrected=False),
        "varcorr": fit.varcorr()["vcov"],
        "criteria": [fit.llf, fit.aic, fit.bic, fit.sigma, fit.df_resid, fit.singular],
        "coef": fit.coef(),
        "coef_se": fit.coef_se(),
        "predict": fit.predict(rows),
    }
    for interval in ("confidence", "prediction"):
        found[f"known {interval}"] = fit.predict(rows, interval=interval)
        found[f"population {interval}"] = fit.predict(rows, interval=interval, population=True)
        found[f"new {interval}"] = fit.predict(strangers, interval=interval, new_groups="population")
    return {"equation": fit.equation, **{name: np.asarray(values, float).tolist() for name, values in found.items()}}


if __name__ == "__main__":
    if not (HERE / "table.csv").exists():
        make_table().to_csv(HERE / "table.csv", index=False)
    table, folder = pd.read_csv(HERE / "table.csv"), HERE / sys.argv[1]
    folder.mkdir(exist_ok=True)
    for name in sys.argv[2:] or [name for name in cases(table) if name != "crossed"]:
        fit, with_rows = cases(table)[name]()
        fit.save(folder / f"{name}.json", rows=with_rows)
        (folder / f"{name}.answers.json").write_text(json.dumps(answers(fit, new_rows(table, name))) + "\n")
