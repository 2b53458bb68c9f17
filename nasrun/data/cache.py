"""Keeps the data sets that were used last, for later trials."""

import threading

import cachetools

from nasrun.data.dataset import Dataset
from nasrun.data.loading import Loader

_DATASETS_KEPT = 4


class DataCache:
    """For the loaders of one problem, which differ only in their searched keywords."""

    def __init__(self) -> None:
        self._recent: cachetools.LRUCache[str, Dataset] = cachetools.LRUCache(_DATASETS_KEPT)
        self._lock = threading.Lock()

    def load(self, loader: Loader) -> Dataset:
        key = self._key(loader)
        with self._lock:
            data = self._recent.pop(key, None)
            if data is None or self._is_stale(key):
                data = self._fetch(loader, key)
            if data.is_repeatable:  # else each trial would find it as the last one left it
                self._recent[key] = data
        return data

    def _key(self, loader: Loader) -> str:
        return repr(loader)

    def _is_stale(self, key: str) -> bool:
        return False

    def _fetch(self, loader: Loader, key: str) -> Dataset:
        return loader()
