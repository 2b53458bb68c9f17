"""Data that one worker loads, and that the others map from its files."""

import contextlib
import os
import pickle
import shutil
import time
from collections.abc import Callable

import filelock

from nasrun.artifacts.files import replacing
from nasrun.data.cache import DataCache
from nasrun.data.dataset import Dataset
from nasrun.data.loading import Loader
from nasrun.data.splits import ArraySplit
from nasrun.workers.jobs import LOADING, WAITING, Job
from nasrun.workers.sharing import SharedPickle, SharedPickler

_DATASETS_ON_DISK, _SECONDS_TO_MAP = 8, 2


class SharedDataCache(DataCache):
    """Serves the `job` that is running, whatever its problem. `enter` is told of each stage."""

    job: Job

    def __init__(self, pickler: SharedPickler, enter: Callable[[str], None]) -> None:
        super().__init__()
        self._pickler, self._enter = pickler, enter
        self._files: dict[str, SharedPickle] = {}

    def _key(self, loader: Loader) -> str:
        decisive = loader, self.job.directory, self.job.environment
        key = self.job.data_key or self._pickler.dump(decisive, unchanged=True).identity
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._pickler.folder / f"{key}.arrays")  # so that it counts as in use
        return key

    def _is_stale(self, key: str) -> bool:
        return key in self._files and not self._files[key].is_current

    def _fetch(self, loader: Loader, key: str) -> Dataset:
        path = self._pickler.folder / f"{key}.data"
        self._enter(WAITING)
        with filelock.FileLock(path.with_suffix(".lock")):
            self._enter(f"{LOADING} data of its own" if loader.is_searched else LOADING)
            pickled = pickle.loads(path.read_bytes()) if path.exists() else None
            if not path.exists() or (pickled and not pickled.is_current):
                data = loader()
                path.with_suffix(".arrays").mkdir(exist_ok=True)
                pickled = pickle_data(SharedPickler(path.with_suffix(".arrays")), data)
                self._delete_unused()
                with replacing(path) as partial:
                    partial.write_bytes(pickle.dumps(pickled))
                if pickled is None:
                    return data
                del data  # this worker maps the shared copy too
        if pickled is None:
            return loader()
        self._files[key] = SharedPickle(b"", pickled.stamps)
        return pickled.open()

    def _delete_unused(self) -> None:
        """A searched keyword of the loader may give each trial data of its own."""
        with contextlib.suppress(FileNotFoundError):  # another worker is doing the same
            folders = sorted(self._pickler.folder.glob("*.arrays"), key=os.path.getmtime)
            for folder in folders[:-_DATASETS_ON_DISK]:
                if time.time() - folder.stat().st_mtime > _SECONDS_TO_MAP:
                    folder.with_suffix(".data").unlink()
                    shutil.rmtree(folder)


def pickle_data(pickler: SharedPickler, data: Dataset) -> SharedPickle | None:
    """Return the data for other workers, or None if each must load it by itself."""
    if not all(isinstance(split, ArraySplit) for split in data.splits.values()):
        return None
    try:
        return pickler.dump(data)
    except (pickle.PicklingError, TypeError):  # a user's transformer
        return None
