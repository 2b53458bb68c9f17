"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras.callbacks import Callback

from nasrun.callbacks import TensorBoard
from nasrun.data.arrays import Array
from nasrun.data.parts import Part
from nasrun.data.sources import Examples, Source
from nasrun.distribution.batch_norm import synchronise
from nasrun.errors import ConfigError
from nasrun.rates import Scaling
from nasrun.training.agreement import check_in_step
from nasrun.training.batches import Batcher, rows_are_independent
from nasrun.training.gathering import gathered_chunks
from nasrun.training.hooks import Hooks
from nasrun.training.measures import Logs, Measures
from nasrun.training.pace import Pace
from nasrun.training.sampling import activations_per_row, all_layers
from nasrun.training.steps import Network, Steps
from nasrun.training.writers import continue_logs

_CHUNK_VALUES = 2**22
_CHUNK_STEPS = 1024
_VALIDATION_ACTIVATIONS = 2**21
_VALIDATION_ROWS = 512


@dataclass(frozen=True)
class _Phase:
    """Training or validation. `name` is the word in its hooks: `train` or `test`."""

    name: str
    source: Source
    batcher: Batcher
    steps: Steps
    pace: Pace = field(default_factory=Pace)


@dataclass(frozen=True)
class Epoch:
    """A finished epoch, before the callbacks have seen it. `index` counts from 0."""

    index: int
    logs: Logs
    validation: Measures
    warming_up: bool

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.logs["loss"]) and self.validation.is_finite


