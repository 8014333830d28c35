import copy
import json
import os
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mlsr
from mlsr.datasets import load
from mlsr.storage import envelope, saving, schema


def fit_to_dict(fit, rows=False):
    return schema.dump(saving.record(fit, rows), rows=rows)


# Written by the first release, from the `orange` fixture. It must load for as long as version 1 is read.
FIXTURE = Path(__file__).parent / "reference" / "orange_v1.json"


def wording(fit):
    """The summary, less the names of outlying rows, which only a fit with its rows knows."""
    return re.sub(
        r"(Gross outliers: \d+ rows?) \(.*?\)\. .*? Check", r"\1. Check", " ".join(str(fit.summary()).split())
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "fit.json"


@pytest.mark.parametrize("how", ["without rows", "with rows", "pickle"])
def test_a_loaded_fit_predicts_and_reports_the_same(each, path, how):
    fit, table = each
    fit.save(path, rows=how == "with rows")
    json.loads(path.read_text(), parse_constant=pytest.fail)
    loaded = pickle.loads(pickle.dumps(fit)) if how == "pickle" else mlsr.load(path)
    for options in ({}, {"interval": "prediction"}, {"interval": "confidence", "population": True}):
        assert loaded.predict(table, **options).equals(fit.predict(table, **options))
    assert wording(loaded) == wording(fit)
    assert loaded.expression == fit.expression
    assert loaded.coef().equals(fit.coef())
    assert loaded.candidates.equals(fit.candidates)
    assert fit_to_dict(loaded) == fit_to_dict(fit)
    if how != "without rows":
        assert loaded.summary() == fit.summary()
        assert loaded.simulate().equals(fit.simulate())
        assert loaded.augment().equals(fit.augment())
        assert loaded.rism.resid.equals(fit.rism.resid)
        last = len(fit.candidates) - 1
        assert loaded.select(last).llf == fit.select(last).llf


def test_rows_are_left_out_and_missed_clearly(searched, path):
    searched.save(path)
    loaded = mlsr.load(path)
    assert not {str(value) for value in load("CO2").uptake if value % 1} & set(path.read_text().split(","))
    uses = [lambda: loaded.resid, lambda: loaded.fittedvalues, lambda: loaded.select(1), lambda: loaded.rism.resid]
    for use in [*uses, loaded.predict, loaded.simulate, loaded.augment, loaded.bootstrap, loaded.slopes]:
        with pytest.raises(mlsr.MlsrError, match=r"save\(path, rows=True\)"):
            use()
    assert (loaded.icc, loaded.mlicc, loaded.nobs) == (searched.icc, searched.mlicc, 84)


def same_answers(fit, table, path):
    for rows in (False, True):
        fit.save(path, rows=rows)
        loaded = mlsr.load(path)
        assert loaded.predict(table, interval="prediction").equals(fit.predict(table, interval="prediction"))
        assert wording(loaded) == wording(fit)
    return loaded


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("rated ~ 1 + (0 + t | subject) + (1 | rater)", {}),
        ("rated ~ within(t, rater) + between(t, rater) + (1 | rater)", {}),
        ("rated ~ poly(t, 3) + (1 | arm/subject)", {}),
        ("rated ~ t + (1 | subject)", {"variance": "group", "weights": "amount"}),
        ("level ~ t + (1 | subject)", {"variance": "power"}),
        ("count ~ t + (1 | subject)", {"family": "negative_binomial", "zero_inflated": True}),
        ("arm ~ rated + (1 | rater)", {"family": "binomial"}),
    ],
)
def test_other_terms_and_noises(trial, path, formula, options):
    same_answers(mlsr.rism(formula, trial, **options), trial, path)


def test_calibrated_groups_are_kept(trial, path):
    new = (trial.subject > 9) | (trial.rater == "r5")
    fit = mlsr.rism("rated ~ within(t, subject) + (1 | subject) + (1 | rater)", trial[~new]).calibrate(trial[new])
    assert same_answers(fit, trial, path).coef().equals(fit.coef())


@pytest.mark.filterwarnings("ignore:The result is NaN")
def test_an_empty_cell_is_still_not_predicted(trial, path):
    empty = (trial.arm == "B") & (trial.rater == "r2")
    loaded = same_answers(mlsr.rism("rated ~ arm*rater + (1 | subject)", trial[~empty]), trial, path)
    assert loaded.predict(trial).isna().equals(empty)


def test_a_wide_factor_is_packed(path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"f": np.arange(600) % 150, "g": rng.integers(8, size=600)}).astype({"f": str})
    table["y"] = rng.normal(size=600) + table.g
    same_answers(mlsr.rism("y ~ f + (1 | g)", table), table, path)
    assert isinstance(json.loads(path.read_text())["payload"]["uncertainty"]["plain_cov"]["values"], str)


