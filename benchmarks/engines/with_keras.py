"""Evaluates with Keras 3's `fit`, tuned."""

from typing import Any

import keras
from serving import serve
from tuned_keras import build, fit


def evaluate(request: dict[str, Any]) -> float:
    keras.utils.set_random_seed(request["seed"])
    history = fit(build(request), request).history
    return -history["val_mse"][-1] if request["regression"] else history["val_acc"][-1]


serve(evaluate)
