"""Holds a running trial to its limits, from outside its process."""

import contextlib
import time

import psutil

from nasrun._util import machine
from nasrun.config import Limits
from nasrun.result import Status
from nasrun.workers.jobs import WAITING

_GRACE_SECONDS = 1.5  # for the trial to notice the limit by itself, or to finish saving
_DANGEROUS_SHARE = 0.9


class Watchdog:
    """Watches one trial. Loading the data and the rest are each measured by themselves."""

    def __init__(self, process: psutil.Process, workers: int) -> None:
        self.limits = Limits()
        self._process, self._workers = process, workers
        self.enter("preparing")

    def enter(self, stage: str) -> None:
        """Start measuring anew."""
        self.stage, self._began = stage, time.monotonic()
        self._baseline = _memory([self._process])

    def verdict(self) -> tuple[Status, str] | None:
        """Return why the trial must be killed, if it must."""
        if self.stage == WAITING:  # for another worker, which has a watchdog of its own
            return None
        seconds, memory = self.limits.seconds, self.limits.memory
        if seconds and time.monotonic() - self._began > seconds + _GRACE_SECONDS:
            return (
                "timeout",
                f"The trial passed its limit of {seconds:g} seconds while {self.stage}.",
            )
        grown = _memory([self._process]) - self._baseline
        took = f"The trial took {grown / 1e9:.3g} GB while {self.stage}"
        if memory and grown > memory:
            return "too_large", f"{took}, and its limit is {memory / 1e9:.3g} GB."
        total = machine.total_memory()
        if grown > total / (2 * self._workers):
            parent = psutil.Process()
            used = _memory([parent, *parent.children(recursive=True)])
            if used > _DANGEROUS_SHARE * total or _machine_is_full():
                return "too_large", f"{took}, and the machine was about to run out of memory."
        return None


def _machine_is_full() -> bool:
    memory = psutil.virtual_memory()
    return memory.available < (1 - _DANGEROUS_SHARE) / 2 * memory.total


def _memory(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += machine.private_memory(process)
    return total
