"""Loads the data where the caller is, and puts it in Ray's object store once."""

import dataclasses
import os
import time
from typing import Any

import cachetools
import numpy as np
import ray

from nasrun.config import Config, draw_seed
from nasrun.data.keeping import recent_datasets
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.rates import scale
from nasrun.result import Result, Status
from nasrun.sandbox import Sandbox
from nasrun.training.ledger import Ledger
from nasrun.training.recipe import Recipe
from nasrun.workers.backend import pack_config
from nasrun.workers.host import pack_data
from nasrun.workers.on_ray.shipments import Freight, Shipment, file_name
from nasrun.workers.sharing import Packer, Parcel

_FILES_KEPT = 32


@dataclasses.dataclass(frozen=True)
class Order:
    """A shipment, and what the caller keeps of it."""

    recipe: Recipe
    processes: int
    shipment: Shipment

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


class Shipper:
    """Turns configs into orders. Use it from one thread at a time."""

    def __init__(self, packer: Packer, processes: int) -> None:
        self._packer, self._processes = packer, processes
        # Ray frees what these forget, once no order refers to it.
        self._files: cachetools.LRUCache[str, Any] = cachetools.LRUCache(_FILES_KEPT)
        self._data = recent_datasets()
        grow_gpu_memory()

    def order(self, config: dict[str, Any], asks: str) -> Order:
        if not config.get("resume"):  # so that a retry is the same trial
            config = {"seed": draw_seed()} | config
        parcel = pack_config(self._packer, config, self._processes)
        with Sandbox(0):
            recipe = Recipe(Config.parse(config))
        key = self._packer.pack((recipe.loader, os.getcwd())).identity
        if key not in self._data:
            data = pack_data(self._packer, recipe.loader())
            self._data[key] = ray.put(data and self._freight(data))
        shipment = Shipment(self._freight(parcel), key, self._data[key], asks)
        return Order(recipe, self._processes, shipment)

    def _freight(self, parcel: Parcel) -> Freight:
        files = {}
        for path, stamp in parcel.stamps.items():
            if (name := file_name(path, stamp)) not in self._files:
                self._files[name] = ray.put(np.asarray(np.memmap(path, mode="r")))
            files[path] = name, self._files[name]
        return Freight(parcel, files)
