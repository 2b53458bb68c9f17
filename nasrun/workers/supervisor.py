"""Looks after one worker process: starts it, follows its trials, and replaces it."""

import contextlib
import dataclasses
import multiprocessing
import os
import re
import signal
import threading
import time
from concurrent.futures import CancelledError, Future
from pathlib import Path
from typing import Any

import loky
import psutil

from nasrun._util import machine
from nasrun.artifacts.folder import remove_if_untrained, remove_partial_files
from nasrun.artifacts.result_files import write_result
from nasrun.errors import DataError, NasrunError
from nasrun.result import EpochHook, Result, Status
from nasrun.workers import process
from nasrun.workers.jobs import LOADING, TESTING, Job
from nasrun.workers.watchdog import Watchdog

_POLL_SECONDS = 0.02
_ATTEMPTS = 3
_SILENCE: tuple[str, Any] = ("", None)
LEAK_BYTES = 2**29
"""A worker is replaced once it holds this much more than after the trial that loaded its data."""


class _NotStartedError(Exception):
    """The worker died before it began the trial, so the trial is not to blame."""


class Supervisor:
    """One worker, in a pool of its own: where one process dies, loky gives up its whole pool.

    The kernel ends a worker when the thread that started it ends, so use it from one thread.
    """

    def __init__(
        self, environment: dict[str, str], folder: Path, workers: int, aborted: threading.Event
    ) -> None:
        self._environment = {
            "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**60),  # loky would take loaded data for a leak
            **environment,
        }
        self._folder, self._workers, self._aborted = folder, workers, aborted
        self._executor: Any = None
        self.starts = 0

    def start(self) -> None:
        """Start the process, unless it runs."""
        if self._executor is not None:
            return
        self.starts += 1
        self._channel, far_end = multiprocessing.Pipe()
        self._process: psutil.Process | None = None
        self._settled_memory: int | None = None
        executor = loky.ProcessPoolExecutor(
            1,
            initializer=process.start,
            initargs=(far_end, os.getpid()),
            env=self._environment,
        )
        executor.submit(int)  # loky starts a process for its first task
        self._executor = executor
        far_end.close()  # so that the channel ends when the worker does

    def stop(self) -> None:
        """Kill the process, and any that it started."""
        if self._executor is not None:
            self._executor.shutdown(wait=True, kill_workers=True)
            if self._process is not None:
                with contextlib.suppress(OSError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._channel.close()
            self._executor = None

    def evaluate(self, job: Job, on_epoch: EpochHook | None) -> Result:
        """Return a trial's result, whatever it does to the process."""
        for _ in range(_ATTEMPTS):
            self.start()
            try:
                return self._attempt(job, on_epoch)
            except _NotStartedError as error:
                self.stop()
                reason = error
        raise NasrunError(f"{_ATTEMPTS} workers in a row died before they began a trial. {reason}")

    def replace_if_leaking(self) -> None:
        """Between trials, start a fresh process if this one has grown, or is gone."""
        if self._executor is not None and self._process is not None:
            with contextlib.suppress(psutil.Error):
                held = machine.private_memory(self._process)
                self._settled_memory = self._settled_memory or held
                if held - self._settled_memory > LEAK_BYTES:
                    self.stop()
        self.start()

    def _attempt(self, job: Job, on_epoch: EpochHook | None) -> Result:
        try:
            future = self._executor.submit(process.evaluate, job, self._folder)
        except loky.BrokenProcessPool as error:
            raise _NotStartedError(_cause(error)) from error
        self._so_far: Result | None = None
        self._stage = ""
        try:
            verdict = self._follow(future, on_epoch)
        except BaseException:
            self.stop()
            raise
        status: Status = "crashed"
        if verdict is not None:
            status, reason = verdict
        else:
            try:
                return future.result()
            except loky.BrokenProcessPool as error:
                reason = _cause(error)
            except (SystemExit, KeyboardInterrupt) as error:  # the trial's, not this process's
                reason = f"The trial raised {error!r}."
        self.stop()
        return self._failure(job, status, reason)

    def _follow(
        self, future: Future[Result], on_epoch: EpochHook | None
    ) -> tuple[Status, str] | None:
        """Read the worker's messages until it is done or dead, or breaks a limit."""
        watchdog = None
        while not self._aborted.is_set():
            try:
                kind, content = (
                    self._channel.recv() if self._channel.poll(_POLL_SECONDS) else _SILENCE
                )
            except (EOFError, OSError):
                return None
            # A process that the trial forked keeps the channel open after the worker's death.
            if kind == "done" or (not kind and future.done() and not self._channel.poll()):
                return None
            if kind == "pid":
                with contextlib.suppress(psutil.Error):
                    self._process = psutil.Process(content)
            elif kind == "progress" and self._process:
                self._so_far, self._reported = content[0], time.perf_counter()
                watchdog = watchdog or Watchdog(self._process, self._workers)
                watchdog.limits = content[1]
            elif kind == "stage" and watchdog and content != self._stage:
                watchdog.enter(content)
                self._stage = content
            elif kind == "epoch" and on_epoch:
                answer = bool(on_epoch(*content))
                with contextlib.suppress(OSError):
                    self._channel.send(answer)
            if watchdog and (verdict := watchdog.verdict()):
                return verdict
        raise CancelledError

    def _failure(self, job: Job, status: Status, error: str) -> Result:
        if self._so_far is None:
            raise _NotStartedError(error)
        if self._stage == LOADING:  # every candidate needs this data
            if self._so_far.directory and job.folder is None:
                remove_if_untrained(self._so_far.directory)
            if status == "crashed":  # perhaps by a kill from outside
                raise _NotStartedError(f"The last was loading the data. {error}")
            raise DataError(f"The data cannot be loaded within a trial's limits. {error}")
        if self._so_far.status != "crashed":
            if self._stage != TESTING or self._so_far.test:  # it was scored and recorded
                return self._so_far
            status, error = self._so_far.status, f"The test set could not be measured. {error}"
        seconds = self._so_far.seconds + time.perf_counter() - self._reported
        result = dataclasses.replace(self._so_far, status=status, error=error, seconds=seconds)
        if result.directory:
            remove_partial_files(result.directory)
            write_result(result.directory, result)
        return result


def _cause(error: BaseException) -> str:
    ending = re.search(r"exit codes of the workers are \{(.*?)\}", str(error))
    return f"The worker process ended with {ending[1] if ending else 'no answer'}."
