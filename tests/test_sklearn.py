import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import mlsr
from mlsr.sklearn import MSRRegressor

ORANGE = mlsr.datasets.load("Orange")
X, Y = ORANGE[["age", "Tree"]], ORANGE.circumference


@parametrize_with_checks([MSRRegressor(method="paper", operators=("+",), max_parameters=2, n_jobs=1)])
def test_conventions(estimator, check):
    check(estimator)


def test_it_is_the_fit_of_msr():
    expected = mlsr.msr("circumference ~ sr(age) | Tree", ORANGE, effort=0.2)
    by_name = MSRRegressor("Tree", effort=0.2).fit(X.astype({"Tree": str}), Y)
    assert by_name.expression_ == expected.expression
    np.testing.assert_allclose(by_name.predict(X.astype({"Tree": str})), expected.fittedvalues)
    by_position = MSRRegressor(-1, effort=0.2).fit(X.to_numpy(), Y)
    np.testing.assert_allclose(by_position.predict(X.to_numpy()), expected.fittedvalues)


def test_whole_groups_can_be_held_out():
    scores = cross_val_score(MSRRegressor("Tree", effort=0.2), X, Y, groups=X.Tree, cv=GroupKFold(3))
    assert scores.mean() > 0.5


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, lambda table: list(zip(*table.values(), strict=True))])
def test_long_labels_stay_exact(kind):
    labels = [2**62 + tree for tree in X.Tree.tolist()]
    table = kind({"age": (X.age / 2).tolist(), "Tree": labels})
    regressor = MSRRegressor(1, method="paper", operators=("+", "*"), max_parameters=2).fit(table, Y)
    assert list(regressor.fit_.coef().index) == sorted(set(labels))
    np.testing.assert_allclose(regressor.predict(table), regressor.fit_.fittedvalues)


def test_a_categorical_group_keeps_its_order():
    table = X.assign(Tree=pd.Categorical(X.Tree.map(dict(enumerate("abcde", 1))), list("caebd")))
    regressor = MSRRegressor("Tree", method="paper", operators=("+", "*"), max_parameters=2)
    assert list(regressor.fit(table, Y).fit_.coef().index) == list("caebd")
    with pytest.raises(mlsr.MlsrError, match="missing labels"):
        regressor.fit(table.assign(Tree=table.Tree.where(table.age > 200)), Y)


def test_an_unknown_group_column():
    with pytest.raises(mlsr.MlsrError, match="neither a name nor a position"):
        MSRRegressor("tree").fit(X, Y)
