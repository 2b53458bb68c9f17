"""Makes a problem's space, and one model from it, refusing one that is too large to allocate."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from nasrun import internals
from nasrun.config import Limits
from nasrun.errors import ArchitectureError, ConfigError, NasrunError, TooLargeError, describe
from nasrun.keywords import Keywords, keyword_parameters, name_of, takes_any_keyword
from nasrun.machine import total_memory
from nasrun.sandbox import Sandbox
from nasrun.search_spaces.graph.space import SearchSpace, Shapes
from nasrun.search_spaces.graph.values import ValueNode
from nasrun.training.ids import carriers_of_ids

MakeSpace = Callable[[Shapes, Shapes, int | None], SearchSpace]

_BYTES = 4
# The buffer, its views, the gradient twice, two optimizer slots and one temporary.
_COPIES_OF_WEIGHTS = 7


def space_maker(func: Any, given: dict[str, Any], keywords: Keywords) -> MakeSpace:
    """Check a space's keywords, and return a function that builds it for given shapes."""
    names = keyword_parameters(func)
    by_name = "input_shape" in names or len(names) < 2
    shapes = dict.fromkeys(("input_shape", "output_shape") if by_name else ())
    if clash := sorted(given.keys() & {"input_shape", "output_shape"}):
        raise ConfigError(f"The space's {clash[0]} comes from the data, and cannot be given.")
    options = keywords.bind(func, given | shapes, positional=0 if by_name else 2)

    def make(input_shape: Shapes, output_shape: Shapes, seed: int | None) -> SearchSpace:
        takes_seed = "seed" in names or (inspect.isclass(func) and takes_any_keyword(func))
        seeded = ({"seed": seed} if takes_seed else {}) | options
        try:
            if by_name:
                space = func(**seeded | {"input_shape": input_shape, "output_shape": output_shape})
            else:
                space = func(input_shape, output_shape, **seeded)
            if not isinstance(space, SearchSpace):
                raise ConfigError(f"{name_of(func)} gave {space!r}, which is not a SearchSpace.")
            if all(
                node in space.input_nodes or isinstance(node, ValueNode) for node in space.nodes
            ):
                space.build()
        except NasrunError:
            raise
        except Exception as error:
            raise ConfigError(f"Cannot build {name_of(func)}. {describe(error)}") from error
        return space

    return make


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
    sandbox = Sandbox(seed)

    @functools.cache
    def allocate() -> None:
        with sandbox, strategy.scope(), keras.StatelessScope():
            pass  # leaving a scope allocates the weights that are pending

    try:
        with sandbox, strategy.scope(), keras.StatelessScope(initialize_variables=False) as scope:
            model = _sample(space, arch_seq, precision)
    except ArchitectureError as error:
        if not internals.needs_real_variables(error):
            raise
    else:
        check(model)
        if not scope.state_mapping:
            # Most trials train in the buffer and are never saved, so they need no variables.
            if not all(map(_needs_no_variables, all_layers(model))):
                allocate()
            return Sample(model, allocate)
    # A layer gave its weights values, as a pretrained one does. That needs real variables.
    with Sandbox(seed), strategy.scope():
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
        layer, inputs = internals.producer(tensors.pop())
        if isinstance(layer, keras.Layer):
            for each in [layer, *internals.nested_layers(layer)]:
                each.dtype_policy = "float32"
            tensors += [] if layer.weights else inputs
    for layer in carriers_of_ids(model):  # in 16 bits, neighbouring ids would become one
        layer.autocast = False
    return model


def all_layers(model: keras.Model) -> list[Any]:
    """Return the layers and ops of a model, with those inside other layers."""
    found = {id(item): item for item in [*model.operations, *internals.nested_layers(model)]}
    return list(found.values())


def activations_per_row(model: keras.Model) -> int:
    """Return how many numbers one example makes on its way through the model."""
    return sum(
        math.prod(size or 1 for size in tensor.shape[1:])
        + (activations_per_row(step) if hasattr(step, "operations") else 0)
        for step in model.operations
        for tensor in keras.tree.flatten(step.output)
    )


def check_size(model: keras.Model, limits: Limits, batch_size: int, replicas: int) -> None:
    """Refuse a model that breaks a limit, or that this machine's memory cannot train."""
    parameters = model.count_params()
    if limits.parameters and parameters > limits.parameters:
        raise TooLargeError(
            f"The network has {parameters:,} weights, and the limit is {limits.parameters:,}."
        )
    needed = _BYTES * (
        parameters * (_COPIES_OF_WEIGHTS + replicas) + batch_size * activations_per_row(model)
    )
    available = min(limits.memory or math.inf, total_memory())
    if needed > available:
        raise TooLargeError(
            f"Training {parameters:,} weights on batches of {batch_size} needs about "
            f"{needed / 1e9:,.3g} GB, and a trial may use {available / 1e9:,.3g} GB."
        )
