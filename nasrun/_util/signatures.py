"""Keyword arguments for the functions and classes that a config names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from nasrun._util.options import refuse_unknown_options
from nasrun.errors import ConfigError


def name_of(function: object) -> str:
    """Return the name by which messages and histories call a function, class or object."""
    function = getattr(function, "func", function)  # sees through a partial
    return getattr(function, "__name__", type(function).__name__)


def keyword_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters that can be passed by name."""
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    """Return whether a function has `**kwargs`."""
    parameters = inspect.signature(function).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def free_parameters(function: Callable[..., Any], positional: int) -> list[str]:
    """Return the names that are left after so many positional arguments."""
    leading = list(inspect.signature(function).parameters)[:positional]
    return [name for name in keyword_parameters(function) if name not in leading]


def checked_keywords(
    function: Callable[..., Any], given: Mapping[str, Any], positional: int = 0
) -> dict[str, Any]:
    """Return the keywords for a call that also passes `positional` arguments, if they fit."""
    signature, names = inspect.signature(function), free_parameters(function, positional)
    if not takes_any_keyword(function):
        refuse_unknown_options(name_of(function), given, names)
    try:
        signature.bind(*[None] * positional, **given)
    except TypeError as error:
        raise ConfigError(f"{name_of(function)}{signature}: {error}.") from None
    return {
        name: _as_meant(value, signature.parameters[name]) if name in names else value
        for name, value in given.items()
    }


def _as_meant(value: Any, parameter: inspect.Parameter) -> Any:
    """Drivers pass whole floats for integers, and JSON drops the point from whole floats."""
    if type(value) is float and value.is_integer():
        wants_int = parameter.annotation in (int, "int") or type(parameter.default) is int
        return int(value) if wants_int else value
    return float(value) if type(value) is int and type(parameter.default) is float else value
