"""Pickles in which large arrays are files, so that every process maps the same memory."""

import hashlib
import io
import linecache
import os
import pickle
import shutil
import tempfile
import types
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xxhash
from loky.backend import resource_tracker

from nasrun.artifacts.files import storage_errors

_SHARED_BYTES = 2**20

_Place = tuple[str, int, np.dtype[Any], tuple[int, ...], tuple[int, ...] | None]


@dataclass(frozen=True)
class SharedPickle:
    """A pickle, and the size and age of each file that it maps."""

    payload: bytes
    stamps: dict[str, tuple[int, int] | None]
    moves: dict[str, str] = field(default_factory=dict)

    @property
    def identity(self) -> str:
        return hashlib.sha256(self.payload + repr(self.stamps).encode()).hexdigest()

    @property
    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self.stamps.items())

    def open(self) -> Any:
        unpickler = _Unpickler(io.BytesIO(self.payload))
        unpickler.moves = self.moves
        return unpickler.load()

    def moved_to(self, paths: dict[str, str]) -> "SharedPickle":
        """Return the pickle for a machine on which each of its files has another path."""
        return SharedPickle(self.payload, {path: _stamp(path) for path in paths.values()}, paths)


class _Unpickler(pickle.Unpickler):
    moves: dict[str, str]

    def persistent_load(self, place: _Place) -> Any:
        # Copy-on-write: a loader may change what it is given, and no other process sees it.
        return _map((self.moves.get(place[0], place[0]), *place[1:]), "c")


class _Pickler(cloudpickle.Pickler):
    """Sends a function's source along. Tracebacks show it, and `tf.data` needs it for an `if`."""

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, types.CodeType):
            return super().reducer_override(item)
        reduced = self.dispatch_table[types.CodeType](item)
        return _with_source, (*reduced, item.co_filename, linecache.getlines(item.co_filename))


def _with_source(make: Any, parts: Any, filename: str, lines: list[str]) -> types.CodeType:
    if lines:
        linecache.cache[filename] = sum(map(len, lines)), None, lines, filename
    return make(*parts).replace(co_filename=filename)


class SharedPickler:
    """Makes pickles. Large arrays go under `folder`, named by their content."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def dump(self, value: Any, unchanged: bool = False) -> SharedPickle:
        """Pickle anything, also functions and classes from a script or a notebook.

        `unchanged` promises that no array has been written to since its pickle was opened.
        """
        stamps = {}
        places: dict[int, tuple[Any, _Place]] = {}  # with the array, so that its id stays its own

        def locate(item: Any) -> _Place | None:
            is_array = type(item) in (np.ndarray, np.memmap) and not item.dtype.hasobject
            if not is_array or item.nbytes < _SHARED_BYTES:
                return None
            if id(item) not in places:
                places[id(item)] = item, _place_in_file(item, unchanged) or self._write(item)
            place = places[id(item)][1]
            stamps[place[0]] = _stamp(place[0])
            return place

        buffer = io.BytesIO()
        pickler = _Pickler(buffer)
        pickler.persistent_id = locate
        pickler.dump(value)
        return SharedPickle(buffer.getvalue(), stamps)

    def _write(self, array: Any) -> _Place:
        digest = xxhash.xxh3_128()
        for rows in _blocks(array):
            digest.update(array[rows].tobytes())
        path = self.folder / f"{digest.hexdigest()}.array"
        if not path.exists():
            with storage_errors("share data (set TMPDIR to a larger disk) through", path):
                partial = self.folder / uuid.uuid4().hex
                array.tofile(partial)
                partial.replace(path)
        return str(path), 0, array.dtype, array.shape, None


def scratch_folder(prefix: str = "nasrun-") -> Path:
    """Return a new folder. loky's tracker process deletes it if this one is killed."""
    folder = tempfile.mkdtemp(prefix=prefix)
    resource_tracker.register(folder, "folder")
    return Path(folder)


def remove_scratch(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    resource_tracker.unregister(str(folder), "folder")


def _map(place: _Place, mode: Any) -> Any:
    path, offset, dtype, shape, strides = place
    return np.ndarray(shape, dtype, np.memmap(path, mode=mode), offset, strides)


def _place_in_file(array: Any, unchanged: bool) -> _Place | None:
    """Return where an array already is on disk, if it is a view of a memory map."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not isinstance(root, np.memmap) or not Path(root.filename or "").is_file():
        return None
    offset = root.offset + array.ctypes.data - root.ctypes.data
    place = str(root.filename), offset, array.dtype, array.shape, array.strides
    if root.mode == "c" and not unchanged:
        stored = _map(place, "r")
        if any(array[rows].tobytes() != stored[rows].tobytes() for rows in _blocks(array)):
            return None
    return place


def _blocks(array: Any) -> Iterator[slice]:
    step = max(1, _SHARED_BYTES // array[0].nbytes)
    return (slice(start, start + step) for start in range(0, len(array), step))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
