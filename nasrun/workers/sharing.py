"""Pickles in which large arrays are files, so that every process maps the same memory."""

import io
import pickle
import uuid
import weakref
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from nasrun.artifacts.files import storage_errors

_SHARED_BYTES = 2**20


class SharedArrays:
    """The arrays that are in files under `folder`. Each is written once, while it lives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[int, Any] = {}

    def dumps(self, value: Any) -> bytes:
        """Pickle anything, also functions and classes from a script or a notebook."""
        buffer = io.BytesIO()
        pickler = cloudpickle.Pickler(buffer)
        pickler.persistent_id = self._reference
        pickler.dump(value)
        return buffer.getvalue()

    def loads(self, payload: bytes) -> Any:
        """Unpickle what `dumps` made, in this process or another."""
        unpickler = pickle.Unpickler(io.BytesIO(payload))
        unpickler.persistent_load = self._map  # type: ignore[method-assign]
        return unpickler.load()

    def _reference(self, value: Any) -> Any:
        if type(value) not in (np.ndarray, np.memmap) or value.dtype.hasobject:
            return None
        if id(value) in self._files:
            return self._files[id(value)]
        if value.nbytes < _SHARED_BYTES:
            return None
        return self._remember(value, _place_in_file(value) or self._write(value))

    def _write(self, array: Any) -> tuple[Any, ...]:
        path = self.folder / f"{uuid.uuid4().hex}.array"
        with storage_errors("share data (set TMPDIR to a larger disk) through", path):
            array.tofile(path)
        return str(path), 0, array.dtype, array.shape, None

    def _map(self, reference: tuple[Any, ...]) -> Any:
        path, offset, dtype, shape, strides = reference
        # Copy-on-write: a loader may change what it is given, and no other process sees it.
        array = np.ndarray(shape, dtype, np.memmap(path, mode="c"), offset, strides)
        self._remember(array, reference)
        return array

    def _remember(self, array: Any, reference: tuple[Any, ...]) -> tuple[Any, ...]:
        self._files[id(array)] = reference
        weakref.finalize(array, self._files.pop, id(array), None)
        return reference


def _place_in_file(array: Any) -> tuple[Any, ...] | None:
    """Return where an array already is on disk, if it is a view of a user's memory map."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if (
        not isinstance(root, np.memmap)
        or root.mode == "c"
        or not Path(root.filename or "").is_file()
    ):
        return None
    offset = root.offset + array.ctypes.data - root.ctypes.data
    return str(root.filename), offset, array.dtype, array.shape, array.strides
