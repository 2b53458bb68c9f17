"""Samples one model from a space, and allocates its variables as late as it can."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.random_state import IsolatedRandomState
from nasrun.components.prepared_problem import PreparedProblem
from nasrun.errors import ArchitectureError, ConfigError
from nasrun.model.ids import carriers_of_ids
from nasrun.search_spaces.graph.space import SearchSpace


class SampledModel(NamedTuple):
    """A model. Until `allocate` is called, its variables may only give their initial values."""

    model: keras.Model
    allocate: Callable[[], None] = lambda: None


def sample_model(
    problem: PreparedProblem,
    arch_seq: Sequence[int],
    seed: int,
    admit: Callable[[keras.Model], None],
) -> SampledModel:
    """Sample in the present strategy's scope. `admit` sees the model before it takes memory."""
    space, precision = problem.space, problem.spec.hyperparameters.precision
    random_state, strategy = IsolatedRandomState(seed), tf.distribute.get_strategy()

    @functools.cache
    def allocate() -> None:
        with random_state, strategy.scope(), keras.StatelessScope():
            pass  # leaving a scope allocates the weights that are pending

    try:
        with random_state, keras.StatelessScope(initialize_variables=False) as scope:
            model = _sample(space, arch_seq, precision)
    except (ArchitectureError, ConfigError) as error:
        if not private.needs_real_variables(error):
            raise
    else:
        admit(model)
        if not scope.state_mapping:
            return SampledModel(model, allocate)
    # A layer gave its weights values, as a pretrained one does. That needs real variables.
    with IsolatedRandomState(seed):
        model = _sample(space, arch_seq, precision)
    admit(model)
    return SampledModel(model)


def _sample(space: SearchSpace, arch_seq: Sequence[int], precision: str) -> keras.Model:
    if precision == "float32":
        return space.sample(arch_seq)
    keras.config.set_dtype_policy(f"mixed_{precision}")  # it ends with the isolated state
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
