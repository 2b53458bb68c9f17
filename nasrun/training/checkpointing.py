"""Saves a trial's state after an epoch, as often as is cheap."""

import time
from pathlib import Path
from typing import Any

from nasrun.artifacts.checkpoints import read_checkpoint, write_checkpoint
from nasrun.artifacts.folder import CHECKPOINT
from nasrun.artifacts.results import write_history
from nasrun.training.loop import Loop
from nasrun.training.scoring import Scorer

_TRAINING_PER_SAVING = 100


class Checkpointer:
    """Saves and restores one trial. Without a directory it does neither."""

    def __init__(self, directory: Path | None, loop: Loop, scorer: Scorer) -> None:
        self._directory, self._loop, self._scorer = directory, loop, scorer
        self._due = 0.0
        self._saved_epochs = 0

    def begin(self) -> None:
        """Begin the training, from the checkpoint if there is one."""
        state = self._loop.ranks.from_chief(self._read)
        self._loop.begin(state and state["loop"])
        if state:
            self._scorer.restore(state["scorer"])
        self._saved_epochs = self._loop.epochs_done

    def _read(self) -> Any:
        path = self._directory and self._directory / CHECKPOINT
        return read_checkpoint(path) if path and path.exists() else None

    def save_if_due(self) -> None:
        if time.perf_counter() >= self._due:
            self.save()

    def save(self) -> None:
        if self._directory is None or self._saved_epochs == self._loop.epochs_done:
            return
        started = time.perf_counter()
        state = {"loop": self._loop.state(), "scorer": self._scorer.state()}
        write_checkpoint(self._directory / CHECKPOINT, state)
        write_history(self._directory, state["scorer"]["history"])
        self._saved_epochs = self._loop.epochs_done
        self._due = started + (time.perf_counter() - started) * _TRAINING_PER_SAVING
