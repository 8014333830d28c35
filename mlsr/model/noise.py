"""How responses scatter about their curves, with every parameter of that estimated."""

from dataclasses import dataclass

import numpy as np

from mlsr.model.families import FAMILIES, Family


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

    @property
    def family(self) -> Family:
        """The family."""
        return FAMILIES[self.name]

    def scale(self, mean: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Return rows' scales at a weight of 1, given their means and their groups' ``sigma``."""
        size = np.maximum(np.abs(mean), self.floor)
        return sigma * size**self.power + self.slope * size
