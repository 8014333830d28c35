"""How responses scatter about their curves, with every parameter of that estimated."""

from dataclasses import dataclass

import numpy as np

from mlsr.model.families import FAMILIES, Family
from mlsr.model.responses import Responses

FREE_LIMITS = (-10.0, 10.0, 1 - 1e-5)


@dataclass(frozen=True)
class Noise:
    """A family, with the residuals' variance and correlation.

    Attributes
    ----------
    name
        The family's.
    variance, sigma, power, floor, slope
        The variance model, one of ``VARIANCES``. In a scaled family a row's scale, at a weight of 1, is
        ``sigma[group] * size**power + slope * size``, where ``size`` is ``max(|mean|, floor)``. ``sigma`` has one entry
        for each innermost group (one in all for a single level), and is 1 in the other families.
    shape
        The family's own parameter, if it has one.
    zero_share
        The share of rows that are zero whatever the equation says, if that was estimated.
    correlation, gap
        If serial correlation was estimated, standardised residuals of one innermost group that lie a distance ``d``
        apart have the correlation ``correlation**(d / gap)``. It is negative only if ``gap`` is 1 and distances are
        whole. Under Student's t it is the innovations of that process that have the t distribution.
    censored
        Whether some responses were only bounds.
    limits
        The least and the most power, and the most correlation between neighbouring rows, that the fit allowed.
    """

    name: str
    variance: str
    sigma: np.ndarray
    power: float = 0.0
    floor: float = 0.0
    slope: float = 0.0
    shape: float | None = None
    zero_share: float | None = None
    correlation: float | None = None
    gap: float = 1.0
    censored: bool = False
    limits: tuple[float, float, float] = FREE_LIMITS

    @property
    def family(self) -> Family:
        """The family."""
        return FAMILIES[self.name]

    def scale(self, mean: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Return rows' scales at a weight of 1, given their means and their groups' ``sigma``."""
        size = np.maximum(np.abs(mean), self.floor)
        return sigma * size**self.power + self.slope * size

    @property
    def by_group(self) -> bool:
        """Whether each innermost group has a ``sigma`` of its own."""
        return self.variance == "group"

    @property
    def follows_mean(self) -> bool:
        """Whether a row's scale depends on its mean."""
        return self.variance in ("power", "proportional", "combined")

    @property
    def pooled_sigma(self) -> float:
        """The root mean square of ``sigma``, which a group gets that has none of its own."""
        return float(np.sqrt(np.mean(self.sigma**2)))

    @property
    def kept_share(self) -> float:
        """The share of rows that follow the equation, being no extra zeros."""
        return 1 - (self.zero_share or 0.0)

    def parameters(self) -> dict[str, float]:
        """Name the estimates. A scale is ``sigma``, ``sigma * |mean|**power``, or ``sigma + proportion * |mean|``."""
        scales: dict[str, dict[str, float]] = {
            "power": {"sigma": self.pooled_sigma, "power": self.power},
            "proportional": {"proportion": self.pooled_sigma + self.slope},
            "combined": {"sigma": self.pooled_sigma, "proportion": self.slope},
        }
        found = scales.get(self.variance, {"sigma": self.pooled_sigma}) if self.family.scaled else {}
        if self.family.shape is not None:
            found[self.family.shape.name.replace(" ", "_")] = self._shape
        if self.zero_share is not None:
            found["zero_share"] = self.zero_share
        if self.correlation is not None:
            found["rho"] = self.correlation ** (1 / self.gap)
        return found

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Return the response's mean at values of the equation."""
        return self.kept_share * self.family.link.inverse(eta)

    def mean_slope(self, eta: np.ndarray) -> np.ndarray:
        """Return the derivative of ``mean``."""
        return self.kept_share * self.family.link.slope(self.family.link.inverse(eta))

    def at(self, eta: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> "Responses":
        """Return the distributions of rows, given their equation's values and innermost groups (-1 if unknown)."""
        centre = self.family.link.inverse(eta)
        scale = self.scale(centre, np.append(self.sigma, self.pooled_sigma)[groups])
        return Responses(self.family, centre, scale, self._shape, weights, self.zero_share or 0.0)

    @property
    def _shape(self) -> float:
        return np.nan if self.shape is None else self.shape
