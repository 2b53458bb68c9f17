"""The one loop. It owns the epochs, fires every callback, and returns what was trained."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nasrun._tf.random_state import IsolatedRandomState
from nasrun.callbacks import TensorBoard
from nasrun.components.optimizers import is_element_wise, with_loss_scaling
from nasrun.data.dataset import TRAIN, VALID
from nasrun.data.resampling import chances_by_difficulty
from nasrun.data.sources import RowOrder
from nasrun.distribution.agreement import agree_after_epoch, follow_chief
from nasrun.distribution.placement import Placement
from nasrun.errors import CandidateError, ConfigError
from nasrun.model.network import Network
from nasrun.objective import Trained
from nasrun.rates import Scaling
from nasrun.training.batches import steps_per_pass
from nasrun.training.callback_runner import CallbackRunner
from nasrun.training.checkpoints import Checkpointer
from nasrun.training.epoch import EpochRunner, measuring_runner
from nasrun.training.epoch_metrics import EpochMetrics, Logs
from nasrun.training.history import TrainingHistory
from nasrun.training.listeners import Epoch, Listener
from nasrun.training.schedule import StepSchedule
from nasrun.training.step import StepRunner
from nasrun.training.weights import TrialState, Weights


def train(
    network: Network,
    scaling: Scaling,
    placement: Placement,
    seed: int,
    listeners: Sequence[Listener] = (),
    directory: Path | None = None,
) -> Trained:
    """Train from the network's weights, or from the checkpoint in `directory` if there is one."""
    trainer = _Trainer(network, scaling, placement, seed, listeners, directory)
    try:
        return trainer.run()
    except ConfigError as error:
        if trainer.has_diverged():  # sound code may fail on numbers that are not finite
            reason = f"The loss or the weights are not finite. {error}"
            raise CandidateError(reason, "diverged") from error
        raise
    finally:
        trainer.close()


def measure(
    network: Network, split: str, scaling: Scaling, placement: Placement, seed: int
) -> Logs:
    """Return the losses and metrics of the network's weights on a split, unseen by callbacks."""
    with IsolatedRandomState(seed, 1) as random_state:
        weights = Weights(network, random_state.seed_generator, placement.path, flat=True)
    trial = TrialState(network, placement, weights, random_state)
    return measuring_runner(trial, split, scaling.batch_size).measure().logs()


