"""Traces one batch's way forward: through every replica, to the loss."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.direct_ops import tracing_directly
from nasrun._util.trees import unwrap
from nasrun.components.loss_terms import feature_names
from nasrun.model.network import Network
from nasrun.model.recurrence import unrolling_stateful_cells


class Batch(NamedTuple):
    """One step's tensors. For sequences, `starts` marks the rows that begin one."""

    inputs: list[Any]
    targets: list[Any]
    weights: list[Any]
    starts: Any
    is_real: Any


class Carried(NamedTuple):
    """What goes from step to step: the weights' `state`, and each row's recurrent `memory`."""

    state: list[Any]
    memory: list[Any]


@dataclass(frozen=True)
class _Forward:
    """What one replica made."""

    tensors: list[Any]
    own_losses: list[Any]
    views: list[Any]
    carried: Carried


class Pass:
    """Each replica runs the network on its share of the rows.

    The loss is then taken once, over the gathered predictions, so it is the same on any number of
    replicas, whatever the loss is.

    Attributes:
        losses: The total, and then its parts: each output's, and each term's.
        views: The trainable variables, as the first replica saw them.
    """

    def __init__(
        self, network: Network, buffers: list[Any], carried: Carried, batch: Batch, training: bool
    ) -> None:
        self._network, self._batch, self._training = network, batch, training
        rows, outputs = batch.targets[0].shape[0], network.outputs
        forward = functools.partial(self._forward, buffers, carried.state)
        starts = [] if batch.starts is None else [batch.starts]
        with (
            tracing_directly(network.traced, network.is_inline),
            unrolling_stateful_cells(network.layers),
        ):
            replicas = network.replicas.map(
                forward, [*batch.inputs, *starts, *carried.memory], rows
            )
        gathered = network.replicas.gather([each.tensors for each in replicas], rows)
        self.predictions, self.views = gathered[: len(outputs)], replicas[0].views
        memories = zip(*(each.carried.memory for each in replicas), strict=True)
        state = network.weights.state_for(-network.replicas.first, replicas[0].carried.state)
        self.carried = Carried(state, [tf.concat(each, 0) for each in memories])

        judged = zip(outputs, batch.targets, self.predictions, batch.weights, strict=True)
        losses = [tf.cast(output.batch_loss(*rest), tf.float32) for output, *rest in judged]
        main = _total(list(map(_weighted, losses, (each.loss_weight for each in outputs))))
        if training and network.flood_level:
            main = tf.abs(main - network.flood_level) + network.flood_level
        terms = self._terms(gathered[len(outputs) :]) if network.terms else []
        weighted = map(_weighted, terms, (each.weight for each in network.terms))
        self.losses = [_total([main, *weighted, *self._own_losses(replicas)]), *losses, *terms]

    def _forward(
        self, buffers: list[Any], state: list[Any], replica: int, share: float, shards: list[Any]
    ) -> _Forward:
        network, weights, count = self._network, self._network.weights, len(self._batch.inputs)
        inputs, (starts, *memory) = shards[:count], shards[count:] or [None]
        # Each replica is traced in a thread of its own, which starts with no Keras state.
        private.keras_state()[private.SEED_GENERATOR] = network.sandbox.seed_generator
        views = weights.views(buffers)
        values = views + weights.state_for(replica, state)
        mapping = list(zip(weights.trainable + weights.stateful, values, strict=True))
        with (
            keras.StatelessScope(mapping, collect_losses=True) as scope,
            network.recurrence.carrying(starts, memory) as new_memory,
        ):
            made = network.traced(unwrap(inputs), training=self._training)
        shows_inputs = any("inputs" in term.wants for term in network.terms)
        return _Forward(
            keras.tree.flatten(made) + (inputs if shows_inputs else []),
            [tf.reduce_sum(loss) * share for loss in scope.losses],
            views,
            Carried([scope.get_current_value(each) for each in weights.stateful], new_memory),
        )

    def _terms(self, others: list[Any]) -> list[Any]:
        """Return each term's value, given the gathered features and then the inputs."""
        network, batch = self._network, self._batch

        def shown(tensors: list[Any]) -> Any:
            tensors = [tf.cast(each, tf.float32) for each in tensors]
            if batch.is_real is None:
                return tensors
            return [tf.boolean_mask(each, batch.is_real > 0) for each in tensors]

        names = feature_names(network.terms)
        features = dict(zip(names, shown(others[: len(names)]), strict=True))
        truths = zip(network.outputs, shown(batch.targets), strict=True)
        lists = {
            "inputs": shown(others[len(names) :]),
            "y_true": [output.target.for_users(dense) for output, dense in truths],
            "y_pred": shown(self.predictions),
        }
        offered = {name: unwrap(each) for name, each in lists.items()}
        return [
            term(offered | {"features": [features[name] for name in term.features]})
            for term in network.terms
        ]

    def _own_losses(self, replicas: list[_Forward]) -> list[Any]:
        """Return what the layers and their regularisers add to the loss."""
        ranks = self._network.replicas.ranks
        terms = [loss for each in replicas for loss in each.own_losses]
        terms += [
            variable.regularizer(view) / ranks.count
            for variable, view in zip(self._network.weights.trainable, self.views, strict=True)
            if variable.regularizer is not None
        ]
        if not terms or ranks.count == 1:
            return terms
        # It has the value of all ranks' terms, and the gradient of this one's.
        own = _total(terms)
        return [tf.stop_gradient(ranks.sum([own])[0]) + (own - tf.stop_gradient(own))]


def _weighted(loss: Any, weight: float) -> Any:
    return loss if weight == 1 else loss * weight


def _total(terms: list[Any]) -> Any:
    return functools.reduce(tf.add, [tf.cast(term, tf.float32) for term in terms])
