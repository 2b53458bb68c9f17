"""One candidate, from its `arch_seq` to its outcome."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import keras
import tensorflow as tf

from nasrun.distribution.replicas import Replicas
from nasrun.errors import (
    ArchitectureError,
    ConfigError,
    DataError,
    OutOfTimeError,
    TooLargeError,
    describe,
)
from nasrun.rates import Scaling
from nasrun.result import Status
from nasrun.sandbox import Sandbox
from nasrun.search_spaces.graph.space import SearchSpace, has_fixed_outputs
from nasrun.training.heads import check_heads
from nasrun.training.loop import Loop
from nasrun.training.optimizers import is_element_wise
from nasrun.training.pace import Deadline
from nasrun.training.progress import TrialProgress
from nasrun.training.sampling import check_size, sample_model
from nasrun.training.scoring import Outcome, Scorer
from nasrun.training.steps import Network
from nasrun.training.task import Task
from nasrun.training.weights import Weights

_logger = logging.getLogger("nasrun")

_STATUSES: dict[type[BaseException], Status] = {
    ArchitectureError: "unbuildable",
    TooLargeError: "too_large",
    MemoryError: "too_large",
    tf.errors.ResourceExhaustedError: "too_large",
    OutOfTimeError: "timeout",
}


@dataclass
class Trial:
    """Samples and trains one candidate. What goes wrong with it alone ends up in `outcome`."""

    task: Task
    space: SearchSpace
    arch_seq: list[int]
    seed: int
    replicas: Replicas
    scaling: Scaling
    deadline: Deadline
    outcome: Outcome = field(default_factory=Outcome)

    def run(self, should_prune: Callable[[int, float], bool] | None) -> Outcome:
        """Return the outcome. Errors of the config, the data and `should_prune` are raised."""
        callers: list[BaseException] = []

        def ask(epoch: int, value: float) -> bool:
            try:
                return bool(should_prune and should_prune(epoch, value))
            except Exception as error:
                callers.append(error)
                raise

        try:
            self._train(self._sample(), ask if should_prune else None)
        except Exception as error:
            if error in callers or isinstance(error, ConfigError | DataError):
                raise
            kinds = [status for kind, status in _STATUSES.items() if isinstance(error, kind)]
            self.outcome.status = kinds[0] if kinds else "failed"
            self.outcome.error, self.outcome.best_epoch = describe(error), None
            _logger.debug("The trial's traceback:", exc_info=error)
        if self.outcome.error:
            _logger.warning(
                "%s, arch_seq %s: %s", self.outcome.status, self.arch_seq, self.outcome.error
            )
        return self.outcome

    def _sample(self) -> keras.Model:
        def check(model: keras.Model) -> None:
            self.outcome.history["n_parameters"] = int(model.count_params())
            rows = min(self.scaling.batch_size, len(self.task.train))
            check_size(model, self.task.recipe.config.limits, rows, self.replicas.count)

        with self.replicas.strategy.scope():
            model = sample_model(self.space, self.arch_seq, self.seed, check)
        check_heads(model, self.task.outputs, has_fixed_outputs(self.space), self.space.size == 1)
        return model

    def _train(self, model: keras.Model, should_prune: Callable[[int, float], bool] | None) -> None:
        recipe, settings = self.task.recipe, self.task.recipe.config.hyperparameters
        sandbox = Sandbox(self.seed, 1)
        with sandbox:
            weights = Weights(model, sandbox.seed_generator, is_element_wise(recipe.optimizer))

        def on_steps(steps: int) -> None:
            progress.advance(steps)
            self.deadline.check()

        loop = Loop(
            Network(model, self.task.outputs_for(model), weights, self.replicas, sandbox),
            *self.task.sources(self.seed),
            recipe.optimizer,
            self.scaling,
            recipe.callbacks,
            settings.num_epochs,
            self.task.objective.needs_predictions,
            on_steps,
        )
        verbose = bool(settings.verbose or recipe.config.verbose)
        with TrialProgress(verbose, settings.num_epochs, loop.steps_per_epoch) as progress:
            Scorer(loop, self.task.objective, self.outcome).train(should_prune, progress.show_epoch)
