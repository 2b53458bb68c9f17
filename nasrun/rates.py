"""The batch size and the learning rate, as pure functions of the replicas and the step."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nasrun.config import Hyperparameters


@dataclass(frozen=True)
class RatePlan:
    """A rate that rises linearly from `start` to `peak`, and then holds."""

    start: float
    peak: float
    warmup_epochs: int = 0

    def warms_up(self, epoch: int) -> bool:
        """Return whether an epoch, counted from 0, is part of the warmup."""
        return self.start != self.peak and epoch < self.warmup_epochs

    def at(self, steps: ArrayLike, steps_per_epoch: int) -> NDArray[np.float64]:
        """Return the rate of each step. The warmup's last step is the first at the peak."""
        last = self.warmup_epochs * steps_per_epoch - 1
        if last < 1:
            return np.full(np.shape(steps), self.peak)
        return np.interp(np.asarray(steps, float), [0, last], [self.start, self.peak])

    def momentum_correction(self, steps: ArrayLike, steps_per_epoch: int) -> NDArray[np.float64]:
        """Return what to multiply a velocity by before each step (Goyal et al. 2017)."""
        previous = np.asarray(steps) - 1
        return self.at(steps, steps_per_epoch) / self.at(previous, steps_per_epoch)


@dataclass(frozen=True)
class Scaling:
    """The global batch and the rates of one trial."""

    batch_size: int
    rates: RatePlan

    def summary(self) -> dict[str, float]:
        """Return the numbers that two trials must share to make the same updates."""
        rates, warms_up = self.rates, self.rates.warms_up(0)
        return {
            "batch_size": self.batch_size,
            "learning_rate": float(f"{rates.peak:.12g}"),
            "first_learning_rate": float(f"{rates.start if warms_up else rates.peak:.12g}"),
            "warmup_epochs": rates.warmup_epochs if warms_up else 0,
        }


def scale(settings: Hyperparameters, replicas: int, warmup: RatePlan | None = None) -> Scaling:
    """Apply the linear scaling rule. A warmup callback's own plan replaces the rates."""
    batch_size = settings.batch_size * (replicas if settings.lsr_batch_size else 1)
    peak = settings.learning_rate * (replicas if settings.lsr_learning_rate else 1)
    warmup_epochs = settings.warmup_epochs if settings.warmup_lr else 0
    return Scaling(batch_size, warmup or RatePlan(settings.learning_rate, peak, warmup_epochs))
