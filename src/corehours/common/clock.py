"""The source of time for code that polls, so that tests can replace it."""

import time


class Clock:
    """The system clock."""

    def now(self) -> float:
        """Return the time in seconds since the epoch."""
        return time.time()

    def sleep(self, duration: float) -> None:
        time.sleep(duration)


SYSTEM_CLOCK = Clock()
