"""A space of classifiers that also learn to reconstruct their input."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras

from nasrun._util.history_keys import output_name
from nasrun.errors import ConfigError, describe
from nasrun.search_spaces.blocks import Dense, chain, dropout_of, either, one_shape, value
from nasrun.search_spaces.graph.nodes import ConstantNode, Node
from nasrun.search_spaces.graph.operations import Operation, operation
from nasrun.search_spaces.graph.space import SearchSpace
from nasrun.search_spaces.graph.values import DependentNode
from nasrun.search_spaces.reconstruction_layers import Beside, GraphReasoning, GuidedAttention

_layers = keras.layers
# Xception's middle blocks, in the order in which a larger number of them brings each in.
_MIDDLE = (4, 8, 5, 9, 6, 10, 7, 11)


@dataclass(eq=False, repr=False)
class ReconstructionSpace(SearchSpace):
    """An Xception classifier with a decoder, for images in [-1, 1]. It gives logits.

    The decisions are the width, as a share of Xception's, the number of middle blocks, the dropout,
    and whether there is graph reasoning, and guided attention. The reference is RECCE's network:
    1, 8, 0.2, and both. For loss terms, it has the layers `embedding`, `decoder_1`, `decoder_2` and
    `reconstruction`.

    Args:
        widths: The shares to choose from.
        middle_blocks: The numbers to choose from, between 1 and 8.
        dropouts: The rates to choose from.
        graph_reasoning: Any of True and False.
        guided_attention: Any of True and False.
        encoder_weights: A weights file of `keras.applications.Xception(include_top=False)`, to
            start from. The only width is then 1.
    """

    widths: Sequence[float] | None = None
    middle_blocks: Sequence[int] = (1, 2, 4, 8)
    dropouts: Sequence[float] = (0.0, 0.2, 0.5)
    graph_reasoning: Sequence[bool] = (True, False)
    guided_attention: Sequence[bool] = (True, False)
    encoder_weights: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._image = one_shape(self, self.input_shape, 3, "inputs of (height, width, channels)")
        (self._logits,) = one_shape(self, self.output_shape, 1, "vectors as targets")
        self.widths = self.widths or ((1,) if self.encoder_weights else (0.125, 0.25, 0.5, 1))
        if self.encoder_weights and ([*self.widths] != [1] or self._image[-1] != 3):
            raise ConfigError("encoder_weights fit only the width 1, and images of 3 channels.")
        self._width = value(self, "width", self.widths, 1)
        self._middle = value(self, "middle blocks", self.middle_blocks, 8, range(1, 9))
        self._dropout = value(self, "dropout", self.dropouts, 0.2)
        self._reasons = value(self, "graph reasoning", self.graph_reasoning, True)
        self._attends = value(self, "guided attention", self.guided_attention, True)
        self._pretrained = _read_xception(self.encoder_weights) if self.encoder_weights else {}

    def build(self) -> Self:
        image = self.input_nodes[0]
        stem = self._normalised(
            image, "block1_conv1", 32, _layers.Conv2D, strides=2, padding="valid"
        )
        stem = self._normalised(
            self._relu(stem), "block1_conv2", 64, _layers.Conv2D, padding="valid"
        )
        features = self._block(self._relu(stem), "block2", (128, 128), pools=True)
        features = self._block(features, "block3", (256, 256), pools=True)
        features = self._block(features, "block4", (728, 728), pools=True)
        embedding = self._named(self._middle_blocks(features, 4), "embedding")
        *decoded, reconstruction = self._decoder(embedding)

        features = self._middle_blocks(embedding, 5, 6, 7)
        features = self._optional(self._reasons, GraphReasoning, features, *decoded)
        features = self._middle_blocks(features, 8)
        features = self._optional(self._attends, GuidedAttention, features, image, reconstruction)
        features = self._block(
            self._middle_blocks(features, 9, 10, 11), "block13", (728, 1024), True
        )
        for number, filters in ((1, 1536), (2, 2048)):
            features = self._relu(self._normalised(features, f"block14_sepconv{number}", filters))
        pooled = chain(self, features, ConstantNode(operation(_layers.GlobalAveragePooling2D)()))
        self.output_node = chain(
            self,
            self._joined(Beside, pooled, reconstruction),
            DependentNode(dropout_of, self._dropout),
            ConstantNode(Dense(self._logits, name=output_name(0))),
        )
        return self

    def sample(self, arch_seq: Any = None) -> keras.Model:
        model = super().sample(arch_seq)
        for layer in model.layers:
            if layer.name in self._pretrained:
                layer.set_weights(self._pretrained[layer.name])
        return model

    def _decoder(self, source: Node) -> list[Node]:
        """Return the outputs of its two residual blocks, and then the image."""
        maps = []
        for number, filters in enumerate((256, 128, 64), 1):
            doubled = chain(self, source, ConstantNode(operation(_layers.UpSampling2D)()))
            source = self._relu(self._normalised(doubled, f"up{number}", filters))
            if number < 3:
                block = self._block(source, f"refine{number}", (filters,) * 3)
                source = self._named(block, f"decoder_{number}")
                maps.append(source)
        height, width, channels = self._image
        pixels = operation(_layers.Conv2D)(channels, 1, activation="tanh")
        resizing = operation(_layers.Resizing)(height, width, name="reconstruction")
        return [*maps, chain(self, source, ConstantNode(pixels), ConstantNode(resizing))]

    def _middle_blocks(self, source: Node, *numbers: int) -> Node:
        for number in numbers:
            # Keras counts the stem as a block.
            options = source, self._block(source, f"block{number + 1}", (728,) * 3)
            source = either(self, self._middle, lambda count: options[number in _MIDDLE[:count]])  # noqa: B023
        return source

    def _block(self, source: Node, name: str, filters: Sequence[int], pools: bool = False) -> Node:
        body = source
        for number, each in enumerate(filters, 1):
            follows_relu = name == "block2" and number == 1
            body = self._normalised(
                body if follows_relu else self._relu(body), f"{name}_sepconv{number}", each
            )
        if pools:
            body = chain(self, body, ConstantNode(operation(_layers.MaxPooling2D)(3, 2, "same")))
            skip = {"kernel_size": 1, "strides": 2}
            source = self._normalised(source, f"{name}_skip", filters[-1], _layers.Conv2D, **skip)
        return self._joined(_layers.Add, body, source)

    def _normalised(
        self, source: Node, name: str, filters: int, kind: Any = _layers.SeparableConv2D, **own: Any
    ) -> Node:
        options = {"kernel_size": 3, "padding": "same", "use_bias": False, "name": name} | own

        def convolution(width: float) -> Operation:
            return operation(kind)(max(1, round(filters * width)), **options)

        normalisation = operation(_layers.BatchNormalization)(momentum=0.9, name=f"{name}_bn")
        return chain(
            self, source, DependentNode(convolution, self._width), ConstantNode(normalisation)
        )

    def _optional(self, decision: Any, kind: type, source: Node, *others: Node) -> Node:
        module = self._joined(kind, source, *others)
        return either(self, decision, lambda is_on: module if is_on else source)

    def _joined(self, kind: type, *sources: Node) -> Node:
        node = ConstantNode(operation(kind)())
        for source in sources:
            self.connect(source, node)
        return node

    def _relu(self, source: Node) -> Node:
        return chain(self, source, ConstantNode(operation(_layers.Activation)("relu")))

    def _named(self, source: Node, name: str) -> Node:
        return chain(self, source, ConstantNode(operation(_layers.Identity)(name=name)))


def _read_xception(path: str | os.PathLike[str]) -> dict[str, list[Any]]:
    """Return the weights of each layer, under the names that the space gives them."""
    if not os.path.isfile(path):  # Keras would download some names
        raise ConfigError(f"encoder_weights must be a file. Received: {path!r}.")
    try:
        model = keras.applications.Xception(include_top=False, weights=os.path.abspath(path))
    except Exception as error:
        raise ConfigError(f"Cannot read Xception's weights in {path}. {describe(error)}") from error
    # Keras leaves the layers on the skips unnamed.
    skips = (f"block{number}_skip{part}" for number in (2, 3, 4, 13) for part in ("", "_bn"))
    return {
        layer.name if layer.name.startswith("block") else next(skips): layer.get_weights()
        for layer in model.layers
        if layer.weights
    }
