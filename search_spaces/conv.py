"""A space of convolutional networks for images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras

from nasrun.errors import ConfigError
from nasrun.search_spaces.blocks import add_heads, chain, decision, joined
from nasrun.search_spaces.graph.merges import AddByProjecting
from nasrun.search_spaces.graph.nodes import ConstantNode, Node
from nasrun.search_spaces.graph.operations import Connect, Identity, Zero, operation
from nasrun.search_spaces.graph.space import SearchSpace, shape_list

_layers = keras.layers


@dataclass(eq=False, repr=False)
class ConvSpace(SearchSpace):
    """Convolutional blocks and a dense head, for images of shape (height, width[, channels]).

    The first decision is the depth, 1 to `num_blocks`. Each block then has four: its convolution
    (filters, kernel, and plain or separable), its normalisation (none, batch or layer), a skip
    around those two, and its pooling (none, max or average). The last decision is global
    average pooling or flattening. Every `arch_seq` builds, on images of any size.

    Args:
        regression: True for a linear output, False for probabilities, or one for each output.
        num_blocks: The greatest depth.
        filters: The numbers of filters to choose from.
        kernels: The kernel sizes to choose from.
        dropout: The dropout rate before the output.
    """

    regression: bool | Sequence[bool] = True
    num_blocks: int = 4
    filters: Sequence[int] = (16, 32, 64)
    kernels: Sequence[int] = (3, 5)
    dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        images, targets = shape_list(self.input_shape), shape_list(self.output_shape)
        if any(len(shape) not in (2, 3) or shape[:2] != images[0][:2] for shape in images) or any(
            len(shape) != 1 for shape in targets
        ):
            raise ConfigError(
                "ConvSpace maps images of one size, (height, width[, channels]), to vectors. "
                f"Received inputs of shape {self.input_shape} and targets of shape "
                f"{self.output_shape}."
            )

    def build(self) -> Self:
        depth = decision([], "depth")
        self.add_node(depth)
        images = [
            node
            if len(shape) == 3
            else chain(self, node, ConstantNode(operation(_layers.Reshape)((*shape, 1))))
            for node, shape in zip(self.input_nodes, shape_list(self.input_shape), strict=True)
        ]
        block = joined(self, images)
        for _ in range(self.num_blocks):
            block = self._block(block)
            depth.add_op(Connect(self, block))
        summaries = [operation(_layers.GlobalAveragePooling2D)(), operation(_layers.Flatten)()]
        features = chain(self, depth, decision(summaries, "summary"))
        add_heads(self, features, self.regression, self.dropout)
        return self

    def _block(self, source: Node) -> Node:
        convolutions = [
            operation(layer)(filters, kernel, padding="same")
            for filters in self.filters
            for kernel in self.kernels
            for layer in (_layers.Conv2D, _layers.SeparableConv2D)
        ]
        normalisations = [
            Identity(),
            # At Keras's 0.99, the moving statistics lag too far behind in a short trial.
            operation(_layers.BatchNormalization)(momentum=0.9),
            operation(_layers.LayerNormalization)(),
        ]
        poolings = [
            operation(layer)(2, padding="same")
            for layer in (_layers.MaxPooling2D, _layers.AveragePooling2D)
        ]
        body = chain(
            self,
            source,
            decision(convolutions, "convolution"),
            decision(normalisations, "normalisation"),
        )
        skip = decision([Zero(), Connect(self, source)], "skip")
        return chain(
            self,
            ConstantNode(AddByProjecting(self, [body, skip])),
            ConstantNode(operation(_layers.Activation)("relu")),
            decision([Identity(), *poolings], "pooling"),
        )
