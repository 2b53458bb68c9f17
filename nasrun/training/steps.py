"""The graph: many steps of training or validation in one call."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun import internals
from nasrun.data.arrays import Array
from nasrun.distribution.replicas import Replicas
from nasrun.errors import ConfigError
from nasrun.momentum import velocities
from nasrun.nested import map_leaves
from nasrun.sandbox import Sandbox
from nasrun.training.batches import Batches
from nasrun.training.outputs import Output
from nasrun.training.weights import Weights


@dataclass(frozen=True)
class _Forward:
    """What one replica's forward pass made."""

    predictions: list[Any]
    own_losses: list[Any]
    views: list[Any]
    state: list[Any]


@dataclass(frozen=True)
class Network:
    """A model, and everything that its steps share."""

    model: keras.Model
    outputs: Sequence[Output]
    weights: Weights
    replicas: Replicas
    sandbox: Sandbox

    def follow_chief(self, others: Sequence[keras.Variable] = ()) -> None:
        """Give every rank the chief's weights, and its values of some other variables."""
        ranks = self.replicas.ranks
        if ranks.count > 1:
            snapshot, values = ranks.from_chief(
                lambda: (self.weights.snapshot(), [each.numpy() for each in others])
            )
            self.weights.restore(snapshot)
            for variable, value in zip(others, values, strict=True):
                variable.assign(value)


