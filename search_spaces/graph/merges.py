"""Operations that make one tensor of several."""

from collections.abc import Sequence
from typing import Any

import keras

from nasrun.errors import ConfigError
from nasrun.search_spaces.graph.layers import keras_activation
from nasrun.search_spaces.graph.nodes import Node
from nasrun.search_spaces.graph.operations import Linked
from nasrun.search_spaces.graph.space import SearchSpace


class _Merge(Linked):
    def __init__(
        self,
        search_space: SearchSpace,
        stacked_nodes: Sequence[Node] | None = None,
        activation: Any = None,
        axis: int = -1,
    ) -> None:
        super().__init__(search_space, stacked_nodes or [])
        self.activation, self.axis = keras_activation(activation), axis

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        if len(inputs) < 2:
            return inputs
        rank = max(len(tensor.shape) for tensor in inputs)
        if self.axis not in (-1, rank - 1) and not isinstance(self, AddByPadding):
            raise ConfigError(
                f"{self} works on the last axis, not on axis {self.axis}. For another axis, use a "
                "Keras layer, such as operation(keras.layers.Concatenate)(axis=1)."
            )
        merged = self._merge([_with_rank(tensor, rank) for tensor in inputs])
        if self.activation is None:
            return merged
        return keras.layers.Activation(self.activation)(merged)

    def _merge(self, tensors: list[Any]) -> Any:
        raise NotImplementedError


class Concatenate(_Merge):
    """Join the inputs on their last axis. Sequences are first zero-padded to one length."""

    def __init__(
        self, search_space: SearchSpace, stacked_nodes: Sequence[Node] | None = None, axis: int = -1
    ) -> None:
        super().__init__(search_space, stacked_nodes, axis=axis)

    def _merge(self, tensors: list[Any]) -> Any:
        if len(tensors[0].shape) == 3:
            length = max(tensor.shape[1] or 0 for tensor in tensors)
            tensors = [_padded(tensor, (length, tensor.shape[2])) for tensor in tensors]
        return keras.layers.Concatenate()(tensors)


class AddByPadding(_Merge):
    """Add the inputs, after zero-padding each axis to the largest."""

    def _merge(self, tensors: list[Any]) -> Any:
        by_axis = zip(*(tensor.shape[1:] for tensor in tensors), strict=True)
        largest = [max(size or 0 for size in sizes) for sizes in by_axis]
        return keras.layers.Add()([_padded(tensor, largest) for tensor in tensors])


class AddByProjecting(_Merge):
    """Add the inputs. One whose width is not the first one's gets a linear Dense layer."""

    def _merge(self, tensors: list[Any]) -> Any:
        width = tensors[0].shape[-1]
        return keras.layers.Add()(
            [
                tensor if tensor.shape[-1] == width else keras.layers.Dense(width)(tensor)
                for tensor in tensors
            ]
        )


def _with_rank(tensor: Any, rank: int) -> Any:
    missing = rank - len(tensor.shape)
    return keras.layers.Reshape((*tensor.shape[1:], *[1] * missing))(tensor) if missing else tensor


def _padded(tensor: Any, shape: Sequence[int]) -> Any:
    """Centre a tensor in `shape`, with the odd cell at the end. An axis of any length stays."""
    gaps = [goal - (size or goal) for goal, size in zip(shape, tensor.shape[1:], strict=True)]
    if not any(gaps):
        return tensor
    return keras.ops.pad(tensor, [(0, 0), *((gap // 2, gap - gap // 2) for gap in gaps)])
