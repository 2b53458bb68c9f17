"""The layers that are particular to `ReconstructionSpace`."""

from typing import Any

import keras
from keras import layers, ops

_saved = keras.saving.register_keras_serializable("nasrun")


@_saved
class GraphReasoning(keras.Layer):
    """Takes an encoder's map, then decoder maps whose sides are multiples of its own.

    Each encoder cell attends over the decoder cells under it. What it gathers is gated by one
    minus a sigmoid of the cell itself, and the result is added to the cell.
    """

    def build(self, shapes: Any) -> None:
        (*grid, width), hidden = shapes[0], max(1, shapes[0][-1] // 4)

        def dense(units: int, given: int, activation: Any = None) -> keras.Layer:
            layer = layers.Dense(units, activation, dtype=self.dtype_policy)
            layer.build((*grid, given))
            return layer

        self.queries = [dense(hidden, width) for _ in shapes[1:]]
        self.keys = [dense(hidden, shape[-1]) for shape in shapes[1:]]
        self.scores = [dense(1, hidden) for _ in shapes[1:]]
        self.gates = [dense(hidden, width, "sigmoid") for _ in shapes[1:]]
        self.merge = dense(width, width + hidden * len(shapes[1:]))

    def call(self, maps: list[Any]) -> Any:
        encoded, gathered = maps[0], []
        _, height, width, _ = encoded.shape
        parts = zip(maps[1:], self.queries, self.keys, self.scores, self.gates, strict=True)
        for decoded, query, key, score, gate in parts:
            side, keys = decoded.shape[1] // height, key(decoded)
            cells = ops.reshape(keys, (-1, height, side, width, side, keys.shape[-1]))
            cells = ops.transpose(cells, (0, 1, 3, 2, 4, 5))
            cells = ops.reshape(cells, (-1, height, width, side * side, keys.shape[-1]))
            scores = score(ops.relu(ops.expand_dims(query(encoded), 3) + cells))
            attended = ops.sum(ops.softmax(scores, axis=3) * cells, axis=3)
            gathered.append((1 - gate(encoded)) * attended)
        return encoded + self.merge(ops.concatenate([encoded, *gathered], axis=-1))

    def compute_output_shape(self, shapes: Any) -> Any:
        return shapes[0]


@_saved
class GuidedAttention(keras.Layer):
    """Takes features, an image and its reconstruction.

    It learns a mask from the difference of the last two, multiplies a 1x1 convolution of the
    features by it, and adds the features back.
    """

    def build(self, shapes: Any) -> None:
        (*grid, width), channels = shapes[0], shapes[1][-1]
        options = {"padding": "same", "dtype": self.dtype_policy}
        self.hidden = layers.Conv2D(3, 3, activation="relu", **options)
        self.gate = layers.Conv2D(1, 1, activation="sigmoid", **options)
        self.projection = layers.Conv2D(width, 1, **options)
        for layer, given in ((self.hidden, channels), (self.gate, 3), (self.projection, width)):
            layer.build((*grid, given))

    def call(self, tensors: list[Any]) -> Any:
        features, image, reconstruction = tensors
        difference = ops.image.resize(ops.abs(image - reconstruction), features.shape[1:3])
        return features + self.gate(self.hidden(difference)) * self.projection(features)

    def compute_output_shape(self, shapes: Any) -> Any:
        return shapes[0]


@_saved
class Beside(keras.Layer):
    """Gives its first input. The others thereby stay in the model, for a loss term to read."""

    def call(self, tensors: list[Any]) -> Any:
        return tensors[0]

    def compute_output_shape(self, shapes: Any) -> Any:
        return shapes[0]
