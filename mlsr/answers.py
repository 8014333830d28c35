"""The questions that can be put to a fit. Its methods hand the work to ``mlsr.inference``."""

import pandas as pd

from mlsr.estimates import Estimates
from mlsr.inference import components


class Answers(Estimates):
    """Tests, marginal means, derived quantities and shares of variance."""

    def variance_explained(self) -> pd.Series:
        """Return Nakagawa and Schielzeth's shares of variance, on the link scale.

        Returns
        -------
        Series
            ``marginal_r2`` is the share of the fixed effects, and ``conditional_r2`` that of the fixed and the random
            ones. ``adjusted_icc`` is the groups' share of what the fixed effects leave.
        """
        return pd.Series(self.overview.explained)

    def shrinkage(self) -> pd.DataFrame:
        """Return the spread and the shrinkage of each random effect.

        Returns
        -------
        DataFrame
            By level and parameter: ``sd``, as in ``varcorr()``; a log-normal parameter's coefficient of variation,
            ``cv_percent``; and ``shrinkage``, which is one less the standard deviation of ``ranef()`` over ``sd``. It
            runs from 0, where a group's rows fix its effect, to 1, where they say nothing of it.
        """
        return components.shrinkage(self.model, self.facts.n_groups)
