"""From an optimizer's name and options to a Keras optimizer."""

import inspect
from typing import Any

import keras
import tensorflow as tf

from nasrun._util.history_keys import canonical
from nasrun._util.options import name_and_options
from nasrun._util.signatures import HyperparameterBinder, keyword_parameters
from nasrun.config import Hyperparameters
from nasrun.errors import ConfigError, describe, suggest

SHARED_OPTIONS = ("epsilon", "momentum", "nesterov")
"""Hyperparameters that go to whichever optimizer has an option of that name."""

_WRAPPERS = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer", "OptimizerMap"}
_CLASSES: dict[str, Any] = {
    name.lower(): cls
    for name, cls in vars(keras.optimizers).items()
    if inspect.isclass(cls) and name not in _WRAPPERS
}
_ELEMENT_WISE = {
    *("adadelta", "adagrad", "adam", "adamax", "adamw", "ftrl"),
    *("lion", "nadam", "rmsprop", "schedulefreeadamw", "sgd"),
}


def optimizer_class(spec: Any) -> Any:
    """Return the class that a config's `optimizer` names."""
    given, _ = name_and_options(spec, "optimizer")
    if isinstance(given, str):
        name = canonical(given).lower().replace("_", "")
        if name not in _CLASSES:
            raise ConfigError(f"There is no optimizer {given!r}. {suggest(given, _CLASSES)}")
        return _CLASSES[name]
    if not (inspect.isclass(given) and issubclass(given, keras.Optimizer)):
        raise ConfigError(
            "Each trial makes its own optimizer, so give a name, a class, or a dict such as "
            f"{{'name': 'adam', 'beta_2': 0.99}}. Received: {given!r}."
        )
    return given


def make_optimizer(settings: Hyperparameters, keywords: HyperparameterBinder) -> keras.Optimizer:
    """Return a fresh optimizer. Of a user's own hyperparameters, it takes those that are left."""
    cls = optimizer_class(settings.optimizer)
    _, options = name_and_options(settings.optimizer, "optimizer")
    if "learning_rate" in options:
        raise ConfigError("learning_rate is a hyperparameter, not an option of the optimizer.")
    parameters = keyword_parameters(cls)
    for name in SHARED_OPTIONS:
        if name in parameters and getattr(settings, name) is not None:
            if name in options:
                raise ConfigError(f"{name} is given twice: by itself, and in the optimizer.")
            options[name] = getattr(settings, name)
    for name in options:
        if name not in parameters and cls in _CLASSES.values():
            raise ConfigError(f"{cls.__name__} has no option {name!r}. {suggest(name, parameters)}")
    left = HyperparameterBinder(
        {name: each for name, each in settings.own.items() if name not in keywords.taken}
    )
    options = left.bind(cls, options | {"learning_rate": settings.learning_rate})
    keywords.taken += left.taken
    for name in options.keys() & {"ema_overwrite_frequency", "gradient_accumulation_steps"}:
        if isinstance(options[name], float) and options[name].is_integer():  # as drivers pass it
            options[name] = int(options[name])
    if options.get("gradient_accumulation_steps") == 1:  # Keras refuses it, but a search needs it
        del options["gradient_accumulation_steps"]
    try:
        return cls(**options)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Cannot make the optimizer {cls.__name__}. {describe(error)}") from error


def with_loss_scaling(optimizer: keras.Optimizer, settings: Hyperparameters) -> keras.Optimizer:
    """In float16, small gradients would vanish. bfloat16 has the range of float32."""
    if settings.precision != "float16" or optimizer.loss_scale_factor:
        return optimizer
    return keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=settings.loss_scale)


def is_element_wise(optimizer: keras.Optimizer) -> bool:
    """Return whether it treats each number by itself, so that all weights can share a buffer."""
    known = [_CLASSES[name] for name in _ELEMENT_WISE if name in _CLASSES]
    return type(optimizer) in known and not optimizer.clipnorm


def apply_gradients(optimizer: keras.Optimizer, pairs: list[tuple[Any, keras.Variable]]) -> None:
    """Trace one update. Plain Adam on one buffer is a single kernel, with the same arithmetic."""
    gradient, variable = pairs[0]
    extras = (
        *("amsgrad", "weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "use_ema"),
        *("loss_scale_factor", "gradient_accumulation_steps"),
    )
    if (
        type(optimizer) is not keras.optimizers.Adam
        or any(getattr(optimizer, name) for name in extras)
        or len(optimizer.variables) != 4
        or variable.constraint
    ):
        optimizer.apply_gradients(pairs)
        return
    iterations, rate, momentum, velocity = (each.value for each in optimizer.variables)
    step = tf.cast(iterations.assign_add(1), gradient.dtype)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.value.handle,
        m=momentum.handle,
        v=velocity.handle,
        beta1_power=optimizer.beta_1**step,
        beta2_power=optimizer.beta_2**step,
        lr=tf.cast(rate, gradient.dtype),
        beta1=optimizer.beta_1,
        beta2=optimizer.beta_2,
        epsilon=optimizer.epsilon,
        grad=gradient,
    )
