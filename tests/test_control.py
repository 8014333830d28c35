import numpy as np
import pytest

from mlsr import MlsrError
from mlsr.control import Settings


def test_settings_are_made_plain_and_hashable():
    settings = Settings(operators=["^", "*", "+", "**"], require="x", increasing=["x", "z"], seed=np.int64(3))
    assert settings == Settings(operators=("+", "*", "**"), require=("x",), increasing=("x", "z"), seed=3)
    assert type(settings.seed) is int
    assert settings in {settings}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "lme4"}, "method must be one of 'mixed', 'paper'"),
        ({"operators": ["+", "tan"]}, "operators must be a list of one or more of"),
        ({"operators": []}, "one or more"),
        ({"head": 0}, "head must be a whole number, 1 or more"),
        ({"max_size": 7.5}, "whole number"),
        ({"seed": -1}, "0 or more"),
        ({"effort": float("nan")}, "positive number"),
        ({"time_limit": "5"}, "positive number"),
        ({"positive": "False"}, "True or False"),
        ({"require": [1]}, "list of names"),
        ({"increasing": "x", "decreasing": ["x"]}, "in both"),
        ({"aggregate": "arithmetic"}, 'Add method="paper"'),
        ({"method": "paper", "variance": "power"}, "no variance model"),
        ({"timelimit": 3}, "Did you mean 'time_limit'"),
    ],
)
def test_bad_settings_are_explained(keywords, message):
    with pytest.raises(MlsrError, match=message):
        Settings.from_keywords(keywords)
