"""From a history to one number: the objective's grammar, and the penalties for failure."""

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nasrun._util.history_keys import TOTALS, HistoryKey, HistoryKeys, Mode
from nasrun._util.signatures import HyperparameterBinder, name_of
from nasrun.config import Penalty
from nasrun.errors import ConfigError, suggest
from nasrun.result import SCORED, History, Status

_GRAMMAR = re.compile(r"(?P<minus>-?)(?P<key>[^-].*?)(?:__(?P<reduction>min|max|last))?")


class Objective(Protocol):
    """What the pipeline asks of either kind of objective."""

    @property
    def key(self) -> HistoryKey | None:
        """The recorded name that it reads, if it reads just one."""

    @property
    def needs_predictions(self) -> bool:
        """Whether the history must hold `y_true` and `y_pred`."""

    @property
    def picks_extreme(self) -> bool:
        """Whether it chooses the epoch that counts."""

    def extreme_epoch(self, history: History, epochs: Sequence[int]) -> int | None:
        """Return the best of `epochs`, or None if this objective does not choose one."""

    def value(self, history: History, epoch: int) -> float:
        """Return the objective of the weights of an epoch, counted from 0."""


@dataclass(frozen=True)
class RecordedObjective:
    """An objective written as `[-]key[__min|__max|__last]`."""

    key: HistoryKey
    mode: Mode
    picks_extreme: bool
    needs_predictions = False

    def extreme_epoch(self, history: History, epochs: Sequence[int]) -> int | None:
        if not self.picks_extreme:
            return None
        scored = [epoch for epoch in epochs if not math.isnan(self.value(history, epoch))]
        return max(scored, key=lambda epoch: self.value(history, epoch), default=None)

    def value(self, history: History, epoch: int) -> float:
        values = history[self.key.name]
        value = float(values if self.key.name in TOTALS else values[epoch])
        return value if self.mode == "max" else -value


@dataclass(frozen=True)
class CallableObjective:
    """A user's function of the history."""

    function: Callable[[History], float]
    keys: HistoryKeys
    key = None
    picks_extreme = False

    @property
    def needs_predictions(self) -> bool:
        return "with_pred" in name_of(self.function)

    def extreme_epoch(self, history: History, epochs: Sequence[int]) -> int | None:
        return None

    def value(self, history: History, epoch: int) -> float:
        # It ends at `epoch`, so that history[key][-1] belongs to the weights that count.
        own = {
            key: item[: epoch + 1] if _is_series(key, item) else item
            for key, item in history.items()
        }
        try:
            return float(self.function(_AnySpelling(own, self.keys)))
        except KeyError as error:
            raise ConfigError(
                f"The objective {name_of(self.function)} reads {error}, which is not in the "
                f"history. {suggest(error.args[0], history, 'Recorded')}"
            ) from error


class _AnySpelling(dict[str, Any]):
    """A history in which `val_acc` finds `val_accuracy`."""

    def __init__(self, history: History, keys: HistoryKeys) -> None:
        super().__init__(history)
        self._keys = keys

    def __missing__(self, key: str) -> Any:
        with contextlib.suppress(ConfigError):
            if (name := self._keys.find(str(key), "").name) in self:
                return self[name]
        raise KeyError(key)


def _is_series(key: str, item: object) -> bool:
    return type(item) is list and key not in ("y_true", "y_pred")


def refuse_loss_as(objective: Objective, reason: str) -> None:
    """Refuse an objective that is a loss, where its values cannot be compared for `reason`."""
    if objective.key and objective.key.metric == "loss":
        raise ConfigError(
            f"The objective {objective.key.name!r} is a loss, but {reason}. Its values cannot "
            "be compared between trials: use a metric as the objective."
        )


def parse_objective(objective: str | Callable[[History], float], keys: HistoryKeys) -> Objective:
    """Return the objective that a config names, refusing one that would reward the worst."""
    if callable(objective):
        HyperparameterBinder({}).bind(objective, {}, positional=1)
        return CallableObjective(objective, keys)
    match = _GRAMMAR.fullmatch(objective)
    if match is None:
        raise ConfigError(
            f"The objective {objective!r} is not of the form [-]key[__min|__max|__last]."
        )
    key = keys.find(match["key"], "The objective is")
    written: Mode = "min" if match["minus"] else "max"
    mode = key.mode or written
    picks_extreme = match["reduction"] in ("min", "max")
    if mode != written or (picks_extreme and match["reduction"] != mode):
        sign = "-" if mode == "min" else ""
        suffix = mode if picks_extreme else match["reduction"]
        right = f"{sign}{match['key']}{f'__{suffix}' if suffix else ''}"
        raise ConfigError(
            f"The objective {objective!r} would reward the worst network or epoch, because a "
            f"higher objective counts as better. Write {right!r}."
        )
    return RecordedObjective(key, mode, picks_extreme and key.name not in TOTALS)


@dataclass(frozen=True)
class Penalties:
    """What failures score. By default none outranks a trained model."""

    unbuildable: float = -math.inf
    failed: float = -math.inf
    floor: float = -math.inf

    @classmethod
    def choose(cls, objective: Objective, given: Penalty) -> "Penalties":
        """Return the defaults for the kind of objective, changed where the config says."""
        defaults = {}
        if objective.key and objective.key.is_unit_score:
            defaults = {"unbuildable": -1.0, "failed": -10.0}
        elif objective.key and objective.key.metric == "r2":
            defaults = {"unbuildable": -10.0, "failed": -10.0, "floor": -10.0}
        return cls(**defaults | given.model_dump(exclude_none=True))

    def apply(self, status: Status, value: float) -> float:
        """Return the number that a trial with this status and raw objective reports."""
        if status in SCORED:
            return max(value, self.floor)
        return self.unbuildable if status == "unbuildable" else self.failed
