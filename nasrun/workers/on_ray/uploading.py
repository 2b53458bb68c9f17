"""Loads the data where the caller is, and puts it in Ray's object store once."""

import dataclasses
import os
import time
from typing import Any

import cachetools
import numpy as np
import ray

from nasrun._tf.random_state import IsolatedRandomState
from nasrun.components.spec import Recipe
from nasrun.config import Config, draw_seed
from nasrun.data.cache import recent_datasets
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.rates import scale
from nasrun.result import Result, Status
from nasrun.training.ledger import Ledger
from nasrun.workers.backend import pickle_config
from nasrun.workers.evaluator import pickle_data
from nasrun.workers.on_ray.messages import RemoteJob, RemotePickle, file_name
from nasrun.workers.sharing import SharedPickle, SharedPickler

_FILES_KEPT = 32


@dataclasses.dataclass(frozen=True)
class PendingTrial:
    """A job, and what the caller keeps of it."""

    recipe: Recipe
    processes: int
    job: RemoteJob

    def lost(self, status: Status, error: str) -> Result:
        """Return the result of a trial that no worker has reported on."""
        settings = self.recipe.config
        replicas = self.processes * (settings.hyperparameters.replicas or 1)
        scaling = scale(settings.hyperparameters, replicas, self.recipe.warmup)
        ledger = Ledger(
            self.recipe, settings.seed or 0, replicas, scaling, None, time.perf_counter()
        )
        ledger.arch_seq = settings.arch_seq if isinstance(settings.arch_seq, list) else []
        ledger.outcome.status, ledger.outcome.error = status, error
        return ledger.result()


class Uploader:
    """Turns configs into orders. Use it from one thread at a time."""

    def __init__(self, pickler: SharedPickler, processes: int) -> None:
        self._pickler, self._processes = pickler, processes
        # Ray frees what these forget, once no order refers to it.
        self._files: cachetools.LRUCache[str, Any] = cachetools.LRUCache(_FILES_KEPT)
        self._data = recent_datasets()
        grow_gpu_memory()

    def order(self, config: dict[str, Any], asks: str) -> PendingTrial:
        if not config.get("resume"):  # so that a retry is the same trial
            config = {"seed": draw_seed()} | config
        pickled = pickle_config(self._pickler, config, self._processes)
        with IsolatedRandomState(0):
            recipe = Recipe(Config.parse(config))
        key = self._pickler.dump((recipe.loader, os.getcwd())).identity
        if key not in self._data:
            data = pickle_data(self._pickler, recipe.loader())
            self._data[key] = ray.put(data and self._upload(data))
        job = RemoteJob(self._upload(pickled), key, self._data[key], asks)
        return PendingTrial(recipe, self._processes, job)

    def _upload(self, pickled: SharedPickle) -> RemotePickle:
        files = {}
        for path, stamp in pickled.stamps.items():
            if (name := file_name(path, stamp)) not in self._files:
                self._files[name] = ray.put(np.asarray(np.memmap(path, mode="r")))
            files[path] = name, self._files[name]
        return RemotePickle(pickled, files)
