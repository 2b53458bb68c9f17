"""Schedules: what the peak rate is multiplied by, as a pure function of the time."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from nasrun.errors import ConfigError, suggest

Times = NDArray[Any]
_Factor = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Length = Annotated[int, Field(ge=1)]


class Schedule(BaseModel):
    """Its times and lengths are in `unit`, and count from the start of the training."""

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


def make_schedule(spec: Any) -> Schedule:
    """Return the schedule of `name` or `{"name": name, **options}`."""
    options = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name = options.pop("name", None)
    if not isinstance(name, str) or name not in _SCHEDULES:
        raise ConfigError(f"There is no lr_schedule {name!r}. {suggest(name, _SCHEDULES)}")
    kind = _SCHEDULES[name]
    for key in sorted(options.keys() - kind.model_fields.keys(), key=str):
        known = suggest(key, kind.model_fields)
        raise ConfigError(f"The lr_schedule {name!r} has no option {key!r}. {known}")
    try:
        return kind(**options)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"lr_schedule.{first['loc'][0]}: {first['msg']}.") from None
