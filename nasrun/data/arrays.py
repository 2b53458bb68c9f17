"""Arrays and pandas objects as NumPy arrays that know their names, for error messages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nasrun.data.tables.encoding import EncodedTable, Encoding
from nasrun.errors import DataError

Array = NDArray[Any]
_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class NamedArray:
    """One input or target, with a row for each example and at least two axes."""

    name: str
    values: Array
    columns: list[Any] | None = None
    index: pd.Index | None = None
    was_flat: bool = False
    first_row: int = 0
    encoding: Encoding | None = None

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind == "U"

    def at(self, row: int, *rest: int) -> str:
        """Return the words for one cell's place."""
        column = self.columns[rest[0]] if self.columns else rest[0] if len(rest) == 1 else rest
        return f"{self.name}, column {column!r}, row {self.first_row + row}"

    def take(self, rows: slice) -> "NamedArray":
        values = self.values[rows]
        return replace(self, values=values, index=None, first_row=self.first_row + rows.start)


def rows_per_block(row_size: int) -> int:
    """Return how many rows to handle at once, so that temporary arrays stay small."""
    return max(1, _BLOCK_VALUES // max(1, row_size))


def row_slices(*arrays: Array) -> Iterator[slice]:
    """Cut the rows that some arrays share into blocks."""
    rows = rows_per_block(sum(array[0].size for array in arrays))
    return (slice(start, start + rows) for start in range(0, len(arrays[0]), rows))


def check_finite(array: NamedArray, values: Array | None = None, when: str = "") -> None:
    """Refuse what float32 cannot hold: in the array, or in `values` that were made from it."""
    values = array.values if values is None else values
    if values.dtype.kind != "f":
        return
    for block in row_slices(values):
        usable = np.abs(values[block]) <= np.finfo(np.float32).max
        if not usable.all():
            row, *rest = (int(place) for place in np.argwhere(~usable)[0])
            row += block.start
            named = array if values.shape == array.values.shape else replace(array, columns=None)
            raise DataError(
                f"{named.at(row, *rest)} is {values[row, *rest]}{when}. Every value must be a "
                "finite number that float32 can hold: fill it in, or drop the row."
            )


def read_arrays(given: Any, name: str, key: str, text: bool = False) -> list[NamedArray]:
    """Return one array, a list of them, or a dict keyed `<key>_0` and so on, as a list."""
    if isinstance(given, Mapping):
        keys = [f"{key}_{index}" for index in range(len(given))]
        if not given or set(given) != set(keys):
            raise DataError(f"{name} has the keys {list(given)}. Expected: {keys or key + '_0'}.")
        return [_read(given[each], f"{name}[{each!r}]", text) for each in keys]
    if is_several(given):
        return [_read(each, f"{name}[{index}]", text) for index, each in enumerate(given)]
    return [_read(given, name, text)]


def is_several(given: Any) -> bool:
    """Return whether this is a list or dict of arrays, not one array or nested lists."""
    if isinstance(given, list | tuple) and given:
        return all(getattr(each, "ndim", 0) > 0 for each in given)
    return isinstance(given, Mapping)


def aligned(array: NamedArray, reference: NamedArray) -> NamedArray:
    """Return `array` with its columns in the order of `reference`, whose shape it must have."""
    ours, theirs = array.columns, reference.columns
    if ours and theirs and ours != theirs and array.values.shape[1:] != (1,):
        if len(set(ours)) != len(ours) or set(ours) != set(theirs):
            odd = sorted(set(ours) ^ set(theirs), key=str) or ours
            raise DataError(f"{array.name} and {reference.name} differ in these columns: {odd}.")
        order = [ours.index(column) for column in theirs]
        array = replace(array, values=array.values[:, order], columns=theirs)
    if array.values.shape[1:] != reference.values.shape[1:]:
        raise DataError(
            f"Each row of {array.name} has the shape {array.values.shape[1:]}, but each row of "
            f"{reference.name} has {reference.values.shape[1:]}."
        )
    return array


def _read(given: Any, name: str, text: bool) -> NamedArray:
    if isinstance(given, EncodedTable):
        return NamedArray(name, given.values, encoding=given.encoding)
    if isinstance(given, pd.Series | pd.DataFrame):
        frame = given.to_frame() if isinstance(given, pd.Series) else given
        array = NamedArray(
            name, _frame_values(frame), list(frame.columns), frame.index, given.ndim == 1
        )
    else:
        if np.ma.is_masked(given):
            given = given.astype(float).filled(np.nan)
        try:
            array = NamedArray(name, np.asarray(given))
        except ValueError as error:
            raise DataError(f"{name} is not a rectangular array. {error}") from error
    if array.values.ndim == 0 or array.values.size == 0:
        raise DataError(
            f"{name} must be a dense array with a row for each example. Received: "
            f"{type(given).__name__} of shape {getattr(given, 'shape', array.values.shape)}."
        )
    if array.values.ndim == 1:
        array = replace(array, values=array.values[:, None], was_flat=True)
    return array if array.values.dtype.kind in "biuf" else _numbers_or_text(array, text)


def _frame_values(frame: pd.DataFrame) -> Array:
    if any(dtype.kind not in "biuf" for dtype in frame.dtypes):
        return frame.to_numpy(dtype=object)
    dtype = np.result_type(bool, *(getattr(each, "numpy_dtype", each) for each in frame.dtypes))
    if dtype.kind != "f" and frame.isna().any(axis=None):
        dtype = np.dtype(float)
    return frame.to_numpy(dtype, na_value=np.nan) if dtype.kind == "f" else frame.to_numpy(dtype)


def _numbers_or_text(array: NamedArray, text: bool) -> NamedArray:
    """Read an array of objects or strings, such as a categorical column."""
    if array.values.dtype.name == "bfloat16":
        return replace(array, values=array.values.astype(np.float32))
    if array.values.dtype.kind not in "OUST":
        raise DataError(f"{array.name} has the type {array.values.dtype}. Expected real numbers.")
    if array.values.dtype.kind == "U" and text:
        return array
    cells = array.values.astype(object)
    missing = pd.isna(cells)
    kind = pd.api.types.infer_dtype(cells[~missing])
    if kind in ("integer", "boolean") and not missing.any():
        return replace(array, values=cells.astype(np.int64))
    if kind == "bytes" and text and not missing.any():  # as TensorFlow gives strings
        return replace(array, values=np.strings.decode(cells.astype(bytes)))
    if kind == "string" and text and not missing.any():
        return replace(array, values=cells.astype(str))
    for place in np.ndindex(cells.shape):
        if missing[place] and kind == "string" and text:
            raise DataError(f"{array.at(*place)} has no label.")
        is_number = missing[place] or isinstance(cells[place], int | float | np.number | np.bool_)
        if not is_number and not (kind == "string" and text):
            raise DataError(
                f"{array.at(*place)} is {cells[place]!r}, not a number. Encode that column first."
            )
    return replace(array, values=np.where(missing, np.nan, cells).astype(float))
