"""Traces one batch's way forward: through every replica, to the loss."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.loops import LoopOptions
from nasrun._util.trees import unwrap
from nasrun.components.loss_terms import feature_names
from nasrun.components.outputs import Output
from nasrun.distribution.batch_norm import synchronising
from nasrun.failures import CHOSEN, own_code
from nasrun.model.network import Network
from nasrun.model.recurrence import Recurrence
from nasrun.training.batches import Batch
from nasrun.training.weights import TrialState

# The names of ops begin with these, so that an error in the graph tells whose it is.
_NETWORK_SCOPE, _LOSS_SCOPE = "of_network", "of_loss_{}"
_OF_A_CLUSTER = (tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.UnavailableError)


class StepState(NamedTuple):
    """What goes from step to step: the values of `Weights.stateful`, and each row's RNN state."""

    layers: list[Any]
    rnns: list[Any]


class ForwardPass(NamedTuple):
    """What some rows gave.

    Attributes:
        losses: Of a batch, the total and then each output's and each term's. Of one replica, those
            that its layers added.
        views: The trainable variables, as the first replica saw them.
    """

    predictions: list[Any]
    losses: list[Any]
    views: list[Any]
    state: StepState


def forward(
    trial: TrialState,
    buffers: list[Any],
    state: StepState,
    batch: Batch,
    training: bool,
    options: LoopOptions,
) -> ForwardPass:
    """Run each replica on its share of the rows, and take the loss once over all predictions.

    So it is the same on any number of replicas, whatever the loss is.
    """
    network, placement, spec = trial.network, trial.placement, trial.network.problem.spec
    rows, count, recurrence = (
        batch.targets[0].shape[0],
        len(batch.inputs),
        Recurrence(network.layers),
    )

    def on_replica(replica: int, share: float, shards: list[Any]) -> ForwardPass:
        inputs, (starts, *rnn_state) = shards[:count], shards[count:] or [None]
        # Each replica is traced in a thread of its own, which starts with no Keras state.
        private.use_seed_generator(trial.random_state.seed_generator)
        views, stateful = trial.weights.views(buffers), trial.weights.stateful
        values = views + trial.weights.state_for(replica, state.layers)
        mapping = list(zip(trial.weights.trainable + stateful, values, strict=True))
        with (
            keras.StatelessScope(mapping, collect_losses=True) as scope,
            recurrence.carrying(starts, rnn_state) as new_rnn_state,
            _in_network(),
        ):
            made = keras.tree.flatten(network.with_features(unwrap(inputs), training=training))
        shown = inputs if any("inputs" in term.wants for term in spec.terms) else []
        new_state = StepState([*map(scope.get_current_value, stateful)], new_rnn_state)
        return ForwardPass(
            made + shown, [tf.reduce_sum(each) * share for each in scope.losses], views, new_state
        )

    in_chunks = batch.starts is not None
    with (
        placement.path.tracing(network.with_features, network.layers, options, placement.replicas),
        synchronising(network.layers, placement),
        recurrence.intercepting(in_chunks),
    ):
        tensors = [*batch.inputs, *([batch.starts, *state.rnns] if in_chunks else [])]
        replicas = placement.map(on_replica, tensors, rows)
    gathered, first = placement.gather([each.predictions for each in replicas], rows), replicas[0]
    with _in_network():
        pairs = zip(trial.weights.trainable, first.views, strict=True)
        penalties = [each.regularizer(view) for each, view in pairs if each.regularizer is not None]
    added = placement.add_up_losses([loss for each in replicas for loss in each.losses], penalties)
    rnn_states = zip(*(each.state.rnns for each in replicas), strict=True)
    new_state = StepState(
        trial.weights.state_for(-placement.first_replica, first.state.layers),
        [tf.concat(each, 0) for each in rnn_states],
    )
    losses = _losses(trial, batch, gathered, added, training)
    return ForwardPass(gathered[: len(network.outputs)], losses, first.views, new_state)


