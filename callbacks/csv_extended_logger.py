"""A CSV log that also says when each epoch ended."""

import time
from typing import Any

import keras


class CSVExtendedLogger(keras.callbacks.CSVLogger):
    """Keras's `CSVLogger`, with a `timestamp` column in seconds since 1970."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, {**(logs or {}), "timestamp": time.time()})
