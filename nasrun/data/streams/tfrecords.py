"""Sharded TFRecord files as a stream."""

import glob
import gzip
import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun.data.streams.tf_data import in_blocks
from nasrun.errors import DataError

FilePath = str | os.PathLike[str]

_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4
_FEW_RECORDS = 16
_BYTES_PER_GROUP = 2**19


class TFRecords:
    """TFRecord files, for a loader to return in place of a split's arrays.

    Each epoch reads every record once, from several files at a time. With `shuffle_data`, the
    files come in a new order.

    Args:
        files: A glob pattern, or a list of paths.
        parse: Maps a serialised record to `(x, y)` or `(x, y, weight)`, in TensorFlow ops.
        compression: "GZIP", or None for plain files.
        parallel_reads: How many files are read, and groups of records parsed, at once.
        parses_batches: Whether `parse` takes a vector of records, as `tf.io.parse_example`
            does. For small records that is several times faster.
        prefetch: How many blocks of a few megabytes are made ahead.
        limit: Use only so many records, from the first files.
    """

    def __init__(
        self,
        files: FilePath | Sequence[FilePath],
        parse: Callable[[Any], Any],
        *,
        compression: Literal["GZIP"] | None = None,
        parallel_reads: int = 4,
        parses_batches: bool = False,
        prefetch: int = 2,
        limit: int | None = None,
    ) -> None:
        if isinstance(files, str | os.PathLike):
            self.name = os.fspath(files)
            paths = [self.name] if os.path.isfile(files) else sorted(glob.glob(self.name))
        else:
            paths = [os.fspath(path) for path in files]
            self.name = f"The list of {len(paths)} files"
        if not paths:
            raise DataError(f"{self.name} matches no file.")
        if compression not in ("GZIP", None) or parallel_reads < 1:
            raise DataError("compression is 'GZIP' or None, and parallel_reads is 1 or more.")
        if prefetch < 1 or (limit is not None and limit < 1):
            raise DataError("prefetch and limit are 1 or more.")
        self._prefetch, self._limit = prefetch, math.inf if limit is None else limit
        self._paths, self._parse, self._compression = paths, parse, compression
        self._parallel_reads, self._parses_batches = parallel_reads, parses_batches
        self._checked: dict[str, tuple[int, int]] = {}
        self._counts: dict[str, int] = {}
        self._used: list[int] = []
        self._record_bytes = 1
        self._pipeline: Any = None
        self._is_random = False

    @property
    def listing(self) -> list[tuple[str, int]]:
        """Each file's name, and how many of its records are used, as they were last read."""
        return [
            (os.path.basename(path), used)
            for path, used in zip(self._paths, self._used, strict=False)
        ]

    def read(self, rng: np.random.Generator | None, span: range | None = None) -> Iterator[Any]:
        """Yield the parsed records in blocks. For a `span`, only its files are opened."""
        self._used = used = []
        total = 0
        for path in self._paths:
            if (missing := self._limit - total) > 0:
                self._check_if_changed(path)
                used.append(int(min(missing, self._counts[path])))
                total += used[-1]
        # Building the pipeline takes as long as reading 10,000 records, so it is kept, unless its
        # random ops need new seeds.
        if self._pipeline is None or self._is_random:
            self._build()
        order = np.arange(len(used)) if rng is None else rng.permutation(len(used))
        paths, counts = np.array(self._paths)[order], np.array(used)[order]
        starts = counts.cumsum() - counts
        span = range(total) if span is None else span
        first, last = ((end - starts).clip(0, counts) for end in (span.start, span.stop))
        for variable, values in zip(self._plan, (paths, first, last - first), strict=True):
            variable.assign(values[last > first])
        try:
            yield from self._pipeline.as_numpy_iterator()
        except tf.errors.DataLossError:
            self._blame_corrupt_file()
            raise

    def _build(self) -> None:
        # Each file to read, how many of its records to skip, and how many to take.
        self._plan = tuple(
            tf.Variable(tf.zeros(0, dtype), shape=[None])
            for dtype in (tf.string, tf.int64, tf.int64)
        )
        paths = tf.data.Dataset.range(1).flat_map(
            lambda _: tf.data.Dataset.from_tensor_slices(self._plan)
        )
        # Threads pass records on in groups: one at a time, that costs more than reading them.
        group = max(1, _BYTES_PER_GROUP // self._record_bytes)
        groups = paths.interleave(
            lambda path, skip, take: (
                tf.data.TFRecordDataset(path, self._compression).skip(skip).take(take).batch(group)
            ),
            cycle_length=self._parallel_reads,
            num_parallel_calls=self._parallel_reads,
        )
        records = groups if self._parses_batches else groups.unbatch()
        parse = tf.function(self._parse).get_concrete_function(records.element_spec)
        self._is_random = private.has_random_ops(parse)
        worth_threads = (self._parses_batches or group < _FEW_RECORDS) and not self._is_random
        parsed = records.map(self._parse, self._parallel_reads if worth_threads else None)
        options = tf.data.Options()  # tuning and rewriting would be done again for each epoch
        options.autotune.enabled = False
        options.experimental_optimization.apply_default_optimizations = False
        self._pipeline = in_blocks(parsed, self._parses_batches, self._prefetch).with_options(
            options
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pipeline": None, "_plan": None}

    def _check_if_changed(self, path: str) -> None:
        """Walk a file's records. TensorFlow takes some truncated files for complete ones."""
        try:
            status = os.stat(path)
            if self._checked.get(path) == (status.st_size, status.st_mtime_ns):
                return
            with gzip.open(path) if self._compression else open(path, "rb") as file:
                records = 0
                while header := file.read(_HEADER_BYTES):
                    length = int.from_bytes(header[:8], "little")
                    if len(header) < _HEADER_BYTES or length >= 2**32:
                        raise EOFError(f"record {records} has a broken header")
                    file.seek(length, os.SEEK_CUR)
                    if len(file.read(_CHECKSUM_BYTES)) < _CHECKSUM_BYTES:
                        raise EOFError(f"record {records} is cut short")
                    records += 1
                    self._record_bytes = max(self._record_bytes, length)
                if not records:
                    raise EOFError("it holds no record")
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(
                f"Cannot read {path}: {error}. It is missing or truncated, or it is no TFRecord "
                f"file with compression={self._compression!r}."
            ) from error
        self._checked[path], self._counts[path] = (status.st_size, status.st_mtime_ns), records

    def _blame_corrupt_file(self) -> None:
        for path in self._paths:
            try:
                tf.data.TFRecordDataset(path, self._compression).reduce(0, lambda count, _: count)
            except tf.errors.DataLossError as error:
                raise DataError(f"{path} is corrupt. {error.message}") from error