@contextlib.contextmanager
def blaming_ops(network: Network, kind: type[Exception] = tf.errors.OpError) -> Iterator[None]:
    """Blame an error in a graph, or in tracing a gradient, on the loss or the network."""
    try:
        yield
    except _OF_A_CLUSTER:
        raise
    except kind as error:
        losses: list[Any] = [*(each.loss for each in network.outputs), *network.problem.spec.terms]
        scopes = {
            _LOSS_SCOPE.format(i): each.blame("The loss fails.") for i, each in enumerate(losses)
        }
        scopes[_NETWORK_SCOPE] = _in_network()
        named = [block for scope, block in scopes.items() if f"{scope}/" in str(error)]
        # A user's own `tf.function` or gradient hides the scope. A shared loss is suspected first.
        are_own = [*(not getattr(each, "kind", "") for each in losses), network.has_users_code]
        with (named or [*itertools.compress(scopes.values(), are_own)] or [own_code()])[0]:
            raise


@contextlib.contextmanager
def _in_network() -> Iterator[None]:
    with tf.name_scope(_NETWORK_SCOPE), CHOSEN("The network fails."):
        yield


def _losses(
    trial: TrialState, batch: Batch, gathered: list[Any], added: list[Any], training: bool
) -> list[Any]:
    outputs, spec = trial.network.outputs, trial.network.problem.spec
    parts = []
    for index, output in enumerate(outputs):
        with tf.name_scope(_LOSS_SCOPE.format(index)):
            tensors = batch.targets[index], gathered[index], batch.weights[index]
            parts.append(tf.cast(_output_loss(trial, output, *tensors), tf.float32))
    main = _total([*map(_weighted, parts, (each.loss_weight for each in outputs))])
    if training and (level := spec.hyperparameters.flood_level):
        main = tf.abs(main - level) + level
    offers = _offered_to_terms(trial.network, batch, gathered) if spec.terms else []
    for term, offered in zip(spec.terms, offers, strict=True):
        with tf.name_scope(_LOSS_SCOPE.format(len(parts))):
            parts.append(term(offered))
    terms = map(_weighted, parts[len(outputs) :], (each.weight for each in spec.terms))
    return [_total([main, *terms, *added]), *parts]


def _output_loss(
    trial: TrialState, output: Output, dense: Any, predicted: Any, weights: Any
) -> Any:
    if output.loss.is_plain_cross_entropy:
        if (loss := trial.placement.path.cross_entropy(dense, predicted, weights)) is not None:
            return loss
    return output.loss(
        dense if output.loss.kind else output.target.for_users(dense), predicted, weights
    )


def _offered_to_terms(network: Network, batch: Batch, gathered: list[Any]) -> list[dict[str, Any]]:
    """Return what each term may ask for, given the predictions, the features and the inputs."""

    def shown(tensors: list[Any]) -> list[Any]:
        tensors = [tf.cast(each, tf.float32) for each in tensors]
        if batch.is_real is None:
            return tensors
        return [tf.boolean_mask(each, batch.is_real > 0) for each in tensors]

    terms, made = network.problem.spec.terms, iter(shown(gathered))
    predictions = [next(made) for _ in network.outputs]
    features = {name: next(made) for name in feature_names(terms)}
    truths = zip(network.outputs, shown(batch.targets), strict=True)
    offered = {
        "inputs": unwrap([*made]),
        "y_true": unwrap([output.target.for_users(dense) for output, dense in truths]),
        "y_pred": unwrap(predictions),
    }
    return [offered | {"features": [features[name] for name in term.features]} for term in terms]


def _weighted(loss: Any, weight: float) -> Any:
    return loss if weight == 1 else loss * weight


def _total(terms: list[Any]) -> Any:
    return functools.reduce(tf.add, [tf.cast(term, tf.float32) for term in terms])
