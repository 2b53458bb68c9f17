"""Keras 3's `fit`, tuned: an epoch a call, batches gathered whole, no strategy."""

import math
from typing import Any

import keras
import tensorflow as tf
from keras import layers
from serving import load

ACTIVATIONS = [None, "swish", "relu", "tanh", "sigmoid"]


def build(request: dict[str, Any]) -> keras.Model:
    """Return the network that DenseSkipCoSpace builds for the request's `arch_seq`."""
    choices = iter(request["arch_seq"])
    features, outputs = (array.shape[1] for array in load(request["data"])[1])
    anchors = [keras.Input((features,))]
    for _ in range(request["num_layers"]):
        tensor = anchors[-1]
        if choice := next(choices):
            size, activation = divmod(choice - 1, 5)
            tensor = layers.Dense(16 * (size + 1), ACTIVATIONS[activation])(tensor)
        width = tensor.shape[-1]
        skips = [anchor for anchor in anchors[-3:] if next(choices)]
        skips = [skip if skip.shape[-1] == width else layers.Dense(width)(skip) for skip in skips]
        anchors.append(layers.ReLU()(layers.Add()([tensor, *skips])) if skips else tensor)
    head = layers.Dense(outputs, None if request["regression"] else "softmax")
    return keras.Model(anchors[0], head(anchors[-1]))


def fit(model: keras.Model, request: dict[str, Any], **options: Any) -> keras.callbacks.History:
    """Train a model as the request says. `options` go to `fit`."""
    settings, regression = request["hyperparameters"], request["regression"]
    (x, y), valid = load(request["data"])
    steps = math.ceil(len(x) / settings["batch_size"])
    x, y = tf.constant(x), tf.constant(y)

    def epoch(_: Any) -> tf.data.Dataset:
        order = tf.random.shuffle(tf.range(len(x)))
        starts = tf.data.Dataset.range(0, len(x), settings["batch_size"])
        return starts.map(lambda start: order[start : start + settings["batch_size"]])

    # One endless stream: starting an iterator for each epoch costs as much as a short epoch.
    train = tf.data.Dataset.range(settings["num_epochs"]).flat_map(epoch)
    train = train.map(lambda rows: (tf.gather(x, rows), tf.gather(y, rows))).prefetch(4)
    model.compile(
        keras.optimizers.Adam(settings["learning_rate"]),
        "mse" if regression else "categorical_crossentropy",
        metrics=["mse" if regression else "acc"],
        steps_per_execution=steps,
        jit_compile=False,
    )
    return model.fit(
        train,
        steps_per_epoch=steps,
        validation_data=tf.data.Dataset.from_tensors(valid),
        shuffle=False,
        **{"epochs": settings["num_epochs"], **options, "verbose": 0},
    )
