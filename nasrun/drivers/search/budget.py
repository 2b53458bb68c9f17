"""When a search ends: its trials or its time are spent, or its trials keep failing alike."""

import collections
import math
import time
from collections.abc import Sequence
from typing import Any

from nasrun.errors import ConfigError, SearchError
from nasrun.result import SCORED, Result, failure_cause

# Some candidates of a sound space are unbuildable or diverge, so those may fail more often.
_SHORT_RUN, _LONG_RUN = 5, 25
_RARELY_THE_CANDIDATE = ("failed", "crashed", "timeout")


class Budget:
    """Counts trials and seconds, with those from before the search was resumed."""

    def __init__(self, trials: int | None, seconds: float | None) -> None:
        if trials is None and seconds is None:
            raise ConfigError("A search needs a budget: trials, seconds, or both.")
        self.trials = math.inf if trials is None else trials
        self._seconds = math.inf if seconds is None else seconds
        if not (self.trials >= 1 and self._seconds > 0) or (trials or 0) % 1:
            raise ConfigError(f"Cannot search for {trials} trials and {seconds} seconds.")
        self.counts: collections.Counter[str] = collections.Counter()
        self._started = time.perf_counter()
        self._reason, self._failures = "", 0
        self._first: tuple[float, int] | None = None

    def count_earlier(self, facts: Sequence[dict[str, Any]]) -> None:
        self.counts.update(each["status"] for each in facts)
        self._started -= max((each["timestamp_gather"] for each in facts), default=0)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._started

    @property
    def time_left(self) -> float:
        return max(0, self._seconds - self.elapsed)

    @property
    def share_done(self) -> float:
        return min(1, max(self.counts.total() / self.trials, self.elapsed / self._seconds))

    @property
    def expected_rest(self) -> float:
        """The seconds still to go. The pace counts from the first result, after the start-up."""
        done = self.counts.total()
        began, before = self._first if self._first and done > self._first[1] else (0, 0)
        return min(
            self.time_left, (self.trials - done) * (self.elapsed - began) / max(1, done - before)
        )

    def count(self, result: Result) -> None:
        """Count a trial, and raise if it is one too many of the same failure."""
        self.counts[result.status] += 1
        self._first = self._first or (self.elapsed, self.counts.total())
        if result.status in SCORED:
            self._failures = 0
            return
        reason = failure_cause(result.status, result.error)
        self._failures = self._failures + 1 if reason == self._reason else 1
        self._reason = reason
        is_hopeless = result.status in _RARELY_THE_CANDIDATE and not self.counts["ok"]
        if self._failures >= (_SHORT_RUN if is_hopeless else _LONG_RUN):
            raise SearchError(
                f"The search stopped, because {self._failures} trials in a row ended as "
                f"{result.status!r}: {result.error} The last one is in {result.directory}."
            )
