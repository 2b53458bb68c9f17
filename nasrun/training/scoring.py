"""Runs the loop to its end, and finds the epoch and the weights that earn the objective."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from nasrun.data.arrays import Array
from nasrun.objective import Objective
from nasrun.result import History, Status
from nasrun.training.loop import Epoch, Loop
from nasrun.training.measures import Logs, Measures


@dataclass
class Outcome:
    """How a trial stands. It is filled in as the trial goes, so a failure keeps its history."""

    status: Status = "ok"
    value: float = math.nan
    error: str | None = None
    best_epoch: int | None = None
    history: History = field(default_factory=dict)


class Scorer:
    """Follows the epochs of one loop. At the end, the network holds the weights that count."""

    def __init__(self, loop: Loop, objective: Objective, outcome: Outcome) -> None:
        self._loop, self._objective, self._outcome = loop, objective, outcome
        self._weights = loop.network.weights
        self._finite_epochs: list[int] = []
        self._epoch_of_weights: dict[bytes, int] = {}
        self._best: tuple[int, list[Array]] | None = None
        self._started = time.perf_counter()

    def train(
        self,
        should_prune: Callable[[int, float], bool] | None,
        show: Callable[[int, Logs], None],
    ) -> None:
        """Train, and fill in the outcome."""
        for epoch in self._loop:
            self._note(epoch)
            show(epoch.index, epoch.logs)
            self._record(epoch.index, self._loop.end_epoch(epoch) | epoch.logs)
            if should_prune is None or not epoch.is_finite:
                continue
            so_far = self._best[0] if self._best else epoch.index
            value = self._value(so_far, epoch.validation)
            if should_prune(epoch.index + 1, value) and not epoch.warming_up:
                self._loop.end(epoch.logs)
                self._conclude("pruned", so_far, value)
                return
        self._loop.end(epoch.logs)
        self._score(epoch)

    def _note(self, epoch: Epoch) -> None:
        self._record(epoch.index, epoch.logs)
        self._epoch_of_weights[self._fingerprint()] = epoch.index
        if epoch.is_finite:
            self._finite_epochs.append(epoch.index)
            rivals = [*(self._best or ())[:1], epoch.index]
            if self._objective.extreme_epoch(self._outcome.history, rivals) == epoch.index:
                self._best = epoch.index, self._weights.get()

    def _fingerprint(self) -> bytes:
        return self._weights.fingerprint() if self._loop.may_replace_weights else b""

    def _record(self, index: int, logs: Logs) -> None:
        history = self._outcome.history
        for name, value in logs.items():
            try:
                number = float(value)
            except (TypeError, ValueError):  # a callback may log anything
                continue
            values = history.setdefault(name, [])
            if isinstance(values, list):
                values += [math.nan] * (index + 1 - len(values))
                values[index] = number
        for values in history.values():
            if isinstance(values, list):
                values += [math.nan] * (index + 1 - len(values))
        history["training_time"] = time.perf_counter() - self._started

    def _score(self, last: Epoch) -> None:
        validation = last.validation
        if not last.is_finite:
            self._outcome.error = f"The loss was not finite in epoch {last.index + 1}."
        if self._best is not None:
            index, weights = self._best
            self._weights.set(weights)
        else:
            known = self._epoch_of_weights.get(self._fingerprint())
            index = last.index if known is None else known
            if known is None or (index != last.index and self._objective.needs_predictions):
                validation = self._loop.validate()
            if known is None:  # such as averaged weights: the score must be theirs
                self._record(index, {f"val_{k}": value for k, value in validation.logs().items()})
        finite = index in self._finite_epochs and (
            self._best or validation is last.validation or validation.is_finite
        )
        self._conclude("ok", index, self._value(index, validation) if finite else math.nan)

    def _value(self, index: int, validation: Measures) -> float:
        return self._objective.value(self._outcome.history | validation.predictions(), index)

    def _conclude(self, status: Status, index: int, value: float) -> None:
        outcome = self._outcome
        if value < math.inf:
            outcome.status, outcome.value, outcome.best_epoch = status, value, index + 1
        else:
            outcome.status = "diverged"
            outcome.error = outcome.error or f"The objective is {value}."
