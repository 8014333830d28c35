"""Plots draw what the fit holds."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import mlsr
from mlsr.datasets import load
from mlsr.report.plots import plot_levels

KINDS = ["curves", "partial", "parameters", "residuals", "qq", "complexity"]


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def orange():
    return mlsr.nlme("circumference ~ A / (1 + exp((m - age) / s)) | Tree", load("Orange"), varying="A")


def line(axes, label):
    return next(own.get_xydata().T for own in axes.lines if own.get_label() == label)


def simulated(n_groups, n_rows):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(n_groups), n_rows)
    x, z = rng.uniform(1, 5, (2, len(group)))
    y = rng.normal(size=n_groups)[group] + x + 3 * z + rng.normal(0, 0.01, len(group))
    return pd.DataFrame({"g": group, "x": x, "z": z, "y": y})


def test_a_panel_holds_its_rows_and_the_predictions(orange):
    (axes,) = orange.plot(groups=[4]).axes
    assert axes.get_title() == "4"
    assert np.array_equal(axes.collections[0].get_offsets(), load("Orange").query("Tree == 4").iloc[:, 1:])
    for label, fit, population in ("group", orange, False), ("population", orange, True), ("RISM", orange.rism, False):
        age, drawn = line(axes, label)
        assert drawn == pytest.approx(fit.predict({"age": age, "Tree": 4}, population=population).to_numpy())


def test_parameters_are_drawn_beside_their_labels(orange):
    (axes,) = orange.plot("parameters").axes
    drawn = dict(zip((label.get_text() for label in axes.get_yticklabels()), axes.lines[0].get_xdata(), strict=True))
    assert drawn == {str(tree): value for tree, value in orange.coef()["A"].items()}


def test_many_groups_are_sampled_and_the_title_says_so():
    figure = mlsr.rism("y ~ x + z | g", simulated(250, 6), slopes=False).plot(max_groups=6)
    assert len(figure.axes) == 6
    assert "6 of 250 groups" in figure.get_suptitle()


def test_adjusted_rows_lie_on_the_partial_curve_of_the_most_influential_predictor():
    (axes,) = mlsr.rism("y ~ x + z | g", simulated(3, 30), slopes=False).plot(groups=1, adjust=True).axes
    z, heights = axes.collections[0].get_offsets().T
    assert (axes.get_xlabel(), axes.collections[0].get_label()) == ("z", "partial residuals")
    assert np.abs(heights - np.interp(z, *line(axes, "group"))).max() < 0.05


def test_transforms_of_one_predictor_move_together():
    fit = mlsr.rism("y ~ x + log(x)", simulated(3, 30))
    (axes,) = fit.plot().axes
    x, drawn = line(axes, "fit")
    assert drawn == pytest.approx(fit.predict({"x": x}).to_numpy())


@pytest.mark.parametrize(
    ("formula", "name", "family"),
    [
        ("deaths ~ uvb + offset(log(expected)) | nation/region", "Mmmec", "negative_binomial"),
        ("deaths ~ uvb + offset(log(expected))", "Mmmec", "poisson"),
        ("cbind(incidence, size - incidence) ~ period | herd", "cbpp", "binomial"),
    ],
)
def test_every_kind_draws_finite_axes_in_every_family(formula, name, family):
    fit = mlsr.rism(formula, load(name), family=family, slopes=False)
    for kind in KINDS:
        axes = fit.plot(kind).axes[0]
        assert axes.has_data()
        assert np.isfinite(axes.dataLim.bounds).all()


def test_quantile_residuals_of_a_true_binary_model_are_standard_normal():
    data = simulated(10, 200)
    data["y"] = np.random.default_rng(1).random(2000) < 1 / (1 + np.exp(3 - data["x"]))
    figure = mlsr.rism("y ~ x", data, family="binomial").plot("qq")
    expected, found = figure.axes[0].lines[0].get_xydata().T
    assert np.abs(expected - found)[np.abs(expected) < 2].max() < 0.15


def test_a_model_without_predictors_shows_its_parameters():
    assert mlsr.rism("strength ~ 1 | batch/cask", load("Pastes")).plot().axes[0].get_xlabel() == "Intercept"


def test_dollars_stay_text():
    # Read as mathematics, this would fail to draw.
    bad = "$^^$"
    data = simulated(2, 20).assign(g=lambda table: bad + table["g"].astype(str))
    data = data.rename(columns=lambda name: bad + name)
    fit = mlsr.rism(f"`{bad}y` ~ `{bad}x` + `{bad}z` | `{bad}g`", data, slopes=False)
    for figure in (*map(fit.plot, KINDS), plot_levels(mlsr.select_level(f"`{bad}y` ~ .", data))):
        figure.savefig(io.BytesIO(), dpi=30)
        assert any(bad in text.get_text() for text in figure.findobj(Text))


def test_levels_are_drawn_as_tabulated():
    table = mlsr.select_level("uptake ~ .", load("CO2"))
    assert [bar.get_width() for bar in plot_levels(table).axes[0].patches] == table["mlicc"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "kind must be one of"),
        ({"group": 1}, "Did you mean 'groups'"),
        ({"groups": [99]}, "no group 99"),
        ({"groups": []}, "1 to 100 groups"),
        ({"x": "agee"}, "Did you mean 'age'"),
        ({"alpha": 5}, "between 0 and 1"),
        ({"log": "z"}, "log must be one of"),
        ({"color": "Tre"}, "Did you mean 'Tree'"),
        ({"color": [1, 2]}, "a label for each row"),
        ({"color": np.arange(35)}, "35 categories"),
        ({"kind": "finalists", "beyond": -1}, "share of the data's range"),
        ({"kind": "vpc", "bins": 0}, "bins"),
        ({"kind": "acf", "x": "Tree"}, "in one order"),
    ],
)
def test_bad_options_are_refused_before_a_figure_opens(orange, options, message):
    with pytest.raises(mlsr.MlsrError, match=message):
        orange.plot(**options)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("name", ["crossed", "restricted", "lognormal", "serial", "student", "gamma", "inflated"])
def test_every_model_draws_its_bands_and_checks(trial_fit, name):
    fit = trial_fit(name)
    for figure in fit.plot("partial", interval="prediction"), *map(fit.plot, ["parameters", "residuals", "qq"]):
        assert all(axes.has_data() and np.isfinite(axes.dataLim.bounds).all() for axes in figure.axes)


def test_a_panel_shows_rows_without_their_crossed_effects(trial_fit, trial):
    fit, rows = trial_fit("crossed"), trial[trial.subject == 4]
    figure = fit.plot(groups=[4], adjust=True)
    expected = rows.rated - fit.ranef("rater").Intercept[rows.rater].to_numpy()
    assert figure.axes[0].collections[0].get_offsets().data[:, 1] == pytest.approx(expected.to_numpy())
    assert "effects of rater left out" in figure.get_suptitle()


def test_bounds_are_marked(trial_fit, trial):
    (axes,) = trial_fit("censored").plot("partial").axes
    drawn = {own.get_label(): np.asarray(own.get_offsets())[:, 1].tolist() for own in axes.collections}
    assert drawn["censored: below"] == [1.9] * (trial.side < 0).sum()
    assert drawn["censored: above"] == [3.6] * (trial.side > 0).sum()


@pytest.fixture(scope="module")
def crossover(trial):
    table = trial.assign(drug=np.resize(["off", "on"], 120), dose=2**trial.t)
    table["y"] = table.drift + (table.drug == "on") * (1 + 0.5 * table.t) + 0.1 * (table.rater == "r1")
    return table, mlsr.rism("y ~ log(dose)*drug + (1 | subject) + (1 | rater)", table)


def points(axes):
    return np.vstack([own.get_offsets().data for own in axes.collections if own.get_label() == "data"])


def test_data_are_drawn_where_they_were_observed(crossover):
    table, fit = crossover
    for figure, rows in (fit.plot(groups=3), table[table.subject == 3]), (fit.plot("overlay"), table):
        (axes,) = figure.axes
        assert sorted(map(tuple, points(axes))) == sorted(zip(rows.dose, rows.y, strict=True))
        assert (axes.get_xscale(), axes.get_xlabel()) == ("log", "dose")
        assert [text.get_text() for text in figure.legends[0].texts][:2] == ["drug: off", "drug: on"]
    assert "data" not in [text.get_text() for text in fit.plot("partial").legends[0].texts]


def test_each_arm_has_its_own_curve_through_its_interactions(crossover):
    fit = crossover[1]
    for x, dose_of in ("dose", np.asarray), ("log(dose)", np.exp):
        (axes,) = fit.plot("overlay", x=x, log=False).axes
        drawn = [own for own in axes.lines if own.get_label() == "population"]
        assert axes.get_xscale() == "linear"
        assert len({own.get_color() for own in drawn}) == 2
        for drug, own in zip(["off", "on"], drawn, strict=True):
            right = fit.predict({"dose": dose_of(own.get_xdata()), "drug": drug}, population=True)
            assert own.get_ydata() == pytest.approx(right.to_numpy())


def test_colours_can_come_from_a_column_outside_the_formula(trial):
    table = trial.assign(drift=trial.drift.mask(trial.index < 3))
    fit = mlsr.rism("drift ~ t + (1 | subject)", table)
    for color in table.arm[::-1], table.arm.to_numpy():
        (axes,) = fit.plot("overlay", color=color).axes
        assert axes.collections[0].get_offsets().data[:, 1].tolist() == table.drift[table.arm == "A"].dropna().tolist()


def test_logarithmic_axes_keep_a_dose_of_zero_and_count_what_they_hide(trial_fit, trial):
    figure = trial_fit("combined").plot("overlay", log="xy")
    assert (figure.axes[0].get_xscale(), figure.axes[0].get_yscale()) == ("symlog", "log")
    assert f"{(trial.noisy <= 0).sum()} rows at or below zero not shown" in " ".join(figure.get_suptitle().split())
    with pytest.raises(mlsr.MlsrError, match="negative values of t"):
        mlsr.rism("drift ~ t", trial.assign(t=trial.t - 1)).plot(log="x")


def test_a_predictive_check_holds_the_percentiles_of_data_and_simulations(trial_fit, trial):
    fit = trial_fit("combined")
    panels = fit.plot("vpc", n=30, seed=4).axes
    rows = trial.arm == "B"
    assert [axes.get_title() for axes in panels] == ["arm: A", "arm: B"]
    assert line(panels[1], "observed median")[1] == pytest.approx(trial[rows].groupby("t").noisy.median().to_numpy())
    right = fit.simulate(30, seed=4)[rows].groupby(trial.t).median().quantile([0.025, 0.975], axis=1)
    (band,) = (own for own in panels[1].collections if own.get_label() == "simulated median")
    assert np.unique(band.get_paths()[0].vertices[:, 1]) == pytest.approx(np.unique(right))


def test_the_autocorrelation_is_nlmes_without_groups_and_is_gone_once_modelled(trial_fit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": np.arange(200.0), "y": np.convolve(rng.normal(size=202), np.ones(3), "valid")})
    fit = mlsr.rism("y ~ t", table.sample(frac=1, random_state=0))
    e = fit.resid.sort_index().to_numpy()
    right = [np.mean(e[lag:] * e[:-lag]) / np.mean(e**2) for lag in (1, 2, 3)]
    assert line(fit.plot("acf", lags=3).axes[0], "observed")[1] == pytest.approx(right)
    before, after = trial_fit("serial").plot("acf").axes
    assert line(before, "observed")[1, 0] == pytest.approx(line(before, "fitted")[1, 0], abs=0.1)
    assert abs(line(after, "observed")[1, 0]) < 0.15 < line(before, "observed")[1, 0]


@pytest.mark.parametrize("name", ["crossed", "inflated", "censored"])
def test_other_models_draw_their_checks_and_finalists(trial_fit, name):
    fit = trial_fit(name)
    for figure in fit.plot("vpc", n=3), fit.plot("acf"), fit.plot("finalists"):
        assert all(axes.has_data() and np.isfinite(axes.dataLim.bounds).all() for axes in figure.axes)
