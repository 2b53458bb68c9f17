"""A warmup of the learning rate."""

from typing import Any

import keras

from nasrun._tf.private import velocities
from nasrun.errors import ConfigError
from nasrun.rates import RatePlan


class LearningRateWarmupCallback(keras.callbacks.Callback):
    """Raise the rate step by step from `initial_lr / n_replicas` to `initial_lr`.

    Momentum is corrected for the changing rate. After the warmup the rate is left alone.

    Args:
        n_replicas: The factor by which the rate rises.
        initial_lr: The rate of the warmup's last step.
        warmup_epochs: The length of the warmup.
        steps_per_epoch: Needed only where `fit` does not know the length of its data.
        verbose: Whether to print a line when the warmup ends.
    """

    def __init__(
        self,
        n_replicas: int,
        initial_lr: float,
        warmup_epochs: int = 5,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__()
        if not (n_replicas >= 1 and initial_lr > 0 and warmup_epochs >= 0) or warmup_epochs % 1:
            raise ConfigError(
                "A warmup needs n_replicas >= 1, initial_lr > 0 and whole warmup_epochs. "
                f"Received: {n_replicas}, {initial_lr} and {warmup_epochs}."
            )
        self.plan = RatePlan(initial_lr / n_replicas, float(initial_lr), int(warmup_epochs))
        self.steps_per_epoch, self.verbose = steps_per_epoch, verbose
        self._epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        steps = self.steps_per_epoch or self.params.get("steps")
        if not steps:
            raise ConfigError("The length of the data is unknown. Give steps_per_epoch.")
        if self._epoch * steps < self.plan.warmup_length(steps) or self._epoch == batch == 0:
            self._set_rate(float(self.plan.at(self._epoch * steps + batch, steps)))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 == self.plan.warmup_epochs:
            self._set_rate(self.plan.peak)  # with steps_per_execution, the last step has no hook
            if self.verbose:
                print(f"Epoch {epoch + 1}: warmed up to a rate of {self.plan.peak:g}.")

    def _set_rate(self, rate: float) -> None:
        optimizer = self.model.optimizer
        correction = rate / float(optimizer.learning_rate)
        optimizer.learning_rate = rate
        for velocity in velocities(optimizer):
            velocity.assign(velocity * correction)
