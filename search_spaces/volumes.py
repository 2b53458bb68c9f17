"""Spaces of 3-D convolutional networks: one that segments a volume, and one that measures it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras

from nasrun._util.history_keys import output_name
from nasrun.errors import ConfigError
from nasrun.search_spaces.blocks import Dense, chain, dropout_of, either, one_shape, value
from nasrun.search_spaces.graph.merges import Concatenate
from nasrun.search_spaces.graph.nodes import ConstantNode, Node
from nasrun.search_spaces.graph.operations import Identity, Operation, operation
from nasrun.search_spaces.graph.space import SearchSpace
from nasrun.search_spaces.graph.values import DependentNode

_layers = keras.layers
Conv3D = operation(_layers.Conv3D)
Activation = operation(_layers.Activation)
_POOLINGS = {"max": operation(_layers.MaxPooling3D), "average": operation(_layers.AveragePooling3D)}
_VOLUME = "(depth, height, width, channels)"


@dataclass(eq=False, repr=False)
class UNet3DSpace(SearchSpace):
    """3-D U-Nets, from volumes of any size to a sigmoid for each voxel and channel of the target.

    The decisions are the depth, the first level's filters, which double with each level, the
    kernel, and the normalisation. The reference is DistMIS's network: 3, 8, 3 and batch.

    Args:
        depths: How many levels there may be above the bottleneck.
        widths: The first level's filters to choose from.
        kernels: The kernel sizes to choose from.
        normalisations: Any of `batch`, `group` and `none`.
    """

    depths: Sequence[int] = (1, 2, 3, 4)
    widths: Sequence[int] = (4, 8, 16)
    kernels: Sequence[int] = (3, 5)
    normalisations: Sequence[str] = ("batch", "group", "none")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._volume = one_shape(self, self.input_shape, 4, f"inputs of {_VOLUME}")
        self._mask = one_shape(self, self.output_shape, 4, f"targets of {_VOLUME}")
        self._depth = value(self, "depth", self.depths, 3)
        self._width = value(self, "width", self.widths, 8)
        self._kernel = value(self, "kernel", self.kernels, 3)
        kinds = ("batch", "group", "none")
        self._normalisation = value(self, "normalisation", self.normalisations, "batch", kinds)

    def build(self) -> Self:
        def head(kernel: int) -> Operation:
            options = {"padding": "same", "activation": "sigmoid", "name": output_name(0)}
            return Conv3D(self._mask[-1], kernel, **options)

        features = self._level(0, self.input_nodes[0], self._volume[:3])
        self.output_node = chain(self, features, DependentNode(head, self._kernel))
        return self

    def _level(self, level: int, source: Node, sizes: Sequence[int]) -> Node:
        down = self._twice_convolved(level, source)
        if level == max(self._depth.values):
            return down

        def upsampling(width: int, kernel: int) -> Operation:
            return operation(_layers.Conv3DTranspose)(width << level, kernel, 2, "same")

        pooled = chain(self, down, ConstantNode(_POOLINGS["max"](2, padding="same")))
        deeper = self._level(level + 1, pooled, [math.ceil(size / 2) for size in sizes])
        risen = chain(self, deeper, DependentNode(upsampling, self._width, self._kernel))
        if any(size % 2 for size in sizes):
            cropping = operation(_layers.Cropping3D)([(0, size % 2) for size in sizes])
            risen = chain(self, risen, ConstantNode(cropping))
        up = self._twice_convolved(level, ConstantNode(Concatenate(self, [risen, down])))
        return either(self, self._depth, lambda depth: up if depth > level else down)

    def _twice_convolved(self, level: int, source: Node) -> Node:
        def convolution(width: int, kernel: int) -> Operation:
            return Conv3D(width << level, kernel, padding="same")

        def normalisation(kind: str, width: int) -> Operation:
            if kind == "group":
                return operation(_layers.GroupNormalization)(math.gcd(width, 4))
            # At Keras's 0.99, the moving statistics lag too far behind in a short trial.
            return (
                operation(_layers.BatchNormalization)(momentum=0.9)
                if kind == "batch"
                else Identity()
            )

        for _ in range(2):
            source = chain(
                self,
                source,
                DependentNode(convolution, self._width, self._kernel),
                DependentNode(normalisation, self._normalisation, self._width),
                ConstantNode(Activation("relu")),
            )
        return source


@dataclass(eq=False, repr=False)
class CosmoFlowSpace(SearchSpace):
    """Stages of 3-D convolution and pooling, then dense layers, for targets in [-1, 1].

    The decisions are the stages, the first stage's filters, which double with each stage, the
    kernel, the pooling, the activation, the dense sizes and their dropout. The reference is
    CosmoFlow's network: 5, 32, 3, max, leaky_relu, (128, 64) and 0.5. The output is 1.2 x tanh.

    Args:
        stages: The numbers of stages to choose from.
        widths: The first stage's filters to choose from.
        kernels: The kernel sizes to choose from.
        poolings: Any of `max` and `average`.
        activations: Keras's names. `leaky_relu` has the slope 0.3.
        dense_sizes: Pairs of sizes to choose from.
        dropouts: The rates to choose from.
    """

    stages: Sequence[int] = (3, 4, 5)
    widths: Sequence[int] = (8, 16, 32)
    kernels: Sequence[int] = (2, 3)
    poolings: Sequence[str] = ("max", "average")
    activations: Sequence[str] = ("leaky_relu", "relu", "swish")
    dense_sizes: Sequence[Sequence[int]] = ((32, 16), (64, 32), (128, 64))
    dropouts: Sequence[float] = (0.0, 0.25, 0.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_shape(self, self.input_shape, 4, f"inputs of {_VOLUME}")
        (self._targets,) = one_shape(self, self.output_shape, 1, "vectors as targets")
        if any(not isinstance(each, Sequence) or len(each) != 2 for each in self.dense_sizes):
            raise ConfigError(f"dense_sizes is a list of pairs. Received: {self.dense_sizes!r}.")
        self._stages = value(self, "stages", self.stages, 5)
        self._width = value(self, "width", self.widths, 32)
        self._kernel = value(self, "kernel", self.kernels, 3)
        self._pooling = value(self, "pooling", self.poolings, "max", _POOLINGS)
        self._activation = value(
            self, "activation", self.activations, "leaky_relu", vars(keras.activations)
        )
        self._dense = value(self, "dense sizes", [*map(tuple, self.dense_sizes)], (128, 64))
        self._dropout = value(self, "dropout", self.dropouts, 0.5)

    def build(self) -> Self:
        stages: list[Node] = [self.input_nodes[0]]
        for stage in range(max(self._stages.values)):
            stages.append(self._stage(stage, stages[-1]))
        last = either(self, self._stages, stages.__getitem__)
        features = chain(self, last, ConstantNode(operation(_layers.Flatten)()))
        for place in range(2):
            features = chain(
                self,
                features,
                DependentNode(lambda sizes, place=place: Dense(sizes[place]), self._dense),
                DependentNode(_activation, self._activation),
                DependentNode(dropout_of, self._dropout),
            )
        self.output_node = chain(
            self,
            features,
            ConstantNode(Dense(self._targets, activation="tanh")),
            ConstantNode(operation(_layers.Rescaling)(1.2, name=output_name(0))),
        )
        return self

    def _stage(self, stage: int, source: Node) -> Node:
        def convolution(width: int, kernel: int) -> Operation:
            return Conv3D(width << stage, kernel, padding="same")

        return chain(
            self,
            source,
            DependentNode(convolution, self._width, self._kernel),
            DependentNode(_activation, self._activation),
            DependentNode(lambda kind: _POOLINGS[kind](2, padding="same"), self._pooling),
        )


def _activation(name: Any) -> Operation:
    # Keras's layer has the slope 0.3, and its function 0.2.
    return operation(_layers.LeakyReLU)() if name == "leaky_relu" else Activation(name)
