"""One output of the network, with everything that judges it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nasrun.components.losses import Loss
from nasrun.components.metrics import Metric
from nasrun.data.arrays import Array
from nasrun.data.targets import Target
from nasrun.errors import ConfigError, suggest


@dataclass(frozen=True)
class Output:
    """A target, its loss and its metrics. `class_weights` has a value for each class index."""

    target: Target
    loss: Loss
    loss_weight: float
    class_weights: Array | None
    metrics: list[Metric]

    def batch_loss(self, dense: Any, predicted: Any, weights: Any) -> Any:
        """Trace the loss of one batch."""
        return self.loss(
            dense if self.loss.kind else self.target.for_users(dense), predicted, weights
        )


def read_class_weights(given: Any, target: Target, name: str) -> Array | None:
    """Return a weight for each class index. A class that is not named has weight 1."""
    if given is None:
        return None
    if target.kind == "values" or (target.kind == "binary" and target.shape[-1] > 1):
        raise ConfigError(f"class_weights needs one class for each example, but {name} has none.")
    if not isinstance(given, Mapping):
        raise ConfigError(f"class_weights maps each class to its weight. Received: {given!r}.")
    # JSON turns keys into text, and 1.0 is the same label as 1.
    indices: dict[Any, int] = {}
    for index, label in enumerate(target.classes):
        whole = label if isinstance(label, str) else int(label)
        indices |= {label: index, str(label): index, str(whole): index}
    weights = np.ones(len(target.classes), np.float32)
    for label, weight in given.items():
        if label not in indices:
            known = suggest(label, target.classes, "Classes")
            raise ConfigError(f"class_weights names {label!r}, which is no class. {known}")
        weights[indices[label]] = read_weight(weight, f"class_weights[{label!r}]")
    if not weights.any():
        raise ConfigError("Every class has a weight of 0, so nothing would be learned.")
    return weights


def read_weight(weight: Any, where: str) -> float:
    """Return a weight, which must be a finite number and not negative."""
    if not isinstance(weight, int | float) or not 0 <= weight < float("inf"):
        raise ConfigError(f"{where} must be a number, 0 or more. Received: {weight!r}.")
    return float(weight)
