import numpy as np
import pandas as pd
import pytest

from mlsr.bench import laws

EVERY = laws.TEXTBOOK | laws.UNLISTED | laws.LOG_LINK | laws.LOGIT_LINK


def residuals(sample):
    table = sample.table
    return table.y - sample.law(table[list(sample.law.ranges)].to_numpy().T, sample.truth[table.g].T)


@pytest.mark.parametrize("name", EVERY)
def test_every_parameter_varies_and_can_be_estimated_from_one_group(name):
    law = EVERY[name]
    sample = laws.simulate(law, laws.generator(name, 0))
    assert sample.table.groupby("g").size().tolist() == [12] * 20
    assert residuals(sample).std() / sample.table.y.std() == pytest.approx(0.01, rel=0.2)
    assert (sample.truth.std(axis=0) > 0.05 * np.abs(sample.truth.mean(axis=0))).all()
    x, theta = law.design(1, 12, np.random.default_rng(0)), sample.truth[0]
    jacobian = np.array([law(x, theta * (1 + 1e-6 * step)) - law(x, theta) for step in np.eye(theta.size)])
    assert np.linalg.cond(jacobian) < 1e3


def test_a_case_depends_on_its_name_and_seed_alone():
    first, again, other = (laws.simulate(laws.LINEAR, laws.generator("a", seed)).table for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert not np.allclose(first.y, other.y)


@pytest.mark.parametrize(
    ("family", "mean", "variance"),
    [("poisson", 20, 20), ("negative_binomial", 20, 40), ("binomial", 20 / 21, 1 / 441)],
)
def test_families_have_their_moments(family, mean, variance):
    law = laws.Law("a", {"a": np.log(20)}, {"x": (0, 1)})
    y = laws.simulate(law, np.random.default_rng(0), rows=1000, spread=0, family=family).table.y
    assert (y.mean(), y.var()) == pytest.approx((mean, variance), rel=0.05)


def test_outer_groups_carry_half_of_the_variance():
    sample = laws.simulate(laws.CONSTANT, np.random.default_rng(0), groups=4000, rows=1, outer=400)
    values = pd.Series(sample.truth[:, 0])
    assert values.groupby(sample.table.outer).var().mean() / values.var() == pytest.approx(0.5, abs=0.05)
    assert sample.formula == "y ~ sr(x) | outer/g"
