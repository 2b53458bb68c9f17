"""Tells inputs that a network reads as ids from those that it reads as quantities."""

from collections.abc import Iterator
from typing import Any

import keras

from nasrun._tf import private

_layers = keras.layers
_LOOKUPS = (
    *(_layers.Embedding, _layers.IntegerLookup, _layers.CategoryEncoding),
    *(_layers.Hashing, _layers.HashedCrossing),
)


def may_be_ids(model: keras.Model, index: int) -> bool:
    """Return whether an input's bare values reach a layer that may need them exact."""
    return private.producer(model.inputs[index])[0] in _before(model, _may_look_up)


def are_ids(model: keras.Model, index: int) -> bool:
    """Return whether an input's bare values reach a lookup."""
    return private.producer(model.inputs[index])[0] in carriers_of_ids(model)


def mask_values(model: keras.Model, index: int) -> list[float]:
    """Return the values that `Masking` layers look for, if an input's bare values reach one."""
    layers = list(_before(model, lambda layer: isinstance(layer, _layers.Masking)))
    if private.producer(model.inputs[index])[0] not in layers:
        return []
    return [layer.mask_value for layer in layers if isinstance(layer, _layers.Masking)]


def carriers_of_ids(model: keras.Model) -> list[Any]:
    """Return the lookups, and the layers without weights on the way to one."""
    return list(_before(model, _looks_up))


def _parts(layer: Any) -> list[Any]:
    return [layer, *(private.nested_layers(layer) if isinstance(layer, keras.Layer) else [])]


def _looks_up(layer: Any) -> bool:
    return any(isinstance(each, _LOOKUPS) for each in _parts(layer))


def _may_look_up(layer: Any) -> bool:
    return any(
        isinstance(each, (*_LOOKUPS, _layers.Lambda, _layers.Masking, _layers.Discretization))
        or not (isinstance(each, keras.Layer) or type(each).__name__ == "Pad")
        or not type(each).__module__.startswith("keras.")
        for each in _parts(layer)
    )


def _before(model: keras.Model, is_reader: Any) -> Iterator[Any]:
    """Yield each reader, and each layer whose values reach one without passing any weights."""
    frontier, seen = [(tensor, False) for tensor in model.outputs], set()
    while frontier:
        tensor, is_read = frontier.pop()
        if (id(tensor), is_read) not in seen:
            seen.add((id(tensor), is_read))
            layer, inputs = private.producer(tensor)
            is_read = is_reader(layer) or (is_read and not getattr(layer, "weights", None))
            frontier += [(each, is_read) for each in inputs]
            if is_read:
                yield layer
