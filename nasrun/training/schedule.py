"""Where a training stands: its step, the ends of its epochs, and the rate that is planned."""

import math
from dataclasses import replace

import numpy as np

from nasrun.config import Hyperparameters
from nasrun.data.arrays import Array
from nasrun.rates import RatePlan


class StepSchedule:
    """An epoch is what lies between two validations: by default, one pass over the data.

    Attributes:
        step: How many steps have been taken.
        rate_factor: What callbacks have multiplied the planned rate by.
        last_rate: The rate of the last step.
    """

    def __init__(self, settings: Hyperparameters, rates: RatePlan, steps_per_pass: int) -> None:
        unit = settings.steps_per_epoch or steps_per_pass
        self.steps_per_epoch = unit * math.ceil(settings.min_steps_per_epoch / unit)
        self.steps = int(
            min(settings.most_epochs * self.steps_per_epoch, settings.num_steps or math.inf)
        )
        self.epochs = math.ceil(self.steps / self.steps_per_epoch)
        self.step, self.rate_factor, self.last_rate = 0, 1.0, math.nan
        self._rates = replace(rates, schedule=rates.schedule.spanning(self.steps))

    @property
    def is_warming_up(self) -> bool:
        return self.step < self._rates.warmup_length(self.steps_per_epoch)

    @property
    def end_of_epoch(self) -> int:
        return min(self.steps, (self.step // self.steps_per_epoch + 1) * self.steps_per_epoch)

    def planned_rate(self, upcoming: bool) -> float:
        """Return the planned rate of the next step, or else of the last one."""
        return float(self._rates.at(self.step - (not upcoming), self.steps_per_epoch))

    def take(self, count: int) -> Array:
        """Advance, and return each step's rate and its correction of the momentum."""
        steps = np.arange(self.step, self.step + count)
        rates = self._rates.at(steps, self.steps_per_epoch) * self.rate_factor
        self.step, self.last_rate = self.step + count, float(rates[-1])
        return np.stack([rates, self._rates.momentum_correction(steps, self.steps_per_epoch)], 1)
