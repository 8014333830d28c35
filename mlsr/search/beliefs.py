"""The score's free constants: what is believed before the data are seen."""

import math

# The prior probabilities of a linear model, a named curve, and any other equation. A line is what a reader expects.
LINEAR, NAMED, OTHER = 0.5, 0.25, 0.25
# The prior probability of each departure from the user's noise. It moves the estimates, so it needs clear evidence.
NUISANCE = 0.05
# No noise is exactly normal with one variance either. Other tails or variances must gain this much for each row.
NUISANCE_PER_ROW = 0.3
# No short law is exactly true, so a large or precise sample would buy any length of smoother. Evidence about the
# curve's shape therefore counts half once the curve explains this much deviance, a third at twice that, and so on.
TRUSTED = 1000.0
# Measurements are hardly ever clearer than this. Beyond it a law may well be exact, and evidence counts in full again.
COMPUTED = 1e5
# The length of an equation that is read at a glance. A longer one can imitate more, and is tempered in proportion.
READABLE = 30.0
# A coefficient that has a unit equals 1 only in an exact law, where a single row fixes it closely. The prior of the
# variance with which a row measures it is exponential, with this mean.
EXACT_LAW = 0.03
# A factor is offered because it is expected to act, in a study that is sized to show it with about this squared t.
DESIGNED = 16
# A singularity or a spike must be shown by many rows: by this much deviance, and this much more for each row.
WILD, WILD_PER_ROW = 20.0, 0.5


def surprise(probability: float) -> float:
    """Express a probability in units of deviance."""
    return -2 * math.log(probability)
