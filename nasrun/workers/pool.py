"""A pool of warm worker processes."""

import functools
import queue
import threading
import weakref
from concurrent.futures import Future
from typing import Any, Self

from nasrun.config import ConfigLike, as_mapping
from nasrun.errors import ConfigError, NasrunError, suggest
from nasrun.result import EpochHook, Result, hook_kind, log_trouble
from nasrun.workers.backend import Backend, Evaluate, WorkItem
from nasrun.workers.local import LocalBackend


class Workers:
    """Runs evaluations in warm processes, on this machine or across a Ray cluster.

    A trial that crashes, hangs past its limit or eats the memory costs only itself. Leaving the
    `with` block waits for every trial; leaving it by an error or Ctrl-C kills them.

    Args:
        n: How many trials run at once. By default one for each GPU, or else for each core.
        backend: `local`, or `ray` for a Ray cluster that is already running.
        cpus: With Ray, the CPUs of each process. By default 1.
        gpus: With Ray, the GPUs of each process. By default 1, if the cluster has any.
        processes: With Ray, how many processes train each trial together.

    Example:
        >>> with Workers(2) as workers:  # doctest: +SKIP
        ...     futures = [workers.submit(config) for config in configs]
        ...     results = [future.result() for future in futures]
    """

    def __init__(
        self,
        n: int | None = None,
        backend: str = "local",
        *,
        cpus: int | None = None,
        gpus: float | None = None,
        processes: int | None = None,
    ) -> None:
        if n is not None and not (isinstance(n, int) and n >= 1):
            raise ConfigError(f"The number of workers is 1 or more. Received: {n!r}.")
        self._work_items: queue.SimpleQueue[WorkItem | None] = queue.SimpleQueue()
        self._lock, self._aborted, self._closed = threading.Lock(), threading.Event(), False
        self._backend = self._make_backend(backend, n, cpus, gpus, processes)
        self.n = self._backend.n
        self._threads = [
            threading.Thread(
                target=self._backend.serve,
                args=(index, iter(self._work_items.get, None)),
                daemon=True,
            )
            for index in range(self.n)
        ]
        for thread in self._threads:
            thread.start()
        # For a pool that is dropped, as when a notebook's cell is run again.
        self._abandon = weakref.finalize(
            self, _abandon, self._work_items, self._threads, self._backend
        )
        self._abandon.atexit = False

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
            job = self._backend.make_job(settings, hook_kind(on_epoch))
            self._work_items.put(functools.partial(self._fulfil, future, job, on_epoch))
        return future

    def close(self, wait: bool = True) -> None:
        """End the workers: after the queued trials, or without `wait`, at once."""
        with self._lock:
            was_closed, self._closed = self._closed, True
        if not wait:
            self._aborted.set()
        if was_closed:
            return
        self._abandon.detach()
        _stop_threads(self._work_items, self._threads)
        try:
            for thread in self._threads:
                thread.join()
        finally:  # also on Ctrl-C while waiting
            self._aborted.set()
            _close_when_done(self._threads, self._backend)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: object) -> None:
        self.close(wait=error_type is None)

    def _make_backend(self, name: str, n: int | None, *resources: Any) -> Backend:
        if name == "ray":
            from nasrun.workers.on_ray.ray_backend import RayBackend

            return RayBackend(n, self._aborted, *resources)
        if name != "local":
            raise ConfigError(f"There is no backend {name!r}. {suggest(name, ('local', 'ray'))}")
        if any(each is not None for each in resources):
            raise ConfigError(
                "cpus, gpus and processes are for the backend 'ray'. Local workers share out this "
                "machine equally."
            )
        return LocalBackend(n, self._aborted)

    def _fulfil(
        self, future: Future[Result], job: Any, on_epoch: EpochHook | None, evaluate: Evaluate
    ) -> None:
        if self._aborted.is_set():
            future.cancel()
        if not future.set_running_or_notify_cancel():
            return
        try:
            result = evaluate(job, on_epoch)
        except BaseException as error:
            future.set_exception(error)
        else:
            log_trouble(result)
            future.set_result(result)


def _stop_threads(work_items: Any, threads: list[threading.Thread]) -> None:
    for _ in threads:
        work_items.put(None)


def _close_when_done(threads: list[threading.Thread], backend: Backend) -> None:
    for thread in threads:
        thread.join()
    backend.close()


def _abandon(work_items: Any, threads: list[threading.Thread], backend: Backend) -> None:
    _stop_threads(work_items, threads)
    threading.Thread(target=_close_when_done, args=(threads, backend), daemon=True).start()
