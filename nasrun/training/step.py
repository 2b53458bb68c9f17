"""The graph: many steps of training or validation in one call."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.loops import Looped, loop_inline, loop_on_threads
from nasrun.data.arrays import Array
from nasrun.data.shards import Shard
from nasrun.errors import ConfigError
from nasrun.model.network import Network
from nasrun.training.batches import Batches
from nasrun.training.forward import Batch, Carried, Pass


class Steps:
    """Runs batches through the network, and with an optimizer also trains on them."""

    def __init__(
        self,
        network: Network,
        optimizer: keras.Optimizer | None = None,
        corrects_momentum: bool = False,
    ) -> None:
        self._network, self._optimizer, self._ranks = network, optimizer, network.replicas.ranks
        self._velocities = private.velocities(optimizer) if corrects_momentum else []
        overlaps = optimizer is None and network.has_independent_rows(training=False)
        self._parallel_steps = 3 if overlaps and self._ranks.count == 1 else 1
        self._graphs: dict[int, Looped] = {}
        self._memory: list[Any] = []

    def __call__(self, batches: Batches, rates: Array | None) -> tuple[Array, list[Array]]:
        """Return the losses of each step (the total, then its parts), and each row's predictions.

        For training, `rates` holds each step's rate and its correction of the momentum.
        """
        weights, size = self._network.weights, batches.targets[0].shape[1]
        feed = (_batch_of(batches), None if rates is None else rates.astype(np.float32))
        arrays = [array for array in tf.nest.flatten(feed) if array is not None]
        inputs = [tf.raw_ops.Identity(input=array) for array in arrays]  # tf.constant copies twice
        state = [*weights.state, *(self._memory or self._blank_memory(batches))]
        if size not in self._graphs:
            with self._network.sandbox:
                self._graphs[size] = self._trace(feed, inputs, state)
            self._ranks.exchange(None)  # no rank enters a graph that another failed to trace
        with self._ranks.calling_graph():
            state, (losses, *predictions) = self._graphs[size](inputs, state)
        weights.state, self._memory = self._carried(state)
        return losses.numpy(), [each.numpy().reshape(-1, *each.shape[2:]) for each in predictions]

    def gather_memory(self) -> list[Array]:
        """Return the recurrent state of every row of the global batch."""
        if not self._memory:
            return []
        by_rank = self._ranks.exchange([np.asarray(each, np.float32) for each in self._memory])
        by_rank = by_rank[: max(self._graphs)]  # any further rank has no row
        rows = np.argsort(Shard(0, len(by_rank), max(self._graphs)).by_rank(max(self._graphs)))
        return [np.concatenate(each)[rows] for each in zip(*by_rank, strict=True)]

    def restore_memory(self, memory: list[Array]) -> None:
        for whole, blank in zip(memory, self._network.recurrence.blank, strict=True):
            own = whole[self._ranks.index :: self._ranks.count]
            self._memory.append(tf.cast(own if len(own) else whole[:1], blank.dtype))

    def gradient_probe(self, batches: Batches) -> Callable[[], dict[str, Any]]:
        """Return a function that gives each variable's present gradient on the first batch."""
        if self._ranks.count > 1:
            raise ConfigError("TensorBoard's write_grads does not work on several ranks.")
        weights, memory = self._network.weights, self._blank_memory(batches)
        batch = tf.nest.map_structure(
            lambda array: None if array is None else tf.constant(array[0]), _batch_of(batches)
        )

        def gradients(state: list[Any]) -> dict[str, Any]:
            buffers = [buffer.value.read_value() for buffer in weights.buffers]
            total = Pass(self._network, buffers, Carried(state, memory), batch, True).losses[0]
            found = tf.gradients(total, buffers, unconnected_gradients="zero")
            views = weights.views([tf.convert_to_tensor(each) for each in found])
            private.forget_custom_gradients(tf.compat.v1.get_default_graph())
            return {each.path: view for each, view in zip(weights.trainable, views, strict=True)}

        function = tf.function(gradients, autograph=False)
        return lambda: function(weights.state)

    def _blank_memory(self, batches: Batches) -> list[Any]:
        rows = batches.inputs[0].shape[1]
        return [tf.repeat(each, rows, axis=0) for each in self._network.recurrence.blank]

    def _carried(self, state: list[Any]) -> Carried:
        count = len(self._network.weights.stateful)
        return Carried(state[:count], state[count:])

    def _trace(self, feed: Any, inputs: list[Any], state: list[Any]) -> Looped:
        def step(slices: list[Any], state: list[Any]) -> tuple[list[Any], list[Any]]:
            given = iter(slices)
            flat = [None if array is None else next(given) for array in tf.nest.flatten(feed)]
            carried, records = self._step(
                self._carried(state), *tf.nest.pack_sequence_as(feed, flat)
            )
            return [*carried.state, *carried.memory], records

        network, records = self._network, [tf.float32] * (1 + len(self._network.outputs))
        if network.is_inline:
            return loop_inline(step, inputs, state, records)
        return loop_on_threads(
            step, inputs, state, records, self._parallel_steps, network.replicas.on_cpu
        )

    def _step(self, carried: Carried, batch: Batch, rate: Any) -> tuple[Carried, list[Any]]:
        optimizer, weights = self._optimizer, self._network.weights
        buffers = [buffer.value.read_value() for buffer in weights.buffers]
        made = Pass(self._network, buffers, carried, batch, optimizer is not None)
        if optimizer is not None:
            rate, correction = tf.unstack(rate)
            optimizer.learning_rate.assign(rate)
            for velocity in self._velocities:
                velocity.assign(velocity * tf.cast(correction, velocity.dtype))
            loss, decay = made.losses[0], self._network.l2_decay / self._ranks.count
            for buffer in buffers if decay else ():
                loss += decay * tf.cast(tf.nn.l2_loss(buffer), loss.dtype)
            weights.update(
                optimizer, optimizer.scale_loss(loss), buffers, made.views, self._ranks.sum
            )
        predictions = [tf.cast(each, tf.float32) for each in made.predictions]
        return made.carried, [tf.stack(made.losses), *predictions]


def _batch_of(batches: Batches) -> Batch:
    return Batch(batches.inputs, batches.targets, batches.weights, batches.starts, batches.is_real)
