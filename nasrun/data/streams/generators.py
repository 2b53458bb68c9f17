"""DeepHyper's dict of Python generators, as streams."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun.data.arrays import rows_per_block
from nasrun.errors import DataError, suggest

_REQUIRED = ("train_gen", "valid_gen", "train_size", "valid_size")
KEYS = (*_REQUIRED, "types", "shapes")


class GeneratorStream:
    """The first `<split>_size` examples of `<split>_gen()`, which need not end by itself."""

    def __init__(self, loaded: Mapping[str, Any], split: str, batched: bool | None) -> None:
        for key in sorted(loaded.keys() - set(KEYS)):
            raise DataError(f"The loader returned the key {key!r}. {suggest(key, KEYS)}")
        for key in sorted(set(_REQUIRED) - loaded.keys()):
            raise DataError(f"The loader returned generators, but no {key!r}.")
        self.name, self._size_name = f"{split}_gen", f"{split}_size"
        self._start, self._size = loaded[self.name], loaded[self._size_name]
        self._types, self._shapes, self._batched = (
            loaded.get("types"),
            loaded.get("shapes"),
            batched,
        )
        if not callable(self._start):
            raise DataError(f"{self.name} must be a function that starts a new generator.")
        if not isinstance(self._size, int | np.integer) or self._size < 1:
            raise DataError(f"{self._size_name} is a number of examples. Received: {self._size!r}.")

    def read(self, rng: np.random.Generator | None) -> Iterator[Any]:
        items, missing = iter(self._start()), int(self._size)
        while missing:
            if not (parts := self._next_items(items, missing)):
                raise DataError(
                    f"{self.name} ended after {self._size - missing:,} examples, but "
                    f"{self._size_name} is {self._size:,}."
                )
            join = np.concatenate if self._batched else np.stack
            arrays = [join(column)[:missing] for column in zip(*parts, strict=True)]
            missing -= len(arrays[0])
            yield keras.tree.pack_sequence_as(self._structure, self._as_declared(arrays))

    def _next_items(self, items: Iterator[Any], missing: int) -> list[list[Any]]:
        """Return the arrays of enough items to fill a block, or to end the epoch."""
        parts: list[list[Any]] = []
        for item in items:
            leaves, self._structure = _split_item(item)
            # Copied, because a generator may fill the same array again and again.
            parts.append([np.array(leaf) for leaf in leaves])
            rows = len(leaves[0]) if self._batched else 1
            if len(parts) == 1:
                missing = min(missing, rows_per_block(sum(each.size for each in parts[0]) // rows))
            missing -= rows
            if missing <= 0:
                break
        return parts

    def _as_declared(self, arrays: list[Any]) -> list[Any]:
        shapes = self._for_each_array(self._shapes)
        open_ended = [tf.TensorShape(shape)[:1] == [None] for shape in shapes]
        like_batches = self._batched is None and shapes and all(open_ended)
        for array, shape in zip(arrays, shapes, strict=False):
            row = array.shape[1:]
            fitting = [row, (*row, 1), *([(None, *row), (None, *row, 1)] if self._batched else [])]
            if like_batches or not any(map(tf.TensorShape(shape).is_compatible_with, fitting)):
                raise DataError(
                    f"{self.name} yields examples of shape {row}, but 'shapes' says {shape}. If it "
                    "yields whole batches, set the hyperparameter batch=False."
                )
        types = self._for_each_array(self._types)
        return [*map(_cast, arrays, types)] if types else arrays

    def _for_each_array(self, declared: Any) -> list[Any]:
        """Flatten `types` or `shapes`, which are nested like an item."""
        flat = []
        for part, given in zip(self._structure, declared, strict=True) if declared else ():
            if isinstance(part, dict):
                flat += [given[key] for key in sorted(part)]
            else:
                flat += given if isinstance(part, tuple) else [given]
        return flat


def _split_item(item: Any) -> tuple[list[Any], Any]:
    """Return an item's arrays, and its nesting. A list of numbers is one array."""
    structure: list[Any] = []
    leaves: list[Any] = []
    for part in item:
        if isinstance(part, Mapping):
            structure.append(dict.fromkeys(part, 0))
            leaves += [part[key] for key in sorted(part)]
        else:
            several = isinstance(part, tuple | list) and hasattr(part[0], "shape") and part[0].shape
            structure.append((0,) * len(part) if several else 0)
            leaves += part if several else [part]
    return leaves, tuple(structure)


def _cast(array: Any, declared: Any) -> Any:
    dtype = tf.as_dtype(declared)
    return array if dtype == tf.string else array.astype(dtype.as_numpy_dtype, copy=False)
