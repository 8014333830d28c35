"""Evolution in the kernel, against the evaluator of trees."""

import numpy as np
import pytest

from mlsr.control import Settings
from mlsr.core.linearise import Rows
from mlsr.model.specify import specify
from mlsr.search.islands import Island, take_turn
from mlsr.search.problem import pose
from mlsr.structures.genomes import as_tree
from mlsr.structures.program import evaluate, slopes


def evolved(y_of, turns, noise=1e-4, **settings):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 4, (2, 30))
    y = y_of(*x) + noise * rng.normal(size=30)
    problem = pose(specify("y ~ sr(u + v)", {"u": x[0], "v": x[1], "y": y}), Settings(**settings))
    island = Island.settle(problem, Rows(x, y, np.ones(30), np.array([0, 30])), True, [0, 1], 0)
    for _ in range(turns):
        island = take_turn(problem, island)
    return island


def kept(island):
    for seat in map(tuple, np.argwhere(island.archive.errors[..., 0] < np.inf)):
        yield island.archive.errors[seat][0], *as_tree(island.archive.nodes[seat], island.archive.values[seat][:, 0])


@pytest.fixture(scope="module")
def rough():
    return evolved(lambda u, v: np.sin(u) + np.log(v), 1, noise=0.1, operators=["+", "*", "exp", "log", "sin", "cos"])


def test_every_kept_error_is_that_of_the_genomes_tree(rough):
    x, y = rough.rows[:2]
    found = list(kept(rough))
    assert len(found) > 40
    for error, tree, theta in found:
        residuals = y - evaluate(tree, x, theta[None], np.zeros(30, int))
        assert np.log(np.mean(residuals**2)) == pytest.approx(error, abs=1e-3), tree


def test_evolved_equations_hold_in_any_units(rough):
    x, free = rough.rows.x, []
    for _, tree, theta in kept(rough):
        values, jacobian = evaluate(tree, x, theta[None], np.zeros(30, int), gradient=True)
        changes = np.vstack([values, x * slopes(tree, x, theta[None], np.zeros(30, int))]).T
        basis = (jacobian / np.linalg.norm(jacobian, axis=1, keepdims=True).clip(1e-300)).T
        free.append(np.abs(changes - basis @ np.linalg.lstsq(basis, changes)[0]).max() < 1e-5 * np.abs(changes).max())
    assert np.mean(free) > 0.7  # a sign in place of a coefficient can tie two units together


@pytest.mark.parametrize(
    "law", [lambda u, v: 2 * u / np.sqrt(1.5 + v**2), lambda u, v: 3 * (1 - np.exp(-0.7 * u)) * np.log(1 + 2 * v)]
)
def test_evolution_reaches_the_noise(law):
    assert min(error for error, *_ in kept(evolved(law, 3))) < np.log(1.5e-8)
