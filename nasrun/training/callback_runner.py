"""Calls Keras callbacks from the loop, so that they see and steer what they would in `fit`."""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback

from nasrun.artifacts.checkpoint_file import can_store
from nasrun.callbacks import CSVExtendedLogger, StopIfUnfeasible, TimeStopping
from nasrun.components.callback_factories import PATIENT
from nasrun.components.file_callbacks import LOGGERS, continue_logs, point_into
from nasrun.components.outputs import Output
from nasrun.distribution.agreement import follow_chief
from nasrun.errors import CandidateError
from nasrun.training.schedule import StepSchedule
from nasrun.training.weights import TrialState

# These touch no layer, so they are spared the copying of weights to the model and back.
_LIGHT = (
    *PATIENT,
    *(keras.callbacks.LearningRateScheduler, keras.callbacks.TerminateOnNaN),
    *(keras.callbacks.CSVLogger, CSVExtendedLogger, StopIfUnfeasible, TimeStopping),
)
# These follow from the config. Keras also flips the sign of min_delta on its first use.
_NOT_STATE = {"params", "min_delta", "filepath"}
_OLDER_NAMES = {"on_train_batch_begin": "on_batch_begin", "on_train_batch_end": "on_batch_end"}


class CallbackRunner:
    """The callbacks of one trial. They run on the chief, and the other ranks follow.

    Attributes:
        stopped: Whether one has asked to stop.
    """

    def __init__(
        self,
        callbacks: Sequence[Callback],
        trial: TrialState,
        optimizer: keras.Optimizer,
        schedule: StepSchedule,
    ) -> None:
        self.callbacks, self.stopped = callbacks, False
        self._trial, self._optimizer, self._schedule = trial, optimizer, schedule
        self._blames = [each.make.blame for each in trial.network.problem.spec.callbacks]
        self._hear_batches = self._who_needs_batch_hooks()
        self._shows_model = not all(type(callback) in _LIGHT for callback in callbacks)
        # All that a light callback needs of a model.
        self._light_model = types.SimpleNamespace(
            get_weights=trial.weights.get,
            set_weights=trial.weights.set,
            optimizer=optimizer,
            stop_training=False,
        )
        trial.network.model.stop_training = False

    def begin(self, directory: Path | None, epochs_done: int) -> None:
        """Give the callbacks their model and their folder, and begin the training."""
        self._on_chief(lambda: self._set_up(directory, epochs_done))
        self.call("on_train_begin", {})

    def has(self, *hooks: str) -> bool:
        """Return whether any callback has one of these hooks."""
        return any(map(self._having, hooks))

    def call(self, hook: str, *args: Any, warming_up: bool = False) -> None:
        """Call one hook of every callback that has it, and take over what they change."""
        if self._having(hook):
            self._on_chief(lambda: self._call_each(hook, args, warming_up))

    def swap_back(self) -> None:
        """Undo `SwapEMAWeights`, so that the optimizer finds its averages where it left them."""
        for callback in self.callbacks:
            if isinstance(callback, keras.callbacks.SwapEMAWeights):
                self._on_chief(functools.partial(callback.on_epoch_begin, 0), replaces=True)

    def end(self, logs: dict[str, float]) -> None:
        """End the training, and call no hook any more. Callbacks may restore earlier weights."""
        self.call("on_train_end", logs)
        if self._shows_model:  # a callback may have kept the model, to use it later
            self._trial.weights.copy_to_model()
        self.callbacks, self._hear_batches = [], []

    def close_files(self) -> None:
        """Let the loggers close their files, when the training ends in an error."""
        for callback in self.callbacks:
            if isinstance(callback, LOGGERS):
                with contextlib.suppress(Exception):  # the error that ended the training matters
                    callback.on_train_end()

    def state(self) -> dict[str, Any]:
        """Return the rate's factor, and those attributes of the callbacks that are plain data."""
        kept = [
            {
                name: value
                for name, value in vars(each).items()
                if not isinstance(each, LOGGERS) and name not in _NOT_STATE and can_store(value)
            }
            for each in self.callbacks
        ]
        return {
            "rate_factor": self._schedule.rate_factor,
            "stopped": self.stopped,
            "callbacks": kept,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._schedule.rate_factor = state["rate_factor"]
        self.stopped = self._light_model.stop_training = state["stopped"]
        for callback, attributes in zip(self.callbacks, state["callbacks"], strict=True):
            for name, value in attributes.items():
                setattr(callback, name, value)
        self._hear_batches = self._who_needs_batch_hooks()

    def _on_chief(self, action: Callable[[], None], replaces: bool = False) -> None:
        ranks, weights = self._trial.placement.ranks, self._trial.weights

        def changes() -> tuple[float, bool, list[bool], bool]:
            before = weights.replacements
            action()
            stopped = self._light_model.stop_training or self._trial.network.model.stop_training
            replaced = replaces or weights.replacements > before
            return (
                self._schedule.rate_factor,
                bool(stopped),
                self._who_needs_batch_hooks(),
                replaced,
            )

        factor, self.stopped, self._hear_batches, replaced = ranks.from_chief(changes)
        self._schedule.rate_factor = factor
        if replaced:
            follow_chief(ranks, weights, self._optimizer.variables)

    def _set_up(self, directory: Path | None, epochs_done: int) -> None:
        trial, model = self._trial, self._trial.network.model
        point_into(directory, self.callbacks)
        continue_logs(self.callbacks, epochs_done)
        if self._shows_model:
            trial.weights.copy_to_model()
            # Begun inside one replica, it would miss the others.
            if len(trial.placement.devices) > 1:
                trial.weights.keep_in_model()
            with trial.random_state, trial.placement.scope():
                _compile(model, trial.network.outputs)
            model.optimizer = self._optimizer
        params = {"epochs": self._schedule.epochs, "steps": self._schedule.steps_per_epoch}
        for index, callback in enumerate(self.callbacks):
            # Told which epoch is the last, it would drop the raw weights that an extension needs.
            swaps = isinstance(callback, keras.callbacks.SwapEMAWeights)
            with self._running(index):
                callback.set_model(self._light_model if type(callback) in _LIGHT else model)
                callback.set_params(params | {"verbose": 0} | ({"epochs": 0} if swaps else {}))

    def _having(self, hook: str) -> list[int]:
        pairs = enumerate(zip(self.callbacks, self._hear_batches, strict=True))
        return [
            index
            for index, (each, hears) in pairs
            if (hears or "batch" not in hook) and _has(each, hook)
        ]

    def _who_needs_batch_hooks(self) -> list[bool]:
        return [bool(getattr(each, "needs_batch_hooks", True)) for each in self.callbacks]

    def _call_each(self, hook: str, args: Any, warming_up: bool) -> None:
        planned_rate = self._schedule.planned_rate(hook.endswith("begin") and "test" not in hook)
        shown = np.float32(planned_rate * self._schedule.rate_factor)
        self._optimizer.learning_rate = shown
        with self._trial.random_state:
            for index in self._having(hook):
                callback = self.callbacks[index]
                with self._running(index), _no_patience(callback, warming_up):
                    getattr(callback, hook)(*args)
                if isinstance(callback, StopIfUnfeasible) and callback.stopped:
                    raise CandidateError(
                        f"An epoch would take {callback.estimate:.3g} seconds, and "
                        f"StopIfUnfeasible allows {callback.time_limit:g}.",
                        "timeout",
                    )
        if (rate := float(self._optimizer.learning_rate)) != shown and planned_rate:
            self._schedule.rate_factor = rate / planned_rate

    @contextlib.contextmanager
    def _running(self, index: int) -> Iterator[None]:
        """Return the block in which one callback's code runs."""
        kind = type(self.callbacks[index])
        shown = contextlib.nullcontext() if kind in _LIGHT else self._trial.weights.in_model()
        with shown, self._blames[index](f"The callback {kind.__name__} fails."):
            yield


@contextlib.contextmanager
def _no_patience(callback: Callback, warming_up: bool) -> Iterator[None]:
    """During the warmup, let a callback note its best epoch, but not count the others."""
    if not (warming_up and isinstance(callback, PATIENT)):
        yield
        return
    patience, callback.patience = callback.patience, math.inf
    yield
    callback.patience, callback.wait = patience, 0


def _has(callback: Callback, hook: str) -> bool:
    return any(
        name in vars(callback) or getattr(type(callback), name) is not getattr(Callback, name)
        for name in (hook, _OLDER_NAMES.get(hook, hook))
    )


def _taking_labels(output: Output) -> Any:
    """Return an output's loss for one-hot rows, and also for class indices."""
    function, target = output.loss.function, output.target
    if target.kind != "classes" or not output.loss.kind:
        return function

    def loss(truth: Any, predicted: Any) -> Any:
        if truth.shape[1:] != predicted.shape[1:]:
            indices = keras.ops.reshape(keras.ops.cast(truth, "int32"), (-1, *target.shape[:-1]))
            truth = keras.ops.one_hot(indices, target.shape[-1])
        return function.call(truth, predicted)

    return loss


def _compile(model: keras.Model, outputs: Sequence[Output]) -> None:
    """Let a callback call `model.evaluate`, which then gives the loss."""
    model.compile(
        optimizer=None,
        loss=[_taking_labels(output) for output in outputs],
        loss_weights=[output.loss_weight for output in outputs],
        jit_compile=False,
    )
