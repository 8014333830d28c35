"""Which directions are known, from tiers or from the data, and which are marked as ambiguous."""

import numpy as np
import pytest
from scipy import stats

import mlsr
from mlsr.storage import envelope
from mlsr.systems.graph import downstream
from mlsr.systems.scatter import mixture_losses

CHAIN = {("a", "b"), ("b", "c"), ("c", "d")}


def find(table, stimuli, **options):
    return mlsr.hierarchy(table, stimuli, effort=0.1, n_jobs=1, **options)


def edges(system):
    return set(zip(system.edges.source, system.edges.target, strict=True))


def chain(noise="normal", stimulus=0.0, n=400):
    rng = np.random.default_rng(0)
    s, errors = rng.normal(size=n), getattr(rng, noise)(size=(4, n))
    a, b, c, d = np.cumsum(errors, axis=0) + stimulus * s
    return {"d": d, "b": b, "s": s, "a": a, "c": c}


def test_a_normal_chain_could_run_either_way():
    found = find(chain(), "s")
    assert {frozenset(edge) for edge in edges(found)} == set(map(frozenset, CHAIN))
    assert found.edges.ambiguous.all()


@pytest.mark.parametrize(
    ("table", "options"),
    [(chain("uniform"), {}), (chain(stimulus=30.0), {}), (chain(), {"tiers": ["a", "b"]})],
    ids=["noise", "stimulus", "tiers"],
)
def test_what_orients_a_chain(table, options):
    found = find(table, "s", **options)
    assert edges(found) - {("s", "a")} == CHAIN
    assert not found.ambiguous


def test_a_collider_is_oriented_and_the_fork_above_it_is_not():
    s, a, b, c, d = np.random.default_rng(1).normal(size=(5, 400))
    found = find({"s": s, "a": a, "b": a + b, "c": c, "d": a + b + c + d}, "s")
    assert edges(found) - found.ambiguous == {("b", "d"), ("c", "d")}
    assert found.ambiguous in ({("a", "b")}, {("b", "a")})


def test_a_reversal_that_happens_to_cancel_a_shared_input_is_not_believed():
    p, q, first, second = np.random.default_rng(2).normal(size=(4, 500))
    # Given v, u is independent of p: 1 - (1 + 1) / 2 = 0.
    u = p + q + first
    table = {"p": p, "q": q, "u": u, "v": u + p - 2 * q + second}
    assert ("v", "u") in find(table, ["p", "q"]).ambiguous
    ordered = find(table, ["p", "q"], tiers=[["u"], ["v"]])
    assert (ordered.inputs["v"], ordered.ambiguous) == (("p", "q", "u"), set())


def test_one_weak_stimulus_does_not_orient_an_edge_but_two_do():
    p, q, first, second = np.random.default_rng(7).normal(size=(4, 400))
    # Given v, u is independent of p, so these rows could as well come from the chain p -> v -> u.
    assert ("v", "u") in find({"p": p, "u": p + first, "v": 2 * p + first + second}, "p").ambiguous
    found = find({"p": p, "q": q, "u": p + first, "v": p + first + q + second}, ["p", "q"])
    assert (edges(found), found.ambiguous) == ({("p", "u"), ("u", "v"), ("q", "v")}, set())


def test_curvature_orients_an_edge():
    s, a, error = np.random.default_rng(3).normal(size=(3, 300))
    found = find({"s": s, "b": a * a + 0.3 * error, "a": a}, "s")
    assert (edges(found), found.ambiguous) == ({("a", "b")}, set())


def test_an_exact_recoding_has_no_direction_unless_errors_add_to_one_side():
    rng = np.random.default_rng(4)
    s, a = rng.uniform(1, 3, (2, 200))
    assert find({"s": s, "a": a, "b": a**3}, "s").edges.ambiguous.tolist() == [True]
    a = s + rng.normal(0, 0.3, 200)
    found = find({"s": s, "b": np.exp(a), "a": a}, "s")
    assert (edges(found), found.ambiguous) == ({("s", "a"), ("a", "b")}, set())


def test_two_records_of_one_quantity_have_no_direction():
    rng = np.random.default_rng(5)
    (p, q, r), errors = rng.uniform(1, 3, (3, 200)), rng.normal(0, 0.05, (2, 200))
    u, v = (p * q + r) * np.array([[1], [2]]) + errors
    found = find({"p": p, "q": q, "r": r, "u": u, "v": v}, ["p", "q", "r"], noise="measurement")
    assert found.ambiguous & {("u", "v"), ("v", "u")}


@pytest.mark.parametrize("law", [stats.norm, stats.laplace, stats.t(3), stats.gumbel_r])
def test_a_mixture_comes_near_the_true_density(law):
    values = law.rvs(size=2000, random_state=0)
    scale = stats.iqr(values)
    losses = mixture_losses((values - np.median(values)) / scale) + np.log(scale)
    assert losses.mean() == pytest.approx(-law.logpdf(values).mean(), abs=0.02)


@pytest.fixture(scope="module")
def against_time():
    s, t, error = np.random.default_rng(6).normal(size=(3, 100))
    return {"s": s, "t": t, "late": s + t, "between": s + t + 0.1 * error, "early": s + t + 0.1 * error + 0.01 * s}


@pytest.mark.parametrize("method", ["shortest", "naive", "h1", "h2"])
def test_nothing_runs_against_the_tiers(against_time, method):
    found = find(against_time, ["s", "t"], method=method, shared_inputs=True, tiers=[["early"], ["t"], ["late"]])
    for later in ("t", "late"):
        assert "early" not in downstream(found.inputs, later) or method == "naive"
        assert later not in found.inputs["early"]
    assert found.inputs["early"]


def test_tiers_are_shown_and_saved(tmp_path):
    found = find(chain(n=100), "s", tiers=[["b", "a"], "c"])
    found.save(path := tmp_path / "system.json")
    assert mlsr.load(path).tiers == found.tiers == (("b", "a"), ("c",))
    assert "Tiers: b, a; then c" in str(mlsr.load(path))
    for tiers in ([["c"], ["b"]], [["a"], ["a"]], [["a"], ["z"]]):
        envelope.write(path, "hierarchy", envelope.read(path)[2] | {"tiers": tiers})
        with pytest.raises(mlsr.MlsrError, match="altered or damaged"):
            mlsr.load(path)


@pytest.mark.parametrize(
    ("tiers", "message"),
    [
        ("ab", "two or more lists of names"),
        ([["a", "b"]], "two or more lists of names"),
        ([["a"], []], "two or more lists of names"),
        ({"a", "b"}, "earliest first"),
        ([["a"], [2]], "Each tier must be a name or a list of names"),
        ([["a"], ["bb"]], "'bb' is neither. Did you mean 'b'"),
        ([["a"], ["b", "a"]], "'a' is in more than one tier"),
    ],
)
def test_bad_tiers_are_refused(tiers, message):
    with pytest.raises(mlsr.MlsrError, match=message):
        find(chain(), "s", tiers=tiers)
