import contextlib
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import mlsr
from mlsr.datasets import load
from mlsr.report import equation
from mlsr.report.render import Table, escape_latex, number
from mlsr.structures.program import evaluate

AWKWARD = ["<b>x</b>", "R&D", "a_b", "50%", "$5$", 'say "hi"', "it's", r"\input{x}", "[1]", "#~^{"]


def sentences(fit):
    return " ".join(str(fit.summary()).split())


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_three_renderings_hold_the_same_cells(each):
    summary = each[0].summary()
    text, page, latex = " ".join(str(summary).split()), Page(summary.as_html()).text, summary.as_latex()
    tables = [block for block in summary.blocks if isinstance(block, Table)]
    assert len(tables) >= 3
    for cell in (cell for table in tables for row in table.rows for cell in row):
        assert all(word in text for word in cell.split())
        assert cell in page
        assert escape_latex(cell) in latex
    assert each[0].wording.text in repr(each[0])
    assert "[T." not in text + latex + repr(each[0])


def test_the_summary_shows_lme4s_figures(linear):
    text = sentences(linear)
    for part in (
        "Subject, 18 (10 rows each)",
        "-875.97 1763.94 1783.10",
        "b_Days 32.68 5.717 6% 0.08",
        "Marginal R2 Conditional R2 Adjusted ICC {:.3f} {:.3f} {:.3f}".format(*linear.variance_explained()),
        "of the response, as the paper has it",
        "ICC of Subject: 0.395",
    ):
        assert part in text
    assert linear.summary()["Fixed effects"].rows[1][:5] == ["b_Days", "10.47", "1.546", "17", "6.77"]


def test_a_search_reports_its_rivals_and_its_caveat(searched, published):
    text = sentences(searched)
    for part in ("Against RISM", "MLICC of Plant", "conditional on the chosen structure", "at the fixed effects"):
        assert part in text
    assert searched.summary()["Against RISM"].rows[1][4] == f"{searched.rism.llf:.2f}"
    assert "logLik" not in published.summary()["Against RISM"].header
    assert searched.select(2).summary()["Best of"].rows[2][0] == "2*"


def test_many_groups_are_shortened(melanoma):
    assert len(melanoma.summary()["Parameters by region (first 8 of 78"].rows) == 8
    assert len(melanoma.summary(max_groups=None)["Parameters by region"].rows) == 78


def test_comparators_are_named_for_what_they_are(sleep, melanoma):
    counts = mlsr.nlme("deaths ~ a + b*uvb + offset(log(expected)) | nation", load("Mmmec"), family="poisson")
    assert "Against Poisson GLMM" in sentences(counts)
    weighted = mlsr.nlme("Reaction ~ a*exp(b*Days) | Subject", sleep, weights=1.0 + sleep.Days)
    assert "MixedLM" not in sentences(melanoma) + sentences(counts) + sentences(weighted)
    with pytest.raises(mlsr.MlsrError, match="takes no weights"):
        _ = weighted.rism.statsmodels


def test_a_failing_diagnostic_is_reported_in_its_place(sleep, monkeypatch):
    fit = mlsr.nlme("Reaction ~ a + b*Days | Subject", sleep)
    monkeypatch.setattr("mlsr.diagnostics.mlicc.mlicc_of", lambda *_: 1 / 0)
    monkeypatch.setattr("mlsr.fitting.fit_linear", lambda *_: [][0])
    text = sentences(fit)
    for part in ("MLICC is not available: ZeroDivisionError", "RISM is not available", "ICC of Subject: 0.395"):
        assert part in text


def test_diagnostics_are_kept_and_given_by_level(orange, pastes, single):
    assert orange.rism is orange.rism
    assert isinstance(orange.icc, float)
    assert list(pastes.icc.index) == ["batch", "cask"]
    with pytest.raises(mlsr.MlsrError, match="needs a level"):
        _ = single.icc


