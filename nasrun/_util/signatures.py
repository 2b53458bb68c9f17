"""Keyword arguments for the functions and classes that a config names."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from nasrun.errors import ConfigError, suggest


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


def _as_meant(value: Any, parameter: inspect.Parameter) -> Any:
    """Drivers pass whole floats for integers, and JSON drops the point from whole floats."""
    if type(value) is float and value.is_integer():
        wants_int = parameter.annotation in (int, "int") or type(parameter.default) is int
        return int(value) if wants_int else value
    return float(value) if type(value) is int and type(parameter.default) is float else value


class HyperparameterBinder:
    """Hands a user's own hyperparameters to whatever has a parameter of that name."""

    def __init__(self, own: Mapping[str, Any]) -> None:
        self._own = own
        self.taken: list[str] = []
        self._offered: set[str] = set()

    def bind(
        self,
        function: Callable[..., Any],
        given: Mapping[str, Any],
        positional: int = 0,
        defaults: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Return the checked keywords for a call that also passes `positional` arguments."""
        signature = inspect.signature(function)
        leading = list(signature.parameters)[:positional]
        names = [name for name in keyword_parameters(function) if name not in leading]
        free = {name for name in names if name not in given and name != "seed"}
        taken = {name: value for name, value in self._own.items() if name in free}
        self._offered |= free
        self.taken += taken
        keywords = {**(defaults or {}), **taken, **given}
        for name in keywords.keys() & set(names):
            keywords[name] = _as_meant(keywords[name], signature.parameters[name])
        unknown = [name for name in given if name not in names]
        if unknown and not takes_any_keyword(function):
            raise ConfigError(
                f"{name_of(function)} has no option {unknown[0]!r}. {suggest(unknown[0], names)}"
            )
        try:
            signature.bind(*[None] * positional, **keywords)
        except TypeError as error:
            raise ConfigError(f"{name_of(function)}{signature}: {error}.") from None
        return keywords

    def check_all_taken(self, built_in: Collection[str]) -> None:
        """Refuse a hyperparameter that nothing uses: it is misspelt, or searched in vain."""
        for name in self._own:
            if name not in self.taken:
                raise ConfigError(
                    f"Nothing uses the hyperparameter {name!r}: it is not a setting, and not a "
                    "free parameter of the space, loader, augmenter, loss or a callback. "
                    + suggest(name, [*built_in, *self._offered])
                )
