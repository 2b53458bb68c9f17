"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from nasrun.callbacks import TensorBoard
from nasrun.components.file_callbacks import continue_logs
from nasrun.components.optimizers import with_loss_scaling
from nasrun.components.prepared_problem import Task
from nasrun.data.arrays import Array
from nasrun.data.dataset import TEST, TRAIN, VALID
from nasrun.data.resampling import chances_by_difficulty
from nasrun.data.sources import RowOrder
from nasrun.distribution.agreement import check_in_step
from nasrun.errors import ConfigError
from nasrun.model.network import Network
from nasrun.rates import Scaling
from nasrun.training.callback_runner import Hooks
from nasrun.training.epoch import Sweep
from nasrun.training.epoch_metrics import EpochMetrics, Logs
from nasrun.training.feed import steps_per_pass
from nasrun.training.schedule import Clock
from nasrun.training.step import Steps


@dataclass(frozen=True)
class Epoch:
    """A finished epoch, before the callbacks have seen it. `index` counts from 0.

    Its `weights` are those that were validated, for which a callback may have swapped in others.
    They are left out where only the last epoch's can count.
    """

    index: int
    logs: Logs
    validation: EpochMetrics | None
    weights: list[Array]
    warming_up: bool

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.logs["loss"]) and (
            not self.validation or self.validation.is_finite
        )


