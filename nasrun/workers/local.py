"""Workers on this machine."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import loky

from nasrun.distribution.devices import environments, visible_gpus
from nasrun.workers.backend import WorkItem, pickle_config
from nasrun.workers.jobs import Job
from nasrun.workers.sharing import SharedPickler, remove_scratch, scratch_folder
from nasrun.workers.supervisor import Supervisor


class LocalBackend:
    """A supervised process for each worker, with an equal share of the cores and the GPUs."""

    def __init__(self, n: int | None, aborted: threading.Event) -> None:
        gpus, cores = visible_gpus(), loky.cpu_count()
        self.n = len(gpus) or cores if n is None else n
        self._environments, self._aborted = environments(self.n, cores, gpus), aborted
        self._pickler = SharedPickler(scratch_folder())

    def make_job(self, config: dict[str, Any], asks: str) -> Job:
        return Job(pickle_config(self._pickler, config), asks)

    def serve(self, index: int, work_items: Iterator[WorkItem]) -> None:
        environment = self._environments[index]
        supervisor = Supervisor(environment, self._pickler.folder, self.n, self._aborted)
        try:
            with contextlib.suppress(OSError):  # the next trial tries again, and gets the error
                supervisor.start()
            for work_item in work_items:
                work_item(supervisor.evaluate)
                if not self._aborted.is_set():
                    with contextlib.suppress(OSError):
                        supervisor.replace_if_leaking()
        finally:
            supervisor.stop()

    def close(self) -> None:
        remove_scratch(self._pickler.folder)
