"""Tells inputs that a network reads as ids from those that it reads as quantities."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from nasrun._tf import private
from nasrun.data.arrays import Array
from nasrun.data.dataset import Dataset
from nasrun.data.stats import LARGEST_ID
from nasrun.errors import DataError

_layers = keras.layers
_LOOKUPS = (
    *(_layers.Embedding, _layers.IntegerLookup, _layers.CategoryEncoding),
    *(_layers.Hashing, _layers.HashedCrossing),
)


def may_be_ids(model: keras.Model, index: int) -> bool:
    """Return whether an input's bare values reach a layer that may need them exact."""
    return private.producer(model.inputs[index])[0] in _before(model, _may_look_up)


def check_codes_are_intact(model: keras.Model, data: Dataset) -> None:
    """Refuse ids or padding that would be rounded or preprocessed on their way to the network."""
    for stats in data.stats.values():
        for index in stats.inexact:
            if _are_ids(model, index):
                raise DataError(
                    f"{stats.first_rows.inputs[index].name} holds ids above {LARGEST_ID:,}, which "
                    "would be rounded on their way into the network. Number them from 0."
                )
    layers = private.nested_layers(model)
    if not any(isinstance(layer, (*_LOOKUPS, _layers.Masking)) for layer in layers):
        return
    # Floats are preprocessed before any network is known, even ids and padding.
    for index, array in enumerate(data.first_rows.inputs):
        raw, transform = array.values, data.transforms[index]
        if transform is None:
            continue
        if _are_ids(model, index) and _has_codes(raw) and not _has_codes(transform.apply(raw)):
            raise DataError(
                f"{array.name} holds ids for a lookup such as Embedding, but as floats, which "
                "the preprocessing would scale. Return the ids as an input of integers."
            )
        for mask in _mask_values(model, index):
            padding = raw[(raw == mask).all(axis=-1)]
            if padding.size and (transform.apply(padding[:1]) != mask).any():
                raise DataError(
                    f"{array.name} is padded with {mask:g}, which the preprocessing would hide "
                    "from Masking. Scale in the loader, or use nasrun.Sequences unpadded."
                )


def carriers_of_ids(model: keras.Model) -> list[Any]:
    """Return the lookups, and the layers without weights on the way to one."""
    return list(_before(model, _looks_up))


def _are_ids(model: keras.Model, index: int) -> bool:
    """Return whether an input's bare values reach a lookup."""
    return private.producer(model.inputs[index])[0] in carriers_of_ids(model)


def _mask_values(model: keras.Model, index: int) -> list[float]:
    """Return the values that `Masking` layers look for, if an input's bare values reach one."""
    layers = list(_before(model, lambda layer: isinstance(layer, _layers.Masking)))
    if private.producer(model.inputs[index])[0] not in layers:
        return []
    return [layer.mask_value for layer in layers if isinstance(layer, _layers.Masking)]


def _has_codes(values: Array) -> bool:
    """Return whether any column holds several whole numbers, and nothing else."""
    table = values.reshape(-1, values.shape[-1])
    return bool(((table == np.rint(table)).all(axis=0) & (table != table[0]).any(axis=0)).any())


def _parts(layer: Any) -> list[Any]:
    return [layer, *(private.nested_layers(layer) if isinstance(layer, keras.Layer) else [])]


def _looks_up(layer: Any) -> bool:
    return any(isinstance(each, _LOOKUPS) for each in _parts(layer))


def _may_look_up(layer: Any) -> bool:
    return any(
        isinstance(each, (*_LOOKUPS, _layers.Lambda, _layers.Masking, _layers.Discretization))
        or not (isinstance(each, keras.Layer) or type(each).__name__ == "Pad")
        or not private.is_keras_own(each)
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
