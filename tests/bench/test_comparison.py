import numpy as np
import pandas as pd
import pytest

from mlsr import MlsrError
from mlsr.bench import methods, msrbench, peers, synthetic
from mlsr.bench.problems import Model
from mlsr.bench.recovery import Verdict, judge
from mlsr.bench.report import Table
from mlsr.bench.scale import assignment_kmeans

SAMPLE = msrbench.generate("2var-default", "S17", 0)
PROBLEM = synthetic.as_problem(SAMPLE, 0)


def front(thetas):
    """A front in eggp's format: a poor model, the law, and the law with a needless parameter."""
    models = [
        ("np.exp(x[:, 0])", [None] * 3, 1.0),
        ("((x[:, 0] + t[0]) - (x[:, 1] * t[1]))", thetas, 1e-20),
        ("((x[:, 0] * t[2] + t[0]) - (x[:, 1] * t[1]))", [f"{theta};1.0" for theta in thetas], 1e-25),
    ]
    rows = [
        (number, view, text, theta, loss)
        for number, (text, own, loss) in enumerate(models)
        for view, theta in enumerate(own)
    ]
    return pd.DataFrame(rows, columns=["id", "view", "Numpy", "theta", "loss_train"])


def test_the_simplest_exact_model_of_a_front_is_chosen():
    equation = peers.best_of_front(front([f"{a};{b}" for a, b in SAMPLE.truth]), PROBLEM)
    np.testing.assert_allclose(equation.coefficients, SAMPLE.truth)
    assert judge(equation, SAMPLE) is Verdict.EXACT


def test_a_peer_that_gives_all_groups_the_same_parameters_is_refused():
    with pytest.raises(MlsrError, match="same parameters"):
        peers.best_of_front(front(["1.0;2.0"] * 3), PROBLEM)


def test_a_printed_equation_has_its_constants_freed():
    equation = peers.free_constants("(2.000 + ((1.000 * x1) + ((-2.000) * x2)))", 2)
    assert equation.coefficients.loc[2].tolist() == [2, 1, 2]
    assert judge(equation, SAMPLE) is Verdict.CONTAINS


def test_failures_and_undefined_predictions_are_scored_and_reported(monkeypatch):
    monkeypatch.setitem(methods.METHODS, "blank", lambda *_: Model(lambda rows: np.full(len(rows), np.nan)))
    monkeypatch.setitem(methods.METHODS, "broken", lambda *_: 1 / 0)
    blank, broken = (methods.score(name, PROBLEM, 0, SAMPLE) for name in ("blank", "broken"))
    assert blank.mse == pytest.approx(1, abs=0.4)
    assert blank.verdict is broken.verdict is Verdict.MISSED
    notes = methods.caveats(pd.DataFrame([blank, broken]).assign(method=["blank", "broken"]))
    assert "undefined on 75 held-out rows" in notes[0]
    assert "failed in 1 of 1 fits, first with: ZeroDivisionError" in notes[1]


def test_tables_2_and_3_count_recoveries_and_share_ties():
    results = pd.DataFrame(
        [
            ("S1", "msr", Verdict.EXACT, 1e-30),
            ("S1", "rism", Verdict.CONTAINS, 1e-20),
            ("S2", "msr", Verdict.MISSED, 0.5),
            ("S2", "rism", Verdict.MISSED, np.nan),
        ],
        columns=["structure", "method", "verdict", "mse"],
    ).assign(**{"set-up": "a", "seed": 0, "cpu": 1.0, "found": "x1"})
    exact, lenient, _, wins, *_ = synthetic.summarise(results, ())
    assert exact.frame.loc["a"].tolist() == [2, 50, 0]
    assert exact.notes == ("msr missed S2 in a (1), such as `x1`",)
    assert lenient.frame.loc["a"].tolist() == [50, 50]
    assert wins.frame.loc["a"].tolist() == [75, 25]


def test_the_reference_kmeans_is_balanced_and_finds_plain_clusters():
    points = np.random.default_rng(0).normal(np.repeat([0, 50], 15), 1)[:, None]
    labels = assignment_kmeans(points, 2, np.random.default_rng(0))
    assert (labels[:15] == labels[0]).all()
    assert (labels[15:] == 1 - labels[0]).all()


def test_markdown():
    frame = pd.DataFrame({"s": [0.12345, 1234.5, None]}, pd.Index(["y ~ x | g", "b", "c"], name="case"))
    lines = ["### T", "", "| case | s |", "| --- | --- |", r"| y ~ x \| g | 0.123 |", "| b | 1,234 |", "| c | n/a |"]
    assert str(Table("T", frame, ("note",))).splitlines() == [*lines, "", "- note"]
