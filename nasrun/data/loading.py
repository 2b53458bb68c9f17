"""Calls a loader, and tells apart the kinds of data that it may return."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.signatures import name_of
from nasrun.data.dataset import TEST, TRAIN, VALID, Dataset, prepare
from nasrun.data.sequences import Sequences, SequenceSplit, read_sequences
from nasrun.data.splits import ArraySplit, Block, Split, read_block, type_and_length
from nasrun.data.stats import FIRST_ROWS, collect_stats
from nasrun.data.streams import generators
from nasrun.data.streams.stream_split import Stream, StreamSplit
from nasrun.data.streams.tf_data import PipelineStream
from nasrun.data.transforms import MakeTransformer
from nasrun.errors import DataError, NasrunError, describe, suggest

# Not the trial's seed: if a loader draws at random, every trial must still get the same split.
DATA_SEED = 0
_KEPT_VALUES = 2**22
_SPLITS = (TRAIN, VALID, TEST)


@dataclass(frozen=True)
class Loader:
    """All that decides what the data is. Trials with equal loaders can share one `Dataset`.

    Attributes:
        is_searched: Whether other candidates may load other data.
    """

    function: Callable[[], Any]
    preprocess: MakeTransformer | None
    batched: bool | None
    caches: bool
    is_searched: bool

    def __call__(self) -> Dataset:
        """Load and check the data, and fit the preprocessing to the training rows."""
        with IsolatedRandomState(DATA_SEED):
            try:
                loaded = self.function()
            except (NasrunError, MemoryError):
                raise
            except Exception as error:
                name = name_of(self.function)
                raise DataError(f"The loader {name} fails. {describe(error)}") from error
            parts = self._parts(loaded)
            train = self._split(parts.pop(TRAIN), TRAIN, None)
            first_rows = next(train.blocks()).head(FIRST_ROWS)
            splits = {TRAIN: train}
            splits |= {name: self._split(part, name, first_rows) for name, part in parts.items()}
            if len({isinstance(split, SequenceSplit) for split in splits.values()}) > 1:
                raise DataError("If one split is nasrun.Sequences, all must be.")
            streams = {name: each for name, each in splits.items() if isinstance(each, StreamSplit)}
            cached = {name: each.in_memory() for name, each in streams.items() if self.caches}
            data = prepare(splits | cached, self.preprocess)
            for name in filter(streams.get, parts):
                self._settle(data, name, streams[name])
        again = zip(first_rows.arrays, data.first_rows.arrays, strict=True)
        data.is_repeatable = self.caches or all(
            ours.values.tobytes() == theirs.values.tobytes() for ours, theirs in again
        )
        return data

    def _settle(self, data: Dataset, name: str, stream: StreamSplit) -> None:
        """Refuse rows that change between passes. Steady ones, if few, need not be read again."""

        def checksum(split: Split) -> int:
            return collect_stats(split, ordered=False, checks_inputs=False).checksum

        if self.caches:
            first, second = checksum(stream), checksum(stream)
        else:
            if stream.rows * stream.row_size <= _KEPT_VALUES:
                data.splits[name] = stream.in_memory()
            first, second = data.stats[name].checksum, checksum(data.splits[name])
        if first != second:
            raise DataError(
                f"The {name!r} stream gives other rows each time it is read, so scores would mean "
                "nothing. Keep random ops out of it. To split a shuffled dataset with take and "
                "skip, pass reshuffle_each_iteration=False, or the two parts will mix."
            )

    def _parts(self, loaded: Any) -> dict[str, Any]:
        if isinstance(loaded, Mapping) and loaded.keys() & set(generators.KEYS):
            names = (TRAIN, VALID)
            return {name: generators.GeneratorStream(loaded, name, self.batched) for name in names}
        if isinstance(loaded, Mapping):
            for key in sorted(loaded.keys() - set(_SPLITS)):
                raise DataError(f"The loader returned the key {key!r}. {suggest(key, _SPLITS)}")
            return {TRAIN: None} | {n: loaded[n] for n in _SPLITS if loaded.get(n) is not None}
        if not isinstance(loaded, tuple | list) or len(loaded) != 2:
            raise DataError(
                "A loader returns two things, the training and the validation data. "
                f"Received: {type_and_length(loaded)}."
            )
        return {TRAIN: loaded[0], VALID: loaded[1]}

    def _split(self, given: Any, name: str, like: Block | None) -> Split:
        if isinstance(given, Sequences):
            return read_sequences(given, name, like)
        if isinstance(given, tf.data.Dataset):
            given = PipelineStream(given, name, self.batched)
        if isinstance(given, Stream):
            return StreamSplit(given, name, like)
        block = read_block(given, name)
        return ArraySplit(block if like is None else block.aligned_with(like))
