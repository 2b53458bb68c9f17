"""One output of the network, with everything that judges it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nasrun._util.history_keys import output_name
from nasrun.components.losses import Loss
from nasrun.components.metrics import Metric
from nasrun.data.arrays import Array
from nasrun.data.targets import Target
from nasrun.errors import ConfigError, suggest

EVERY_OUTPUT = None


@dataclass(frozen=True)
class Output:
    """A target, its loss and its metrics. `class_weights` has a value for each class index."""

    target: Target
    loss: Loss
    loss_weight: float
    class_weights: Array | None
    metrics: list[Metric]


def is_keyed_by_output(setting: Any) -> bool:
    """Return whether a setting is a dict like `{"output_0": ...}`."""
    return isinstance(setting, Mapping) and any(str(key).startswith("output") for key in setting)


def by_output(setting: Mapping[Any, Any], outputs: int, what: str) -> list[Any]:
    """Return a dict's value for each output, or None. Its key `EVERY_OUTPUT` stands for all."""
    names = [output_name(index) for index in range(outputs)]
    for key in setting:
        if key not in (*names, EVERY_OUTPUT):
            raise ConfigError(f"{what} names {key!r}, which is no output. {suggest(key, names)}")
    return [setting.get(name, setting.get(EVERY_OUTPUT)) for name in names]


def read_loss_weights(given: Any, outputs: int) -> list[float]:
    if isinstance(given, list | tuple):
        if len(given) != outputs:
            raise ConfigError(f"There are {len(given)} loss_weights, but {outputs} outputs.")
        given = {output_name(index): weight for index, weight in enumerate(given)}
    if not isinstance(given, Mapping | None):
        raise ConfigError(f"loss_weights is a list, or a dict by output. Received: {given!r}.")
    weights = by_output(given or {}, outputs, "loss_weights")
    return [1.0 if each is None else _read_weight(each, "A loss weight") for each in weights]


def class_weights_by_output(given: Any, outputs: int) -> list[Any]:
    if is_keyed_by_output(given) and all(isinstance(each, Mapping) for each in given.values()):
        return by_output(given, outputs, "class_weights")
    if given and outputs > 1:
        raise ConfigError("With several outputs, write class_weights={'output_0': {...}}.")
    return [given or None] * outputs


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
        weights[indices[label]] = _read_weight(weight, f"class_weights[{label!r}]")
    if not weights.any():
        raise ConfigError("Every class has a weight of 0, so nothing would be learned.")
    return weights


def _read_weight(weight: Any, where: str) -> float:
    """Return a weight, which must be a finite number and not negative."""
    if not isinstance(weight, int | float) or not 0 <= weight < float("inf"):
        raise ConfigError(f"{where} must be a number, 0 or more. Received: {weight!r}.")
    return float(weight)
