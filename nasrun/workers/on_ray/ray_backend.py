"""Keeps a group of actors for each worker, and runs each trial on whichever is free."""

import itertools
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from nasrun.artifacts.files import storage_errors
from nasrun.artifacts.folder import open_folder
from nasrun.artifacts.result_files import RESULT, write_result
from nasrun.errors import ClusterError, ConfigError, DataError
from nasrun.result import EpochHook, Result
from nasrun.workers.backend import WorkItem
from nasrun.workers.on_ray.actor_groups import ActorGroup, LostError, Request, shut_down
from nasrun.workers.on_ray.messages import RemoteResult, read_files, write_files
from nasrun.workers.sharing import SharedPickler, remove_scratch, scratch_folder

SECONDS_WITHOUT_WORKERS = 600
_ATTEMPTS, _FAILED_STARTS, _MOST_WORKERS = 3, 5, 4096


class RayBackend:
    """A lost group is replaced when the cluster has room, and its trial goes to another."""

    def __init__(
        self, n: int | None, aborted: threading.Event, cpus: Any, gpus: Any, processes: Any
    ) -> None:
        _connect()
        self._request = _request(cpus, gpus, processes)
        self.n = self._request.fitting() if n is None else n
        if not 1 <= self.n <= _MOST_WORKERS:
            raise ConfigError(f"Ray can run 1 to {_MOST_WORKERS} workers. Received: {self.n}.")
        self._aborted, self._name, self._changed = aborted, uuid.uuid4().hex, threading.Condition()
        self._busy, self._last_busy = 0, time.monotonic()
        self._idle: list[ActorGroup] = []
        self._folder = scratch_folder()
        try:
            self._idle.extend(self._new_group() for _ in range(self.n))
            # Only now, so that the workers start while this process imports TensorFlow.
            from nasrun.workers.on_ray.uploading import Uploader

            self._uploader = Uploader(SharedPickler(self._folder), self._request.processes)
        except BaseException:
            self.close()
            raise

    def make_job(self, config: dict[str, Any], asks: str) -> Any:
        try:
            return self._uploader.prepare(config, asks)
        except (ConfigError, DataError) as error:
            return error  # for the future to raise, as with any worker

    def serve(self, index: int, work_items: Iterator[WorkItem]) -> None:
        for work_item in work_items:
            work_item(self._evaluate)

    def close(self) -> None:
        shut_down(self._idle)
        remove_scratch(self._folder)

    def _evaluate(self, trial: Any, on_epoch: EpochHook | None) -> Result:
        if isinstance(trial, Exception):
            raise trial
        with open_folder(trial.spec.config) as folder:
            reply = self._until_ended(trial, folder.path, _once_each(on_epoch))
            if isinstance(reply.outcome, ClusterError) and reply.outcome.is_candidates_fault:
                reply = replace(reply, outcome=trial.lost("failed", str(reply.outcome)))
            if folder.path:
                _write_locally(reply, folder.path)
            if isinstance(reply.outcome, BaseException):
                raise reply.outcome
        return replace(reply.outcome, directory=folder.path)

    def _until_ended(self, trial: Any, folder: Path | None, on_epoch: EpochHook) -> RemoteResult:
        job = replace(trial.job, folder=folder and read_files(folder))
        losses = 0
        for attempt in itertools.count(1):
            group = self._take_group()
            try:
                return group.evaluate(job, on_epoch)
            except LostError as error:
                losses += error.has_begun
                reason = f"The trial lost its Ray worker {attempt} times. {error}"
            finally:
                self._give_back(group)
            if losses == _ATTEMPTS:
                break
            if attempt > self.n + _FAILED_STARTS:
                raise ClusterError(f"Is nasrun installed on every node? {reason}")
        return RemoteResult(trial.lost("crashed", reason), is_replaced=True)

    def _take_group(self) -> ActorGroup:
        asked = time.monotonic()
        with self._changed:
            while not self._aborted.is_set():
                if group := next((each for each in self._idle if each.is_placed), None):
                    self._idle.remove(group)
                    self._busy += 1
                    return group
                waited = time.monotonic() - max(asked, self._last_busy)
                if not self._busy and waited > SECONDS_WITHOUT_WORKERS:
                    raise ClusterError(
                        f"For {waited:.0f} seconds, the Ray cluster has had no room for "
                        f"{self._request.processes} times {self._request.bundle}."
                    )
                self._changed.wait(0.2)
        raise CancelledError

    def _give_back(self, group: ActorGroup) -> None:
        if not group.is_sound:
            shut_down([group])
            group = self._new_group()
        with self._changed:
            self._idle.insert(0, group)
            self._busy, self._last_busy = self._busy - 1, time.monotonic()
            self._changed.notify()

    def _new_group(self) -> ActorGroup:
        return ActorGroup(self._request, self._name, self._aborted)


def _connect() -> None:
    if not ray.is_initialized():
        try:
            ray.init(address="auto")  # with an address, Ray never starts a cluster
        except ConnectionError as error:
            raise ConfigError(
                "No Ray cluster is running here, and nasrun never starts one. Start it with "
                "'ray start', or call ray.init first."
            ) from error


def _request(cpus: Any, gpus: Any, processes: Any) -> Request:
    gpus = int("GPU" in ray.cluster_resources()) if gpus is None else gpus
    cpus, processes = (1 if each is None else each for each in (cpus, processes))
    counts = all(isinstance(each, int) and each >= 1 for each in (cpus, processes))
    if not (counts and isinstance(gpus, int | float) and (0 <= gpus < 1 or gpus % 1 == 0 < gpus)):
        raise ConfigError(
            "cpus and processes are whole numbers from 1, and gpus is a whole number or a share of "
            f"one. Received: {cpus!r}, {processes!r} and {gpus!r}."
        )
    request = Request(cpus, gpus, processes)
    if not request.fitting():
        raise ConfigError(
            f"A trial needs {processes} times {request.bundle}, which the Ray cluster's nodes do "
            "not have."
        )
    return request


def _once_each(on_epoch: EpochHook | None) -> EpochHook:
    """Return a hook that remembers its answers, so that a retry reports no epoch twice."""
    answers: dict[int, object] = {}

    def hook(epoch: int, objective: float) -> object:
        if epoch not in answers:
            answers[epoch] = on_epoch and on_epoch(epoch, objective)
        return answers[epoch]

    return hook


def _write_locally(reply: RemoteResult, folder: Path) -> None:
    with storage_errors("write", folder):
        earlier = (folder / RESULT).read_bytes() if (folder / RESULT).exists() else None
        write_files(folder, reply.folder)
    if isinstance(reply.outcome, Result) and reply.folder.get(RESULT, earlier) == earlier:
        write_result(folder, reply.outcome)  # the chief did not live to record it
