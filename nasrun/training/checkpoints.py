"""Saves a trial's state as often as is cheap, and checks that it still measures the same."""

import contextlib
import copy
import functools
import pickle
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from nasrun.artifacts.checkpoint_file import read_checkpoint, write_checkpoint
from nasrun.artifacts.folder import CHECKPOINT
from nasrun.artifacts.result_files import write_history
from nasrun.artifacts.resume import refuse, unreproduced
from nasrun.data.dataset import TRAIN, VALID
from nasrun.errors import ConfigError
from nasrun.training.epoch import EpochRunner, measuring_runner
from nasrun.training.epoch_metrics import Logs
from nasrun.training.history import TrainingHistory
from nasrun.training.weights import TrialState

_TRAINING_PER_SAVING = 100
_STEPS_WITHOUT_VALIDATION = 4


class Checkpointer:
    """Saves and reads the latest state and the best one, if the chief has a directory."""

    def __init__(
        self,
        directory: Path | None,
        trial: TrialState,
        history: TrainingHistory,
        loop_state: Callable[[], dict[str, Any]],
        batch_size: int,
    ) -> None:
        self._directory, self._trial, self._history = directory, trial, history
        self._loop_state, self._batch_size = loop_state, batch_size
        self._from_chief, self._data = trial.placement.ranks.from_chief, trial.network.problem.data
        self._is_on = self._from_chief(lambda: directory is not None)
        self._due, self._saved_epochs = 0.0, 0
        self._best = pickle.dumps(None)  # a deep copy, and the quickest one
        self._runner = functools.cache(self._new_runner)

    def read(self, from_best: bool) -> dict[str, Any] | None:
        """Return the state to go on from, if there is one."""
        path = self._directory and self._directory / CHECKPOINT
        latest = self._from_chief(lambda: read_checkpoint(path) if path and path.exists() else None)
        if latest is None:
            return None
        refuse(str(self._directory or "the trial"), self._changes(latest))
        best = latest.pop("best") or latest
        if from_best and best["scorer"]["best"] is None:
            raise ConfigError(
                "To resume from the best epoch, the objective must end in __max or __min."
            )
        self._best = pickle.dumps(best if best["scorer"]["best"] else None)
        start = best if from_best else latest
        self._saved_epochs = start["loop"]["epochs"]
        return start

    def note_epoch(self) -> None:
        if not self._is_on:
            return
        is_best, is_due = self._from_chief(
            lambda: (self._history.is_at_its_best, time.perf_counter() >= self._due)
        )
        if is_best:
            self._best = pickle.dumps(self._state())
        if is_due:
            self.save()

    def save(self) -> None:
        if not self._is_on or self._saved_epochs == self._history.epochs:
            return
        started, state = time.perf_counter(), self._state()
        state["best"] = None if self._history.is_at_its_best else pickle.loads(self._best)
        is_validated = self._from_chief(lambda: bool(self._validated(self._history)))
        if not is_validated and self._from_chief(lambda: self._data.is_repeatable):
            with self._holding(state["loop"]["weights"]):
                state["measured"] = self._measure(self._batch_size)
        if self._directory:
            write_checkpoint(self._directory / CHECKPOINT, state)
            write_history(self._directory, self._history.values)
        self._saved_epochs = self._history.epochs
        self._due = started + (time.perf_counter() - started) * _TRAINING_PER_SAVING

    def _state(self) -> dict[str, Any]:
        loop, history = self._loop_state(), self._history.state()
        return {"loop": loop, "scorer": history, "batch_size": self._batch_size}

    def _changes(self, state: dict[str, Any]) -> list[str]:
        """Measure the stored weights again. An edit to the network, a loss or a metric shows so."""
        stored, history = state["loop"]["weights"], copy.copy(self._history)
        if _shapes(stored) != _shapes(self._trial.weights.snapshot()):
            return ["the network no longer has the weights that are stored."]
        history.restore(state["scorer"])
        size, placement = state.get("batch_size", self._batch_size), self._trial.placement
        precision = self._trial.network.problem.spec.hyperparameters.precision
        with self._holding(stored):
            changes = unreproduced(
                state.get("measured") or self._validated(history),
                lambda: self._from_chief(self._measure(size).copy),
                is_exact=placement.on_cpu and precision == "float32",
            )
        # A callback may have changed such a variable since the training began.
        return [] if changes and self._runner(size).step.reads_other_variables else changes

    def _validated(self, history: TrainingHistory) -> Logs:
        """Return the validation of the present weights, if the history holds one that repeats."""
        epoch = history.epoch_with(self._trial.weights.get())
        is_stateful = any(getattr(each, "stateful", False) for each in self._trial.network.layers)
        if epoch is None or is_stateful or VALID not in self._data.splits:
            return {}
        return {name: each for name, each in history.logs_of(epoch).items() if name[:4] == "val_"}

    def _measure(self, batch_size: int) -> Logs:
        if VALID in self._data.splits:
            return self._runner(batch_size).measure().logs(prefix="val_")
        return self._runner(batch_size).measure(most_steps=_STEPS_WITHOUT_VALIDATION).logs()

    def _new_runner(self, batch_size: int) -> EpochRunner:
        split = VALID if VALID in self._data.splits else TRAIN
        return measuring_runner(self._trial, split, batch_size)

    @contextlib.contextmanager
    def _holding(self, snapshot: Any) -> Iterator[None]:
        """Put weights in place for the block, and leave no mark on the training's seeds."""
        before = self._trial.weights.snapshot()
        self._trial.weights.restore(snapshot)
        yield
        self._trial.weights.restore(before)


def _shapes(snapshot: list[list[Any]]) -> list[list[tuple[int, ...]]]:
    return [[each.shape for each in arrays] for arrays in snapshot]
