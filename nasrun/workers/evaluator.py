"""A worker as the host of evaluations: it keeps the data, and reports to its supervisor."""

import contextlib
import os
import pickle
import shutil
import time
from multiprocessing.connection import Connection

import filelock

from nasrun.artifacts.files import replacing
from nasrun.artifacts.folder import TrialFolder
from nasrun.config import Config
from nasrun.data.cache import recent_datasets
from nasrun.data.dataset import Dataset
from nasrun.data.loading import Loader
from nasrun.data.splits import ArraySplit
from nasrun.errors import ConfigError, describe
from nasrun.evaluation import Host, evaluate_on
from nasrun.result import Pruner, Result
from nasrun.training.ledger import Ledger
from nasrun.workers.jobs import Errand, Job
from nasrun.workers.sharing import SharedPickle, SharedPickler

_DATASETS_ON_DISK, _SECONDS_TO_MAP = 8, 2


class WorkerHost(Host):
    """Sends `(kind, content)` messages down `channel`; `Supervisor` says what each means."""

    def __init__(self, channel: Connection, pickler: SharedPickler) -> None:
        self._channel, self._pickler = channel, pickler
        self._datasets = recent_datasets()

    def evaluate(self, job: Job) -> Result:
        try:
            job.enter_surroundings()
            self._job = job
            try:
                config = job.config.open()
            except Exception as error:
                raise ConfigError(f"A worker cannot read the config. {describe(error)}") from error
            if isinstance(job, Errand):
                return config()
            on_epoch = Pruner(self._ask) if job.asks == "pruner" else self._ask
            return evaluate_on(self, config, on_epoch if job.asks else None)
        finally:
            self._channel.send(("done", None))

    def report(self, ledger: Ledger) -> None:
        self._channel.send(("progress", (ledger.result(), ledger.recipe.config.limits)))

    def begin_test(self, ledger: Ledger) -> None:
        self._channel.send(("stage", "testing"))
        self.report(ledger)

    def open_folder(self, settings: Config) -> contextlib.AbstractContextManager[TrialFolder]:
        if self._job.folder is None:
            return super().open_folder(settings)
        return contextlib.nullcontext(TrialFolder(self._job.folder, settings))

    def load(self, loader: Loader) -> Dataset:
        decisive = loader, self._job.directory, self._job.environment
        key = self._job.data_key or self._pickler.dump(decisive, unchanged=True).identity
        self._mark_as_used(key)
        data, pickled = self._datasets.pop(key, (None, None))
        if data is None or (pickled and not pickled.is_current):
            data, pickled = self._load_once(loader, key)
        if data.is_repeatable:  # else each trial would find it as the last one left it
            self._datasets[key] = data, pickled
        self._channel.send(("stage", "training"))
        return data

    def _load_once(self, loader: Loader, key: str) -> tuple[Dataset, SharedPickle | None]:
        """Let one worker call the loader. The others then map its arrays."""
        path = self._pickler.folder / f"{key}.data"
        self._channel.send(("stage", "waiting"))
        with filelock.FileLock(path.with_suffix(".lock")):
            self._channel.send(("stage", "loading"))
            pickled = pickle.loads(path.read_bytes()) if path.exists() else None
            if not path.exists() or (pickled and not pickled.is_current):
                data = loader()
                path.with_suffix(".arrays").mkdir(exist_ok=True)
                pickled = pickle_data(SharedPickler(path.with_suffix(".arrays")), data)
                self._delete_unused()
                with replacing(path) as partial:
                    partial.write_bytes(pickle.dumps(pickled))
                if pickled is None:
                    return data, None
                del data  # this worker maps the shared copy too
        return pickled.open() if pickled else loader(), pickled

    def _mark_as_used(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._pickler.folder / f"{key}.arrays")

    def _delete_unused(self) -> None:
        """A searched keyword of the loader may give each trial data of its own."""
        with contextlib.suppress(FileNotFoundError):  # another worker is doing the same
            folders = sorted(self._pickler.folder.glob("*.arrays"), key=os.path.getmtime)
            for folder in folders[:-_DATASETS_ON_DISK]:
                if time.time() - folder.stat().st_mtime > _SECONDS_TO_MAP:
                    folder.with_suffix(".data").unlink()
                    shutil.rmtree(folder)

    def _ask(self, epoch: int, objective: float) -> bool:
        self._channel.send(("epoch", (epoch, objective)))
        return bool(self._channel.recv())


def pickle_data(pickler: SharedPickler, data: Dataset) -> SharedPickle | None:
    """Return the data for other workers, or None if each must load it by itself."""
    if not all(isinstance(split, ArraySplit) for split in data.splits.values()):
        return None
    try:
        return pickler.dump(data)
    except (pickle.PicklingError, TypeError):  # a user's transformer
        return None
