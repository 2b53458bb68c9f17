"""Calls a loader, and tells apart the kinds of data that it may return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from nasrun.data import generators
from nasrun.data.blocks import ArraySplit, Block, Split, outline, read_block
from nasrun.data.dataset import Dataset, prepare
from nasrun.data.pipelines import PipelineStream
from nasrun.data.streams import StreamSplit
from nasrun.data.survey import SAMPLE_ROWS, survey
from nasrun.data.tfrecords import TFRecords
from nasrun.data.transforms import MakeTransformer
from nasrun.errors import DataError, NasrunError, describe, suggest
from nasrun.keywords import name_of
from nasrun.sandbox import Sandbox

# Not the trial's seed: if a loader draws at random, every trial must still get the same split.
DATA_SEED = 0
_KEPT_VALUES = 2**22
_SPLITS = ("train", "valid")


@dataclass(frozen=True)
class Loader:
    """All that decides what the data is. Trials with equal loaders can share one `Dataset`."""

    function: Callable[[], Any]
    preprocess: MakeTransformer | None
    batched: bool | None
    caches: bool

    def __call__(self) -> Dataset:
        """Load and check the data, and fit the preprocessing to the training rows."""
        with Sandbox(DATA_SEED):
            try:
                loaded = self.function()
            except (NasrunError, MemoryError):
                raise
            except Exception as error:
                name = name_of(self.function)
                raise DataError(f"The loader {name} fails. {describe(error)}") from error
            train, valid = self._parts(loaded)
            splits = [self._split(train, "train", None)]
            first_rows = next(splits[0].blocks()).head(SAMPLE_ROWS)
            splits.append(self._split(valid, "valid", first_rows))
            data = prepare([self._cached(split) for split in splits], self.preprocess)
            if isinstance(splits[1], StreamSplit):
                self._settle_validation(data, splits[1])
        again = zip(first_rows.arrays, data.surveys[0].sample.arrays, strict=True)
        data.is_repeatable = self.caches or all(
            ours.values.tobytes() == theirs.values.tobytes() for ours, theirs in again
        )
        return data

    def _settle_validation(self, data: Dataset, stream: StreamSplit) -> None:
        """Refuse rows that change between passes. Steady ones, if few, need not be read again."""

        def checksum(split: Split) -> int:
            return survey(split, ordered=False, checks_inputs=False).checksum

        if self.caches:
            first, second = checksum(stream), checksum(stream)
        else:
            if stream.rows * stream.row_size <= _KEPT_VALUES:
                data.splits[1] = stream.in_memory()
            first, second = data.surveys[1].checksum, checksum(data.splits[1])
        if first != second:
            raise DataError(
                "The validation stream gives other rows each time it is read, so scores would mean "
                "nothing. Keep random ops out of it. To split a shuffled dataset with take and "
                "skip, pass reshuffle_each_iteration=False, or the two parts will mix."
            )

    def _cached(self, split: Split) -> Split:
        return split.in_memory() if self.caches and isinstance(split, StreamSplit) else split

    def _parts(self, loaded: Any) -> list[Any]:
        if isinstance(loaded, Mapping) and loaded.keys() & set(generators.KEYS):
            return [generators.GeneratorStream(loaded, name, self.batched) for name in _SPLITS]
        if isinstance(loaded, Mapping):
            for key in sorted(loaded.keys() - set(_SPLITS)):
                raise DataError(f"The loader returned the key {key!r}. {suggest(key, _SPLITS)}")
            return [loaded.get(name) for name in _SPLITS]
        if not isinstance(loaded, tuple | list) or len(loaded) != 2:
            raise DataError(
                "A loader returns two things, the training and the validation data. "
                f"Received: {outline(loaded)}."
            )
        return list(loaded)

    def _split(self, given: Any, name: str, like: Block | None) -> Split:
        if isinstance(given, tf.data.Dataset):
            given = PipelineStream(given, name, self.batched)
        if isinstance(given, PipelineStream | TFRecords | generators.GeneratorStream):
            return StreamSplit(given, name, like)
        block = read_block(given, name)
        return ArraySplit(block if like is None else block.aligned_with(like))
