"""Loads the data where the caller is, and puts it in Ray's object store once."""

import dataclasses
import os
import secrets
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import ray

from nasrun.config import Config
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.rates import scale
from nasrun.result import Result
from nasrun.sandbox import Sandbox
from nasrun.training.ledger import Ledger
from nasrun.training.recipe import Recipe
from nasrun.workers.backend import pack_config
from nasrun.workers.host import pack_data
from nasrun.workers.on_ray.shipments import Freight, Shipment, file_name
from nasrun.workers.sharing import Packer, Parcel

_DATASETS_KEPT, _FILES_KEPT = 4, 32


@dataclasses.dataclass(frozen=True)
class Order:
    """A shipment, and what the caller keeps of it. `unheard_of` is its result if it is lost."""

    settings: Config
    shipment: Shipment
    unheard_of: Result


class Shipper:
    """Turns configs into orders. Use it from one thread at a time."""

    def __init__(self, packer: Packer, processes: int) -> None:
        self._packer, self._processes = packer, processes
        self._files: dict[str, Any] = {}
        self._data: dict[str, Any] = {}
        grow_gpu_memory()

    def order(self, config: dict[str, Any], asks: str) -> Order:
        if not config.get("resume"):  # so that a retry is the same trial
            config = {"seed": secrets.randbelow(2**31)} | config
        parcel = pack_config(self._packer, config, self._processes)
        settings = Config.parse(config)
        with Sandbox(0):
            recipe = Recipe(settings)
        key = self._packer.pack((recipe.loader, os.getcwd())).identity
        if key not in self._data:
            data = pack_data(self._packer, recipe.loader())
            self._data[key] = ray.put(data and self._freight(data))
        self._data = _latest(self._data, [key], _DATASETS_KEPT)
        replicas = self._processes * (settings.hyperparameters.replicas or 1)
        scaling = scale(settings.hyperparameters, replicas, recipe.warmup)
        ledger = Ledger(recipe, settings.seed or 0, replicas, scaling, None, time.perf_counter())
        ledger.arch_seq = settings.arch_seq if isinstance(settings.arch_seq, list) else []
        return Order(
            settings, Shipment(self._freight(parcel), key, self._data[key], asks), ledger.result()
        )

    def _freight(self, parcel: Parcel) -> Freight:
        names = {path: file_name(path, stamp) for path, stamp in parcel.stamps.items()}
        for path, name in names.items():
            if name not in self._files:
                self._files[name] = ray.put(np.asarray(np.memmap(path, mode="r")))
        files = {path: (name, self._files[name]) for path, name in names.items()}
        self._files = _latest(self._files, names.values(), _FILES_KEPT + len(names))
        return Freight(parcel, files)


def _latest(items: dict[str, Any], used: Iterable[str], most: int) -> dict[str, Any]:
    """Return those used last. Ray frees the others once no order refers to them."""
    for name in used:
        items[name] = items.pop(name)
    return dict(list(items.items())[-most:])
