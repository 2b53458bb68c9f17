"""A sampled model, joined to its problem and ready to be trained."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras

from nasrun._tf import private
from nasrun._tf.random_state import IsolatedRandomState
from nasrun.components.loss_terms import with_features
from nasrun.components.outputs import Output
from nasrun.components.prepared_problem import PreparedProblem
from nasrun.data.arrays import Array
from nasrun.data.dataset import TRAIN
from nasrun.data.loading import DATA_SEED
from nasrun.data.shards import Shard
from nasrun.data.sources import RowOrder
from nasrun.distribution.devices import has_one_thread
from nasrun.errors import ConfigError
from nasrun.failures import SHARED, WITH_SEARCHED_OPTIONS
from nasrun.model.build import SampledModel
from nasrun.model.heads import check_heads, head_activation
from nasrun.model.ids import check_codes_are_intact, may_be_ids
from nasrun.model.recurrence import blank_rnn_state
from nasrun.search_spaces.graph.space import has_fixed_outputs

_SMALL_PRODUCT = 2**21  # multiplications in a layer's step, on average
_IMAGE_AUGMENTATION = keras.layers.MixUp.__base__


@dataclass(frozen=True)
class Network:
    """A candidate's model, with all that its steps need to know of it.

    Attributes:
        allocate: Gives the model its variables, if it has none yet.
        problem: With the scalers that this model allows.
        with_features: The model, with the features that loss terms need after its own outputs.
        layers: Its layers and ops, with those inside other layers.
        weights: Its variables but the seeds, the trainable ones first.
        blank_rnn_state: For sequences, the state of one row before its first chunk.
    """

    model: keras.Model
    allocate: Callable[[], None]
    problem: PreparedProblem
    with_features: keras.Model
    layers: list[Any]
    weights: list[keras.Variable]
    blank_rnn_state: list[Any]

    @property
    def outputs(self) -> list[Output]:
        return self.problem.outputs

    @property
    def has_users_code(self) -> bool:
        parts = [getattr(each, "activation", None) or each for each in self.layers] + self.layers
        return any(
            isinstance(each, keras.layers.Lambda) or not private.is_keras_own(each)
            for each in parts
        )

    def set_weights(self, values: Sequence[Array]) -> None:
        self.allocate()
        for variable, value in zip(self.weights, values, strict=True):
            variable.assign(value)

    def has_independent_rows(self, training: bool) -> bool:
        """Return whether it is known that no row changes the loss of another."""
        are_means = all(output.loss.is_mean_of_rows for output in self.outputs)
        is_row_wise = all(_is_row_wise(layer, training) for layer in self.layers)
        return are_means and is_row_wise and not self.problem.spec.terms

    def suits_one_thread(self, batch_size: int) -> bool:
        """Return whether it works on vectors, and more threads are either no use or not there."""
        layers, rows = self.model.layers, min(batch_size, self.problem.data.stats[TRAIN].rows)
        tensors = keras.tree.flatten([layer.output for layer in layers])
        weighted = max(1, sum(bool(layer.weights) for layer in layers))
        is_flat = all(len(tensor.shape) <= 2 for tensor in tensors)
        is_small = self.model.count_params() * rows / weighted <= _SMALL_PRODUCT
        return is_flat and (is_small or has_one_thread())


def prepare_network(sampled: SampledModel, problem: PreparedProblem) -> Network:
    """Check a model against its problem."""
    model, allocate = sampled
    layers = [
        *{id(each): each for each in model.operations + private.nested_layers(model)}.values()
    ]
    if not all(map(private.is_keras_own, layers)) or problem.data.chunk:
        allocate()  # it may be called below
    check_heads(model, problem)
    if model.metrics:
        raise ConfigError(
            f"A layer tracks the metric {model.metrics[0].name!r}, which nasrun would not "
            "record. Declare metrics with problem.metrics."
        )
    check_codes_are_intact(model, problem.data)
    with IsolatedRandomState(DATA_SEED):
        problem = _adapted_to(model, problem)
        traced, rnn_state = with_features(model, problem.spec.terms), []
        if problem.data.chunk:
            chunks = next(problem.source(TRAIN, RowOrder(), 2).chunks(0, 2, Shard())).inputs
            rnn_state = blank_rnn_state(model, layers, chunks)
    weights = model.trainable_weights + model.non_trainable_weights
    return Network(model, allocate, problem, traced, layers, weights, rnn_state)


def _adapted_to(model: keras.Model, problem: PreparedProblem) -> PreparedProblem:
    """Add the scalers that a model allows: for a linear head, and integers that are no ids."""
    data, outputs, preprocess = problem.data, [], problem.spec.loader.preprocess
    for index, (tensor, output) in enumerate(zip(model.outputs, problem.outputs, strict=True)):
        target, loss = output.target, output.loss
        if preprocess and problem.may_scale(output) and head_activation(tensor) == "linear":
            target = replace(target, scaler=data.target_scaler(index, preprocess))
        has_own_shape = tuple(tensor.shape[1 + bool(data.chunk) :]) != target.shape
        if has_own_shape and loss.blame == SHARED and not has_fixed_outputs(problem.space):
            loss = replace(loss, blame=WITH_SEARCHED_OPTIONS)  # it may refuse this shape
        outputs.append(replace(output, target=target, loss=loss))
    if preprocess:
        kinds = enumerate(array.values.dtype.kind for array in data.first_rows.inputs)
        counts = [index for index, kind in kinds if kind != "f" and not may_be_ids(model, index)]
        data = data.with_scaled_counts(counts, preprocess)
    return replace(problem, data=data, outputs=outputs)


def _is_row_wise(layer: Any, training: bool) -> bool:
    if not private.is_keras_own(layer):
        return False
    if not isinstance(layer, keras.Layer):
        return type(layer).__name__ == "Pad"
    if isinstance(layer, keras.layers.BatchNormalization) and training and layer.trainable:
        return False
    return not (
        isinstance(layer, keras.layers.Lambda | keras.layers.Masking)
        or (training and isinstance(layer, _IMAGE_AUGMENTATION))  # some mix rows
        or layer.activity_regularizer is not None
        or getattr(layer, "mask_zero", False)
        or getattr(layer, "stateful", False)
        or not private.is_keras_own(getattr(layer, "activation", None) or layer)
    )
