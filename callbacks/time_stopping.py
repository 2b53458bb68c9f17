"""A budget of time, after which a trial is scored as it stands."""

import time
from typing import Any

import keras

from nasrun.errors import ConfigError


class TimeStopping(keras.callbacks.Callback):
    """Stop after the epoch in which the training time passes `seconds`.

    Args:
        seconds: The budget. A resumed trial has what was left of it.
        verbose: Whether to print a line on stopping.
    """

    def __init__(self, seconds: float = 86400, verbose: int = 0) -> None:
        super().__init__()
        if not seconds >= 0:
            raise ConfigError(f"TimeStopping needs seconds >= 0. Received: {seconds!r}.")
        self.seconds, self.verbose = seconds, verbose
        self.elapsed = self._epoch_began = 0.0

    def on_train_begin(self, logs: Any = None) -> None:
        self.elapsed = 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch_began = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.elapsed += time.perf_counter() - self._epoch_began
        if self.elapsed >= self.seconds:
            self.model.stop_training = True
            if self.verbose:
                print(f"Epoch {epoch + 1}: stopped after {self.elapsed:.0f} seconds.")
