"""A worker as the host of evaluations: it keeps the data, and reports to its supervisor."""

import hashlib
import pickle
from multiprocessing.connection import Connection

import filelock

from nasrun.artifacts.files import replacing
from nasrun.data.blocks import ArraySplit
from nasrun.data.dataset import Dataset
from nasrun.data.loading import Loader
from nasrun.errors import ConfigError, describe
from nasrun.evaluation import Host, evaluate_on
from nasrun.result import Result
from nasrun.training.ledger import Ledger
from nasrun.workers.sharing import SharedArrays

_DATASETS_KEPT = 4


class WorkerHost(Host):
    """Sends `(kind, content)` messages down `channel`; `Supervisor` says what each means."""

    def __init__(self, channel: Connection, shared: SharedArrays) -> None:
        self._channel, self._shared = channel, shared
        self._datasets: dict[str, Dataset] = {}

    def evaluate(self, payload: bytes, asks: bool) -> Result:
        try:
            try:
                config = self._shared.loads(payload)
            except Exception as error:
                raise ConfigError(f"A worker cannot read the config. {describe(error)}") from error
            return evaluate_on(self, config, self._ask if asks else None)
        finally:
            self._channel.send(("done", None))

    def report(self, ledger: Ledger) -> None:
        self._channel.send(("progress", (ledger.result(), ledger.recipe.config.limits)))

    def load(self, loader: Loader) -> Dataset:
        key = hashlib.sha256(self._shared.dumps(loader)).hexdigest()
        data = self._datasets.pop(key, None) or self._load_once(loader, key)
        self._datasets = dict([*self._datasets.items(), (key, data)][-_DATASETS_KEPT:])
        self._channel.send(("stage", "training"))
        return data

    def _load_once(self, loader: Loader, key: str) -> Dataset:
        """Let one worker call the loader. The others then map its arrays."""
        path = self._shared.folder / f"{key}.data"
        self._channel.send(("stage", "waiting"))
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():
                self._channel.send(("stage", "loading"))
                data = loader()
                payload = self._pickled(data)
                with replacing(path) as partial:
                    partial.write_bytes(payload)
                if not payload:
                    return data
                del data  # this worker maps the shared copy too
        self._channel.send(("stage", "loading"))
        payload = path.read_bytes()
        return self._shared.loads(payload) if payload else loader()

    def _pickled(self, data: Dataset) -> bytes:
        """Return the data for other workers, or nothing if each must load it by itself."""
        if not all(isinstance(split, ArraySplit) for split in data.splits):
            return b""
        try:
            return self._shared.dumps(data)
        except (pickle.PicklingError, TypeError):  # a user's transformer
            return b""

    def _ask(self, epoch: int, objective: float) -> bool:
        self._channel.send(("epoch", (epoch, objective)))
        return bool(self._channel.recv())
