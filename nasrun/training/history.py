"""A training's history, and which of its epochs has the weights that count."""

import functools
import hashlib
import math
import time
from typing import Any

from nasrun.data.arrays import Array
from nasrun.objective import Objective, Trained
from nasrun.result import History, series_of
from nasrun.training.epoch_metrics import Logs


class TrainingHistory:
    """Is told of each epoch, and calls nothing back.

    Attributes:
        needs_weights: Whether any but the last epoch's weights can come to count.
        best: The epoch that the objective picks, and its weights.
    """

    def __init__(self, objective: Objective, n_parameters: int, may_be_replaced: bool) -> None:
        self.values: History = {"n_parameters": n_parameters}
        self.needs_weights = may_be_replaced or objective.picks_extreme
        self.best: tuple[int, list[Array]] | None = None
        self._objective, self._may_be_replaced = objective, may_be_replaced
        self._finite_epochs: set[int] = set()
        self._epoch_of_weights: dict[str, int] = {}
        self._started = time.perf_counter()

    @property
    def epochs(self) -> int:
        return len(self.values.get("loss", []))

    @property
    def is_at_its_best(self) -> bool:
        return self.best is not None and self.best[0] == self.epochs - 1

    def add_epoch(self, logs: Logs, is_finite: bool, weights: list[Array]) -> None:
        """Record an epoch, with the weights that were validated."""
        epoch = self.epochs
        self.update(epoch, logs)
        self._epoch_of_weights[self._fingerprint(weights)] = epoch
        if is_finite:
            self._finite_epochs.add(epoch)
            value_of = functools.partial(self._objective.value, self.values)
            if self._objective.picks_extreme and not math.isnan(value := value_of(epoch)):
                if self.best is None or value > value_of(self.best[0]):
                    self.best = epoch, weights

    def update(self, epoch: int, logs: Logs) -> None:
        """Record values of an epoch, and the time so far."""
        self._put(epoch, logs)
        self.values["training_time"] = time.perf_counter() - self._started

    def replace_validation(self, logs: Logs, is_finite: bool) -> None:
        """Let weights that no epoch had take the last one's place."""
        self._put(self.epochs - 1, logs)
        if not is_finite:
            self._finite_epochs.discard(self.epochs - 1)

    def epoch_with(self, weights: list[Array]) -> int | None:
        """Return the epoch in which these weights were validated, if there is one."""
        return self._epoch_of_weights.get(self._fingerprint(weights))

    def logs_of(self, epoch: int) -> Logs:
        return {name: values[epoch] for name, values in series_of(self.values).items()}

    def trained(self, epoch: int, **more: Any) -> Trained:
        """Return the training as it stands, if `epoch` counts."""
        is_finite = self.epochs - 1 in self._finite_epochs
        error = None if is_finite else f"The loss was not finite in epoch {self.epochs}."
        return Trained(self.values, epoch, epoch in self._finite_epochs, error=error, **more)

    def state(self) -> dict[str, Any]:
        return {
            "history": self.values,
            "finite_epochs": self._finite_epochs,
            "epoch_of_weights": self._epoch_of_weights,
            "best": self.best,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.values, self.best = state["history"], state["best"]
        self._finite_epochs = state["finite_epochs"]
        self._epoch_of_weights = state["epoch_of_weights"]
        self._started = time.perf_counter() - self.values["training_time"]

    def _put(self, epoch: int, logs: Logs) -> None:
        for name, value in logs.items():
            try:
                number = float(value)
            except (TypeError, ValueError):  # a callback may log anything
                continue
            values = self.values.setdefault(str(name), [])
            if isinstance(values, list):
                values += [math.nan] * (epoch + 1 - len(values))
                values[epoch] = number
        for values in series_of(self.values).values():
            values += [math.nan] * (epoch + 1 - len(values))

    def _fingerprint(self, weights: list[Array]) -> str:
        if not self._may_be_replaced:
            return ""
        digest = hashlib.sha1(usedforsecurity=False)
        for value in weights:
            digest.update(value.tobytes())
        return digest.hexdigest()
