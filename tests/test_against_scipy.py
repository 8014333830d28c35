"""Curved, censored and t fits beside likelihoods that are written out, integrated and maximised with SciPy.

Each case gives the mean as a function of the parameters, on the scale on which they vary. All else is read from the
fit's public tables.
"""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import mlsr


def simulated():
    """Eight groups ``g``, each of three ``h`` with seven rows, and seven ``c`` across them."""
    rng = np.random.default_rng(0)
    g, h, c = np.arange(168) // 21, np.arange(168) // 7, rng.permutation(168) % 7
    x = np.tile([0, 0.5, 1, 2, 3, 4, 6], 24)
    by_g, by_h, by_c, slope = (rng.normal(size=codes.max() + 1)[codes] for codes in (g, h, c, h))
    table = pd.DataFrame({"g": g, "h": h, "c": c, "x": x})
    for name, second in (("nested", by_h), ("crossed", by_c)):
        table[f"decay_{name}"] = (10 + 2 * by_g) * np.exp(-0.4 * np.exp(0.3 * second) * x) + rng.normal(0, 0.4, 168)
    lines = {"one": by_h + 0.25 * slope * x, "nested": by_g + 0.7 * by_h, "crossed": by_g + 0.7 * by_c}
    for name, effects in lines.items():
        for noise, draws in (("normal", rng.normal(size=168)), ("t", rng.standard_t(3, 168))):
            true = table[f"{noise}_{name}"] = 1 + 0.5 * x + effects + 0.6 * draws
            low, high = np.quantile(true, [0.25, 0.8])
            for side, limits in (("left", (low, np.inf)), ("right", (-np.inf, high)), ("both", (low, high))):
                table[f"{noise}_{name}_{side}"] = np.clip(true, *limits)
                table[f"{noise}_{name}_{side}_code"] = 1 * (true > limits[1]) - (true < limits[0])
    return table


def absorbed(d, ka, ke, V):
    return d["Dose"] / V * ka / (ka - ke) * (np.exp(-ke * d["Time"]) - np.exp(-ka * d["Time"]))


def uptake_with_effects(d, A, k, c0, A_Type_Quebec, k_Treatment_nonchilled):
    rate = k * np.exp(k_Treatment_nonchilled * (d["Treatment"] == "nonchilled"))
    return (A + A_Type_Quebec * (d["Type"] == "Quebec")) * (1 - np.exp(-rate * (d["conc"] - c0)))


TABLE = simulated()
ORANGE = (
    "circumference ~ A / (1 + exp((m - age) / s)) | Tree",
    mlsr.datasets.load("Orange"),
    lambda d, A, m, s: A / (1 + np.exp((m - d["age"]) / s)),
)
LOBLOLLY = (
    "height ~ A + (R0 - A) * exp(-exp(lrc) * age) | Seed",
    mlsr.datasets.load("Loblolly"),
    lambda d, A, R0, lrc: A + (R0 - A) * np.exp(-np.exp(lrc) * d["age"]),
)
CO2 = (
    "uptake ~ A * (1 - exp(-k * (conc - c0))) | Plant",
    mlsr.datasets.load("CO2"),
    lambda d, A, k, c0: A * (1 - np.exp(-k * (d["conc"] - c0))),
)
THEOPH = (
    "conc ~ Dose/V * ka/(ka - ke) * (exp(-ke*Time) - exp(-ka*Time)) | Subject",
    mlsr.datasets.load("Theoph").query("Time > 0"),
    absorbed,
)
RATES = {"lognormal": ["ka", "ke", "V"], "varying": ["ka", "V"]}


def decay(response, levels):
    return f"{response} ~ A * exp(-k*x) | {levels}", TABLE, lambda d, A, k: A * np.exp(-k * d["x"])


def line(noise, design, side, levels, varying):
    response = "_".join(filter(None, [noise, design, side]))
    options = {"family": "student" if noise == "t" else "gaussian", "censored": side and f"{response}_code"}
    return f"{response} ~ a + b*x{levels}", TABLE, lambda d, a, b: a + b * d["x"], {**options, "varying": varying}


CASES = {
    "orange": (*ORANGE, {"varying": "A"}),
    "orange_midpoint": (*ORANGE, {"varying": ["A", "m"]}),
    "orange_lognormal": (*ORANGE, {"varying": "A", "lognormal": "A"}),
    **{
        f"orange_{kind}": (*ORANGE, {"varying": "A", "variance": kind})
        for kind in ("power", "proportional", "combined")
    },
    "loblolly": (*LOBLOLLY, {"varying": "A"}),
    "loblolly_rate": (*LOBLOLLY, {"varying": ["A", "lrc"], "correlated": False}),
    "loblolly_power": (*LOBLOLLY, {"varying": "A", "variance": "power"}),
    "co2": (*CO2, {"varying": ["A", "k"], "lognormal": "k"}),
    "co2_effects": (
        *CO2[:2],
        uptake_with_effects,
        {"varying": "A", "lognormal": "k", "effects": {"A": "Type", "k": "Treatment"}},
    ),
    "theoph": (*THEOPH, RATES),
    "theoph_three": (*THEOPH, {**RATES, "varying": ["ka", "ke", "V"]}),
    **{f"theoph_{kind}": (*THEOPH, {**RATES, "variance": kind}) for kind in ("power", "proportional", "combined")},
    "theoph_student": (*THEOPH, {**RATES, "family": "student"}),
    "decay_nested": (*decay("decay_nested", "g/h"), {"lognormal": "k", "varying": {"g": ["A"], "h": ["k"]}}),
    "decay_crossed": (*decay("decay_crossed", "g + c"), {"lognormal": "k", "varying": {"g": ["A"], "c": ["k"]}}),
}
for noise, side in product(["normal", "t"], [None, "left", "right", "both"]):
    if side or noise == "t":
        CASES[f"{noise}_{side}_alone"] = line(noise, "one", side, "", None)
        CASES[f"{noise}_{side}_intercepts"] = line(noise, "one", side, " | h", "a")