def numbers_in(saved):
    if isinstance(saved, dict | list):
        return [n for each in (saved.values() if isinstance(saved, dict) else saved) for n in numbers_in(each)]
    return [saved] if isinstance(saved, float) else []


def test_a_file_without_rows_does_not_give_them_away(sleep, path):
    extra = {
        "Subject": ["lone", "pair", "pair", "gone"],
        "Days": [4.321, 1.5, 7.5, 2],
        "Reaction": [311.7, 262, 330, None],
    }
    table = pd.concat([sleep.astype({"Subject": str}), pd.DataFrame(extra)], ignore_index=True)
    table = table.assign(
        kind=np.where(table.Subject == "gone", "secret", np.where(table.index % 2, "a", "b")), unused=1
    )
    table.index = [f"row{k}" for k in table.index]
    fit = mlsr.nlme("Reaction ~ a + b*Days | Subject", table, varying="a", effects={"a": "kind"})
    fit.save(path)
    text = path.read_text()
    assert not [word for word in ("gone", "secret", "unused", '"row', "(row") if word in text]
    tiny = fit.resid.index[-3:]
    telling = np.abs([*fit.resid[tiny], *fit.rism.resid[tiny], *table.Reaction[tiny], 4.321])
    assert not np.isclose(np.abs(numbers_in(json.loads(text)))[:, None], telling, rtol=1e-9).any()
    # The comparator's intercept and slope would give the lone row's day as well.
    loaded = mlsr.load(path)
    assert loaded.rism.coef().index[loaded.rism.coef().isna().any(axis=1)].tolist() == ["lone", "pair"]
    assert loaded.predict(table[:-1]).equals(fit.predict(table[:-1]))
    assert wording(loaded) == wording(fit) and "lone" in loaded.rism.summary(max_groups=None).as_text()


@pytest.mark.parametrize(
    ("where", "value"),
    [
        ("model.estimate.tree", ["add", ["x", 5], ["p", 0]]),
        ("model.estimate.terms", [[2, [0]]]),
        ("model.estimate.terms", [[0, [-1]]]),
        ("model.estimate.lognormal", [9]),
        ("model.estimate.noise.name", "cauchy"),
        ("model.estimate.effects.0.shape", [2, 6]),
        ("model.crossed", [False, True]),
        ("model.nobs", "120"),
        ("uncertainty.group_covs.1.shape", [12, 4]),
        ("spec.levels.1.codes.values.0", 12),
        ("spec.levels.1.codes.values.0", 0.5),
        ("spec.levels.0.parents.values.0", 3),
        ("spec.x.shape", [120, 1]),
        ("spec.x.dtype", "object"),
        ("spec.random.0.columns", [4]),
        ("ranking.candidates.0.estimate.pinned", [2]),
        ("chosen", 1),
        ("surprise", 1),
    ],
)
def test_types_shapes_and_indices_are_checked(trial_fit, path, where, value):
    payload = holder = fit_to_dict(trial_fit("crossed"), rows=True)
    *steps, last = (int(step) if step.isdigit() else step for step in where.split("."))
    for step in steps:
        holder = holder[step]
    holder[last] = value
    envelope.write(path, "fit", payload)
    with pytest.raises(mlsr.MlsrError, match="altered or damaged"):
        mlsr.load(path)


def test_an_odd_index_and_dropped_rows_survive(sleep, path):
    table = sleep.assign(Days=sleep.Days.where(sleep.index != 3), when=pd.Timestamp("2020-01-01"))
    for index in (["Subject", "when"], "Days"):
        fit = mlsr.rism("Reaction ~ Days | Subject", table.set_index(index, drop=False))
        fit.save(path, rows=True)
        assert list(mlsr.load(path).resid.items()) == list(fit.resid.items())


def test_the_stored_file_still_loads(orange):
    loaded, table = mlsr.load(FIXTURE), load("Orange")
    assert loaded.equation == "A/(1 + exp((m - age)/s))"
    assert_allclose(
        loaded.predict(table, interval="prediction"), orange.predict(table, interval="prediction"), atol=0.05
    )
    assert "-131.57" in str(loaded.summary())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-20], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: text.replace('"llf":-131', '"llf":-130'), "altered.*checksum"),
        (lambda text: text.replace('"version":1', '"version":3'), "newer format.*Upgrade"),
        (lambda text: text.replace('"kind":"fit"', '"kind":"os"'), "neither a fit nor a hierarchy"),
        (lambda text: "[1, 2]", "not a saved model"),
        (lambda text: "[" * 100_000, "levels of nesting"),
        (lambda text: text.replace('"rows":null', '"rows":' + "[" * 400 + "]" * 400), "levels of nesting"),
    ],
)
def test_spoilt_files_are_refused(path, spoil, message):
    path.write_text(spoil(FIXTURE.read_text()))
    with pytest.raises(mlsr.MlsrError, match=message):
        mlsr.load(path)


