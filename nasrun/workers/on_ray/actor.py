"""What runs on a node: an actor, whose own worker process trains. It never imports TensorFlow."""

import contextlib
import os
import pickle
import queue
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import ray

from nasrun.artifacts.files import replacing
from nasrun.distribution.cluster import Cluster, free_ports
from nasrun.distribution.devices import environments
from nasrun.workers.jobs import Job
from nasrun.workers.on_ray.messages import (
    RemoteJob,
    RemotePickle,
    RemoteResult,
    read_files,
    write_files,
)
from nasrun.workers.sharing import SharedPickle, remove_scratch, scratch_folder
from nasrun.workers.supervisor import Supervisor

Event = tuple[int, float] | RemoteResult
"""An epoch and its objective, which await an answer, or the end."""


class NodeWorker:
    """One process of a trial. `pool` is in the folder names of all actors that may share files."""

    def __init__(self, pool: str) -> None:
        self._pool, self._folder = f"nasrun-{pool}", scratch_folder(f"nasrun-{pool}-")
        self._aborted, self._thread = threading.Event(), ThreadPoolExecutor(1)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def address(self) -> str:
        return f"{ray.util.get_node_ip_address()}:{free_ports(1)[0]}"

    def start(self, cpus: int, rank: int, *addresses: str) -> None:
        environment = environments(1, cpus, [])[0] | Cluster(addresses, rank).environment()
        neighbours = max(1, (os.cpu_count() or 1) // cpus)
        self._supervisor = Supervisor(environment, self._folder, neighbours, self._aborted)
        self._thread.submit(self._supervisor.start).result()

    def begin(self, job: RemoteJob) -> None:
        self._thread.submit(self._evaluate, job)

    def next_event(self, answer: bool | None = None) -> Event:
        if answer is not None:
            self._answers.put(answer)
        return self._events.get()

    def close(self) -> None:
        self._aborted.set()
        self._answers.put(False)
        with contextlib.suppress(AttributeError):  # it was never started
            self._thread.submit(self._supervisor.stop).result()
        remove_scratch(self._folder)

    def _evaluate(self, job: RemoteJob) -> None:
        trial, starts = self._folder / "trial", self._supervisor.starts
        files = {}
        try:
            try:
                outcome: Any = self._supervisor.evaluate(self._job(job, trial), self._ask)
                self._supervisor.replace_if_leaking()
            finally:
                files = read_files(trial)
        except BaseException as error:
            outcome = error
        shutil.rmtree(trial, ignore_errors=True)
        self._events.put(RemoteResult(outcome, self._supervisor.starts > starts, files))

    def _job(self, job: RemoteJob, trial: Path) -> Job:
        data = self._folder / f"{job.data_key}.data"
        if not data.exists():
            remote = ray.get(job.data)
            data.write_bytes(pickle.dumps(remote and self._download(remote)))
        if job.folder is not None:
            trial.mkdir()
            write_files(trial, job.folder)
        folder = None if job.folder is None else trial
        return Job(self._download(job.config), job.asks, job.data_key, folder)

    def _ask(self, epoch: int, objective: float) -> bool:
        self._events.put((epoch, objective))
        return self._answers.get()

    def _download(self, remote: RemotePickle) -> SharedPickle:
        paths = {path: self._fetch(*file) for path, file in remote.files.items()}
        return remote.pickled.moved_to(paths)

    def _fetch(self, name: str, reference: Any) -> str:
        """Return a file's path here. The actors of a node link to one copy, and so share memory."""
        path, temporary = self._folder / name, Path(tempfile.gettempdir())
        if not path.exists():
            with filelock.FileLock(temporary / f"{self._pool}.lock"):
                for copy in temporary.glob(f"{self._pool}-*/{name}"):
                    with contextlib.suppress(OSError):  # its actor has gone, or another was linked
                        os.link(copy, path)
                if not path.exists():
                    with replacing(path) as partial:
                        ray.get(reference).tofile(partial)
        return str(path)