class Loop:
    """Trains one network, an epoch at a time.

    `on_steps` is told how many training steps each call into the graph made (0 for validation).
    """

    def __init__(
        self,
        network: Network,
        train: Source,
        valid: Source,
        optimizer: keras.Optimizer,
        scaling: Scaling,
        callbacks: Sequence[Callback],
        epochs: int,
        keeps_predictions: bool,
        on_steps: Callable[[int], None],
    ) -> None:
        self.network, self.epochs, self.ranks = network, epochs, network.replicas.ranks
        self._optimizer, self._rates, self._on_steps = optimizer, scaling.rates, on_steps
        self._keeps_predictions = keeps_predictions
        self.may_replace_weights = bool(callbacks or optimizer.use_ema)
        if network.model.metrics:
            raise ConfigError(
                f"A layer tracks the metric {network.model.metrics[0].name!r}, which nasrun would "
                "not record. Declare metrics with problem.metrics."
            )
        size = min(scaling.batch_size, train.rows)
        self.steps_per_epoch = -(-train.rows // size)
        self.epochs_done = self._step = 0
        self._diverged = False
        self._layers = all_layers(network.model)
        synchronise(self._layers, network.replicas)
        if network.weights.buffers:
            with network.sandbox:
                optimizer.build(network.weights.buffers)
        params = {"epochs": epochs, "steps": self.steps_per_epoch, "verbose": 0}
        self.hooks = Hooks(callbacks, network, optimizer, params)
        trainer = Steps(network, optimizer, corrects_momentum=self._rates.warms_up(0))
        self._train = self._phase("train", train, trainer, size)
        overlaps = rows_are_independent(self._layers, network.outputs, training=False)
        validator = Steps(network, overlaps=overlaps)
        self._valid = self._phase("test", valid, validator, scaling.batch_size)

    def begin(self, state: dict[str, Any] | None) -> None:
        """Begin the training, from the start or from a `state`."""
        for callback in self.hooks.callbacks:
            if isinstance(callback, TensorBoard) and callback.write_grads:
                chunk = next(self._train.source.chunks(0, self._train.batcher.size))
                callback.gradients = self._train.steps.gradient_probe(
                    next(self._train.batcher(chunk))
                )
        if self.ranks.is_chief:
            continue_logs(self.hooks.callbacks, state["epochs"] if state else 0)
        self.network.follow_chief()
        self.hooks.call("on_train_begin", self._planned_rate(0), {})
        if state is None:
            return
        self.epochs_done, self._diverged = state["epochs"], state["diverged"]
        self._step = self.epochs_done * self.steps_per_epoch
        self.network.weights.restore(state["weights"])
        self.network.sandbox.restore(state["random"])
        self.hooks.restore(state["hooks"])
        for variable, value in zip(self._optimizer.variables, state["optimizer"], strict=True):
            variable.assign(value)

    def state(self) -> dict[str, Any]:
        """Return all that the next epoch depends on. The data's order follows from its number."""
        return {
            "epochs": self.epochs_done,
            "diverged": self._diverged,
            "weights": self.network.weights.snapshot(),
            "random": self.network.sandbox.state(),
            "hooks": self.hooks.state(),
            "optimizer": [variable.numpy() for variable in self._optimizer.variables],
        }

    def __iter__(self) -> Iterator[Epoch]:
        """Yield each epoch until the last, a callback's stop, or a loss that is not finite."""
        for index in range(self.epochs_done, self.epochs):
            if index and (self.hooks.stopped or self._diverged):
                return
            started = time.perf_counter()
            self.hooks.call("on_epoch_begin", self._planned_rate(0), index, {})
            logs = self._sweep(self._train, index).logs()
            check_in_step(self.ranks, logs["loss"], self.network.weights)
            self.network.follow_chief()  # a layer's own state, and rounding, may differ by rank
            validation = self.validate()
            logs |= {f"val_{name}": value for name, value in validation.logs().items()}
            logs |= {"learning_rate": self._last_rate, "time": time.perf_counter() - started}
            self.epochs_done, self._diverged = index + 1, not math.isfinite(logs["loss"])
            yield Epoch(index, logs, validation, self._rates.warms_up(index))

    def end_epoch(self, epoch: Epoch) -> Logs:
        """Show an epoch to the callbacks, and return its logs with what they added."""
        logs = dict(epoch.logs)
        rate = self._planned_rate(-1)
        self.hooks.call("on_epoch_end", rate, epoch.index, logs, warming_up=epoch.warming_up)
        return logs

    def end(self, logs: Logs) -> None:
        """End the training. Callbacks may now restore earlier weights."""
        self.hooks.swap_back()
        if self._optimizer.built:
            self._optimizer.finalize_variable_values(self.network.weights.buffers)
        self.hooks.call("on_train_end", self._planned_rate(-1), dict(logs))

    def validate(self) -> Measures:
        """Measure the current weights on the validation set."""
        self.hooks.call("on_test_begin", self._planned_rate(-1), {})
        measures = self._sweep(self._valid, 0)
        if self.hooks.listen_to("on_test_end"):
            self.hooks.call("on_test_end", self._planned_rate(-1), measures.logs())
        return measures

    def _phase(self, name: str, source: Source, steps: Steps, size: int) -> _Phase:
        training, outputs = name == "train", self.network.outputs
        independent = rows_are_independent(self._layers, outputs, training)
        if independent and not training and not self._is_hooked(name):
            fitting = _VALIDATION_ACTIVATIONS // activations_per_row(self.network.model)
            largest = max(size, min(fitting, _VALIDATION_ROWS))
            size = -(-source.rows // -(-source.rows // largest))
        size = min(size, source.rows)
        pads = independent and source.rows % size > 0
        part = Part(self.ranks.index, self.ranks.count, size)
        return _Phase(name, source, Batcher(outputs, size, pads, training, part), steps)

    def _sweep(self, phase: _Phase, epoch: int) -> Measures:
        training, hooked = phase is self._train, self._is_hooked(phase.name)
        size = phase.batcher.size * (1 if hooked else self._steps_per_chunk(phase))
        measures = Measures(self.network.outputs, self._keeps_predictions and not training)
        chunks = gathered_chunks(phase.source, epoch, size, phase.batcher.size, self.ranks)
        for batch, chunk in enumerate(chunks):
            if hooked:
                rate = self._planned_rate(0 if training else -1)
                self.hooks.call(f"on_{phase.name}_batch_begin", rate, batch, {})
            self._run_chunk(phase, chunk, measures)
            if hooked:
                logs = measures.logs(running=True)
                self.hooks.call(f"on_{phase.name}_batch_end", self._planned_rate(-1), batch, logs)
            if training and ((hooked and self.hooks.stopped) or not measures.is_finite):
                break
        return measures

    def _run_chunk(self, phase: _Phase, chunk: Examples, measures: Measures) -> None:
        predictions = []
        for batches in phase.batcher(chunk):
            losses, done = [], 0
            while done < len(batches):
                some = batches[done : done + min(self.ranks.exchange(phase.pace.steps))]
                rates = self._take_rates(len(some)) if phase is self._train else None
                with phase.pace.timing(len(some)):
                    step_losses, predicted = phase.steps(some, rates)
                losses.append(step_losses)
                predictions.append(predicted)
                done += len(some)
                self._on_steps(0 if rates is None else len(some))
            measures.add_losses(np.concatenate(losses), batches.rows)
        joined = [np.concatenate(parts) for parts in zip(*predictions, strict=True)]
        measures.add_predictions(chunk.truths, joined)

    def _is_hooked(self, name: str) -> bool:
        return self.hooks.listen_to(f"on_{name}_batch_begin", f"on_{name}_batch_end")

    def _steps_per_chunk(self, phase: _Phase) -> int:
        """Return how many batches to fetch at once. It is fixed, so that sums repeat exactly."""
        size = phase.batcher.size
        values = phase.source.row_size + 4 * sum(
            math.prod(output.target.shape) for output in self.network.outputs
        )
        return min(max(1, _CHUNK_VALUES // (values * size)), _CHUNK_STEPS)

    def _take_rates(self, count: int) -> Array:
        steps = np.arange(self._step, self._step + count)
        self._step += count
        rates = self._rates.at(steps, self.steps_per_epoch) * self.hooks.rate_factor
        self._last_rate = float(rates[-1])
        return np.stack([rates, self._rates.momentum_correction(steps, self.steps_per_epoch)], 1)

    def _planned_rate(self, offset: int) -> float:
        """Return the planned rate of the next step (0), or of the last one (-1)."""
        return float(self._rates.at(self._step + offset, self.steps_per_epoch))
