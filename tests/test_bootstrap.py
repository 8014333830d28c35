from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mlsr
from mlsr.formula.subsets import resample


def test_a_resample_keeps_whole_groups_and_their_nesting(melanoma):
    spec = melanoma.spec
    sample = resample(spec, np.random.default_rng(1))
    outer, inner = sample.levels
    assert len(outer.labels) == 9
    assert outer.labels.has_duplicates
    for code, label in enumerate(outer.labels):
        original = spec.levels[0].codes == spec.levels[0].labels.get_loc(label)
        assert np.array_equal(sample.y[outer.codes == code], spec.y[original])
        assert len(set(inner.codes[outer.codes == code])) == len(set(spec.levels[1].codes[original]))
    assert np.array_equal(inner.parents[inner.codes], outer.codes)


def test_wins_are_counted_alike_on_any_workers(published):
    wins = published.bootstrap(8, n_jobs=1)
    assert wins.wins.sum() == 8
    assert wins.share.is_monotonic_decreasing
    assert wins.set_index("candidate").equation[0] == published.equation
    with ThreadPoolExecutor(2) as executor:
        assert published.bootstrap(8, executor=executor).equals(wins)


def test_the_default_method_and_a_single_level_resample_too(searched, single):
    for fit in (searched, single):
        wins = fit.bootstrap(2)
        assert wins.wins.sum() == 2
        assert fit.equation in list(wins.equation)


def test_there_must_be_a_search_to_repeat(orange):
    with pytest.raises(mlsr.MlsrError, match=r"nlme\(\) makes none"):
        orange.bootstrap(2)
