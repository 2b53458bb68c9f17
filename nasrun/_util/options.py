"""The one way to write a choice: a name, or `{"name": ..., **options}`."""

import pkgutil
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from nasrun.errors import ConfigError, describe, suggest


def import_if_dotted(value: Any) -> Any:
    """Return the object that a name such as `package.module.function` means, else `value`."""
    if not isinstance(value, str) or not ("." in value or ":" in value):
        return value
    try:
        return pkgutil.resolve_name(value)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot import {value!r}. {describe(error)}") from error


def name_and_options(choice: Any, what: str) -> tuple[Any, dict[str, Any]]:
    """Split a choice. A dotted name is imported."""
    options = dict(choice) if isinstance(choice, Mapping) else {"name": choice}
    name = import_if_dotted(options.pop("name", None))
    if name is None:
        raise ConfigError(f"The {what} needs a 'name'. Received: {choice!r}.")
    if isinstance(name, str) and name.startswith("tfp_"):
        raise ConfigError(
            f"The {what} {name!r} is left out of nasrun, like all tfp_* names. Pass a function "
            "of (y_true, y_pred) in its place."
        )
    return name, options


def choose(table: Mapping[str, Any], name: Any, what: str, key: str | None = None) -> Any:
    """Return the entry of a name, which the table may know by another spelling, `key`."""
    key = key or str(name)
    if key not in table:
        raise ConfigError(f"There is no {what} {name!r}. {suggest(name, table)}")
    return table[key]


def refuse_unknown_options(owner: str, given: Iterable[Any], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise ConfigError(f"{owner} has no option {name!r}. {suggest(name, known)}")
