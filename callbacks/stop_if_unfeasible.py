"""An early end for a network whose epochs would take too long."""

import statistics
import time
from typing import Any

import keras

from nasrun.errors import ConfigError


class StopIfUnfeasible(keras.callbacks.Callback):
    """Stop if the first batches show that one epoch would exceed `time_limit` seconds.

    In nasrun, the trial's status is then `timeout`.

    Args:
        time_limit: The most seconds that an epoch may take.
        patience: How many batches to time. The very first, which includes tracing, is left out.

    Attributes:
        stopped: Whether it stopped the training.
        estimate: The seconds that it expects an epoch to take, once it has decided.
    """

    def __init__(self, time_limit: float = 600, patience: int = 20) -> None:
        super().__init__()
        if not (time_limit > 0 and patience >= 1):
            raise ConfigError("StopIfUnfeasible needs time_limit > 0 and patience >= 1.")
        self.time_limit, self.patience = time_limit, patience
        self.on_train_begin()

    @property
    def needs_batch_hooks(self) -> bool:
        """False once it has decided, so that later epochs run at full speed."""
        return self.estimate is None

    def on_train_begin(self, logs: Any = None) -> None:
        self.stopped = False
        self.estimate: float | None = None
        self._durations: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._began = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.estimate is not None:
            return
        self._durations.append(time.perf_counter() - self._began)
        if len(self._durations) >= max(2, self.patience):
            if not self.params.get("steps"):
                raise ConfigError("The length of the data is unknown. Give fit steps_per_epoch.")
            self.estimate = statistics.median(self._durations[1:]) * self.params["steps"]
            if self.estimate > self.time_limit:
                self.stopped = self.model.stop_training = True
