"""Calls Keras callbacks from the loop, so that they see and steer what they would in `fit`."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback

from nasrun.artifacts.checkpoint_file import can_store
from nasrun.callbacks import CSVExtendedLogger, StopIfUnfeasible, TimeStopping
from nasrun.components.callback_factories import PATIENT
from nasrun.components.file_callbacks import LOGGERS
from nasrun.components.outputs import Output
from nasrun.errors import OutOfTimeError
from nasrun.model.network import Network
from nasrun.training.schedule import Clock

# These touch no layer, so they are spared the copying of weights to the model and back.
_LIGHT = (
    *PATIENT,
    *(keras.callbacks.LearningRateScheduler, keras.callbacks.TerminateOnNaN),
    *(keras.callbacks.CSVLogger, CSVExtendedLogger, StopIfUnfeasible, TimeStopping),
)
# These follow from the config. Keras also flips the sign of min_delta on its first use.
_NOT_STATE = {"params", "min_delta", "filepath"}
_OLDER_NAMES = {"on_train_batch_begin": "on_batch_begin", "on_train_batch_end": "on_batch_end"}


class _StandIn:
    """All that a light callback needs of a model."""

    def __init__(self, network: Network, optimizer: keras.Optimizer) -> None:
        self.get_weights, self.set_weights = network.weights.get, network.weights.set
        self.optimizer = optimizer
        self.stop_training = False


class Hooks:
    """The callbacks of one trial. They run on the chief, and the other ranks follow."""

    def __init__(
        self,
        callbacks: Sequence[Callback],
        network: Network,
        optimizer: keras.Optimizer,
        clock: Clock,
    ) -> None:
        self.callbacks, self._clock = callbacks, clock
        params = {"epochs": clock.epochs, "steps": clock.steps_per_epoch, "verbose": 0}
        self._network, self._optimizer = network, optimizer
        self._stand_in = _StandIn(network, optimizer)
        self._ranks = network.replicas.ranks
        self._hear_batches = self._who_needs_batch_hooks()
        network.model.stop_training = False
        self._shows_model = not all(type(callback) in _LIGHT for callback in callbacks)
        if self._shows_model:
            network.weights.copy_to_model()
            # Begun from inside one replica, the lending would miss the others.
            if network.replicas.local_count > 1:
                network.weights.lend()
            with network.sandbox:
                _compile(network)
            network.model.optimizer = optimizer
        for callback in callbacks if self._ranks.is_chief else ():
            with self._weights_in_model(callback):
                callback.set_model(self._stand_in if type(callback) in _LIGHT else network.model)
            # Told which epoch is the last, it would drop the raw weights that an extension needs.
            swaps = isinstance(callback, keras.callbacks.SwapEMAWeights)
            callback.set_params(params | ({"epochs": 0} if swaps else {}))

    @property
    def stopped(self) -> bool:
        """Whether a callback has asked to stop."""
        return bool(self._stand_in.stop_training or self._network.model.stop_training)

    def listen_to(self, *hooks: str) -> bool:
        """Return whether any callback has one of these hooks."""
        return any(map(self._listeners, hooks))

    def call(self, hook: str, *args: Any, warming_up: bool = False) -> None:
        """Call one hook of every callback that has it, and take over what they change."""
        if not self._listeners(hook):
            return
        replacements = self._network.weights.replacements
        if self._ranks.is_chief:
            self._call_listeners(hook, args, warming_up)
        changes = self._clock.rate_factor, self.stopped, self._who_needs_batch_hooks()
        replaced = self._network.weights.replacements > replacements
        changes, replaced = self._ranks.from_chief(lambda: (changes, replaced))
        self._clock.rate_factor, stopped, self._hear_batches = changes
        if not self._ranks.is_chief:
            self._stand_in.stop_training = stopped
        if replaced:
            self._network.follow_chief(self._optimizer.variables)

    def _listeners(self, hook: str) -> list[Callback]:
        pairs = zip(self.callbacks, self._hear_batches, strict=True)
        return [
            each for each, hears in pairs if (hears or "batch" not in hook) and _has(each, hook)
        ]

    def _who_needs_batch_hooks(self) -> list[bool]:
        return [bool(getattr(each, "needs_batch_hooks", True)) for each in self.callbacks]

    def _call_listeners(self, hook: str, args: Any, warming_up: bool) -> None:
        planned_rate = self._clock.planned_rate(hook.endswith("begin") and "test" not in hook)
        shown = np.float32(planned_rate * self._clock.rate_factor)
        self._optimizer.learning_rate = shown
        with self._network.sandbox:
            for callback in self._listeners(hook):
                with self._weights_in_model(callback), _no_patience(callback, warming_up):
                    getattr(callback, hook)(*args)
                if isinstance(callback, StopIfUnfeasible) and callback.stopped:
                    raise OutOfTimeError(
                        f"An epoch would take {callback.estimate:.3g} seconds, and "
                        f"StopIfUnfeasible allows {callback.time_limit:g}."
                    )
        if (rate := float(self._optimizer.learning_rate)) != shown and planned_rate:
            self._clock.rate_factor = rate / planned_rate

    def swap_back(self) -> None:
        """Undo `SwapEMAWeights`, so that the optimizer finds its averages where it left them."""
        for callback in self.callbacks:
            if isinstance(callback, keras.callbacks.SwapEMAWeights):
                if self._ranks.is_chief:
                    callback.on_epoch_begin(0)
                self._network.follow_chief(self._optimizer.variables)

    def dismiss(self) -> None:
        """Call no hook any more. A callback may have kept the model, to use it later."""
        if self._shows_model:
            self._network.weights.copy_to_model()
        self.callbacks, self._hear_batches = [], []

    def close_files(self) -> None:
        """Let the loggers close their files, when the training ends in an error."""
        for callback in self.callbacks if self._ranks.is_chief else ():
            if isinstance(callback, LOGGERS):
                with contextlib.suppress(Exception):  # the error that ended the training matters
                    callback.on_train_end()

    def state(self) -> dict[str, Any]:
        """Return the rate's factor, and those attributes of the callbacks that are plain data."""
        attributes: Any = [
            {} if isinstance(each, LOGGERS) else vars(each) for each in self.callbacks
        ]
        kept = [
            {
                name: value
                for name, value in each.items()
                if name not in _NOT_STATE and can_store(value)
            }
            for each in attributes
        ]
        return {"rate_factor": self._clock.rate_factor, "stopped": self.stopped, "callbacks": kept}

    def restore(self, state: dict[str, Any]) -> None:
        self._clock.rate_factor, self._stand_in.stop_training = (
            state["rate_factor"],
            state["stopped"],
        )
        for callback, attributes in zip(self.callbacks, state["callbacks"], strict=True):
            for name, value in attributes.items():
                setattr(callback, name, value)
        self._hear_batches = self._who_needs_batch_hooks()

    def _weights_in_model(self, callback: Callback) -> contextlib.AbstractContextManager[None]:
        is_light = type(callback) in _LIGHT
        return contextlib.nullcontext() if is_light else self._network.weights.lent_to_model()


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


def _compile(network: Network) -> None:
    """Let a callback call `model.evaluate`, which then gives the loss."""
    outputs = network.outputs
    with network.replicas.strategy.scope():
        network.model.compile(
            optimizer=None,
            loss=[_taking_labels(output) for output in outputs],
            loss_weights=[output.loss_weight for output in outputs],
            jit_compile=False,
        )
