"""The optional time limit."""

import time


class Deadline:
    """Tells a search when to return what it has, and remembers whether it had to."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self.reached = seconds, False
        self._began = time.monotonic()

    def passed(self, share: float = 1.0) -> bool:
        """Tell whether that share of the time is used up."""
        late = self.seconds is not None and time.monotonic() - self._began > share * self.seconds
        self.reached |= late
        return late

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary must say."""
        note = f"The search reached its time limit of {self.seconds} s; this is the best equation found by then."
        return (note,) if self.reached else ()
