"""Tells inputs that a network reads as ids from those that it reads as quantities."""

from collections.abc import Iterator
from typing import Any

import keras

from nasrun import internals

_layers = keras.layers
_LOOKUPS = (
    *(_layers.Embedding, _layers.IntegerLookup, _layers.CategoryEncoding),
    *(_layers.Hashing, _layers.HashedCrossing),
)


def may_be_ids(model: keras.Model) -> list[bool]:
    """Return, for each input, whether a lookup or a layer of unknown kind gets its bare values."""
    sources = {id(layer) for layer in _before(model, _may_look_up)}
    return [id(internals.producer(tensor)[0]) in sources for tensor in model.inputs]


def carriers_of_ids(model: keras.Model) -> list[Any]:
    """Return the lookups, and the layers without weights on the way to one."""
    return list(_before(model, lambda layer: _holds(layer, _LOOKUPS)))


def _holds(layer: Any, kinds: Any) -> bool:
    inner = internals.nested_layers(layer) if isinstance(layer, keras.Layer) else []
    return any(isinstance(each, kinds) for each in (layer, *inner))


def _may_look_up(layer: Any) -> bool:
    inner = internals.nested_layers(layer) if isinstance(layer, keras.Layer) else []
    is_plain = (isinstance(layer, keras.Layer) or type(layer).__name__ == "Pad") and all(
        type(each).__module__.startswith("keras.") for each in (layer, *inner)
    )
    return not is_plain or _holds(layer, (*_LOOKUPS, _layers.Lambda))


def _before(model: keras.Model, is_reader: Any) -> Iterator[Any]:
    """Yield each reader, and each layer whose values reach one without passing any weights."""
    frontier, seen = [(tensor, False) for tensor in model.outputs], set()
    while frontier:
        tensor, is_read = frontier.pop()
        if (id(tensor), is_read) not in seen:
            seen.add((id(tensor), is_read))
            layer, inputs = internals.producer(tensor)
            is_read = is_reader(layer) or (is_read and not getattr(layer, "weights", None))
            frontier += [(each, is_read) for each in inputs]
            if is_read:
                yield layer