class Loop:
    """Trains one network, an epoch at a time.

    `on_steps` is told how many training steps each call into the graph made (0 for validation).
    """

    def __init__(
        self,
        network: Network,
        task: Task,
        scaling: Scaling,
        seed: int,
        on_steps: Callable[[int], None],
    ) -> None:
        self.network, self.ranks = network, network.replicas.ranks
        self._task, self._batch_size, self._on_steps = task, scaling.batch_size, on_steps
        recipe, settings = task.recipe, task.settings
        self.may_replace_weights = bool(recipe.callbacks or recipe.optimizer.use_ema)
        with network.sandbox:
            self._optimizer = with_loss_scaling(recipe.optimizer, settings)
            if network.weights.buffers:
                self._optimizer.build(network.weights.buffers)
        self._order = RowOrder(seed, settings.shuffle_data)
        source = task.training_source(self._order, scaling.batch_size)
        steps = steps_per_pass(source, scaling.batch_size)
        self.clock = clock = Clock(settings, scaling.rates, steps)
        self.hooks = Hooks(recipe.callbacks, network, self._optimizer, clock)
        trainer = Steps(network, self._optimizer, corrects_momentum=clock.is_warming_up)
        self._train = Sweep(network, source, trainer, self._batch_size, on_steps, self.hooks, clock)
        self._feed = self._train.feed(self._reweigh)
        self._measuring: dict[str, Sweep] = {}
        self._memory: list[Array] = []
        self.epochs_done, self._diverged = 0, False

    def begin(self, state: dict[str, Any] | None) -> None:
        """Begin the training, from the start or from a `state`."""
        for callback in self.hooks.callbacks:
            if isinstance(callback, TensorBoard) and callback.write_grads:
                batches = self._train.batcher(next(self._train.feed().read(0, 1)))
                callback.gradients = self._train.steps.gradient_probe(next(batches))
        if state and state["step"] > self.clock.steps:
            raise ConfigError(f"{state['step']} steps are trained, so the budget cannot be lower.")
        if self.ranks.is_chief:
            continue_logs(self.hooks.callbacks, state["epochs"] if state else 0)
        self.network.follow_chief()
        self.hooks.call("on_train_begin", {})
        if state is None:
            return
        self.epochs_done, self._diverged = state["epochs"], state["diverged"]
        self.clock.step, self._order.chances = state["step"], state["chances"]
        self._train.steps.restore_memory(state["memory"])
        self.network.weights.restore(state["weights"])
        self.network.sandbox.restore(state["random"])
        self.hooks.restore(state["hooks"])
        for variable, value in zip(self._optimizer.variables, state["optimizer"], strict=True):
            variable.assign(value)

    def state(self) -> dict[str, Any]:
        """Return all that the next epoch depends on. The data's order follows from the step."""
        return {
            "epochs": self.epochs_done,
            "diverged": self._diverged,
            "step": self.clock.step,
            "chances": self._order.chances,
            "memory": self._memory,
            "weights": self.network.weights.snapshot(),
            "random": self.network.sandbox.state(),
            "hooks": self.hooks.state(),
            "optimizer": [variable.numpy() for variable in self._optimizer.variables],
        }

    @property
    def is_over(self) -> bool:
        has_stopped = self.epochs_done > 0 and (self.hooks.stopped or self._diverged)
        return has_stopped or self.clock.step >= self.clock.steps

    def __iter__(self) -> Iterator[Epoch]:
        """Yield each epoch until the last, a callback's stop, or a loss that is not finite."""
        clock = self.clock
        while not self.is_over:
            index, warming_up, started = self.epochs_done, clock.is_warming_up, time.perf_counter()
            self.hooks.call("on_epoch_begin", index, {})
            logs = self._train.run(self._feed, clock.step, clock.end_of_epoch).logs()
            check_in_step(self.ranks, logs["loss"], self.network.weights)
            self.network.follow_chief()  # a layer's own state, and rounding, may differ by rank
            self._memory = self._train.steps.gather_memory()
            validation, weights = self._validate()
            if validation:
                logs |= {f"val_{name}": value for name, value in validation.logs().items()}
            logs |= {"learning_rate": clock.last_rate, "time": time.perf_counter() - started}
            self.epochs_done, self._diverged = index + 1, not math.isfinite(logs["loss"])
            yield Epoch(index, logs, validation, weights, warming_up)

    def end_epoch(self, epoch: Epoch) -> Logs:
        """Show an epoch to the callbacks, and return its logs with what they added."""
        logs = dict(epoch.logs)
        self.hooks.call("on_epoch_end", epoch.index, logs, warming_up=epoch.warming_up)
        return logs

    def end(self, logs: Logs) -> None:
        """End the training. Callbacks may now restore earlier weights."""
        self.hooks.swap_back()
        if self._optimizer.built:
            self._optimizer.finalize_variable_values(self.network.weights.buffers)
        self.hooks.call("on_train_end", dict(logs))
        self.hooks.dismiss()

    def validate(self) -> EpochMetrics | None:
        """Measure the current weights on the validation set, if there is one."""
        if VALID not in self._task.data.splits:
            return None
        sweep = self._sweep(VALID, on_steps=self._on_steps, hooks=self.hooks)
        return sweep.measure(self._task.objective.needs_predictions)

    def test(self) -> Logs:
        """Measure the current weights on the test set, unseen by callbacks."""
        return self._sweep(TEST).measure().logs()

    def _validate(self) -> tuple[EpochMetrics | None, list[Array]]:
        if VALID in self._task.data.splits:
            self.hooks.call("on_test_begin", {})
        are_needed = self.may_replace_weights or self._task.objective.picks_extreme
        measures, weights = self.validate(), self.network.weights.get() if are_needed else []
        if measures and self.hooks.listen_to("on_test_end"):
            self.hooks.call("on_test_end", measures.logs())
        return measures, weights

    def _reweigh(self, number: int) -> None:
        recipe = self._task.recipe
        if number and (factor := self._task.settings.resample_factor) > 1:
            measures = self._sweep(TRAIN, on_steps=self._on_steps).measure(keeps_predictions=True)
            self._order.chances = self.ranks.from_chief(
                lambda: chances_by_difficulty(measures, recipe.difficulty, factor)
            )

    def _sweep(self, split: str, **options: Any) -> Sweep:
        if split not in self._measuring:
            network, source = self.network, self._task.source(split, RowOrder(), self._batch_size)
            steps = Steps(network)
            self._measuring[split] = Sweep(network, source, steps, self._batch_size, **options)
        return self._measuring[split]
