"""TensorBoard logs, with histograms of the weights and their gradients."""

import importlib.util
import os
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from nasrun.errors import ConfigError, missing_extra


class TensorBoard(keras.callbacks.TensorBoard):
    """Keras's `TensorBoard`, which it takes the options of, with weight histograms each epoch.

    Args:
        write_grads: Also write histograms of the gradients, on the first training batch. Only
            nasrun's loop can provide them.
        batch_size: Has no effect. DeepHyper's configs carry it.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 1,
        write_grads: bool = False,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        if importlib.util.find_spec("tensorboard") is None:
            raise missing_extra("tensorboard")
        super().__init__(log_dir, histogram_freq=histogram_freq, **options)
        self.write_grads = write_grads
        self.needs_batch_hooks = self.update_freq != "epoch" or bool(options.get("profile_batch"))
        self.gradients: Callable[[], dict[str, Any]] | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        if self.write_grads and (self.gradients is None or not self.histogram_freq):
            raise ConfigError("write_grads needs nasrun's loop, and a histogram_freq of 1 or more.")
        super().on_train_begin(logs)
        if self.write_grads:
            self._gradient_writer = tf.summary.create_file_writer(f"{self.log_dir}/gradients")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.write_grads and self.gradients and epoch % self.histogram_freq == 0:
            with self._gradient_writer.as_default(step=epoch):
                for path, gradient in self.gradients().items():
                    tf.summary.histogram(f"{path}/gradient", gradient)

    def on_train_end(self, logs: Any = None) -> None:
        super().on_train_end(logs)
        if self.write_grads:
            self._gradient_writer.close()
