"""The optional time limit."""

import time


class Deadline:
    """Tells a search, and its tasks in any process, when to return what they have."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds, self._began = seconds, time.time()

    def passed(self) -> bool:
        """Tell whether the time is up."""
        return self.seconds is not None and time.time() - self._began > self.seconds

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary must say."""
        note = f"The search reached its time limit of {self.seconds} s; this is the best equation found by then."
        return (note,) if self.passed() else ()
