"""The errors and warnings that mlsr raises."""


class MlsrError(ValueError):
    """Root of every error that mlsr raises. The message names the cause and the remedy."""


class FormulaError(MlsrError):
    """The formula cannot be read, or asks for something unsupported."""


class DataError(MlsrError):
    """The table does not hold what the formula or the model needs."""


class MlsrWarning(UserWarning):
    """A result was returned, but part of it needs attention."""
