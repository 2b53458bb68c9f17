"""From an optimizer's name and options to a Keras optimizer."""

import inspect
from dataclasses import dataclass
from typing import Any

import keras

from nasrun._util.history_keys import canonical
from nasrun._util.options import choose, name_and_options, refuse_unknown_options
from nasrun._util.signatures import keyword_parameters
from nasrun.components.binding import HyperparameterBinder
from nasrun.config import Hyperparameters
from nasrun.errors import ConfigError
from nasrun.failures import Blame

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


@dataclass(frozen=True)
class OptimizerFactory:
    """Makes a fresh optimizer."""

    cls: Any
    options: dict[str, Any]
    blame: Blame

    def __call__(self) -> keras.Optimizer:
        with self.blame(f"Cannot make the optimizer {self.cls.__name__}."):
            return self.cls(**self.options)


def resolve_optimizer(settings: Hyperparameters, binder: HyperparameterBinder) -> OptimizerFactory:
    """Of a user's own hyperparameters, the optimizer takes those that are left."""
    cls, options = name_and_options(settings.optimizer, "optimizer")
    if isinstance(cls, str):
        cls = choose(_CLASSES, cls, "optimizer", canonical(cls).lower().replace("_", ""))
    elif not (inspect.isclass(cls) and issubclass(cls, keras.Optimizer)):
        raise ConfigError(
            "Each trial makes its own optimizer, so give a name, a class, or a dict such as "
            f"{{'name': 'adam', 'beta_2': 0.99}}. Received: {cls!r}."
        )
    if "learning_rate" in options:
        raise ConfigError("learning_rate is a hyperparameter, not an option of the optimizer.")
    parameters = keyword_parameters(cls)
    for name in SHARED_OPTIONS:
        if name in parameters and getattr(settings, name) is not None:
            if name in options:
                raise ConfigError(f"{name} is given twice: by itself, and in the optimizer.")
            options[name] = getattr(settings, name)
    if cls in _CLASSES.values():  # their **kwargs would take anything
        refuse_unknown_options(cls.__name__, options, parameters)
    options["learning_rate"] = settings.learning_rate
    call, blame = binder.bind(cls, options, ("hyperparameters", "optimizer"), withheld=binder.taken)
    options = dict(call.keywords)
    for name in options.keys() & {"ema_overwrite_frequency", "gradient_accumulation_steps"}:
        if isinstance(options[name], float) and options[name].is_integer():  # as drivers pass it
            options[name] = int(options[name])
    if options.get("gradient_accumulation_steps") == 1:  # Keras refuses it, but a search needs it
        del options["gradient_accumulation_steps"]
    return OptimizerFactory(cls, options, blame)


def options_of_every_optimizer() -> set[str]:
    return {name for cls in _CLASSES.values() for name in keyword_parameters(cls)}


def with_loss_scaling(optimizer: keras.Optimizer, settings: Hyperparameters) -> keras.Optimizer:
    """In float16, small gradients would vanish. bfloat16 has the range of float32."""
    if settings.precision != "float16" or optimizer.loss_scale_factor:
        return optimizer
    return keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=settings.loss_scale)


def is_element_wise(optimizer: keras.Optimizer) -> bool:
    """Return whether it treats each number by itself, so that all weights can share a buffer."""
    known = [_CLASSES[name] for name in _ELEMENT_WISE if name in _CLASSES]
    return type(optimizer) in known and not optimizer.clipnorm
