import copy
import json
import os
import pickle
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
    return re.sub(r"(Gross outliers: \d+ rows?) \(.*?\)\.", r"\1.", " ".join(str(fit.summary()).split()))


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
def payloads(orange, melanoma, published):
    return [fit_to_dict(orange, rows=True), fit_to_dict(melanoma), fit_to_dict(published, rows=True)]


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
@settings(max_examples=200, derandomize=True, deadline=None)
@given(which=st.integers(0, 2), rng=st.randoms(use_true_random=True))
def test_a_change_under_a_valid_checksum_gives_a_result_or_our_error(payloads, path, which, rng):
    envelope.write(path, "fit", mutated(payloads[which], rng))
    try:
        fit = mlsr.load(path)
        found = fit.predict(load(["Orange", "Mmmec", "Loblolly"][which])[:5], interval="prediction")
        reports = [fit.summary().as_latex(), fit.summary().as_text(), str(fit.expression), fit.tidy().to_string()]
    except mlsr.MlsrError as error:
        assert str(error)
    else:
        assert found.shape == (5, 3)
        assert all(reports)
