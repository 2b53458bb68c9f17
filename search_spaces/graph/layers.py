"""Fresh Keras layers, so that no two sampled models share weights."""

import re
from typing import Any

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun.errors import ConfigError, describe

# Keras saves a model that uses TensorFlow's own activations, and then cannot load it.
_KERAS_ACTIVATIONS = [
    (getattr(tf.nn, name), getattr(keras.activations, name))
    for name in (
        *("elu", "gelu", "leaky_relu", "log_softmax", "relu", "relu6", "selu"),
        *("sigmoid", "silu", "softmax", "softplus", "softsign", "tanh"),
    )
]


def keras_activation(value: Any) -> Any:
    """Return Keras's twin of an activation from `tf.nn`, and anything else as it is."""
    return next((twin for original, twin in _KERAS_ACTIVATIONS if value is original), value)


def clone_layer(layer: keras.Layer) -> keras.Layer:
    """Return a new layer like this one, with a copy of its weights if it has any."""
    # An automatic name could clash with that of a new layer.
    is_automatic = re.fullmatch(rf"{type(layer).__name__.lower()}\d*", layer.name.replace("_", ""))
    if type(layer) is keras.layers.Lambda:
        return private.copy_lambda(layer, None if is_automatic else layer.name)
    try:
        config = layer.get_config() | ({"name": None} if is_automatic else {})
        if "activation" in config and callable(getattr(layer, "activation", None)):
            config["activation"] = keras_activation(layer.activation)
        clone = type(layer).from_config(config)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The layer {layer.name!r} cannot be copied for each sampled model. Write "
            f"operation({type(layer).__name__})(...) in its place. {describe(error)}"
        ) from error
    if layer.weights:
        if not clone.built:
            clone.build_from_config(layer.get_build_config())
        clone.set_weights(layer.get_weights())
    inner = zip(*([each, *private.nested_layers(each)] for each in (layer, clone)), strict=False)
    for original, copy in inner:  # what `adapt` found is not all in the config and the weights
        if hasattr(original, "get_vocabulary") and original.get_vocabulary(False):
            copy.set_vocabulary(original.get_vocabulary(include_special_tokens=False))
        elif isinstance(copy, keras.layers.Normalization) and copy.weights:
            copy.finalize_state()
    return clone
