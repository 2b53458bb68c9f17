"""Loads the data where the caller is, and puts it in Ray's object store once."""

import dataclasses
import os
from typing import Any

import cachetools
import numpy as np
import ray

from nasrun.artifacts.trial_record import pending_result
from nasrun.components.spec import TrialSpec, resolve
from nasrun.config import Config, draw_seed
from nasrun.rates import scale
from nasrun.result import Result, Status
from nasrun.workers.backend import pickle_config
from nasrun.workers.on_ray.messages import RemoteJob, RemotePickle, file_name
from nasrun.workers.shared_data import pickle_data
from nasrun.workers.sharing import SharedPickle, SharedPickler

_OBJECTS_KEPT = 32


@dataclasses.dataclass(frozen=True)
class PendingTrial:
    """A job, and what the caller keeps of it."""

    spec: TrialSpec
    processes: int
    job: RemoteJob

    def lost(self, status: Status, error: str) -> Result:
        """Return the result of a trial that no worker has reported on."""
        config, settings = self.spec.config, self.spec.hyperparameters
        replicas = self.processes * (settings.replicas or 1)
        scaling = scale(settings, replicas, self.spec.warmup)
        pending = pending_result(config, self.spec.penalties, config.seed or 0, replicas, scaling)
        arch_seq = config.arch_seq if isinstance(config.arch_seq, list) else []
        return dataclasses.replace(pending, status=status, error=error, arch_seq=arch_seq)


class Uploader:
    """Turns configs into jobs for other machines. Use it from one thread at a time."""

    def __init__(self, pickler: SharedPickler, processes: int) -> None:
        self._pickler, self._processes = pickler, processes
        # Ray frees what this forgets, once no job refers to it.
        self._objects: cachetools.LRUCache[str, Any] = cachetools.LRUCache(_OBJECTS_KEPT)

    def prepare(self, config: dict[str, Any], asks: str) -> PendingTrial:
        if not config.get("resume"):  # so that a retry is the same trial
            config = {"seed": draw_seed()} | config
        pickled = pickle_config(self._pickler, config, self._processes)
        spec = resolve(Config.parse(config))
        key = self._pickler.dump((spec.loader, os.getcwd())).identity
        if key not in self._objects:
            data = pickle_data(self._pickler, spec.loader())
            self._objects[key] = ray.put(data and self._upload(data))
        reference = self._objects[key]
        return PendingTrial(
            spec, self._processes, RemoteJob(self._upload(pickled), key, reference, asks)
        )

    def _upload(self, pickled: SharedPickle) -> RemotePickle:
        files = {}
        for path, stamp in pickled.stamps.items():
            if (name := file_name(path, stamp)) not in self._objects:
                self._objects[name] = ray.put(np.asarray(np.memmap(path, mode="r")))
            files[path] = name, self._objects[name]
        return RemotePickle(pickled, files)
