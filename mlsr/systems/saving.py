"""What is saved of a hierarchy."""

from dataclasses import dataclass

from mlsr.storage.saving import SavedFit


@dataclass(frozen=True)
class SavedHierarchy:
    """The fields of ``Hierarchy``, with each fit's record in its place, and the ambiguous edges in order."""

    stimuli: tuple[str, ...]
    fits: dict[str, SavedFit]
    means: dict[str, float]
    ambiguous: tuple[tuple[str, str], ...]
    method: str
    shared_inputs: bool
    noise: str
    nobs: int
    n_dropped: int
    tiers: tuple[tuple[str, ...], ...] = ()
