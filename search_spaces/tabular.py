"""Spaces of dense networks. An `arch_seq` builds the same network as in DeepHyper 0.7."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from nasrun.errors import ConfigError
from nasrun.search_spaces.blocks import Dense, add_heads, chain, decision, joined
from nasrun.search_spaces.graph.merges import AddByProjecting
from nasrun.search_spaces.graph.nodes import ConstantNode, Node
from nasrun.search_spaces.graph.operations import Connect, Identity, Operation, Zero
from nasrun.search_spaces.graph.space import SearchSpace, shape_list

_AUTOENCODER_UNITS = (128, 64, 32, 16, 8, 16, 32, 64, 128)


def _relu_layers(widths: range) -> list[Operation]:
    return [Dense(width, activation="relu") for width in widths]


@dataclass(eq=False, repr=False)
class _DenseSpace(SearchSpace):
    regression: bool | Sequence[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        rank = max(len(shape) for shape in shape_list(self.input_shape))
        if any(len(shape) != rank for shape in shape_list(self.output_shape)):
            raise ConfigError(
                f"{type(self).__name__} changes only the last axis, so it cannot turn inputs of "
                f"shape {self.input_shape} into targets of shape {self.output_shape}. Flatten "
                "each example, or use ConvSpace for images."
            )


class OneLayerSpace(_DenseSpace):
    """One ReLU layer of 1 to 999 units for each input, concatenated.

    Args:
        regression: True for a linear output, False for probabilities, or one for each output.
    """

    def build(self) -> Self:
        hidden = [
            chain(self, source, decision(_relu_layers(range(1, 1000))))
            for source in self.input_nodes
        ]
        add_heads(self, joined(self, hidden), self.regression)
        return self


@dataclass(eq=False, repr=False)
class FeedForwardSpace(_DenseSpace):
    """A stack of layers, each left out or a ReLU layer of a chosen width.

    Args:
        regression: True for a linear output, False for probabilities, or one for each output.
        num_units: The arguments of the `range` of widths.
        num_layers: The greatest depth.
    """

    regression: bool | Sequence[bool] = True
    num_units: Sequence[int] = (1, 11)
    num_layers: int = 10

    def build(self) -> Self:
        layers = [
            decision([Identity(), *_relu_layers(range(*self.num_units))])
            for _ in range(self.num_layers)
        ]
        add_heads(self, chain(self, joined(self, self.input_nodes), *layers), self.regression)
        return self


@dataclass(eq=False, repr=False)
class DenseSkipCoSpace(_DenseSpace):
    """A stack of dense cells, each with optional skips from the last three.

    A cell chooses no layer, or 16 to 96 units with one of five activations. Then it chooses,
    oldest first, which of the last three cells' outputs to add to its own.

    Args:
        regression: True for a linear output, False for probabilities, or one for each output.
        num_layers: The number of cells.
        dropout: The dropout rate before the output.
    """

    regression: bool | Sequence[bool] = True
    num_layers: int = 10
    dropout: float = 0.0

    def build(self) -> Self:
        anchors = [joined(self, self.input_nodes)]
        for _ in range(self.num_layers):
            layers = [
                Dense(width, activation=activation)
                for width in range(16, 97, 16)
                for activation in (None, "swish", "relu", "tanh", "sigmoid")
            ]
            layer = chain(self, anchors[-1], decision([Identity(), *layers]))
            skips = [decision([Zero(), Connect(self, anchor)]) for anchor in anchors[-3:]]
            anchors.append(ConstantNode(AddByProjecting(self, [layer, *skips], activation="relu")))
        add_heads(self, anchors[-1], self.regression, self.dropout)
        return self


@dataclass(eq=False, repr=False)
class SupervisedRegAutoEncoderSpace(_DenseSpace):
    """An autoencoder (`output_0`) with a regressor on its latent layer (`output_1`).

    Args:
        units: Has no effect, as in DeepHyper 0.7, so that old results keep their meaning.
        num_layers: The depth of the regressor.
    """

    regression: bool = field(default=True, init=False)
    units: Sequence[int] = _AUTOENCODER_UNITS
    num_layers: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(shape_list(self.output_shape)) != 2:
            raise ConfigError(
                f"{type(self).__name__} needs two targets, [x, y]. "
                f"The data has targets of shape {self.output_shape}."
            )
        if tuple(self.units) != _AUTOENCODER_UNITS:
            warnings.warn("`units` does not change this space's widths.", stacklevel=3)

    def build(self) -> Self:
        def stack(source: Node, bounds: list[tuple[int, int]]) -> Node:
            widths = [range(low, high + 1, 2) for low, high in bounds]
            layers = [decision([Identity(), *_relu_layers(each)]) for each in widths]
            return chain(self, source, *layers)

        narrowing = [(64, 128), (32, 64), (16, 32), (8, 16)]
        latent = stack(joined(self, self.input_nodes), [*narrowing, (2, 8)])
        decoded = stack(latent, narrowing[::-1])
        hidden = [decision(_relu_layers(range(16, 129, 16))) for _ in range(self.num_layers)]
        ends = [decoded, chain(self, latent, *hidden)]
        for index, (end, shape) in enumerate(zip(ends, shape_list(self.output_shape), strict=True)):
            self.connect(end, ConstantNode(Dense(shape[-1], name=f"output_{index}")))
        return self
