"""From a config's `callbacks` to factories of Keras callbacks."""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras
from keras.callbacks import Callback

from nasrun import callbacks as own_callbacks
from nasrun._util.history_keys import TOTALS, HistoryKeys
from nasrun._util.options import choose, import_if_dotted, refuse_unknown_options
from nasrun._util.signatures import keyword_parameters, name_of
from nasrun.components.binding import Bound, HyperparameterBinder, Place
from nasrun.components.file_callbacks import ModelCheckpoint
from nasrun.config import PATIENCE, Hyperparameters
from nasrun.errors import ConfigError, describe, suggest
from nasrun.objective import Objective, RecordedObjective

PATIENT = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)
"""The callbacks that count patience."""

_GIVE_ITS_CLASS = "Give its class and options instead: {MyCallback: {'option': value}}."
_KERAS_NAMES = (
    *("EarlyStopping", "ReduceLROnPlateau", "LearningRateScheduler"),
    *("TerminateOnNaN", "SwapEMAWeights", "LambdaCallback", "CSVLogger"),
)
_CLASSES: dict[str, Any] = {
    **{name: getattr(keras.callbacks, name) for name in _KERAS_NAMES},
    **{name: getattr(own_callbacks, name) for name in own_callbacks.__all__},
    "ModelCheckpoint": ModelCheckpoint,
}


def _hold_then_decay(epoch: int, rate: float) -> float:
    return rate if epoch < 10 else rate * math.exp(-0.1)


_DEFAULTS: dict[str, dict[str, Any]] = {
    "ReduceLROnPlateau": {"patience": 5},
    "LearningRateScheduler": {"schedule": _hold_then_decay},
    "CSVLogger": {"filename": "training.csv"},
    "CSVExtendedLogger": {"filename": "training.csv"},
}


@dataclass(frozen=True)
class CallbackFactory:
    """Makes a new object each time, so that nothing carries over between trials."""

    name: str
    make: Bound
    patience: int | None

    def __call__(self) -> Callback:
        with self.make.blame(f"Cannot make the callback {self.name}."):
            callback = self.make.call()
        if not isinstance(callback, Callback):
            raise ConfigError(f"{self.name} is not a keras.callbacks.Callback.")
        if type(callback) is keras.callbacks.ModelCheckpoint:
            callback = ModelCheckpoint.like(callback)
        if type(callback) is keras.callbacks.TerminateOnNaN and not callback.raise_error:
            callback.needs_batch_hooks = False  # the loop stops on such a loss by itself
        if self.patience is not None:
            if not hasattr(callback, "patience"):
                raise ConfigError(
                    f"{PATIENCE}{self.name} is set, but that callback has no patience."
                )
            callback.patience = self.patience
        return callback


def resolve_callbacks(
    settings: Hyperparameters, binder: HyperparameterBinder
) -> list[CallbackFactory]:
    declared = list(_declarations(settings.callbacks, ("hyperparameters", "callbacks")))
    names = [name for name, *_ in declared]
    for name, patience in settings.patience.items():
        if name not in names:
            raise ConfigError(
                f"{PATIENCE}{name} is set, but there is no such callback in 'callbacks'. "
                + suggest(name, names, "Declared")
            )
        is_whole = isinstance(patience, int | float) and patience >= 0 and not patience % 1
        if patience is not None and not is_whole:
            raise ConfigError(f"{PATIENCE}{name} is a whole number. Received: {patience!r}.")
    patiences = {name: int(each) for name, each in settings.patience.items() if each is not None}
    return [_factory(*each, patiences.get(each[0]), binder) for each in declared]


def resolve_monitor(callback: Callback, keys: HistoryKeys, objective: Objective) -> dict[str, str]:
    """Return the `monitor` and `mode` for a callback that watches the history."""
    if not isinstance(callback, (*PATIENT, keras.callbacks.ModelCheckpoint)):
        return {}
    asker = f"{type(callback).__name__} monitors"
    key = keys.find(str(callback.monitor), asker)
    if key.name in TOTALS:
        raise ConfigError(f"{asker} {key.name!r}, which has no value for each epoch.")
    stated = None if callback.mode == "auto" else callback.mode
    if stated and key.mode and stated != key.mode:
        raise ConfigError(
            f"{asker} {key.name!r} with mode {stated!r}, so it would favour the worst epoch. "
            "Leave the mode out."
        )
    mode = key.mode or stated
    if not mode and isinstance(objective, RecordedObjective) and objective.key == key:
        mode = objective.mode
    if not mode:
        raise ConfigError(f"{asker} {key.name!r}. Say which way is better: mode 'min' or 'max'.")
    return {"monitor": key.name, "mode": mode}


def _declarations(declared: Any, place: Place) -> Iterator[tuple[str, Any, dict[str, Any], Place]]:
    """Yield each callback's name, its class or object, its options, and its place."""
    if isinstance(declared, list | tuple):
        for index, item in enumerate(declared):
            yield from _declarations(item, (*place, index))
    elif isinstance(declared, Mapping):
        for key, value in declared.items():
            if isinstance(value, Callback) or inspect.isclass(value):
                yield str(key), value, {}, (*place, key)
            elif value is None or isinstance(value, Mapping):
                given = _look_up(key)
                yield name_of(given), given, dict(value or {}), (*place, key)
            else:
                raise ConfigError(f"The options of the callback {key!r} are no dict: {value!r}.")
    elif declared is not None:
        given = _look_up(declared)
        yield name_of(given), given, {}, place


def _look_up(given: Any) -> Any:
    given = import_if_dotted(given)
    if not isinstance(given, str | Callback) and not callable(given):
        raise ConfigError(f"A callback is a name, or a Keras callback or its class: {given!r}.")
    return choose(_CLASSES, given, "callback") if isinstance(given, str) else given


def _factory(
    name: str,
    given: Any,
    options: dict[str, Any],
    place: Place,
    patience: int | None,
    binder: HyperparameterBinder,
) -> CallbackFactory:
    if isinstance(given, Callback):
        if options:
            raise ConfigError(f"{name} is already made, so it takes no options. {_GIVE_ITS_CLASS}")
        return CallbackFactory(name, Bound(lambda: _copy(given), binder.blame(place)), patience)
    if patience is not None and "patience" in keyword_parameters(given):
        options["patience"] = patience
    if given in PATIENT:  # Keras would take any option, and only warn of an unknown mode
        refuse_unknown_options(name, options, keyword_parameters(given))
        if options.get("mode", "auto") not in ("auto", "min", "max"):
            raise ConfigError(f"{name}'s mode is 'min' or 'max'. Received: {options['mode']!r}.")
    if "schedule" in options and given is keras.callbacks.LearningRateScheduler:
        options["schedule"] = import_if_dotted(options["schedule"])
    defaults = _DEFAULTS.get(name) if given is _CLASSES.get(name) else None
    return CallbackFactory(name, binder.bind(given, options, place, defaults=defaults), patience)


def _copy(callback: Callback) -> Callback:
    try:
        # The model of an earlier `fit` is not part of the callback.
        return copy.deepcopy(callback, {id(getattr(callback, "model", None)): None})
    except Exception as error:
        raise ConfigError(
            f"Each trial needs its own {name_of(callback)}, but it cannot be copied. "
            f"{_GIVE_ITS_CLASS} {describe(error)}"
        ) from error
