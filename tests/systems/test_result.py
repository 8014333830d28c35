import pickle
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

import mlsr
from mlsr.bench.hierarchy_systems import random_system
from mlsr.storage import envelope
from mlsr.systems.graph import depths, downstream, on_cycles
from mlsr.systems.layout import arrange

ODD = '<b>"cost" $x_$ & 5%\\'
STIMULI = ["a", "body mass", "r"]


@pytest.fixture(scope="module")
def table():
    a, mass, r, lone = np.random.default_rng(0).uniform(1, 3, (4, 120))
    return pd.DataFrame({"top": a * mass / r - 2 * a, ODD: a * mass, "a": a, "body mass": mass, "r": r, "lone": lone})


@pytest.fixture(scope="module")
def system(table):
    return mlsr.hierarchy(table, STIMULI)


def test_the_graph_in_each_of_its_forms(system):
    edges = [("a", ODD), ("body mass", ODD), (ODD, "top"), ("a", "top"), ("r", "top")]
    assert list(zip(system.edges.source, system.edges.target, strict=True)) == edges
    assert system.states == ("lone", ODD, "top")
    assert system.layers == {"a": 0, "body mass": 0, "r": 0, "lone": 0, ODD: 1, "top": 2}
    assert {pair for pair, one in system.adjacency.stack().items() if one} == set(edges)
    assert system.equations[ODD] == "a*`body mass`"
    graph = system.to_networkx()
    assert set(graph.edges) == set(edges)
    assert graph.nodes["lone"] == {"role": "unexplained", "layer": 0}


def test_parameters_avoid_every_variables_name(system, table):
    assert set(table.columns).isdisjoint(name for fit in system.fits.values() for name in fit.parameters)


def test_only_explained_states_have_fits(system):
    for name, message in [("a", "is a stimulus"), ("lone", "is unexplained"), ("tip", "Did you mean 'top'")]:
        with pytest.raises(mlsr.MlsrError, match=message):
            system[name]


def test_networkx_is_optional(system, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(mlsr.MlsrError, match="extra 'graph'"):
        system.to_networkx()


def test_prediction_uses_the_stimuli_alone(system, table):
    new = pd.DataFrame({"r": [2.0, np.nan], "a": [5.0, 1.0], "body mass": [4.0, 3.0], ODD: [8.0, 8.0]}, index=[7, 7])
    expected = pd.DataFrame({"lone": table.lone.mean(), ODD: [20.0, 3.0], "top": [0.0, np.nan]}, index=[7, 7])
    pd.testing.assert_frame_equal(system.predict(new), expected, atol=1e-9)
    assert system.predict(new, given=ODD).top.iloc[0] == pytest.approx(-6)
    with pytest.raises(mlsr.MlsrError, match="no column 'r'"):
        system.predict(new.drop(columns="r"))
    with pytest.raises(mlsr.MlsrError, match="given= takes states"):
        system.predict(new, given="r")


def test_names_stay_text(system):
    assert "<b>" not in system.summary().as_html()
    assert r"\$x\_\$ \& 5\%" in system.summary().as_latex()
    assert r'"<b>\"cost\" $x_$ & 5%\\" -> "top"' in system.to_dot()
    assert r'[label="<b>\"cost\" $x_$ &amp; 5%\\\n= a*`body mass`"' in system.to_dot()


def test_the_plot_has_a_box_round_each_text_and_an_arrow_for_each_edge(system):
    figure = system.plot()
    figure.canvas.draw()
    axes = figure.axes[0]
    boxes = [patch.get_window_extent() for patch in axes.patches if isinstance(patch, FancyBboxPatch)]
    assert (len(boxes), sum(isinstance(patch, FancyArrowPatch) for patch in axes.patches)) == (6, 5)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert ODD in [text.get_text() for text in axes.texts]
    for text in axes.texts:
        assert any(box.count_contains(text.get_window_extent().corners()) == 4 for box in boxes)
    pyplot.close(figure)


def test_a_tree_of_63_variables_is_laid_out_without_crossings():
    truth = random_system(2, 5, 5, 0, np.random.default_rng(0))
    layers = dict.fromkeys(truth.stimuli, 0) | depths({name: own[::2] for name, own in truth.equations.items()})
    centres = arrange(layers, sorted(truth.edges), dict.fromkeys(layers, 0.2))
    for (a, b), (c, d) in combinations(truth.edges, 2):
        assert layers[a] != layers[c] or (centres[a] - centres[c]) * (centres[b] - centres[d]) >= 0


def test_cycles_are_found_and_cut():
    inputs = {"u": ["s", "v"], "v": ["u"], "w": ["v"], "x": []}
    assert downstream(inputs, "u") == {"u", "v", "w"}
    assert on_cycles(inputs) == ["u", "v"]
    assert depths(inputs) == {"x": 0, "u": 1, "v": 2, "w": 3}


def test_saving_and_pickling_keep_the_summary_and_the_predictions(system, table, tmp_path):
    system.save(tmp_path / "system.json")
    loaded = mlsr.load(tmp_path / "system.json")
    assert not loaded["top"].has_rows
    for copy in (loaded, pickle.loads(pickle.dumps(system))):
        assert str(copy) == str(system)
        pd.testing.assert_frame_equal(copy.predict(table), system.predict(table), check_exact=True)
    system.save(tmp_path / "rows.json", rows=True)
    assert mlsr.load(tmp_path / "rows.json")["top"].has_rows


@pytest.mark.parametrize(
    "change",
    [
        {"stimuli": ["a"]},
        {"stimuli": [*STIMULI, "top"]},
        {"fits": []},
        {"means": {"lone": None}},
        {"method": "x"},
        {"ambiguous": [["a"]]},
        {"nobs": -1},
    ],
)
def test_an_inconsistent_file_is_refused(system, tmp_path, change):
    system.save(path := tmp_path / "system.json")
    envelope.write(path, "hierarchy", envelope.read(path)[2] | change)
    with pytest.raises(mlsr.MlsrError, match="altered or damaged"):
        mlsr.load(path)
