"""A sampled model, and everything that its steps share."""

from collections.abc import Sequence
from typing import Any

import keras

from nasrun._tf.fused_kernels import fuse
from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.history_keys import loss_names
from nasrun.components.loss_terms import with_features
from nasrun.components.optimizers import is_element_wise
from nasrun.components.prepared_problem import Task
from nasrun.data.dataset import TRAIN
from nasrun.distribution.batch_norm import synchronise
from nasrun.distribution.devices import has_one_thread
from nasrun.distribution.placement import Replicas
from nasrun.errors import ConfigError
from nasrun.model.build import Sample, all_layers
from nasrun.model.recurrence import Recurrence
from nasrun.training.weights import Weights

_SMALL_PRODUCT = 2**21  # multiplications in a layer's step, on average


class Network:
    """A model, made ready for one trial.

    Attributes:
        traced: The model, with the features that loss terms need after its own outputs.
        is_inline: Whether its steps are best run on the calling thread alone.
        loss_names: What each part of the loss is recorded as, if it is: outputs, and then terms.
    """

    def __init__(
        self, sample: Sample, task: Task, replicas: Replicas, seed: int, batch_size: int
    ) -> None:
        model = sample.model
        if model.metrics:
            raise ConfigError(
                f"A layer tracks the metric {model.metrics[0].name!r}, which nasrun would not "
                "record. Declare metrics with problem.metrics."
            )
        recipe = task.recipe
        self.model, self.replicas, self.layers = model, replicas, all_layers(model)
        self.outputs, self.terms = task.outputs, recipe.terms
        self.l2_decay = task.settings.l2_decay
        self.flood_level = task.settings.flood_level
        self.loss_names = loss_names(
            len(self.outputs), [*recipe.config.loss_terms], self.flood_level
        )
        rows = min(batch_size, task.data.stats[TRAIN].rows)
        self.is_inline = (
            replicas.on_cpu and replicas.ranks.count == 1 and _suits_one_thread(model, rows)
        )
        fuse(self.layers, replicas)
        self.sandbox = IsolatedRandomState(seed, 1)
        with self.sandbox:
            in_one_buffer = is_element_wise(recipe.optimizer)
            self.weights = Weights(sample, self.sandbox.seed_generator, in_one_buffer)
            self.traced = with_features(model, self.terms)
            self.recurrence = Recurrence(model, self.layers, task.some_chunks())
        synchronise(self.layers, replicas)

    def has_independent_rows(self, training: bool) -> bool:
        """Return whether it is known that no row changes the loss of another."""
        are_means = not self.terms and all(output.loss.is_mean_of_rows for output in self.outputs)
        return are_means and all(_is_row_wise(layer, training) for layer in self.layers)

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


def _suits_one_thread(model: keras.Model, rows: int) -> bool:
    """Return whether it works on vectors, and more threads are either no use or not there."""
    tensors = keras.tree.flatten([layer.output for layer in model.layers])
    weighted = max(1, sum(bool(layer.weights) for layer in model.layers))
    is_flat = all(len(tensor.shape) <= 2 for tensor in tensors)
    is_small = model.count_params() * rows / weighted <= _SMALL_PRODUCT
    return is_flat and (is_small or has_one_thread())


def _is_row_wise(layer: Any, training: bool) -> bool:
    if not type(layer).__module__.startswith("keras."):
        return False
    if not isinstance(layer, keras.Layer):
        return type(layer).__name__ == "Pad"
    if isinstance(layer, keras.layers.BatchNormalization) and training and layer.trainable:
        return False
    activation = getattr(layer, "activation", None)
    return not (
        isinstance(layer, keras.layers.Lambda | keras.layers.Masking)
        or (training and ".preprocessing." in type(layer).__module__)  # MixUp and its kin
        or layer.activity_regularizer is not None
        or getattr(layer, "mask_zero", False)
        or getattr(layer, "stateful", False)
        or (
            activation is not None
            and not getattr(activation, "__module__", "").startswith("keras.")
        )
    )
