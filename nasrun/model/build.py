"""Samples one model from a space, and allocates its variables as late as it can."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.random_state import IsolatedRandomState
from nasrun.errors import ArchitectureError
from nasrun.model.ids import carriers_of_ids
from nasrun.search_spaces.graph.space import SearchSpace


class Sample(NamedTuple):
    """A model. Until `allocate` is called, its variables may only give their initial values."""

    model: keras.Model
    allocate: Callable[[], None] = lambda: None


def sample_model(
    space: SearchSpace,
    arch_seq: Sequence[int],
    seed: int,
    precision: str,
    strategy: tf.distribute.Strategy,
    check: Callable[[keras.Model], None],
) -> Sample:
    """Sample in the strategy's scope. `check` sees the model before any weight is allocated."""
    sandbox = IsolatedRandomState(seed)

    @functools.cache
    def allocate() -> None:
        with sandbox, strategy.scope(), keras.StatelessScope():
            pass  # leaving a scope allocates the weights that are pending

    try:
        with sandbox, strategy.scope(), keras.StatelessScope(initialize_variables=False) as scope:
            model = _sample(space, arch_seq, precision)
    except ArchitectureError as error:
        if not private.needs_real_variables(error):
            raise
    else:
        check(model)
        if not scope.state_mapping:
            # Most trials train in the buffer and are never saved, so they need no variables.
            if not all(map(_needs_no_variables, all_layers(model))):
                allocate()
            return Sample(model, allocate)
    # A layer gave its weights values, as a pretrained one does. That needs real variables.
    with IsolatedRandomState(seed), strategy.scope():
        model = _sample(space, arch_seq, precision)
    check(model)
    return Sample(model)


def _needs_no_variables(layer: Any) -> bool:
    """Keras's own initializers give the same values each time that they are asked."""
    parts = [layer, *(each for name, each in vars(layer).items() if name.endswith("_initializer"))]
    return not isinstance(layer, keras.layers.RNN) and all(
        type(each).__module__.startswith("keras.") for each in parts
    )


def _sample(space: SearchSpace, arch_seq: Sequence[int], precision: str) -> keras.Model:
    if precision == "float32":
        return space.sample(arch_seq)
    keras.config.set_dtype_policy(f"mixed_{precision}")  # it ends with the sandbox
    model = space.sample(arch_seq)
    # Predictions of three digits would limit the score, so the head stays in float32.
    tensors = list(model.outputs)
    while tensors:
        layer, inputs = private.producer(tensors.pop())
        if isinstance(layer, keras.Layer):
            for each in [layer, *private.nested_layers(layer)]:
                each.dtype_policy = "float32"
            tensors += [] if layer.weights else inputs
    for layer in carriers_of_ids(model):  # in 16 bits, neighbouring ids would become one
        layer.autocast = False
    return model


def all_layers(model: keras.Model) -> list[Any]:
    """Return the layers and ops of a model, with those inside other layers."""
    found = {id(item): item for item in [*model.operations, *private.nested_layers(model)]}
    return list(found.values())
