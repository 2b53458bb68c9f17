"""What is known of an evaluation so far, which can become a `Result` at any moment."""

import contextlib
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nasrun.artifacts.result_files import write_result
from nasrun.components.spec import Recipe
from nasrun.errors import ConfigError, DataError, StorageError
from nasrun.rates import Scaling
from nasrun.result import Result
from nasrun.training.history import Outcome


@dataclass
class Ledger:
    """Until the outcome says otherwise, its result is that of a crash."""

    recipe: Recipe
    seed: int
    replicas: int
    scaling: Scaling
    directory: Path | None
    started: float
    arch_seq: list[int] = field(default_factory=list)
    outcome: Outcome = field(default_factory=Outcome)

    def result(self) -> Result:
        outcome = self.outcome
        return Result(
            objective=self.recipe.penalties.apply(outcome.status, outcome.value),
            status=outcome.status,
            error=outcome.error,
            traceback=outcome.traceback,
            history=outcome.history,
            test=outcome.test,
            best_epoch=outcome.best_epoch,
            arch_seq=self.arch_seq,
            seed=self.seed,
            hyperparameters=self.recipe.config.reported_hyperparameters(),
            n_parameters=outcome.history.get("n_parameters"),
            replicas=self.replicas,
            batch_size=self.scaling.batch_size,
            learning_rate=self.scaling.rates.highest,
            seconds=time.perf_counter() - self.started,
            directory=self.directory,
        )

    def record(self) -> Result:
        """Return the result, after writing it to the trial's folder."""
        result = self.result()
        if self.directory:
            write_result(self.directory, result)
        return result

    @contextlib.contextmanager
    def keeping_what_was_trained(self) -> Iterator[None]:
        """Let an error pass, without losing the epochs or the score before it."""
        try:
            yield
        except StorageError as error:
            error.result = None if self.outcome.status == "crashed" else self.result()
            raise
        except (ConfigError, DataError) as error:
            if "loss" in self.outcome.history:
                self.outcome.status, self.outcome.error = "failed", str(error)
                self.outcome.traceback = traceback.format_exc()
                self.record()
            raise
