"""Settings as plain data: functions and classes by name, and objects by what they hold."""

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_LONGEST_ARRAY = 100
_DEEPEST = 12


def as_data(value: Any, depth: int = _DEEPEST) -> Any:
    """Return `value` in dicts, lists, strings and numbers."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return str(os.fspath(value))
    if inspect.isroutine(value) or inspect.isclass(value) or not depth:
        return _dotted_name(value)
    if isinstance(value, Mapping):
        return {str(as_data(key, 0)): as_data(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range) and len(value) <= 100 * _LONGEST_ARRAY:
        return [as_data(item, depth - 1) for item in value]
    if isinstance(value, np.ndarray) and value.size <= _LONGEST_ARRAY:
        return as_data(value.tolist(), depth - 1)
    return {"object": _dotted_name(value), **as_data(_contents(value), min(depth, 3))}


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Yield a sentence for each place where two pieces of plain data differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        was, now = ("not set" if each is None else repr(each) for each in (old, new))
        yield f"{path} was {was}, and is now {now}."


def _dotted_name(value: Any) -> str:
    named = value if hasattr(value, "__qualname__") else type(value)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def _contents(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, "kwargs": value.keywords}
    if hasattr(value, "shape"):  # data has a fingerprint of its own
        return {"shape": list(value.shape)}
    attributes = getattr(value, "__dict__", {})
    if hasattr(value, "trainable"):  # a layer, whose config has names that differ between runs
        kinds: Any = str | int | float
    else:
        kinds = str | int | float | list | tuple | dict | np.ndarray
        with contextlib.suppress(AttributeError, NotImplementedError, TypeError):
            attributes = attributes | value.get_config()
    return {
        name: item
        for name, item in attributes.items()
        if isinstance(item, kinds) and not name.startswith("_") and name not in ("name", "fn")
    }
