"""From a training to one number: the objective's grammar, the penalties, and the score."""

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nasrun._util.history_keys import TOTALS, HistoryKey, HistoryKeys, Mode
from nasrun._util.signatures import checked_keywords, name_of
from nasrun.config import Penalty
from nasrun.errors import ConfigError, describe, suggest
from nasrun.result import History, Status, series_of

_GRAMMAR = re.compile(r"(?P<minus>-?)(?P<key>[^-].*?)(?:__(?P<reduction>min|max|last))?")


@dataclass(frozen=True)
class RecordedObjective:
    """An objective written as `[-]key[__min|__max|__last]`.

    Attributes:
        picks_extreme: Whether it chooses the epoch that counts.
    """

    key: HistoryKey
    mode: Mode
    picks_extreme: bool
    needs_predictions = False

    def value(self, history: History, epoch: int) -> float:
        """Return the objective of the weights of an epoch, counted from 0."""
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
        """Whether the history must hold `y_true` and `y_pred`."""
        return "with_pred" in name_of(self.function)

    def value(self, history: History, epoch: int) -> float:
        # It ends at `epoch`, so that history[key][-1] belongs to the weights that count.
        series = series_of(history).keys() - {"y_true", "y_pred"}
        own = history | {key: history[key][: epoch + 1] for key in series}
        try:
            return float(self.function(_AnySpelling(own, self.keys)))
        except KeyError as error:
            raise ConfigError(
                f"The objective {name_of(self.function)} reads {error}, which is not in the "
                f"history. {suggest(error, history, 'Recorded')}"
            ) from error
        except Exception as error:
            name = name_of(self.function)
            raise ConfigError(f"The objective {name} fails. {describe(error)}") from error


Objective = RecordedObjective | CallableObjective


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


def refuse_loss_as(objective: Objective, reason: str) -> None:
    """Refuse an objective that is a loss, where its values cannot be compared for `reason`."""
    if objective.key and objective.key.metric == "loss":
        raise ConfigError(
            f"The objective {objective.key.name!r} is a loss, but {reason}. Its values cannot "
            "be compared between trials: use a metric as the objective."
        )


def objective_key(objective: str) -> str:
    """Return the name in an objective's text, as it is spelt there."""
    match = _GRAMMAR.fullmatch(objective)
    return match["key"] if match else objective


def parse_objective(objective: str | Callable[[History], float], keys: HistoryKeys) -> Objective:
    """Return the objective that a config names, refusing one that would reward the worst."""
    if callable(objective):
        checked_keywords(objective, {}, positional=1)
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


@dataclass(frozen=True)
class Trained:
    """What a training returns.

    Attributes:
        epoch: The epoch whose weights count, from 0.
        is_finite: Whether its losses were finite.
        error: What went wrong in a later epoch, or in that one.
        predictions: Its validation `y_true` and `y_pred`, if the objective needs them.
        weights: Its weights, in the order of `Network.weights`, if the training ran to its end.
    """

    history: History
    epoch: int
    is_finite: bool = True
    is_pruned: bool = False
    error: str | None = None
    predictions: dict[str, Any] = field(default_factory=dict)
    weights: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Failure:
    """Why a candidate was not trained to its end."""

    status: Status
    error: str | None = None
    traceback: str | None = None


@dataclass(frozen=True)
class Score:
    """The fields of a `Result` that say how the trial ended."""

    objective: float
    status: Status
    error: str | None = None
    traceback: str | None = None
    best_epoch: int | None = None


def score(outcome: Trained | Failure, objective: Objective, penalties: Penalties) -> Score:
    """Return the objective of a trained candidate, and the penalty of any other."""
    if isinstance(outcome, Trained):
        history = outcome.history | outcome.predictions
        value = objective.value(history, outcome.epoch) if outcome.is_finite else math.nan
        if value < math.inf:
            status: Status = "pruned" if outcome.is_pruned else "ok"
            return Score(
                max(value, penalties.floor), status, outcome.error, None, outcome.epoch + 1
            )
        outcome = Failure("diverged", outcome.error or f"The objective is {value}.")
    penalty = penalties.unbuildable if outcome.status == "unbuildable" else penalties.failed
    return Score(penalty, outcome.status, outcome.error, outcome.traceback)
