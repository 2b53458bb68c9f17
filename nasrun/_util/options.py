"""The shared ways to write a setting: by name with options, and once or for each output."""

from collections.abc import Mapping
from typing import Any

from nasrun._util.history_keys import output_name
from nasrun.config import import_if_dotted
from nasrun.errors import ConfigError, suggest


def name_and_options(spec: Any, what: str) -> tuple[Any, dict[str, Any]]:
    """Split `name` or `{"name": name, **options}`. A dotted name is imported."""
    options = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
    name = import_if_dotted(options.pop("name", None))
    if name is None:
        raise ConfigError(f"The {what} needs a 'name'. Received: {spec!r}.")
    if isinstance(name, str) and name.startswith("tfp_"):
        raise ConfigError(
            f"The {what} {name!r} is left out of nasrun, like all tfp_* names. Pass a function "
            "of (y_true, y_pred) in its place."
        )
    return name, options


def is_keyed_by_output(setting: Any) -> bool:
    """Return whether a setting is a dict like `{"output_0": ...}`."""
    return isinstance(setting, Mapping) and any(str(key).startswith("output") for key in setting)


def by_output(setting: Mapping[str, Any], outputs: int, what: str) -> list[Any]:
    """Return a dict's value for each output, and None where it has none."""
    names = [output_name(index) for index in range(outputs)]
    for key in setting:
        if key not in names:
            raise ConfigError(f"{what} names {key!r}, which is no output. {suggest(key, names)}")
    return [setting.get(name) for name in names]


def keyed_by_output(setting: Any) -> Any:
    """Return a list with a value for each output as a dict, and anything else as it is."""
    if isinstance(setting, list | tuple):
        return {output_name(index): value for index, value in enumerate(setting)}
    return setting
