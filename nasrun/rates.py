"""The batch size and the learning rate, as pure functions of the replicas and the step."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import NonNegativeInt, ValidationError, validate_call

from nasrun._util.options import choose, name_and_options, refuse_unknown_options
from nasrun._util.signatures import free_parameters
from nasrun.config import Count, Fraction, Hyperparameters, Positive
from nasrun.errors import ConfigError

_POWERS = {"linear": 1.0, "sqrt": 0.5, "none": 0.0}


def _constant(times: Any) -> Any:
    return np.ones_like(times)


def _step(times: Any, every: Count, factor: Positive = 0.1) -> Any:
    return factor ** (times // every)


def _exponential(times: Any, factor: Positive) -> Any:
    return factor ** np.floor(times)


def _multi_step(times: Any, milestones: list[NonNegativeInt], factor: Positive = 0.1) -> Any:
    return factor ** np.searchsorted(sorted(milestones), times, side="right")


def _table(times: Any, factors: dict[NonNegativeInt, Positive]) -> Any:
    starts = sorted(factors)
    values = np.array([1.0, *(factors[start] for start in starts)])
    return values[np.searchsorted(starts, times, side="right")]


def _cosine(times: Any, length: Count | None = None, floor: Fraction = 0.0) -> Any:
    share_done = np.minimum(times / (length or np.inf), 1)
    return floor + (1 - floor) * (1 + np.cos(np.pi * share_done)) / 2


def _cosine_restarts(times: Any, length: Count, growth: Count = 1, floor: Fraction = 0.0) -> Any:
    if growth == 1:
        return _cosine(times % length, length, floor)
    lengths = length * float(growth) ** np.arange(64 / np.log2(growth))
    starts = np.cumsum([0, *lengths[:-1]])
    cycle = np.searchsorted(starts, times, side="right") - 1
    return _cosine((times - starts[cycle]) / lengths[cycle], 1, floor)


_CURVES = (_constant, _step, _multi_step, _table, _exponential, _cosine, _cosine_restarts)
_SCHEDULES: dict[str, Any] = {each.__name__[1:]: validate_call(each) for each in _CURVES}


@dataclass(frozen=True)
class Schedule:
    """What the peak rate is multiplied by. Times are in `unit`, from the training's start."""

    name: str = "constant"
    options: dict[str, Any] = field(default_factory=dict)
    unit: str = "epoch"

    @property
    def spans_budget(self) -> bool:
        return self.name == "cosine" and not self.options.get("length")

    def at(self, steps: Any, steps_per_epoch: int) -> Any:
        times = steps / steps_per_epoch if self.unit == "epoch" else steps
        return _SCHEDULES[self.name](times, **self.options)

    def spanning(self, steps: int) -> "Schedule":
        """Return the schedule for a training of so many steps."""
        options = self.options | {"length": steps}
        return Schedule(self.name, options, "step") if self.spans_budget else self


def make_schedule(choice: Any) -> Schedule:
    name, options = name_and_options(choice, "lr_schedule")
    known = [*free_parameters(choose(_SCHEDULES, name, "lr_schedule"), 1), "unit"]
    refuse_unknown_options(f"The lr_schedule {name!r}", options, known)
    if (unit := options.pop("unit", "epoch")) not in ("epoch", "step"):
        raise ConfigError(f"lr_schedule.unit is 'epoch' or 'step'. Received: {unit!r}.")
    try:
        _SCHEDULES[name](np.zeros(1), **options)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"lr_schedule.{first['loc'][0]}: {first['msg']}.") from None
    return Schedule(name, options, unit)


@dataclass(frozen=True)
class RatePlan:
    """A rate that rises linearly from `start` to `peak`, times a schedule, and below a cap."""

    start: float
    peak: float
    warmup_epochs: int = 0
    warmup_steps: int = 0
    schedule: Schedule = field(default_factory=Schedule)
    cap: float = math.inf

    @property
    def highest(self) -> float:
        return min(self.peak, self.cap)

    def warmup_length(self, steps_per_epoch: int) -> int:
        """Return how many steps the warmup has. Where the rate would not rise, there are none."""
        length = self.warmup_steps or self.warmup_epochs * steps_per_epoch
        return length if self.start < self.highest else 0

    def at(self, steps: ArrayLike, steps_per_epoch: int) -> NDArray[np.float64]:
        """Return the rate of each step. The warmup's last step is the first at the peak."""
        times, length = np.maximum(steps, 0.0), self.warmup_length(steps_per_epoch)
        first = self.start or self.peak / max(1, length)  # a step at rate 0 would be wasted
        rising = np.interp(times, [0, length - 1], [first, self.peak]) if length > 1 else self.peak
        return np.minimum(self.cap, rising * self.schedule.at(times, steps_per_epoch))

    def momentum_correction(self, steps: ArrayLike, steps_per_epoch: int) -> NDArray[np.float64]:
        """Return what to multiply a velocity by before each step (Goyal et al. 2017)."""
        steps = np.asarray(steps)
        now, before = self.at(steps, steps_per_epoch), self.at(steps - 1, steps_per_epoch)
        applies = (steps < self.warmup_length(steps_per_epoch)) & (before > 0)
        return np.divide(now, before, out=np.ones(steps.shape), where=applies)


@dataclass(frozen=True)
class Scaling:
    """The global batch and the rates of one trial."""

    batch_size: int
    rates: RatePlan
    budget: tuple[float, int | None]

    def summary(self) -> dict[str, Any]:
        """Return what two trials must share to make the same updates."""
        rates, warms_up = self.rates, self.rates.warmup_length(1) > 0
        return {
            "batch_size": self.batch_size,
            "learning_rate": float(f"{rates.peak:.12g}"),
            "first_learning_rate": float(f"{rates.start if warms_up else rates.peak:.12g}"),
            "warmup_epochs": rates.warmup_epochs if warms_up else 0,
            "schedule_budget": self.budget if rates.schedule.spans_budget else None,
        }


def scale(settings: Hyperparameters, replicas: int, warmup: RatePlan | None = None) -> Scaling:
    """Apply the scaling rule. A warmup callback's own plan replaces the start and the peak."""
    batch_size = settings.batch_size * (replicas if settings.lsr_batch_size else 1)
    growth: float = replicas if settings.lsr_learning_rate else 1
    if settings.base_batch_size:
        growth = batch_size / settings.base_batch_size
    rates = RatePlan(
        0.0 if settings.warmup_from_zero else settings.learning_rate,
        settings.learning_rate * growth ** _POWERS[settings.lr_scaling],
    )
    if settings.warms_up:
        steps = settings.warmup_steps or 0
        epochs = settings.warmup_epochs if settings.warmup_steps is None else 0
        rates = replace(rates, warmup_epochs=epochs, warmup_steps=steps)
    schedule = make_schedule(settings.lr_schedule)
    cap = settings.max_learning_rate or math.inf
    return Scaling(
        batch_size,
        replace(warmup or rates, schedule=schedule, cap=cap),
        (settings.most_epochs, settings.num_steps),
    )
