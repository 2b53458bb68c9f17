"""A tree of plain data and arrays in one `.npz` file. Reading it runs no code."""

import collections
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from nasrun.artifacts.files import FORMAT, checked_format, replacing
from nasrun.errors import StorageError, describe

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}
_FACTORIES: dict[str, Any] = _SEQUENCES | _MAPPINGS | {"int": int, "float": float}


def can_store(value: Any) -> bool:
    """Return whether a checkpoint can hold `value`."""
    try:
        _encode(value, [])
    except (TypeError, RecursionError):
        return False
    return True


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    arrays: list[Any] = []
    tree = json.dumps({"format": FORMAT, "state": _encode(state, arrays)})
    with replacing(path) as partial:
        np.savez(partial, *arrays, tree=np.frombuffer(tree.encode(), np.uint8))


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            tree = checked_format(json.loads(arrays["tree"].tobytes()), path)
            return _decode(tree["state"], arrays)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise StorageError(
            f"Cannot read {path}. Delete it to train this trial from the start. {describe(error)}"
        ) from error


def _encode(value: Any, arrays: list[Any]) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return {"float": repr(value)}
    if type(value) in _SEQUENCES.values():
        return {type(value).__name__: [_encode(item, arrays) for item in value]}
    if type(value) in _MAPPINGS.values():
        return {type(value).__name__: [_encode(pair, arrays) for pair in value.items()]}
    if type(value) is collections.defaultdict and value.default_factory in _FACTORIES.values():
        return {"defaultdict": _encode((value.default_factory.__name__, dict(value)), arrays)}  # type: ignore[union-attr]
    if type(value) is collections.deque:
        return {"deque": _encode((list(value), value.maxlen), arrays)}
    if type(value) is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return {"generator": _encode(value.bit_generator.state, arrays)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        arrays.append(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__}.")


def _decode(node: Any, arrays: Any) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    if kind == "float":
        return float(content)
    if kind in ("array", "scalar"):
        return arrays[f"arr_{content}"] if kind == "array" else arrays[f"arr_{content}"][()]
    if kind == "deque":
        return collections.deque(*_decode(content, arrays))
    if kind == "generator":
        generator = np.random.default_rng()
        generator.bit_generator.state = _decode(content, arrays)
        return generator
    if kind == "defaultdict":
        factory, items = _decode(content, arrays)
        return collections.defaultdict(_FACTORIES[factory], items)
    items = [_decode(item, arrays) for item in content]
    return _MAPPINGS[kind](dict(items)) if kind in _MAPPINGS else _SEQUENCES[kind](items)