class Steps:
    """Runs batches through the network, and with an optimizer also trains on them.

    Each replica runs the forward pass on its share of the rows. The loss is then taken once, over
    the gathered predictions, so it is the same on any number of replicas, whatever the loss is.
    With `overlaps`, steps that do not depend on each other may run at the same time.
    """

    def __init__(
        self,
        network: Network,
        optimizer: keras.Optimizer | None = None,
        corrects_momentum: bool = False,
        overlaps: bool = False,
    ) -> None:
        self._network, self._optimizer = network, optimizer
        self._velocities = velocities(optimizer) if corrects_momentum else []
        self._parallel_steps = 3 if overlaps and network.replicas.ranks.count == 1 else 1
        self._graphs: dict[int, Any] = {}

    def __call__(self, batches: Batches, rates: Array | None) -> tuple[Array, list[Array]]:
        """Return the losses of each step (the total, then each output's) and the predictions.

        For training, `rates` holds each step's rate and its correction of the momentum.
        """
        weights = self._network.weights
        rates = None if rates is None else rates.astype(np.float32)
        feed = (batches.inputs, batches.targets, batches.weights, rates)
        size, replicas = batches.targets[0].shape[1], self._network.replicas
        if size not in self._graphs:
            self._graphs[size] = self._trace(feed)
            replicas.ranks.exchange(None)  # no rank enters a graph that another failed to trace
        # On a CPU, Grappler takes longer to rewrite these graphs than its rewrites save.
        rewrites = internals.without_graph_rewrites if replicas.on_cpu else contextlib.nullcontext
        with replicas.ranks.calling_graph(), rewrites():
            tensors = [tf.constant(array) for array in tf.nest.flatten(feed) if array is not None]
            weights.state, (losses, *predictions) = self._graphs[size](tensors, weights.state)
        rows = int(batches.rows.sum())
        return losses.numpy(), [
            each.numpy().reshape(-1, *each.shape[2:])[:rows] for each in predictions
        ]

    def gradient_probe(self, batches: Batches) -> Callable[[], dict[str, Any]]:
        """Return a function that gives each variable's present gradient on the first batch."""
        if self._network.replicas.ranks.count > 1:
            raise ConfigError("TensorBoard's write_grads does not work on several ranks.")
        weights = self._network.weights
        feed = (batches.inputs, batches.targets, batches.weights)
        batch = map_leaves(lambda array: None if array is None else tf.constant(array[0]), feed)

        def gradients(state: list[Any]) -> dict[str, Any]:
            buffers = [buffer.value.read_value() for buffer in weights.buffers]
            total = self._losses(buffers, state, *batch)[1][0]
            found = tf.gradients(total, buffers, unconnected_gradients="zero")
            views = weights.views([tf.convert_to_tensor(each) for each in found])
            internals.forget_custom_gradients(tf.compat.v1.get_default_graph())
            return {each.path: view for each, view in zip(weights.trainable, views, strict=True)}

        function = tf.function(gradients, autograph=False)
        return lambda: function(weights.state)

    def _trace(self, feed: Any) -> Any:
        arrays = tf.nest.flatten(feed)

        def many_steps(tensors: list[Any], state: list[Any]) -> Any:
            count = tf.shape(tensors[0])[0]

            def body(step: Any, state: list[Any], records: list[Any]) -> Any:
                slices = (tf.gather(tensor, step) for tensor in tensors)
                batch = [None if array is None else next(slices) for array in arrays]
                state, made = self._step(state, *tf.nest.pack_sequence_as(feed, batch))
                internals.forget_custom_gradients(tf.compat.v1.get_default_graph())
                written = [
                    each.write(step, value) for each, value in zip(records, made, strict=True)
                ]
                return step + 1, state, written

            kept = 1 + len(self._network.outputs)
            empty = [tf.TensorArray(tf.float32, count) for _ in range(kept)]
            _, state, records = tf.while_loop(
                lambda step, *_: step < count,
                body,
                (0, state, empty),
                parallel_iterations=self._parallel_steps,
            )
            return state, [record.stack() for record in records]

        specs = [tf.TensorSpec((None, *each.shape[1:])) for each in arrays if each is not None]
        with self._network.sandbox:
            function = tf.function(many_steps, autograph=False)
            return function.get_concrete_function(specs, self._network.weights.state)

    def _step(
        self, state: list[Any], inputs: list[Any], targets: list[Any], weights: list[Any], rate: Any
    ) -> tuple[list[Any], list[Any]]:
        buffers = [buffer.value.read_value() for buffer in self._network.weights.buffers]
        first, losses, predictions = self._losses(buffers, state, inputs, targets, weights)
        if self._optimizer is not None:
            rate, correction = tf.unstack(rate)
            self._optimizer.learning_rate.assign(rate)
            for velocity in self._velocities:
                velocity.assign(velocity * tf.cast(correction, velocity.dtype))
            scaled = self._optimizer.scale_loss(losses[0])
            ranks = self._network.replicas.ranks
            self._network.weights.update(self._optimizer, scaled, buffers, first.views, ranks.sum)
        state = self._network.weights.state_for(-self._network.replicas.first, first.state)
        return state, [tf.stack(losses), *(tf.cast(each, tf.float32) for each in predictions)]

    def _losses(
        self, buffers: list[Any], state: list[Any], inputs: Any, targets: Any, weights: Any
    ) -> tuple[_Forward, list[Any], list[Any]]:
        """Return the first replica's pass, the losses (the total first), and the predictions."""
        network, rows = self._network, targets[0].shape[0]
        forward = functools.partial(self._forward, buffers, state)
        passes = network.replicas.map(forward, inputs, rows)
        predictions = network.replicas.gather([each.predictions for each in passes], rows)
        losses = [
            tf.cast(output.batch_loss(*batch), tf.float32)
            for output, *batch in zip(network.outputs, targets, predictions, weights, strict=True)
        ]
        terms = [
            loss if output.loss_weight == 1 else loss * output.loss_weight
            for output, loss in zip(network.outputs, losses, strict=True)
        ]
        return passes[0], [_total([*terms, *self._own_losses(passes)]), *losses], predictions

    def _own_losses(self, passes: list[_Forward]) -> list[Any]:
        """Return what the layers and their regularisers add to the loss."""
        ranks = self._network.replicas.ranks
        terms = [loss for each in passes for loss in each.own_losses]
        terms += [
            variable.regularizer(view) / ranks.count
            for variable, view in zip(self._network.weights.trainable, passes[0].views, strict=True)
            if variable.regularizer is not None
        ]
        if not terms or ranks.count == 1:
            return terms
        # It has the value of all ranks' terms, and the gradient of this one's.
        own = _total(terms)
        return [tf.stop_gradient(ranks.sum([own])[0]) + (own - tf.stop_gradient(own))]

    def _forward(
        self, buffers: list[Any], state: list[Any], replica: int, share: float, inputs: list[Any]
    ) -> _Forward:
        network, weights = self._network, self._network.weights
        # Each replica is traced in a thread of its own, which starts with no Keras state.
        internals.keras_state()[internals.SEED_GENERATOR] = network.sandbox.seed_generator
        views = weights.views(buffers)
        values = views + weights.state_for(replica, state)
        mapping = list(zip(weights.trainable + weights.stateful, values, strict=True))
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            predicted = network.model(
                inputs if len(inputs) > 1 else inputs[0], training=self._optimizer is not None
            )
        return _Forward(
            keras.tree.flatten(predicted),
            [tf.reduce_sum(loss) * share for loss in scope.losses],
            views,
            [scope.get_current_value(variable) for variable in weights.stateful],
        )


def _total(terms: list[Any]) -> Any:
    return functools.reduce(tf.add, [tf.cast(term, tf.float32) for term in terms])
