"""A source's batches, pass after pass, from any step on."""

import itertools
import math
from collections.abc import Callable, Iterator

from nasrun.data.sources import Examples, Source
from nasrun.distribution.gathering import gathered_chunks
from nasrun.distribution.ranks import Ranks
from nasrun.training.batches import Batcher

_CHUNK_VALUES = 2**22
_CHUNK_STEPS = 1024


def steps_per_pass(source: Source, batch_size: int) -> int:
    return math.ceil(source.rows / (source.lanes or batch_size))


class Feed:
    """Reads forwards only. `on_pass` is told the number of each pass that begins."""

    def __init__(
        self, source: Source, batcher: Batcher, ranks: Ranks, on_pass: Callable[[int], None]
    ) -> None:
        self._source, self._batcher, self._ranks, self._on_pass = source, batcher, ranks, on_pass
        self._steps_per_pass = steps_per_pass(source, batcher.size)
        values = source.row_size + 4 * sum(math.prod(each.target.shape) for each in batcher.outputs)
        # It does not depend on timing, so that sums repeat exactly.
        self._steps_per_chunk = min(max(1, _CHUNK_VALUES // (values * batcher.size)), _CHUNK_STEPS)
        self._chunks: Iterator[tuple[range, Examples]] | None = None
        self._held: tuple[range, Examples] | None = None

    def read(self, start: int, stop: int, most: int = _CHUNK_STEPS) -> Iterator[Examples]:
        """Yield the rows of these steps, at most `most` steps at a time."""
        self._chunks = self._chunks or self._chunks_from(start)
        while start < stop:
            while self._held is None or start not in self._held[0]:
                self._held = next(self._chunks)
            (steps, chunk), size = self._held, self._batcher.size
            end = min(stop, steps.stop, start + most)
            first, last = ((step - steps.start) * size for step in (start, end))
            yield self._batcher.cut(chunk, first, min(last, len(chunk)))
            start = end

    def _chunks_from(self, step: int) -> Iterator[tuple[range, Examples]]:
        size, each = self._batcher.size, self._steps_per_chunk
        for number in itertools.count(step // self._steps_per_pass):
            first, end = number * self._steps_per_pass, (number + 1) * self._steps_per_pass
            if first >= step:
                self._on_pass(number)
            chunks = gathered_chunks(self._source, number, size * each, size, self._ranks)
            for start in range(first, end, each):
                chunk = next(chunks)
                for _ in chunks if start + each >= end else ():
                    pass  # a stream checks itself at its end
                yield range(start, min(start + each, end)), chunk
