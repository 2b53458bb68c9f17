"""Tells a trial's folder, and whoever watches its process, how far the trial has got."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from nasrun.artifacts.folder import TrialFolder
from nasrun.artifacts.result_files import write_result
from nasrun.config import Config
from nasrun.errors import StorageError, describe
from nasrun.objective import Penalties
from nasrun.rates import Scaling
from nasrun.result import Result

Watcher = Callable[[str, Result], None]
"""Is told a trial's stage, and the result that it would have if its process died now."""


def pending_result(
    config: Config, penalties: Penalties, seed: int, replicas: int, scaling: Scaling
) -> Result:
    """Return the result of a trial that crashes before it has trained."""
    return Result(
        objective=penalties.failed,
        status="crashed",
        arch_seq=[],
        seed=seed,
        hyperparameters=config.reported_hyperparameters(),
        replicas=replicas,
        batch_size=scaling.batch_size,
        learning_rate=scaling.rates.highest,
        seconds=0.0,
    )


class TrialRecord:
    """Holds the latest result of a trial, which is that of a crash until it is scored."""

    def __init__(self, pending: Result, folder: TrialFolder, watcher: Watcher | None) -> None:
        self.folder, self._watcher, self._started = folder, watcher, time.perf_counter()
        self._result, self._stage = replace(pending, directory=folder.path), "preparing"
        self.update()

    def note(self, **fields: Any) -> None:
        self._result = replace(self._result, seconds=time.perf_counter() - self._started, **fields)

    def update(self, stage: str | None = None, **fields: Any) -> None:
        """Note some fields, and tell the watcher."""
        self.note(**fields)
        self._stage = stage or self._stage
        if self._watcher:
            self._watcher(self._stage, self._result)

    def add_error(self, trouble: str) -> None:
        """Note a trouble that leaves the score as it is."""
        self.note(error=" ".join(filter(None, [self._result.error, trouble])) or None)

    def write(self) -> Result:
        """Return the final result, once the folder has it."""
        self.note()
        if self.folder.path:
            write_result(self.folder.path, self._result)
        self.update()
        return self._result

    @contextlib.contextmanager
    def keeping_what_was_trained(self) -> Iterator[None]:
        """Let an error pass, without losing the epochs or the score before it."""
        try:
            yield
        except StorageError as error:
            error.result = None if self._result.status == "crashed" else self._result
            raise
        except Exception as error:
            if self._result.epochs and self._result.status == "crashed":
                self.note(status="failed", error=describe(error), traceback=traceback.format_exc())
                self.write()
            raise
