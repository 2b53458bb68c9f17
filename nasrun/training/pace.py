"""Keeps each call into the graph short, so that Ctrl-C and time limits act quickly."""

import contextlib
import time
from collections.abc import Iterator

from nasrun.errors import OutOfTimeError

_SECONDS_PER_CALL = 0.5


class Deadline:
    """A trial's limit on time, counted from now."""

    def __init__(self, seconds: float | None) -> None:
        self._started, self._seconds = time.perf_counter(), seconds

    def check(self) -> None:
        if self._seconds is not None and time.perf_counter() - self._started > self._seconds:
            raise OutOfTimeError(f"The trial passed its limit of {self._seconds:g} seconds.")


class Pace:
    """How many steps the next call may run. Results never depend on it."""

    def __init__(self) -> None:
        self.steps = 1

    @contextlib.contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        """Time a call of `steps` steps."""
        started = time.perf_counter()
        yield
        fitting = int(steps * _SECONDS_PER_CALL / (time.perf_counter() - started + 1e-9))
        # A short call is mostly overhead or tracing, so it is no reason to slow down.
        self.steps = max(1, fitting if steps >= self.steps else max(fitting, self.steps))
