"""A clock that skips the waits of a run."""

import time

from corehours.common.clock import SYSTEM_CLOCK, Clock


class FakeClock(Clock):
    """Run ahead of the system clock by the time that `sleep` has skipped.

    Jobs are real processes, so each `sleep` still yields the CPU for a moment. A timeout can therefore expire before a
    job has done anything: a test that needs the job to get somewhere waits for that itself.
    """

    def __init__(self):
        self.skipped_time = 0.0

    def now(self):
        return time.time() + self.skipped_time

    def sleep(self, duration):
        real_duration = min(duration, 0.02)
        time.sleep(real_duration)
        self.advance(duration - real_duration)

    def advance(self, duration):
        self.skipped_time += duration


def install_fake_clock(monkeypatch):
    """Make the default clock of this process a FakeClock, and return it. Subprocesses keep the real time."""
    clock = FakeClock()
    monkeypatch.setattr(SYSTEM_CLOCK, "now", clock.now)
    monkeypatch.setattr(SYSTEM_CLOCK, "sleep", clock.sleep)
    return clock
