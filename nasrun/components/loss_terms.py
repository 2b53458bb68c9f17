"""Terms that are added to the loss, and that see inputs, labels and inner features."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from nasrun._util.signatures import keyword_parameters
from nasrun.components.binding import HyperparameterBinder
from nasrun.config import TermCall
from nasrun.errors import ConfigError, suggest

_OFFERED = ("inputs", "y_true", "y_pred", "features")


class LossTerm:
    """A user's function of the global batch. It is given what its parameters name."""

    def __init__(self, name: str, call: TermCall, binder: HyperparameterBinder) -> None:
        self.name, self.weight, self.features = name, call.weight, call.features
        self.wants = [each for each in _OFFERED if each in keyword_parameters(call.func)]
        if not self.wants or bool(self.features) != ("features" in self.wants):
            raise ConfigError(
                f"The loss term {name!r} must have some of the parameters {', '.join(_OFFERED)}; "
                "the last one if, and only if, it lists the layers under 'features'."
            )
        given = call.kwargs | dict.fromkeys(self.wants)
        self._function, self.blame = binder.bind(call.func, given, ("loss_terms", name))

    def __call__(self, offered: dict[str, Any]) -> Any:
        with self.blame(f"The loss term {self.name!r} fails."):
            value = self._function(**{name: offered[name] for name in self.wants})
            return tf.reduce_mean(tf.cast(value, tf.float32))


def feature_names(terms: Sequence[LossTerm]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.features))


def with_features(model: keras.Model, terms: Sequence[LossTerm]) -> keras.Model:
    """Return a model with the same layers, whose outputs are followed by the terms' features."""
    layers, names = {layer.name: layer for layer in model.layers}, feature_names(terms)
    for name in names:
        if name not in layers:
            known = suggest(name, layers, "Layers")
            raise ConfigError(f"A loss term needs the layer {name!r}, which is not there. {known}")
    features = [keras.tree.flatten(layers[name].output)[0] for name in names]
    return keras.Model(model.input, [*model.outputs, *features]) if names else model
