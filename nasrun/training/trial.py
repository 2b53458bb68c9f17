"""One candidate, from its `arch_seq` to its outcome."""

import errno
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

import keras
import tensorflow as tf

from nasrun.artifacts.model_files import save_model, write_summary
from nasrun.components.prepared_problem import Task
from nasrun.data.dataset import TRAIN
from nasrun.distribution.placement import Replicas
from nasrun.errors import (
    ArchitectureError,
    ClusterError,
    ConfigError,
    DataError,
    OutOfTimeError,
    StorageError,
    TooLargeError,
    describe,
)
from nasrun.model.build import Sample, sample_model
from nasrun.model.heads import check_heads
from nasrun.model.network import Network
from nasrun.model.sizes import check_size
from nasrun.result import EpochHook, Pruner, Status
from nasrun.search_spaces.graph.space import SearchSpace, has_fixed_outputs
from nasrun.training.checkpoints import Checkpointer
from nasrun.training.history import Scorer
from nasrun.training.ledger import Ledger
from nasrun.training.listeners import TrialProgress
from nasrun.training.pace import Deadline
from nasrun.training.trainer import Loop

_STATUSES: dict[type[BaseException], Status] = {
    ArchitectureError: "unbuildable",
    TooLargeError: "too_large",
    MemoryError: "too_large",
    tf.errors.ResourceExhaustedError: "too_large",
    OutOfTimeError: "timeout",
}
_NOT_THE_CANDIDATE = (ClusterError, ConfigError, DataError, StorageError)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class Trial:
    """Samples and trains one candidate. What goes wrong with it alone ends up in the ledger.

    Attributes:
        should_prune: The caller's question after each epoch.
        on_progress: Called whenever the outcome has grown.
    """

    task: Task
    space: SearchSpace
    replicas: Replicas
    deadline: Deadline
    ledger: Ledger
    should_prune: EpochHook | None
    on_progress: Callable[[], None]
    _network: Network = field(init=False)
    _loop: Loop = field(init=False)
    _is_asking: bool = field(default=False, init=False)

    def run(self) -> None:
        """Fill in the outcome. Errors that are not the candidate's fault are raised."""
        try:
            with self.replicas.ranks.together():
                self._train(self._sample())
        except Exception as error:
            if self._is_asking or isinstance(error, _NOT_THE_CANDIDATE):
                raise
            if isinstance(error, OSError) and error.errno in _DISK_FULL:
                raise StorageError(f"A callback cannot write: {error}.") from error
            kinds = [status for kind, status in _STATUSES.items() if isinstance(error, kind)]
            self.ledger.outcome.status = kinds[0] if kinds else "failed"
            self.ledger.outcome.error, self.ledger.outcome.best_epoch = describe(error), None
            self.ledger.outcome.traceback = traceback.format_exc()

    def save(self) -> None:
        """Write the model that earned the objective, if there is one and a folder for it."""
        if self.ledger.directory and self.ledger.outcome.status == "ok":
            network = self._network
            network.weights.copy_to_model()
            data, targets = self.task.data, [output.target for output in network.outputs]
            transforms = self.task.input_transforms
            self._note(save_model(self.ledger.directory, network.model, data, transforms, targets))

    def test(self) -> None:
        """Measure the test set. Whatever goes wrong with that, the status and the score stand."""
        try:
            with self.replicas.ranks.together():
                self.ledger.outcome.test = self._loop.test()
        except Exception as error:
            self._note(f"The test set could not be measured. {describe(error)}")

    def _note(self, trouble: str) -> None:
        outcome = self.ledger.outcome
        outcome.error = " ".join(filter(None, [outcome.error, trouble])) or None

    def _sample(self) -> Sample:
        data, precision = self.task.data, self.task.settings.precision

        def check(model: keras.Model) -> None:
            self.ledger.outcome.history["n_parameters"] = int(model.count_params())
            self.on_progress()
            if self.ledger.directory:
                write_summary(self.ledger.directory, model)
            rows = min(self.ledger.scaling.batch_size * (data.chunk or 1), data.stats[TRAIN].rows)
            rows = -(-rows // self.replicas.ranks.count)
            check_size(model, self.task.recipe.config.limits, rows, self.replicas.local_count)

        arch_seq, seed, strategy = self.ledger.arch_seq, self.ledger.seed, self.replicas.strategy
        sample = sample_model(self.space, arch_seq, seed, precision, strategy, check)
        fixed, only = has_fixed_outputs(self.space), self.space.size == 1
        check_heads(sample.model, self.task.outputs, fixed, only, in_time=bool(data.chunk))
        return sample

    def _train(self, sample: Sample) -> None:
        recipe, settings = self.task.recipe, self.task.settings
        self.task = self.task.for_model(sample.model)
        scaling, seed = self.ledger.scaling, self.ledger.seed
        self._network = Network(sample, self.task, self.replicas, seed, scaling.batch_size)

        def on_steps(steps: int) -> None:
            progress.advance(steps)
            self.deadline.check()

        loop = self._loop = Loop(self._network, self.task, scaling, seed, on_steps)
        verbose = bool(settings.verbose or recipe.config.verbose) and loop.ranks.is_chief
        with TrialProgress(verbose, loop.clock.epochs, loop.clock.steps) as progress:
            try:
                self._run_epochs(loop, progress)
            except BaseException:
                loop.hooks.close_files()
                raise

    def _run_epochs(self, loop: Loop, progress: TrialProgress) -> None:
        scorer = Scorer(loop, self.task.objective, self.ledger.outcome)
        checkpointer = Checkpointer(self.ledger.directory, loop, scorer)
        checkpointer.begin(from_best=self.task.recipe.config.resume == "best")
        progress.advance(loop.clock.step)
        pruner = self.should_prune if isinstance(self.should_prune, Pruner) else None
        asks, spares, is_final = loop.ranks.from_chief(
            lambda: (self.should_prune is not None, bool(pruner), pruner and pruner.is_final)
        )
        for epoch in loop:
            scorer.note(epoch)
            progress.show_epoch(epoch.index, epoch.logs)
            checkpointer.note_epoch()
            self.on_progress()
            is_safe = epoch.warming_up or (spares and loop.is_over)
            is_due = asks and epoch.is_finite and not (is_safe and is_final)
            if is_due and self._prunes(epoch.index, scorer) and not is_safe:
                checkpointer.save()
                scorer.prune()
                return
        checkpointer.save()  # before callbacks restore anything, so that the trial can be extended
        scorer.finish()

    def _prunes(self, index: int, scorer: Scorer) -> bool:
        value = self.task.recipe.penalties.apply("ok", scorer.so_far()[1])
        return self.replicas.ranks.from_chief(lambda: self._ask(index + 1, value))

    def _ask(self, epoch: int, value: float) -> bool:
        self._is_asking = True
        answer = bool(self.should_prune and self.should_prune(epoch, value))
        self._is_asking = False
        return answer
