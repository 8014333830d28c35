"""Tests of the predictors that a search left out. Run this file with a number of runs for their size and power."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mlsr
from mlsr.fit import Fit
from mlsr.model.specify import specify


def offered(fit, table, terms, **options):
    """Present a fit of nlme() in ``t`` as that of a search which was offered further terms."""
    level = " | g" * fit.model.n_levels
    spec = specify(f"y ~ sr(t) + {terms}{level}", table, **options)
    return Fit.from_estimate(replace(spec, roles=("search",) * len(spec.roles)), fit.ranking.candidates[0].estimate)


def design(rng, groups=12, rows=8):
    """``arm`` and ``age`` describe the groups, and ``z`` and ``batch`` the rows."""
    g = np.repeat(np.arange(groups), rows)
    table = pd.DataFrame({"g": g, "t": np.tile(np.linspace(0, 3, rows), groups), "arm": np.array(list("ABC"))[g % 3]})
    return table.assign(
        age=rng.normal(size=groups)[g], z=rng.normal(size=len(g)), batch=rng.choice(list("pqrs"), len(g))
    )


def test_without_groups_it_is_the_f_test_of_least_squares():
    table = design(rng := np.random.default_rng(0))
    table["y"] = table.t + 0.3 * table.z + rng.normal(size=len(table))
    found = offered(mlsr.nlme("y ~ a + b*t", table), table, "z + batch").left_out

    def squares(*columns):
        return np.linalg.lstsq(np.column_stack([np.ones(96), table.t, *columns]), table.y)[1][0]

    for name, columns in ("z", table[["z"]]), ("batch", pd.get_dummies(table.batch, drop_first=True)):
        df, rest = columns.shape[1], 94 - columns.shape[1]
        f = (squares() / squares(columns.astype(float)) - 1) * rest / df
        right = [f, df, rest, stats.f.sf(f, df, rest)]
        assert found.loc[name, ["statistic", "df", "df_resid", "p_value"]].tolist() == pytest.approx(right, rel=2e-3)
    assert list(found.index) == ["z", "batch"]


def test_a_factor_of_the_groups_gets_the_anova_of_their_means():
    table = design(rng := np.random.default_rng(1))
    table["y"] = table.t + 2 * (table.arm == "B") + rng.normal(size=12)[table.g] + rng.normal(size=96)
    fit = offered(mlsr.nlme("y ~ a + b*t | g", table, varying="a"), table, "arm")
    means = table.groupby("g").y.mean()
    right, found = stats.f_oneway(*(means[k::3] for k in range(3))), fit.left_out.loc["arm"]
    assert [found.statistic, found.df, found.df_resid, found.p_value] == pytest.approx(
        [right.statistic, 2, 9, right.pvalue], rel=5e-3
    )
    assert fit.summary()["Left out"].rows[0][:2] == ["arm", "added"]


def test_an_effect_that_random_effects_take_up_is_found_on_its_parameter():
    table = design(rng := np.random.default_rng(2))
    rate = np.exp(0.5 * table.age + rng.normal(0, 0.1, 12)[table.g])
    table["y"] = (10 + rng.normal(size=12)[table.g]) * np.exp(-rate * table.t) + rng.normal(0, 0.2, 96)
    fit = offered(mlsr.nlme("y ~ a*exp(-b*t) | g", table, lognormal="b", correlated=False), table, "age + z")
    assert fit.left_out.acts_on["age"] == "b"
    assert fit.left_out.p_value["age"] < 1e-3 < fit.left_out.p_value["z"]


def test_of_many_only_the_strongest_are_shown_and_all_are_saved(tmp_path):
    table = design(rng := np.random.default_rng(3))
    table = pd.concat([table, pd.DataFrame(rng.normal(size=(96, 300))).add_prefix("x")], axis=1)
    table["y"] = table.t + 0.9 * table.x77 + rng.normal(size=12)[table.g] + rng.normal(size=96)
    table = table.assign(twice=2 * table.t)
    written = mlsr.nlme("y ~ a + b*t | g", table, varying="a")
    spec = specify("y ~ sr(. - age - z) | g", table.drop(columns=["arm", "batch"]))
    fit = Fit.from_estimate(spec, written.estimate)
    assert "slow with 302 predictors" in str(fit.summary()["Against RISM"])
    shown = fit.summary()["Left out"]
    assert (len(shown.rows), shown.rows[0][0]) == (8, "x77")
    assert "8 of 301" in shown.title
    assert np.isnan(fit.left_out.p_value["twice"])
    assert stats.kstest(fit.left_out.p_value.drop(["x77", "twice"]), "uniform").pvalue > 0.01
    fit.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(mlsr.load(tmp_path / "fit.json").left_out, fit.left_out)
    assert written.left_out.empty


def simulated(name, rng, effect=0.0):
    """Fit the model without the four terms, to rows on which ``age`` has an effect or none has."""
    table = design(rng, 15).sample(frac=0.85, random_state=rng)
    a, b = rng.normal(size=(2, 15))[:, table.g]
    a, noise = a + effect * table.age, rng.normal(size=len(table))
    line, formula = a + (1 + 0.4 * b) * table.t, "y ~ a + b*t | g"
    apart = np.abs(np.subtract.outer(*[table.t.to_numpy()] * 2))
    y, options = {
        "slopes": lambda: (line + 0.5 * noise, {}),
        "faint groups": lambda: (0.15 * a + table.t + noise, {"varying": "a"}),
        "serial": lambda: (
            a + np.linalg.cholesky(np.equal.outer(*[table.g.to_numpy()] * 2) * 0.4**apart) @ noise,
            {"varying": "a", "serial": "t"},
        ),
        "student": lambda: (line + 0.3 * rng.standard_t(2, len(table)), {"family": "student"}),
        "poisson": lambda: (rng.poisson(np.exp(0.5 * a + 0.3 * table.t)), {"family": "poisson", "varying": "a"}),
        "binomial": lambda: (1 * (rng.logistic(size=len(a)) < a + table.t - 1), {"family": "binomial", "varying": "a"}),
        "decay": lambda: ((10 + a) * np.exp(-np.exp(0.2 * b) * table.t) * (1 + 0.1 * noise), {"variance": "power"}),
    }[name]()
    table = table.assign(y=y)
    fit = mlsr.nlme("y ~ a*exp(-b*t) | g" if name == "decay" else formula, table, **options)
    shared = {key: options[key] for key in ("family", "serial") if key in options}
    return offered(fit, table, "arm + age + z + batch", **shared).left_out.p_value


CASES = ["slopes", "faint groups", "serial", "student", "poisson", "binomial", "decay"]


@pytest.mark.parametrize("name", ["serial", "student", "poisson"])
def test_a_real_effect_leads_under_other_noise(name):
    found = simulated(name, np.random.default_rng(0), effect=2.0)
    assert found.index[0] == "age"
    assert found["age"] < 0.002


if __name__ == "__main__":
    for name in sys.argv[2:] or CASES:
        runs = [[simulated(name, np.random.default_rng(k), size) for k in range(int(sys.argv[1]))] for size in (0, 1)]
        null, real = (100 * (pd.DataFrame(each) < 0.05).mean().sort_index() for each in runs)
        print(f"{name:13} rejected at 5%: {null.round(1).to_dict()}; of a real age: {real['age']:.0f}", flush=True)