def test_dropped_rows_and_groups_that_do_not_differ_are_reported(sleep):
    first = sleep[:10].drop(columns="Subject")
    table = pd.concat([first.assign(g=g) for g in range(6)] + [first.assign(g=np.nan)[:3]])
    text = sentences(mlsr.rism("Reaction ~ Days | g", table))
    assert "60 rows; 3 dropped for missing values" in text
    assert "this is the pooled fit" in text


def test_overdispersion_is_reported_when_there_is_some():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "g": np.arange(300) % 10})
    mean = np.exp(2 + 0.3 * table.x + 0.05 * table.g)
    clean, wide = table.assign(y=rng.poisson(mean)), table.assign(y=rng.poisson(mean * rng.gamma(2, 0.5, 300)))
    assert "No clear overdispersion" in sentences(mlsr.rism("y ~ x | g", clean, family="poisson"))
    assert "Try family='negative_binomial'" in sentences(mlsr.rism("y ~ x | g", wide, family="poisson"))
    assert re.search(
        r"with size (1\.[6-9]|2\.[0-5])", sentences(mlsr.rism("y ~ x | g", wide, family="negative_binomial"))
    )


@pytest.mark.filterwarnings("error")
def test_separation_is_told_from_a_steep_curve():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=400), "g": np.arange(400) % 8, "k": rng.choice(["p", "q"], 400)})
    steep = rng.random(400) < 1 / (1 + np.exp(-6 * table.x))
    assert "Separation" not in sentences(mlsr.rism("y ~ x | g", table.assign(y=steep), family="binomial", slopes=False))
    for y in (table.x > 0, steep | (table.k == "q")):
        with pytest.warns(mlsr.MlsrWarning, match="Separation"):
            fit = mlsr.rism("y ~ x + k | g", table.assign(y=y), family="binomial", slopes=False)
        assert "Separation" in sentences(fit)


@pytest.mark.parametrize("name", AWKWARD)
def test_users_text_stays_text(name):
    rng = np.random.default_rng(0)
    x, level, response = f"x {name}", f"g {name}", f"y {name}"
    table = pd.DataFrame({x: rng.normal(size=60), level: AWKWARD * 6, "kind": [name, "", ""] * 20})
    table[response] = table[x] + np.arange(60) % 10 + rng.normal(size=60)
    fit = mlsr.rism(f"`{response}` ~ `{x}` + kind | `{level}`", table)
    for source in (fit.summary().as_html(), fit._repr_html_()):
        page = Page(source)
        assert page.tags <= {
            "div",
            "h4",
            "p",
            "pre",
            "br",
            "span",
            "strong",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
        }
        assert all(text in page.text for text in (x, level, response))
    latex = fit.summary().as_latex()
    assert all(escape_latex(label) in latex for label in AWKWARD)
    bare = re.sub(r"\\[&%$#_{}\\]", "", latex)
    assert not set('%$#~<>"') & set(bare)
    assert bare.count("{") == bare.count("}")
    assert r"\input" not in latex
    assert all(parameter.isidentifier() for parameter in fit.parameters)


def test_several_long_cells_are_folded_to_fit_a_line():
    text = Table("t", list("abc"), [["word " * 11] * 3], 3).as_text()
    assert text.count("word") == 33
    assert max(map(len, text.splitlines())) <= 120


def test_control_characters_do_not_reach_the_terminal():
    assert Table("t", ["g"], [["a\nb\x1b[2J"]]).as_text() == "t:\n g\n a b [2J"


A, B, X = ("p", 0), ("p", 1), ("x", 0)


