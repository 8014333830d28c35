"""The sentences of a summary that describe the scatter about the curves."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from mlsr.model.noise import Noise
from mlsr.report.fitted import Fitted
from mlsr.report.render import number

OVERDISPERSED_P = 0.01


SPREADS = {
    "group": "a variance for each group",
    "power": "a spread that is a power of the mean",
    "proportional": "a spread in proportion to the mean",
    "combined": "a spread that is part constant and part proportional to the mean",
}


def chosen_noise(fit: Fitted) -> Iterator[str]:
    """Say what the search made of the noise, where the user left that open."""
    model, noise = fit.model, fit.model.noise
    if fit.kind != "msr" or fit.settings.method == "paper":
        return
    chosen = []
    if noise.name != fit.user_family:
        heavy = noise.family.scaled and noise.shape is not None
        chosen.append(f"heavy tails (Student's t, {number(noise.shape or 0, 2)} df)" if heavy else noise.name)
    if model.encoder.serial_row is not None and noise.correlation is not None:
        chosen.append(
            f"serial correlation in {model.encoder.serial} ({noise.correlation:.2f} at {noise.gap:.4g} apart)"
        )
    if fit.settings.variance is None and noise.variance in SPREADS:
        chosen.append(SPREADS[noise.variance])
    if logged := [model.parameters[k] for k in model.estimate.lognormal if k in model.estimate.varying]:
        chosen.append(f"log-normal {' and '.join(logged)}")
    if chosen:
        yield f"Noise chosen by the search: {'; '.join(chosen)}"
    elif noise.family.normal and noise.variance == "common" and noise.correlation is None:
        yield "Noise: normal and independent, with one variance"


def noise_remarks(fit: Fitted) -> Iterator[str]:
    """Give each estimate in ``noise_params``, and say whether counts scatter more than their family allows."""
    noise = fit.model.noise
    if (shape := noise.family.shape) is not None and noise.shape is not None:
        yield f"{noise.family.shape_meaning}, with {shape.name} {number(noise.shape)}."
    yield from _scale(noise)
    if noise.correlation is not None:
        rho, column = noise.parameters()["rho"], fit.model.encoder.serial
        # A rho close to 0 or 1 says little where rows are far less or far more than a unit apart.
        gap = f" ({noise.correlation:.3f} at a distance of {noise.gap:.4g})" * (noise.gap != 1)
        yield (
            f"Residuals are correlated as rho**distance in {column}, with rho {number(rho)}{gap}. "
            "The scaled residuals are freed of that."
        )
    if noise.zero_share is not None:
        yield f"Extra zeros: zero_share is {number(noise.zero_share, 3)}. The equation is for the other rows."
    if noise.censored:
        yield "In residuals, RMSE and R2, a censored row counts with the median of the values beyond its bound."
    if fit.findings.pearson and fit.findings.pearson[1] >= 1:
        squares, df = fit.findings.pearson
        figures = f"Pearson's chi-square is {squares / df:.2f} times its {df:.0f} degrees of freedom"
        if chdtrc(df, squares) < OVERDISPERSED_P:
            remedy = f" Try family={noise.family.wider!r}." if noise.family.wider else ""
            yield f"Overdispersion: {figures}, so the standard errors are too small.{remedy}"
        else:
            yield f"No clear overdispersion: {figures}."


def _scale(noise: Noise) -> Iterator[str]:
    what, found = "standard deviation" if noise.family.normal else "scale", noise.parameters()
    if noise.follows_mean:
        terms = [number(found["sigma"])] if "sigma" in found else []
        terms += [f"{number(found['proportion'])}*abs(mean)"] if "proportion" in found else []
        power = f"*abs(mean)**{found['power']:.3f}" if "power" in found else ""
        yield f"The residual {what} is {' + '.join(terms)}{power}; the table gives its root mean square over the rows."
    elif noise.by_group and np.ptp(noise.sigma):
        yield (
            f"Each group has its own residual {what}, from {number(noise.sigma.min())} to "
            f"{number(noise.sigma.max())}; the table gives their root mean square."
        )
