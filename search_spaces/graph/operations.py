"""What a node does with the tensors that reach it."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import keras

from nasrun._util.trees import map_leaves, unwrap
from nasrun.errors import ArchitectureError, ConfigError
from nasrun.search_spaces.graph.layers import clone_layer, keras_activation

if TYPE_CHECKING:
    from nasrun.search_spaces.graph.nodes import Node
    from nasrun.search_spaces.graph.space import SearchSpace


class Operation:
    """The base of all operations. By itself, it applies a Keras layer.

    A subclass writes `__call__`, and may write `init`. Each sampled model works on its own
    copy of the operation, so a subclass may keep the layers it makes, to share their weights.

    Example:
        >>> class Halve(Operation):
        ...     def __call__(self, inputs):
        ...         return keras.layers.Dense(inputs[0].shape[-1] // 2)(inputs[0])
    """

    layer: Any = None

    def __init__(self, layer: keras.Layer | None = None) -> None:
        self.layer = layer

    def init(self, node: "Node") -> None:
        """Run when this operation is set on, or chosen for, `node`. It may add edges."""

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        """Return a tensor, or a list of any number of them."""
        if not inputs:
            raise ArchitectureError(f"No tensor reaches {self}.")
        return self.layer(unwrap(inputs))

    def __str__(self) -> str:
        return type(self if self.layer is None else self.layer).__name__


class DeferredLayer(Operation):
    """A layer that is made when a model first needs it. Most options never are."""

    def __init__(self, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.cls, self.args, self.kwargs = cls, args, kwargs

    def make(self) -> None:
        if self.layer is None:
            args, options = map_leaves(keras_activation, (self.args, self.kwargs))
            self.layer = self.cls(*args, **options)

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        self.make()
        return super().__call__(inputs)

    def __str__(self) -> str:
        values = [*self.args, *self.kwargs.values()]
        shown = [getattr(value, "__name__", value) for value in values if value is not None]
        return f"{self.cls.__name__}({', '.join(map(str, shown))})"


def operation(cls: type) -> Callable[..., Operation]:
    """Turn a class of Keras layer into a maker of operations with the same arguments.

    Example:
        >>> Dense = operation(keras.layers.Dense)
        >>> print(Dense(32, activation="relu"))
        Dense(32, relu)
    """
    return lambda *args, **kwargs: DeferredLayer(cls, args, kwargs)


class Identity(Operation):
    """Pass the input on."""

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        return inputs


class Zero(Operation):
    """Give no tensor."""

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        return []


class Tensor(Operation):
    """Give `tensor`, whatever the inputs are."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        return self.tensor


class Linked(Operation):
    """An operation that draws edges from other nodes to its own."""

    def __init__(self, search_space: "SearchSpace", sources: "Node | Sequence[Node]") -> None:
        self.search_space = search_space
        self.sources = list(sources) if isinstance(sources, Sequence) else [sources]

    def init(self, node: "Node") -> None:
        for source in self.sources:
            self.search_space.connect(source, node)


class Connect(Linked):
    """Give the output of `source_node`, a node or a list of them, when chosen."""

    def __init__(self, search_space: "SearchSpace", source_node: "Node | Sequence[Node]") -> None:
        super().__init__(search_space, source_node)

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        return inputs


def as_operation(op: Any) -> Operation:
    """Return `op` as an operation, wrapping it if it is a Keras layer."""
    if isinstance(op, keras.Layer):
        return Operation(op)
    if not isinstance(op, Operation):
        raise ConfigError(
            "An operation is operation(LayerClass)(...), a Keras layer, or an instance of an "
            f"Operation subclass. Received: {op!r}."
        )
    return op


def is_keras_layer(op: Operation | None) -> bool:
    """Return whether an operation does nothing but apply one layer."""
    return type(op) in (Operation, DeferredLayer)


def working_copy(value: Any, copies: dict[int, Any]) -> Any:
    """Return one model's copy of an operation or layer. What was shared stays shared."""
    if not isinstance(value, Operation | keras.Layer | keras.Initializer):
        return value
    if id(value) not in copies:
        if isinstance(value, keras.Layer):
            copies[id(value)] = clone_layer(value)
        elif isinstance(value, keras.Initializer):
            # One of Keras's that was given no seed drew it when it was made, outside the trial.
            is_keras = type(value).__module__.startswith("keras.") and hasattr(value, "seed")
            copies[id(value)] = value.from_config(value.get_config()) if is_keras else value
        else:
            copies[id(value)] = twin = copy.copy(value)
            vars(twin).update(map_leaves(lambda leaf: working_copy(leaf, copies), vars(value)))
    return copies[id(value)]
