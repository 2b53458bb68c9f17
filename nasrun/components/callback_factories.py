"""From a config's `callbacks` to fresh, checked Keras callbacks."""

import copy
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
from keras.callbacks import Callback

from nasrun import callbacks as own_callbacks
from nasrun._util.history_keys import TOTALS, HistoryKeys
from nasrun._util.signatures import HyperparameterBinder, keyword_parameters, name_of
from nasrun.components.file_callbacks import ModelCheckpoint
from nasrun.config import PATIENCE, Hyperparameters, import_if_dotted
from nasrun.errors import ConfigError, describe, suggest
from nasrun.objective import Objective, RecordedObjective
from nasrun.rates import RatePlan

PATIENT = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)
"""The callbacks that count patience."""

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


def make_callbacks(settings: Hyperparameters, keywords: HyperparameterBinder) -> list[Callback]:
    """Return a new object for each callback, so that nothing carries over between trials."""
    declared = list(_declarations(settings.callbacks))
    names = [name for name, _, _ in declared]
    for name in settings.patience:
        if name not in names:
            raise ConfigError(
                f"{PATIENCE}{name} is set, but there is no such callback in 'callbacks'. "
                + suggest(name, names, "Declared")
            )
    return [
        _make(name, given, options, settings.patience.get(name), keywords)
        for name, given, options in declared
    ]


def split_off_warmup(
    callbacks: list[Callback], settings: Hyperparameters
) -> tuple[list[Callback], RatePlan | None]:
    """Take out a warmup callback. The loop follows its plan, with no hook at every step."""
    warmups = [
        each for each in callbacks if isinstance(each, own_callbacks.LearningRateWarmupCallback)
    ]
    if len(warmups) + settings.warms_up > 1:
        raise ConfigError("There are two warmups. Use warmup_lr or one LearningRateWarmupCallback.")
    return [each for each in callbacks if each not in warmups], warmups[0].plan if warmups else None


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


def _declarations(declared: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Yield each callback's name, its class or object, and its options."""
    if isinstance(declared, list | tuple):
        for item in declared:
            yield from _declarations(item)
    elif isinstance(declared, Mapping):
        for key, value in declared.items():
            if isinstance(value, Callback) or inspect.isclass(value):
                yield str(key), value, {}
            elif value is None or isinstance(value, Mapping):
                given = _look_up(key)
                yield name_of(given), given, dict(value or {})
            else:
                raise ConfigError(f"The options of the callback {key!r} are no dict: {value!r}.")
    elif declared is not None:
        given = _look_up(declared)
        yield name_of(given), given, {}


def _look_up(given: Any) -> Any:
    given = import_if_dotted(given)
    if isinstance(given, str) and given not in _CLASSES:
        raise ConfigError(f"There is no callback {given!r}. {suggest(given, _CLASSES)}")
    if not isinstance(given, str | Callback) and not callable(given):
        raise ConfigError(f"A callback is a name, or a Keras callback or its class: {given!r}.")
    return _CLASSES[given] if isinstance(given, str) else given


def _make(
    name: str, given: Any, options: dict[str, Any], patience: Any, keywords: HyperparameterBinder
) -> Callback:
    if isinstance(given, Callback):
        callback = _copy(given, options)
    else:
        if patience is not None and "patience" in keyword_parameters(given):
            options = options | {"patience": patience}
        if options.get("mode", "auto") not in ("auto", "min", "max") and given in PATIENT:
            raise ConfigError(f"{name}'s mode is 'min' or 'max'. Received: {options['mode']!r}.")
        if given in PATIENT and (odd := sorted(options.keys() - keyword_parameters(given).keys())):
            known = suggest(odd[0], keyword_parameters(given))
            raise ConfigError(f"{name} has no option {odd[0]!r}. {known}")
        if "schedule" in options and given is keras.callbacks.LearningRateScheduler:
            options = options | {"schedule": import_if_dotted(options["schedule"])}
        defaults = _DEFAULTS.get(name, {}) if given is _CLASSES.get(name) else {}
        try:
            callback = given(**keywords.bind(given, options, defaults=defaults))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"Cannot make the callback {name}. {describe(error)}") from error
    if not isinstance(callback, Callback):
        raise ConfigError(f"{name} is not a keras.callbacks.Callback.")
    if type(callback) is keras.callbacks.ModelCheckpoint:
        callback = ModelCheckpoint.like(callback)
    if type(callback) is keras.callbacks.TerminateOnNaN and not callback.raise_error:
        callback.needs_batch_hooks = False  # the loop stops on such a loss by itself
    if patience is not None:
        if not isinstance(patience, int | float) or patience < 0 or patience % 1:
            raise ConfigError(f"{PATIENCE}{name} is a whole number. Received: {patience!r}.")
        if not hasattr(callback, "patience"):
            raise ConfigError(f"{PATIENCE}{name} is set, but that callback has no patience.")
        callback.patience = int(patience)
    return callback


def _copy(callback: Callback, options: dict[str, Any]) -> Callback:
    advice = "Give its class and options instead: {MyCallback: {'option': value}}."
    if options:
        raise ConfigError(f"{name_of(callback)} is already made, so it takes no options. {advice}")
    try:
        # The model of an earlier `fit` is not part of the callback.
        return copy.deepcopy(callback, {id(getattr(callback, "model", None)): None})
    except Exception as error:
        raise ConfigError(
            f"Each trial needs its own {name_of(callback)}, but it cannot be copied. {advice} "
            + describe(error)
        ) from error
