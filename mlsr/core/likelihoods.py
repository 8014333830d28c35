"""Each family's kernel: from the equation's values to the rows' losses, scores and weights."""

GAUSSIAN, STUDENT, GAMMA, POISSON, NEGATIVE_BINOMIAL, BINOMIAL = range(6)
