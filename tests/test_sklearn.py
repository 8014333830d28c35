import numpy as np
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


def test_an_unknown_group_column():
    with pytest.raises(mlsr.MlsrError, match="neither a name nor a position"):
        MSRRegressor("tree").fit(X, Y)
