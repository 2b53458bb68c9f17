"""The compiled step: many batches of training or validation in one call."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.loops import CompiledLoop, LoopOptions, Operands
from nasrun._util.trees import leaves
from nasrun.data.arrays import Array
from nasrun.distribution.gathering import gather_rows
from nasrun.errors import ConfigError
from nasrun.training.batches import Batch
from nasrun.training.forward import ForwardPass, StepState, blaming_ops, forward
from nasrun.training.weights import TrialState


class StepRunner:
    """Runs batches through the network, and with an optimizer also trains on them.

    The weights, the optimizer's state, the rates and the seeds are operands of the compiled loop.
    So another training of the same network can use the loop that this one traced.
    """

    def __init__(
        self,
        trial: TrialState,
        batch_size: int,
        optimizer: keras.Optimizer | None = None,
        corrects_momentum: bool = False,
    ) -> None:
        self.trial, self._optimizer, self._ranks = trial, optimizer, trial.placement.ranks
        self._velocities = private.velocities(optimizer) if corrects_momentum else []
        network, on_cpu, is_alone = trial.network, trial.placement.on_cpu, self._ranks.count == 1
        self.has_independent_rows = network.has_independent_rows(optimizer is not None)
        self._options = LoopOptions(
            dtypes=(tf.float32,) * (1 + len(network.outputs)),
            on_cpu=on_cpu,
            overlap=3 if optimizer is None and self.has_independent_rows and is_alone else 1,
            inline=on_cpu and is_alone and network.suits_one_thread(batch_size),
        )
        variables = [*trial.weights.buffers, *(optimizer.variables if optimizer else ())]
        self._variables = [each.value for each in variables]
        self._loops: dict[int, CompiledLoop] = {}
        self._rnn_state: list[Any] = []

    def __call__(self, batches: Batch, rates: Array | None) -> tuple[Array, list[Array]]:
        """Return the losses of each step (the total, then its parts), and each row's predictions.

        For training, `rates` holds each step's rate and its correction of the momentum.
        """
        weights, size = self.trial.weights, batches.targets[0].shape[1]
        arrays = [each for _, each in leaves([*batches]) if each is not None]
        arrays += [] if rates is None else [rates.astype(np.float32)]
        operands = Operands(
            [tf.raw_ops.Identity(input=array) for array in arrays],  # tf.constant copies twice
            [*weights.state, *(self._rnn_state or self._blank_rnn_state(batches))],
            self._variables,
        )
        if size not in self._loops:
            self._loops[size] = self._compile(batches, operands)
            self._ranks.exchange(None)  # no rank enters a graph that another failed to trace
        with self._ranks.calling_graph(), blaming_ops(self.trial.network):
            state, (losses, *predictions) = self._loops[size].run(operands)
        weights.state, self._rnn_state = self._split(state)
        return losses.numpy(), [each.numpy().reshape(-1, *each.shape[2:]) for each in predictions]

    @property
    def reads_other_variables(self) -> bool:
        """Whether a step uses a variable or a table that is not the trial's."""
        captured = [each for loop in self._loops.values() for each in loop.traced.captured_inputs]
        return self._ranks.count == 1 and any(each.dtype == tf.resource for each in captured)

    def rnn_state(self, rows: int) -> list[Array]:
        """Return the recurrent state of every row of the global batch."""
        own = [np.asarray(each, np.float32) for each in self._rnn_state]
        return gather_rows(own, rows, self._ranks) if own else []

    def restore_rnn_state(self, state: list[Array]) -> None:
        self._rnn_state = [
            tf.cast(self._ranks.shard(len(whole)).own_rows(whole), blank.dtype)
            for whole, blank in zip(state, self.trial.network.blank_rnn_state, strict=True)
        ]

    def gradient_probe(self, batches: Batch) -> Callable[[], dict[str, Any]]:
        """Return a function that gives each variable's present gradient on the first batch."""
        if self._ranks.count > 1:
            raise ConfigError("TensorBoard's write_grads does not work on several ranks.")
        weights, rnn_state = self.trial.weights, self._blank_rnn_state(batches)
        batch = batches.map(lambda array: tf.constant(array[0]))

        def gradients(state: list[Any]) -> dict[str, Any]:
            buffers = [buffer.value.read_value() for buffer in weights.buffers]
            made = forward(
                self.trial, buffers, StepState(state, rnn_state), batch, True, self._options
            )
            found = tf.gradients(made.losses[0], buffers, unconnected_gradients="zero")
            views = weights.views([tf.convert_to_tensor(each) for each in found])
            private.forget_custom_gradients(tf.compat.v1.get_default_graph())
            return {each.path: view for each, view in zip(weights.trainable, views, strict=True)}

        function = tf.function(gradients, autograph=False)
        return lambda: function(weights.state)

    def _blank_rnn_state(self, batches: Batch) -> list[Any]:
        rows = batches.inputs[0].shape[1]
        return [tf.repeat(each, rows, axis=0) for each in self.trial.network.blank_rnn_state]

    def _split(self, state: list[Any]) -> StepState:
        count = len(self.trial.weights.stateful)
        return StepState(state[:count], state[count:])

    def _compile(self, batches: Batch, like: Operands) -> CompiledLoop:
        def step(slices: list[Any], state: list[Any]) -> tuple[list[Any], list[Any]]:
            given, training = iter(slices), self._optimizer is not None
            batch = batches.map(lambda _: next(given))
            buffers = [buffer.value.read_value() for buffer in self.trial.weights.buffers]
            made = forward(self.trial, buffers, self._split(state), batch, training, self._options)
            if training:
                self._update(self._optimizer, made, buffers, *tf.unstack(next(given)))
            predictions = [tf.cast(each, tf.float32) for each in made.predictions]
            return [*made.state.layers, *made.state.rnns], [tf.stack(made.losses), *predictions]

        with self.trial.random_state:
            return self.trial.placement.path.loop(step, like, self._options, self._made_of(batches))

    def _made_of(self, batches: Batch) -> list[Any] | None:
        """Return all that the step's code reads. The collectives of ranks serve one trial only."""
        network, spec = self.trial.network, self.trial.network.problem.spec
        return (
            None
            if self._ranks.count > 1
            else [
                network.model,
                [
                    (each.loss.function, each.loss.kind, each.loss_weight)
                    for each in network.outputs
                ],
                spec.terms,
                (spec.hyperparameters.flood_level, spec.hyperparameters.l2_decay),
                (self._optimizer, len(self._velocities), self.trial.weights.is_flat),
                (self.trial.weights.trainable, self.trial.weights.stateful),
                self.trial.placement.devices,
                batches.map(np.ndim),
            ]
        )

    def _update(
        self, optimizer: Any, made: ForwardPass, buffers: list[Any], rate: Any, correction: Any
    ) -> None:
        """Trace one step of the optimizer down the gradient of the loss."""
        weights, spec = self.trial.weights, self.trial.network.problem.spec
        optimizer.learning_rate.assign(rate)
        for velocity in self._velocities:
            velocity.assign(velocity * tf.cast(correction, velocity.dtype))
        loss, decay = made.losses[0], spec.hyperparameters.l2_decay / self._ranks.count
        for buffer in buffers if decay else ():
            loss += decay * tf.cast(tf.nn.l2_loss(buffer), loss.dtype)
        with blaming_ops(self.trial.network, Exception):
            # Summed in pairs, because the order in which AddN adds three terms depends on timing.
            gradients = tf.gradients(
                optimizer.scale_loss(loss),
                buffers + made.views,
                aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE,
            )
        reached = [gradient is not None for gradient in gradients[len(buffers) :]]
        if not any(reached):
            return
        before = buffers[0] + 0 if weights.is_flat and not all(reached) else None
        pairs = [
            pair for pair in zip(gradients, weights.buffers, strict=False) if pair[0] is not None
        ]
        summed = self._ranks.sum([tf.convert_to_tensor(gradient) for gradient, _ in pairs])
        with spec.make_optimizer.blame("The optimizer fails."):
            updated = (variable for _, variable in pairs)
            self.trial.placement.path.apply_gradients(
                optimizer, [*zip(summed, updated, strict=True)]
            )
        if before is not None:  # like `fit`, do not decay weights that the loss does not reach
            flat = weights.buffers[0]
            flat.assign(tf.where(np.repeat(reached, weights.sizes), flat.value, before))