for noise, side in [("normal", "both"), ("t", None), ("t", "both")]:
    CASES[f"{noise}_{side}_slopes"] = line(noise, "one", side, " | h", ["a", "b"])
    CASES[f"{noise}_{side}_nested"] = line(noise, "nested", side, " | g/h", "a")
    CASES[f"{noise}_{side}_crossed"] = line(noise, "crossed", side, " | g + c", "a")


@cache
def nodes(dimension, fine):
    """Return points and log weights that integrate over all space what is roughly a standard normal density."""
    if dimension <= 3:
        count = (101, 61, 17)[dimension - 1] if fine else (17, 9, 5)[dimension - 1]
        x, w = special.roots_hermitenorm(count)
        places = np.array(list(product(range(count), repeat=dimension)))
        return x[places], (np.log(w) + x**2 / 2)[places].sum(axis=1)
    half = stats.t.ppf(stats.qmc.Sobol(dimension, seed=int(fine)).random(4096 if fine else 128), 12)
    points = np.vstack([half, -half])
    return points, -stats.t.logpdf(points, 12).sum(axis=1) - np.log(len(points))


class Likelihood:
    """The marginal log-likelihood of a vector of fixed effects, Cholesky factors and logs of noise parameters."""

    def __init__(self, fit, formula, table, mean, options):
        self.mean, self.options = mean, options
        self.columns = {name: column.to_numpy() for name, column in table.items()}
        self.y = self.columns[formula.split(" ~")[0]]
        self.logged = np.atleast_1d(options.get("lognormal", [])).tolist()
        self.names, self.noise = list(fit.fixef().index), list(fit.noise_params.index)
        start = [np.log(value) if name in self.logged else value for name, value in fit.fixef().items()]
        start += [value if name == "power" else np.log(value) for name, value in fit.noise_params.items()]
        levels = dict(list(fit.varcorr().dropna(subset="var1").groupby("grp", sort=False)))
        codes = {level: table.groupby(level.split(":")).ngroup().to_numpy() for level in levels}
        # Blocks of rows share no effects, so each has an integral of its own.
        blocks = min(codes.values(), key=np.max) if levels and "+ c" not in formula else np.zeros(len(table), int)
        self.blocks, self.members, self.terms = blocks, np.eye(blocks.max() + 1)[blocks], []
        for level, rows in levels.items():
            varying = list(rows.var1[rows.var2.isna()])
            covariance = np.zeros((len(varying),) * 2)
            for row in rows.itertuples():
                j, k = varying.index(row.var1), varying.index(row.var1 if pd.isna(row.var2) else row.var2)
                covariance[j, k] = covariance[k, j] = row.vcov
            free = np.tri(len(varying), dtype=bool) if len(rows) > len(varying) else np.eye(len(varying), dtype=bool)
            start += list(np.linalg.cholesky(covariance + np.diag(1e-9 * np.diag(covariance) + 1e-20))[free])
            within = pd.Series(codes[level]).groupby(blocks).rank(method="dense").to_numpy(int) - 1
            places = [self.names.index(name.removeprefix("log(").removesuffix(")")) for name in varying]
            self.terms.append((places, free, np.eye(within.max() + 1)[within]))
        self.start = np.array(start)
        self.modes = np.zeros((self.members.shape[1], sum(len(p) * each.shape[1] for p, _, each in self.terms)))

    def rows(self, parameters, noise):
        """Return the rows' log densities, given ``(..., rows, parameters)`` values."""
        values = zip(self.names, np.moveaxis(parameters, -1, 0), strict=True)
        mean = self.mean(self.columns, **{name: np.exp(v) if name in self.logged else v for name, v in values})
        scale = noise.get("sigma", 0) * abs(mean) ** noise.get("power", 0) + noise.get("proportion", 0) * abs(mean)
        z, df = (self.y - mean) / scale, noise.get("degrees_of_freedom")
        peak = stats.t.logpdf(0, df) if df else stats.norm.logpdf(0)
        found = peak - ((df + 1) * np.log1p(z**2 / df) if df else z**2) / 2 - np.log(scale)
        if self.options.get("censored"):
            side = self.columns[self.options["censored"]]
            beyond = -(side * z)[..., side != 0]
            found[..., side != 0] = np.log(special.stdtr(df, beyond)) if df else special.log_ndtr(beyond)
        return found

    def __call__(self, vector, fine=False):
        """Integrate about the modes: on few nodes to steer an optimiser, or on many for a ``fine`` value."""
        fixed, noise, rest = np.split(vector, np.cumsum([len(self.names), len(self.noise)]))
        noise = {name: v if name == "power" else np.exp(v) for name, v in zip(self.noise, noise, strict=True)}
        if not self.terms:
            return self.rows(fixed, noise).sum()
        loadings = []
        for places, free, indicators in self.terms:
            factor, root = np.zeros((len(fixed), len(places))), np.zeros(free.shape)
            root[free], rest = np.split(rest, [free.sum()])
            factor[places] = root
            loadings.append(np.einsum("ng,pq->npgq", indicators, factor).reshape(len(self.y), len(fixed), -1))
        loadings = np.concatenate(loadings, axis=2)

        def densities(u):
            return self.rows(fixed + (loadings @ u.transpose(1, 2, 0)[self.blocks]).transpose(2, 0, 1), noise)

        def joint(u):
            rows = np.nan_to_num(densities(u), nan=-1e100, neginf=-1e100)
            return rows @ self.members - (u**2 + np.log(2 * np.pi)).sum(axis=-1) / 2

        for _ in range(100):
            gradient, curvature = self.expand(fixed, noise, loadings)
            values, vectors = np.linalg.eigh(curvature)
            roots = vectors / np.sqrt(np.maximum(abs(values), 0.1))[:, None] @ vectors.swapaxes(1, 2)
            step = (roots @ roots @ gradient[..., None])[..., 0]
            trials = self.modes + 0.5 ** np.arange(12)[:, None, None] * step
            self.modes = trials[joint(trials).argmax(axis=0), np.arange(len(step))]
            if (step * gradient).sum() < 1e-9:
                break
        points, log_weights = nodes(loadings.shape[2], fine)
        masses = joint(self.modes + (roots @ points.T).transpose(2, 0, 1)) + log_weights[:, None]
        return (special.logsumexp(masses, axis=0) + np.linalg.slogdet(roots)[1]).sum()

    def expand(self, fixed, noise, loadings):
        """Return each block's gradient and negative Hessian at its modes, by differences in each row's parameters."""
        varying = np.flatnonzero(loadings.any(axis=(0, 2)))
        here = fixed + np.einsum("npd,nd->np", loadings, self.modes[self.blocks])
        sizes = 1e-4 * np.maximum(abs(fixed), 1)
        steps, loadings = np.diag(sizes)[varying, None], (loadings / sizes[:, None])[:, varying]
        corners = {(a, b): self.rows(here + a * steps[:, None] + b * steps, noise) for a in (1, -1) for b in (1, -1)}
        slopes = np.einsum("jjn,njd->nd", corners[1, 1] - corners[-1, -1], loadings) / 4
        bends = sum(a * b * value for (a, b), value in corners.items()).transpose(2, 0, 1) / 4
        curvature = np.tensordot(self.members, loadings.swapaxes(1, 2) @ bends @ loadings, (0, 0))
        return self.members.T @ slopes - self.modes, np.eye(self.modes.shape[1]) - curvature

    def climb(self):
        """Return the best value that a general optimiser reaches from the fit's estimates."""
        centre, steps = self(self.start), 1e-3 * np.maximum(abs(self.start), 0.01)
        bends = np.array([2 * centre - self(self.start + e) - self(self.start - e) for e in np.diag(steps)])
        units = np.minimum(steps / np.sqrt(np.maximum(bends, 1e-12)), 1000 * steps)
        found = optimize.minimize(
            lambda z: -self(self.start + units * z),
            np.zeros(len(units)),
            bounds=[(-4, 4)] * len(units),
            options={"ftol": 1e-5, "maxiter": 6},
        )
        return self(self.start + units * found.x, fine=True)


@cache
def fitted(name):
    formula, table, mean, options = CASES[name]
    fit = mlsr.nlme(formula, table, **options)
    likelihood = Likelihood(fit, formula, table, mean, options)
    return fit, likelihood, likelihood(likelihood.start, fine=True)


# These stay with Laplace's approximation, or with a coarse grid, and differ from the integral as the manual says.
# test_against_nlmer.py checks the first three kinds against R, and the next test checks all their estimates.
APPROXIMATE = {"theoph": 0.8, "theoph_three": 0.8, "decay_nested": 0.2, "theoph_student": 0.2}
APPROXIMATE |= {"t_None_crossed": 0.3, "t_both_crossed": 0.3}


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_is_the_integral(name):
    fit, _, exact = fitted(name)
    assert fit.converged
    assert fit.llf == pytest.approx(exact, abs=APPROXIMATE.get(name, 0.1))


@pytest.mark.parametrize("name", CASES)
def test_a_direct_optimiser_does_no_better(name):
    _, likelihood, exact = fitted(name)
    assert likelihood.climb() < exact + 0.1
