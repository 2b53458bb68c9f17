"""Saves a trial's state after an epoch, as often as is cheap."""

import pickle
import time
from pathlib import Path
from typing import Any

from nasrun.artifacts.checkpoint_file import read_checkpoint, write_checkpoint
from nasrun.artifacts.folder import CHECKPOINT
from nasrun.artifacts.result_files import write_history
from nasrun.errors import ConfigError
from nasrun.training.history import Scorer
from nasrun.training.trainer import Loop

_TRAINING_PER_SAVING = 100


class Checkpointer:
    """Saves and restores the latest state and the best one. Without a directory it does neither."""

    def __init__(self, directory: Path | None, loop: Loop, scorer: Scorer) -> None:
        self._directory, self._loop, self._scorer = directory, loop, scorer
        self._due = 0.0
        self._saved_epochs = 0
        self._best = pickle.dumps(None)  # a deep copy, and the quickest one

    def begin(self, from_best: bool) -> None:
        """Begin the training, from the checkpoint if there is one."""
        state = self._loop.ranks.from_chief(lambda: self._read(from_best))
        self._loop.begin(state and state["loop"])
        if state:
            self._scorer.restore(state["scorer"])
        self._saved_epochs = self._loop.epochs_done

    def note_epoch(self) -> None:
        if self._directory and self._scorer.is_at_its_best:
            self._best = pickle.dumps(self._state())
        if time.perf_counter() >= self._due:
            self.save()

    def save(self) -> None:
        if self._directory is None or self._saved_epochs == self._loop.epochs_done:
            return
        started = time.perf_counter()
        state = self._state()
        state["best"] = None if self._scorer.is_at_its_best else pickle.loads(self._best)
        write_checkpoint(self._directory / CHECKPOINT, state)
        write_history(self._directory, state["scorer"]["history"])
        self._saved_epochs = self._loop.epochs_done
        self._due = started + (time.perf_counter() - started) * _TRAINING_PER_SAVING

    def _state(self) -> dict[str, Any]:
        return {"loop": self._loop.state(), "scorer": self._scorer.state()}

    def _read(self, from_best: bool) -> Any:
        path = self._directory and self._directory / CHECKPOINT
        if not (path and path.exists()):
            return None
        latest = read_checkpoint(path)
        best = latest.pop("best") or latest
        if from_best and best["scorer"]["best"] is None:
            raise ConfigError(
                "To resume from the best epoch, the objective must end in __max or __min."
            )
        self._best = pickle.dumps(best if best["scorer"]["best"] else None)
        return best if from_best else latest
