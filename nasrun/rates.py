"""The batch size and the learning rate, as pure functions of the replicas and the step."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from nasrun._util.options import choose, name_and_options, refuse_unknown_options
from nasrun.config import Hyperparameters
from nasrun.errors import ConfigError

_POWERS = {"linear": 1.0, "sqrt": 0.5, "none": 0.0}
Times = NDArray[Any]
_Factor = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Length = Annotated[int, Field(ge=1)]


class Schedule(BaseModel):
    """What the peak rate is multiplied by. Times are in `unit`, from the training's start."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    unit: Literal["epoch", "step"] = "epoch"

    def at(self, steps: Times, steps_per_epoch: int) -> Times:
        return self.factor_at(steps / steps_per_epoch if self.unit == "epoch" else steps)

    def factor_at(self, times: Times) -> Times:
        return np.ones_like(times)

    def spanning(self, steps: int) -> "Schedule":
        """Return the schedule for a training of so many steps."""
        return self


class _StepDecay(Schedule):
    every: _Length
    factor: _Factor = 0.1

    def factor_at(self, times: Times) -> Times:
        return self.factor ** (times // self.every)


class _Exponential(Schedule):
    factor: _Factor

    def factor_at(self, times: Times) -> Times:
        return self.factor ** np.floor(times)


class _MultiStep(Schedule):
    milestones: list[NonNegativeInt]
    factor: _Factor = 0.1

    def factor_at(self, times: Times) -> Times:
        return self.factor ** np.searchsorted(sorted(self.milestones), times, side="right")


class _Table(Schedule):
    factors: dict[NonNegativeInt, _Factor]

    def factor_at(self, times: Times) -> Times:
        starts = sorted(self.factors)
        factors = np.array([1.0, *(self.factors[start] for start in starts)])
        return factors[np.searchsorted(starts, times, side="right")]


class _Wave(Schedule):
    floor: Annotated[float, Field(ge=0, le=1)] = 0.0

    def factor_at(self, times: Times) -> Times:
        return self.floor + (1 - self.floor) * (1 + np.cos(np.pi * self._share_done(times))) / 2

    def _share_done(self, times: Times) -> Times:
        raise NotImplementedError


class _Cosine(_Wave):
    length: _Length | None = None

    def spanning(self, steps: int) -> Schedule:
        return self if self.length else _Cosine(unit="step", length=steps, floor=self.floor)

    def _share_done(self, times: Times) -> Times:
        return np.minimum(times / (self.length or np.inf), 1)


class _CosineRestarts(_Wave):
    length: _Length
    growth: _Length = 1

    def _share_done(self, times: Times) -> Times:
        if self.growth == 1:
            return times % self.length / self.length
        lengths = self.length * float(self.growth) ** np.arange(64 / np.log2(self.growth))
        starts = np.cumsum([0, *lengths[:-1]])
        cycle = np.searchsorted(starts, times, side="right") - 1
        return (times - starts[cycle]) / lengths[cycle]


_SCHEDULES: dict[str, type[Schedule]] = {
    "constant": Schedule,
    "step": _StepDecay,
    "multi_step": _MultiStep,
    "table": _Table,
    "exponential": _Exponential,
    "cosine": _Cosine,
    "cosine_restarts": _CosineRestarts,
}


def make_schedule(choice: Any) -> Schedule:
    name, options = name_and_options(choice, "lr_schedule")
    kind = choose(_SCHEDULES, name, "lr_schedule")
    refuse_unknown_options(f"The lr_schedule {name!r}", options, kind.model_fields)
    try:
        return kind(**options)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"lr_schedule.{first['loc'][0]}: {first['msg']}.") from None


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
            "schedule_budget": None
            if rates.schedule.spanning(1) is rates.schedule
            else self.budget,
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
