"""The callbacks that write files. They do so in the trial's folder, and nowhere else."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
from keras.callbacks import Callback

from nasrun._tf.private import uncompiled
from nasrun.artifacts.files import PARTIAL, write_text
from nasrun.artifacts.result_files import HISTORY
from nasrun.errors import ConfigError

LOGGERS = (keras.callbacks.CSVLogger, keras.callbacks.TensorBoard)
"""The callbacks that hold files open, and whose only state is in those files."""


class ModelCheckpoint(keras.callbacks.ModelCheckpoint):
    """Keras's `ModelCheckpoint`, for the best epoch only, and written by rename."""

    def __init__(self, filepath: Any = None, save_best_only: bool = True, **options: Any) -> None:
        super().__init__(_best_name(options.get("save_weights_only")), **options)
        self.save_best_only = save_best_only
        self.needs_batch_hooks = self.save_freq != "epoch"
        if self.needs_batch_hooks and save_best_only:
            raise ConfigError(
                "ModelCheckpoint can tell the best only after an epoch. To validate and save more "
                "often, set the hyperparameter steps_per_epoch in place of save_freq."
            )

    @classmethod
    def like(cls, stock: keras.callbacks.ModelCheckpoint) -> "ModelCheckpoint":
        """Return one with the options of Keras's own."""
        names = ("monitor", "mode", "verbose", "save_best_only", "save_weights_only", "save_freq")
        options = {name: getattr(stock, name) for name in names}
        return cls(initial_value_threshold=stock.best, **options)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._by_rename(super().on_train_batch_end, batch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._by_rename(super().on_epoch_end, epoch, logs)

    def _by_rename(self, hook: Any, *args: Any) -> None:
        with uncompiled(self.model):
            hook(*args)
        partial = Path(self.filepath.format())
        with contextlib.suppress(FileNotFoundError):  # it was not the best
            partial.replace(partial.with_name(partial.name.removeprefix(PARTIAL)))


def point_into(directory: Path | None, callbacks: Sequence[Callback]) -> None:
    """Make each callback that writes do so in `directory`."""
    for callback in callbacks:
        if not isinstance(callback, (*LOGGERS, keras.callbacks.ModelCheckpoint)):
            continue
        if directory is None:
            name = type(callback).__name__
            raise ConfigError(
                f"{name} writes into the trial's folder. Give the config a 'log_dir'."
            )
        if isinstance(callback, keras.callbacks.TensorBoard):
            callback.log_dir = str(directory / "tensorboard")
        elif isinstance(callback, keras.callbacks.CSVLogger):
            name = Path(callback.filename).name
            if name == HISTORY or Path(name).suffix not in (".csv", ".tsv", ".log", ".txt"):
                raise ConfigError(f"Name the log something like 'training.csv', not {name!r}.")
            callback.filename = str(directory / name)
        else:
            prefix = PARTIAL if isinstance(callback, ModelCheckpoint) else ""
            path = str(directory / (prefix + _best_name(callback.save_weights_only)))
            callback.filepath = path.replace("{", "{{").replace("}", "}}")  # Keras formats it
    logs = [each.filename for each in callbacks if isinstance(each, keras.callbacks.CSVLogger)]
    if len(set(logs)) < len(logs):
        raise ConfigError("Two CSV loggers would write one file. Give one of them a 'filename'.")


def continue_logs(callbacks: Sequence[Callback], epochs: int) -> None:
    """Make CSV logs go on after `epochs` rows. Later ones are about to be trained again."""
    for callback in callbacks:
        if isinstance(callback, keras.callbacks.CSVLogger) and Path(callback.filename).exists():
            path = Path(callback.filename)
            lines = path.read_bytes().decode().splitlines(keepends=True)
            write_text(path, "".join(lines[: epochs + 1] if epochs else []))
            callback.append = True


def _best_name(weights_only: Any) -> str:
    return "best.weights.h5" if weights_only else "best.keras"