@pytest.mark.parametrize(
    ("tree", "text", "latex"),
    [
        (("mul", X, A), "a*x", r"a\,\textrm{x}"),
        (("sub", A, ("add", X, B)), "a - (x + beta_1)", r"a - \left(\textrm{x} + \beta_{\textrm{1}}\right)"),
        (("div", A, ("mul", ("c", 2.0), X)), "a/(2*x)", r"\frac{a}{2\,\textrm{x}}"),
        (("add", A, ("neg", X)), "a - x", r"a - \textrm{x}"),
        (("pow", ("neg", X), ("c", -0.5)), "(-x)**(-0.5)", r"\left(-\textrm{x}\right)^{-0.5}"),
        (("neg", ("neg", A)), "a", "a"),
        (("sub", A, ("mul", X, ("c", -2.0))), "a + 2*x", r"a + 2\,\textrm{x}"),
        (("neg", ("mul", ("add", ("neg", A), X), X)), "(a - x)*x", r"\left(a - \textrm{x}\right)\,\textrm{x}"),
        (("sqrt", ("pow", X, ("c", 2.0))), "abs(x)", r"\left|\textrm{x}\right|"),
        (("div", ("mul", X, ("c", 2 * np.pi)), A), "2*pi*x/a", r"\frac{2\,\pi\,\textrm{x}}{a}"),
        (("div", A, ("c", np.pi / 6)), "a/(pi/6)", r"\frac{a}{\frac{\pi}{6}}"),
        (("spow", X, A), "sign(x)*abs(x)**a", r"\mathrm{sign}\left(\textrm{x}\right)\left|\textrm{x}\right|^{a}"),
    ],
)
def test_equations_are_written_as_by_hand(tree, text, latex):
    assert equation.as_text(tree, ["x"], ["a", "beta_1"]) == text
    assert equation.as_latex(tree, ["x"], ["a", "beta_1"]) == latex


def test_tidying_changes_no_value_and_leaves_no_double_sign():
    rng, x = np.random.default_rng(0), np.array([[-1.5, 0.3, 2.0]])

    def grow(depth):
        if not depth or rng.random() < 0.1:
            return [A, X, ("c", -1.0), ("c", 2.0), ("c", -2 * np.pi)][rng.integers(5)]
        name = str(rng.choice(["neg", "neg", "add", "sub", "mul", "div", "sqrt"]))
        inner = grow(depth - 1)
        return {"neg": (name, inner), "sqrt": (name, ("mul", inner, inner))}.get(name) or (name, inner, grow(depth - 1))

    for tree in (("add", A, grow(4)) for _ in range(300)):
        text = equation.as_text(tree, ["x"], ["a"])
        with np.errstate(all="ignore"):
            right = evaluate(tree, x, np.array([[0.7]]), np.zeros(3, int))
            if np.all(np.abs(right) < 1e9):
                with contextlib.suppress(ZeroDivisionError):
                    assert eval(text, {"x": x[0], "a": 0.7, "pi": np.pi}) == pytest.approx(right, abs=1e-9)
        assert not re.search(r"- ?\(*-|sqrt|6\.28", text), text


def test_an_expression_has_pi_and_no_root_of_a_square(sleep):
    fit = mlsr.nlme("Reaction ~ a*sqrt(Days**2) + b*sin(2*pi*Days/7) - (-c)", sleep)
    assert str(fit.expression) == "a*Abs(Days) + b*sin(2*pi*Days/7) + c"
    assert fit.equation == "a*abs(Days) + b*sin(2*pi*Days/7) + c"
    assert str(mlsr.rism("Reaction ~ sin(2*pi*Days/7)", sleep).expression).endswith("*sin(2*pi*Days/7)")


def test_factors_are_printed_under_a_persons_names_and_keep_their_keys():
    fit = mlsr.rism("weight ~ Time*C(Diet) + (1 | Rat)", load("BodyWeight"))
    assert "weight = Intercept + b_Time*Time + effect[Diet] + slope_Time[Diet]*Time " in sentences(fit)
    names = [row[0] for row in fit.summary()["Fixed effects"].rows]
    assert names == ["Intercept", "b_Time", "Diet: 2", "Diet: 3", "Time x Diet: 2", "Time x Diet: 3"]
    assert "difference from Diet: 1. In params and coef(), 'Diet: 2' is b_Diet_2." in sentences(fit)
    assert "b_Time_Diet_2" in fit.params.index
    assert "b_Diet_2*Diet[T.2]" in fit.equation