def test_a_deep_equation_is_within_the_limits(linear, sleep, path):
    payload = fit_to_dict(linear)
    for _ in range(296):
        payload["model"]["estimate"]["tree"] = ["neg", payload["model"]["estimate"]["tree"]]
    envelope.write(path, "fit", payload)
    mlsr.load(path).save(path)
    assert mlsr.load(path).predict(sleep).equals(linear.predict(sleep))


def test_reindenting_is_not_altering(path):
    path.write_text(json.dumps(json.loads(FIXTURE.read_text()), indent=2))
    assert mlsr.load(path).nobs == 35


def test_paths_and_sizes(orange, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(envelope.MAX_BYTES + 1)
    for target, message in [("huge", "256 MiB"), ("absent", "Cannot read"), (".", "not a file")]:
        with pytest.raises(mlsr.MlsrError, match=message):
            mlsr.load(tmp_path / target)
    with pytest.raises(mlsr.MlsrError, match="Cannot write"):
        orange.save(tmp_path / "absent" / "fit.json")
    with pytest.raises(mlsr.MlsrError, match="path of a file"):
        mlsr.load(3)


def test_a_failed_save_leaves_the_old_file(orange, tmp_path, monkeypatch):
    def disk_full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.json").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(mlsr.MlsrError, match="No space left"):
        orange.save(tmp_path / "fit.json")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "recipe", [["print", ["column", "age"]], ["user", "f", "g"], ["is", 0, 9], ["within", 0], ["log"], ["log", "x"]]
)
def test_a_file_can_call_only_the_listed_transforms(orange, path, recipe):
    payload = fit_to_dict(orange)
    payload["model"]["encoder"]["recipes"][0] = recipe
    envelope.write(path, "fit", payload)
    with pytest.raises(mlsr.MlsrError, match="listed transforms"):
        mlsr.load(path)


def test_a_function_from_context_is_not_saved(path, sleep):
    fit = mlsr.rism("Reaction ~ mine(Days) | Subject", sleep, context={"mine": np.cbrt})
    with pytest.raises(mlsr.MlsrError, match="came from context="):
        fit.save(path)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(content=st.binary() | st.text().map(str.encode))
def test_any_other_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(mlsr.MlsrError):
        mlsr.load(path)


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    10**30,
    0.0,
    -2.5,
    1e308,
    "",
    "nan",
    "-inf",
    "add",
    [],
    [[]],
    {},
    ["x", 9],
    [1.0],
]


@pytest.fixture(scope="module")
def files(orange, melanoma, published, trial_fit, trial):
    """Each version, payload and table."""
    old = [json.loads((FIXTURE.parent / "v1" / f"{name}.json").read_text())["payload"] for name in ("nested", "group")]
    return [
        (2, fit_to_dict(orange, rows=True), load("Orange")),
        (2, fit_to_dict(melanoma), load("Mmmec")),
        (2, fit_to_dict(published, rows=True), load("Loblolly")),
        (2, fit_to_dict(trial_fit("crossed"), rows=True), trial),
        (2, fit_to_dict(trial_fit("serial")), trial),
        *((1, payload, pd.read_csv(FIXTURE.parent / "table.csv")) for payload in old),
    ]


def mutated(payload, rng):
    payload = holder = copy.deepcopy(payload)
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85):
            break
        holder = holder[key]
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return payload


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400, derandomize=True, deadline=None)
@given(which=st.integers(0, 6), rng=st.integers(0, 2**32).map(random.Random))
def test_a_change_under_a_valid_checksum_gives_a_result_or_our_error(files, path, which, rng):
    version, payload, table = files[which]
    envelope.write(path, "fit", mutated(payload, rng))
    path.write_text(path.read_text().replace('"version":2', f'"version":{version}', 1))
    try:
        fit = mlsr.load(path)
        found = fit.predict(table[:5], interval="prediction")
        reports = [fit.summary().as_latex(), fit.summary().as_text(), str(fit.expression), fit.tidy().to_string()]
    except mlsr.MlsrError as error:
        assert str(error)
    else:
        assert found.shape == (5, 3)
        assert all(reports)
