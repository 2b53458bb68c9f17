"""Keeps a trial's history, and finds the epoch and the weights that earn the objective."""

import hashlib
import math
import time
from dataclasses import dataclass, field
from typing import Any

from nasrun.data.arrays import Array
from nasrun.objective import Objective
from nasrun.result import History, Status, series_of
from nasrun.training.epoch_metrics import EpochMetrics, Logs
from nasrun.training.trainer import Epoch, Loop


@dataclass
class Outcome:
    """How a trial stands. It is filled in as the trial goes, so a failure keeps its history."""

    status: Status = "crashed"
    value: float = math.nan
    error: str | None = None
    traceback: str | None = None
    best_epoch: int | None = None
    history: History = field(default_factory=dict)
    test: Logs = field(default_factory=dict)


class Scorer:
    """Follows the epochs of one loop. After `finish`, the network holds the weights that count."""

    def __init__(self, loop: Loop, objective: Objective, outcome: Outcome) -> None:
        self._loop, self._objective, self._outcome = loop, objective, outcome
        self._weights = loop.network.weights
        self._finite_epochs: set[int] = set()
        self._epoch_of_weights: dict[str, int] = {}
        self._best: tuple[int, list[Array]] | None = None
        self._validation: EpochMetrics | None = None
        self._started = time.perf_counter()

    def note(self, epoch: Epoch) -> None:
        """Record an epoch, and show it to the callbacks."""
        self._record(epoch.index, epoch.logs)
        self._validation = epoch.validation
        self._epoch_of_weights[self._fingerprint(epoch.weights)] = epoch.index
        if epoch.is_finite:
            self._finite_epochs.add(epoch.index)
            rivals = [*(self._best or ())[:1], epoch.index]
            if self._objective.extreme_epoch(self._outcome.history, rivals) == epoch.index:
                self._best = epoch.index, epoch.weights
        self._record(epoch.index, self._loop.end_epoch(epoch) | epoch.logs)

    def so_far(self) -> tuple[int, float]:
        """Return the epoch that would count if the trial ended now, and its objective."""
        index = self._best[0] if self._best else self._loop.epochs_done - 1
        return index, self._value(index)

    def prune(self) -> None:
        """End the training early, with the objective so far."""
        index, value = self.so_far()
        self._end_loop()
        self._conclude("pruned", index, value)

    def finish(self) -> None:
        """End the training, and score the weights that the objective or a callback chose."""
        self._end_loop()
        index = last = self._loop.epochs_done - 1
        if last not in self._finite_epochs:
            self._outcome.error = f"The loss was not finite in epoch {last + 1}."
        if self._best is not None:
            index, weights = self._best
            self._weights.set(weights)
        elif (known := self._epoch_of_weights.get(self._fingerprint(self._weights.get()))) is None:
            # No epoch had these weights, as with an average: the score must be their own.
            self._validation = self._loop.validate()
            logs = self._validation.logs() if self._validation else {}
            self._record(last, {f"val_{name}": value for name, value in logs.items()})
            if self._validation and not self._validation.is_finite:
                self._finite_epochs.discard(last)
        elif known != last:
            index, self._validation = known, None
        self._conclude(
            "ok", index, self._value(index) if index in self._finite_epochs else math.nan
        )

    @property
    def is_at_its_best(self) -> bool:
        """Whether the objective has picked the latest epoch as its extreme one."""
        return self._best is not None and self._best[0] == self._loop.epochs_done - 1

    def state(self) -> dict[str, Any]:
        return {
            "history": self._outcome.history,
            "finite_epochs": self._finite_epochs,
            "epoch_of_weights": self._epoch_of_weights,
            "best": self._best,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._outcome.history.update(state["history"])
        self._finite_epochs, self._best = state["finite_epochs"], state["best"]
        self._epoch_of_weights = state["epoch_of_weights"]
        self._started -= state["history"]["training_time"]

    def _end_loop(self) -> None:
        self._loop.end({name: each[-1] for name, each in series_of(self._outcome.history).items()})

    def _fingerprint(self, weights: list[Array]) -> str:
        if not self._loop.may_replace_weights:
            return ""
        digest = hashlib.sha1(usedforsecurity=False)
        for value in weights:
            digest.update(value.tobytes())
        return self._loop.ranks.from_chief(digest.hexdigest)

    def _record(self, index: int, logs: Logs) -> None:
        history = self._outcome.history
        for name, value in logs.items():
            try:
                number = float(value)
            except (TypeError, ValueError):  # a callback may log anything
                continue
            values = history.setdefault(str(name), [])
            if isinstance(values, list):
                values += [math.nan] * (index + 1 - len(values))
                values[index] = number
        for values in series_of(history).values():
            values += [math.nan] * (index + 1 - len(values))
        history["training_time"] = time.perf_counter() - self._started

    def _value(self, index: int) -> float:
        predictions = {}
        if self._objective.needs_predictions:
            self._validation = self._validation or self._loop.validate()
            predictions = self._validation.predictions() if self._validation else {}
        history = self._outcome.history | predictions
        return self._loop.ranks.from_chief(lambda: self._objective.value(history, index))

    def _conclude(self, status: Status, index: int, value: float) -> None:
        outcome = self._outcome
        if value < math.inf:
            outcome.status, outcome.value, outcome.best_epoch = status, value, index + 1
        else:
            outcome.status = "diverged"
            outcome.error = outcome.error or f"The objective is {value}."