def test_a_factor_of_many_categories_is_shown_once(sleep):
    fit = mlsr.rism("Reaction ~ Days + f + (1 | Subject)", sleep.assign(f=[f"f{k % 41}" for k in range(180)]))
    for text in sentences(fit), repr(fit), fit.latex():
        assert "f17" not in text
    assert fit.summary()["Factors of many"].rows[0][:2] == ["f", "40"]
    assert len(fit.summary(max_groups=None)["Fixed effects"].rows) == 42


def test_numbers():
    values = [251.405, 0.012346, 123456.7, -3e-9, 0.0, np.inf, np.nan]
    assert [*map(number, values)] == ["251.4", "0.01235", "123457", "-3.000e-09", "0", "inf", "NA"]


def test_an_equation_without_parameters_has_a_summary():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(1, 3, 30), "z": rng.uniform(1, 3, 30), "g": np.arange(30) % 3})
    fit = mlsr.msr("y ~ sr(x + z) | g", table.assign(y=table.x * table.z), method="paper")
    assert fit.coef().shape == (3, 0)
    assert "y = x*z" in sentences(fit)
    assert "Fixed effects" not in sentences(fit) + repr(fit)


def test_a_power_variance_is_shown_in_the_units_of_the_response(sleep):
    fit = mlsr.nlme("Reaction ~ a + b*Days | Subject", sleep, variance="power")
    expected = np.sqrt(np.mean((fit.resid / fit.resid_pearson) ** 2))
    assert fit.summary()["Random effects"].rows[-1][:4] == ["Residual", "(mean)", number(expected**2), number(expected)]


def test_a_wide_table_is_set_in_smaller_type_and_a_table_shows_itself():
    narrow, wide = (Table("T", ["name"] * count, [["1.234"] * count]) for count in (3, 12))
    assert r"{\normalsize" in narrow.as_latex() and r"{\footnotesize" in wide.as_latex()
    assert (repr(narrow), narrow._repr_html_()) == (narrow.as_text(), narrow.as_html())


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("crossed", ["rater, 6 (crossed); subject, 12", "Parameters by rater", "ICC of rater:", "ICC of subject:"]),
        ("restricted", ["fit by REML", "REML logLik"]),
        ("lognormal", ["log(k)", "CV% Shrinkage", "Log-normal: k.", "*abs(mean); the table"]),
        ("student", ["Family: student (identity link)", "Residual (scale)", "with degrees of freedom"]),
        ("gamma", ["log(E[amount]) =", "mean**2/shape, with shape"]),
        ("inflated", ["zero-inflated poisson", "log(E[count]/(1 - zero_share))", "zero_share is 0."]),
        ("censored", ["below the recorded value", "median of the values beyond its bound"]),
    ],
)
def test_the_summary_says_what_was_modelled(trial_fit, name, parts):
    text = sentences(trial_fit(name))
    assert [part for part in parts if part not in text] == []


def test_a_singular_fit_names_its_component(sleep):
    # Each shift holds every subject once, at the same mean, so that shifts cannot differ.
    centred = sleep.Reaction - sleep.groupby("Days").Reaction.transform("mean")
    table = sleep.assign(y=centred, shift=sleep.Days)
    text = sentences(mlsr.rism("y ~ 1 + (1 | Subject) + (1 | shift)", table))
    assert "singular: the variance of Intercept between groups of shift is zero" in text
    fan = table.assign(y=(sleep.Subject % 7) * (1 + sleep.Days) + np.resize([1, -1, -1, 1, 0, 0, 1, -1, -1, 1], 180))
    text = sentences(mlsr.rism("y ~ Days + (Days | Subject)", fan))
    assert "the correlation of Intercept and b_Days between groups of Subject is 1" in text