class _Trainer:
    def __init__(
        self,
        network: Network,
        scaling: Scaling,
        placement: Placement,
        seed: int,
        listeners: Sequence[Listener],
        directory: Path | None,
    ) -> None:
        problem, settings = network.problem, network.problem.spec.hyperparameters
        self._problem, self._ranks, self._listeners = problem, placement.ranks, listeners
        self._directory = directory
        self._batch_size = size = scaling.batch_size
        with IsolatedRandomState(seed, 1) as self._random_state:
            callbacks, optimizer = problem.make_callbacks(), problem.spec.make_optimizer()
            seeds, flat = self._random_state.seed_generator, is_element_wise(optimizer)
            self._weights = Weights(network, seeds, placement.path, flat)
            self._optimizer = with_loss_scaling(optimizer, settings)
            if self._weights.buffers:
                with problem.spec.make_optimizer.blame("The optimizer fails."):
                    self._optimizer.build(self._weights.buffers)
        trial = TrialState(network, placement, self._weights, self._random_state)

        self._order = RowOrder(seed, settings.shuffle_data)
        source = problem.training_source(self._order, size, placement.path)
        self._schedule = schedule = StepSchedule(
            settings, scaling.rates, steps_per_pass(source, size)
        )
        self._callbacks = CallbackRunner(callbacks, trial, self._optimizer, schedule)
        step = StepRunner(trial, size, self._optimizer, corrects_momentum=schedule.is_warming_up)
        self._training = EpochRunner(step, source, size, self._on_steps, self._callbacks, schedule)
        self._stream = self._training.stream(self._resample)
        self._validation = self._ranking = None
        if VALID in problem.data.splits:
            self._validation = measuring_runner(
                trial, VALID, size, on_steps=self._on_steps, callbacks=self._callbacks
            )
        if settings.resample_factor > 1:
            self._ranking = measuring_runner(trial, TRAIN, size, on_steps=self._on_steps)

        may_be_replaced = bool(callbacks or optimizer.use_ema)
        count = int(network.model.count_params())
        self._history = TrainingHistory(problem.objective, count, may_be_replaced)
        self._checkpointer = Checkpointer(directory, trial, self._history, self._state, size)

    def run(self) -> Trained:
        self._begin()
        pruned = None
        while not (pruned or self._is_over):
            epoch = self._run_epoch()
            self._checkpointer.note_epoch()
            answers = [listener.on_epoch(epoch) for listener in self._listeners]
            if any(self._ranks.exchange(any(answers))):
                pruned = replace(epoch.so_far, is_pruned=True)
        self._checkpointer.save()  # before callbacks restore anything, so that it can be extended
        self._callbacks.swap_back()
        if self._optimizer.built:
            self._optimizer.finalize_variable_values(self._weights.buffers)
        follow_chief(self._ranks, self._weights)
        self._callbacks.end(self._history.logs_of(-1))
        return pruned or self._final()

    def has_diverged(self) -> bool:
        runs = [each.latest for each in (self._training, self._validation) if each and each.latest]
        are_finite = all(np.isfinite(each).all() for each in self._weights.get())
        return bool(runs) and not (are_finite and all(each.is_finite for each in runs))

    def close(self) -> None:
        self._callbacks.close_files()
        for listener in self._listeners:
            listener.close()

    @property
    def _is_over(self) -> bool:
        has_stopped = self._history.epochs > 0 and (self._callbacks.stopped or self._ended_in_nan)
        return has_stopped or self._schedule.step >= self._schedule.steps

    @property
    def _ended_in_nan(self) -> bool:
        return not math.isfinite(self._history.values["loss"][-1])

    def _begin(self) -> None:
        follow_chief(self._ranks, self._weights)
        start = self._checkpointer.read(from_best=self._problem.spec.config.resume == "best")
        if start and start.get("batch_size", self._batch_size) != self._batch_size:
            start["loop"]["step"] = start["loop"]["epochs"] * self._schedule.steps_per_epoch
        if start and (steps := start["loop"]["step"]) > self._schedule.steps:
            raise ConfigError(f"{steps} steps are trained, so the budget cannot be lower.")
        for callback in self._callbacks.callbacks:
            if isinstance(callback, TensorBoard) and callback.write_grads:
                first, _ = next(self._training.batcher(next(self._training.stream().read(0, 1))))
                callback.gradients = self._training.step.gradient_probe(first)
        self._callbacks.begin(self._directory, start["loop"]["epochs"] if start else 0)
        if start:
            self._restore(start["loop"])
            self._history.restore(start["scorer"])
        for listener in self._listeners:
            listener.on_begin(self._schedule, self._history.values)

    def _run_epoch(self) -> Epoch:
        schedule, history, callbacks = self._schedule, self._history, self._callbacks
        index, warming_up, started = history.epochs, schedule.is_warming_up, time.perf_counter()
        callbacks.call("on_epoch_begin", index, {})
        logs = self._training.run(self._stream, schedule.step, schedule.end_of_epoch).logs()
        agree_after_epoch(self._ranks, logs["loss"], self._weights)

        if self._validation:
            callbacks.call("on_test_begin", {})
        validation = self._validate()
        # Taken now, because a callback may have swapped in others for the validation alone.
        weights = self._weights.get() if history.needs_weights else []
        if validation:
            measured = validation.logs()
            logs |= {f"val_{name}": value for name, value in measured.items()}
            callbacks.call("on_test_end", measured)

        logs |= {"learning_rate": schedule.last_rate, "time": time.perf_counter() - started}
        is_finite = math.isfinite(logs["loss"]) and (not validation or validation.is_finite)
        history.add_epoch(logs, is_finite, weights)
        added = dict(logs)
        callbacks.call("on_epoch_end", index, added, warming_up=warming_up)
        history.update(index, added | logs)
        counting = history.best[0] if history.best else index
        so_far = history.trained(
            counting, predictions=validation.predictions() if validation else {}
        )
        return Epoch(index + 1, logs, is_finite, warming_up, self._is_over, so_far)

    def _final(self) -> Trained:
        """Return the epoch that the objective or a callback chose, or else the last."""
        history, last = self._history, self._history.epochs - 1
        if history.best:
            return history.trained(history.best[0], weights=history.best[1])
        weights = self._weights.get()
        epoch = history.epoch_with(weights)
        validation = self._validation.latest if self._validation and epoch == last else None
        if epoch is None or (self._problem.objective.needs_predictions and not validation):
            validation = self._validate()
        if epoch is None and validation:  # as with an average: the score must be their own
            history.replace_validation(validation.logs(prefix="val_"), validation.is_finite)
        predictions = validation.predictions() if validation else {}
        return history.trained(
            last if epoch is None else epoch, weights=weights, predictions=predictions
        )

    def _validate(self) -> EpochMetrics | None:
        keeps_predictions = self._problem.objective.needs_predictions
        return self._validation.measure(keeps_predictions) if self._validation else None

    def _resample(self, passes_done: int) -> None:
        if passes_done and self._ranking:
            metrics = self._ranking.measure(keeps_predictions=True)
            factor = self._problem.spec.hyperparameters.resample_factor
            self._order.chances = self._ranks.from_chief(
                lambda: (
                    chances_by_difficulty(*metrics.difficulties(), factor)
                    if metrics.is_finite
                    else None
                )
            )

    def _on_steps(self, count: int) -> None:
        for listener in self._listeners:
            listener.on_steps(count)

    def _state(self) -> dict[str, Any]:
        """Return all that the next epoch depends on, under the names of the stored format."""
        return {
            "epochs": self._history.epochs,
            "diverged": self._ended_in_nan,
            "step": self._schedule.step,  # the data's order follows from it
            "chances": self._order.chances,
            "memory": self._training.step.rnn_state(self._training.batcher.size),
            "weights": self._weights.snapshot(),
            "random": self._random_state.state(),
            "hooks": self._callbacks.state(),
            "optimizer": [variable.numpy() for variable in self._optimizer.variables],
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._schedule.step, self._order.chances = state["step"], state["chances"]
        self._training.step.restore_rnn_state(state["memory"])
        self._weights.restore(state["weights"])
        self._random_state.restore(state["random"])
        self._callbacks.restore(state["hooks"])
        for variable, value in zip(self._optimizer.variables, state["optimizer"], strict=True):
            variable.assign(value)
