"""A pool of warm worker processes."""

import queue
import shutil
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

import loky
from loky.backend import resource_tracker

from nasrun.config import ConfigLike, as_mapping
from nasrun.errors import ConfigError, NasrunError, describe
from nasrun.result import EpochHook, Result, log_trouble
from nasrun.workers.jobs import Job
from nasrun.workers.shares import environments, visible_gpus
from nasrun.workers.sharing import Packer
from nasrun.workers.supervisor import Supervisor

_Queued = tuple[Future[Result], Job, EpochHook | None]


class Workers:
    """Runs evaluations in warm processes, which share out the cores or the GPUs.

    A trial that crashes, hangs past its limit or eats the memory costs only itself. Leaving the
    `with` block waits for every trial; leaving it by an error or Ctrl-C kills them.

    Args:
        n: The number of processes. By default one for each GPU, or else for each core.

    Example:
        >>> with Workers(2) as workers:  # doctest: +SKIP
        ...     futures = [workers.submit(config) for config in configs]
        ...     results = [future.result() for future in futures]
    """

    def __init__(self, n: int | None = None) -> None:
        gpus, cores = visible_gpus(), loky.cpu_count()
        n = len(gpus) or cores if n is None else n
        if not isinstance(n, int) or not 1 <= n <= 16 * cores:
            raise ConfigError(f"This machine can run 1 to {16 * cores} workers. Received: {n!r}.")
        self.n = n
        self._packer = Packer(Path(tempfile.mkdtemp(prefix="nasrun-")))
        # loky's tracker is a process of its own, which deletes the folder if this one is killed.
        resource_tracker.register(str(self._packer.folder), "folder")
        self._jobs: queue.SimpleQueue[_Queued | None] = queue.SimpleQueue()
        self._lock, self._aborted, self._closed = threading.Lock(), threading.Event(), False
        self._threads = [
            threading.Thread(
                target=self._serve,
                args=(Supervisor(environment, self._packer.folder, n, self._aborted),),
                daemon=True,
            )
            for environment in environments(n, cores, gpus)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, config: ConfigLike, on_epoch: EpochHook | None = None) -> Future[Result]:
        """Queue an evaluation of the config as it is now. The future raises what `evaluate` would.

        Args:
            config: As for `evaluate`.
            on_epoch: As for `evaluate`. It runs in this process, on another thread.
        """
        settings = as_mapping(config)
        future: Future[Result] = Future()
        with self._lock:
            if self._closed:
                raise NasrunError("These workers are closed.")
            try:
                job = Job(self._packer.pack(settings), asks=on_epoch is not None)
            except NasrunError:
                raise
            except Exception as error:
                raise ConfigError(
                    "The config cannot be sent to a worker. Make files, locks, datasets and the "
                    f"like inside the function that uses them. {describe(error)}"
                ) from error
            self._jobs.put((future, job, on_epoch))
        return future

    def close(self, wait: bool = True) -> None:
        """End the workers: after the queued trials, or without `wait`, at once."""
        with self._lock:
            was_closed, self._closed = self._closed, True
        if not wait:
            self._aborted.set()
        if was_closed:
            return
        for _ in self._threads:
            self._jobs.put(None)
        try:
            for thread in self._threads:
                thread.join()
        finally:  # also on Ctrl-C while waiting
            self._aborted.set()
            for thread in self._threads:
                thread.join()
            shutil.rmtree(self._packer.folder, ignore_errors=True)
            resource_tracker.unregister(str(self._packer.folder), "folder")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        self.close(wait=error_type is None)

    def _serve(self, supervisor: Supervisor) -> None:
        try:
            supervisor.start()
            while (queued := self._jobs.get()) is not None:
                future, job, on_epoch = queued
                if self._aborted.is_set():
                    future.cancel()
                if not future.set_running_or_notify_cancel():
                    continue
                try:
                    result = supervisor.evaluate(job, on_epoch)
                except BaseException as error:
                    future.set_exception(error)
                else:
                    log_trouble(result)
                    future.set_result(result)
                    supervisor.replace_if_leaking()
        finally:
            supervisor.stop()
