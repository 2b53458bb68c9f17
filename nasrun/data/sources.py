"""Sources of examples. The loop reads every kind of data through `Source`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nasrun.data.arrays import Array
from nasrun.data.shards import Shard


@dataclass(frozen=True)
class Examples:
    """Some rows: each input, the truth of each target, and perhaps a weight for each row.

    With `origins`, each row is a chunk of a sequence, and the second axis is the time.
    """

    inputs: list[Array]
    truths: list[Array]
    weights: Array | None = None
    origins: Array | None = None

    def __len__(self) -> int:
        return len(self.truths[0])

    def take(self, rows: slice | Array) -> "Examples":
        def pick(array: Array) -> Array:
            # `take` is the faster, but first copies an array that is not contiguous.
            whole = isinstance(rows, np.ndarray) and array.flags.c_contiguous
            return array.take(rows, axis=0) if whole else array[rows]  # type: ignore[arg-type]

        return Examples(
            [pick(array) for array in self.inputs],
            [pick(array) for array in self.truths],
            None if self.weights is None else pick(self.weights),
            None if self.origins is None else pick(self.origins),
        )

    @staticmethod
    def join(parts: Sequence["Examples"]) -> "Examples":
        if len(parts) == 1:
            return parts[0]
        weights = [part.weights for part in parts if part.weights is not None]
        origins = [part.origins for part in parts if part.origins is not None]
        return Examples(
            [np.concatenate(each) for each in zip(*(part.inputs for part in parts), strict=True)],
            [np.concatenate(each) for each in zip(*(part.truths for part in parts), strict=True)],
            np.concatenate(weights) if weights else None,
            np.concatenate(origins) if origins else None,
        )


def rechunk(blocks: Iterable[Examples], size: int) -> Iterator[Examples]:
    """Yield the same rows, `size` at a time, and then the rest."""
    waiting: list[Examples] = []
    missing = size
    for block in blocks:
        while len(block) >= missing:
            yield Examples.join([*waiting, block.take(slice(missing))])
            block, waiting, missing = block.take(slice(missing, None)), [], size
        if len(block):
            waiting.append(block)
            missing -= len(block)
    if waiting:
        yield Examples.join(waiting)


@dataclass
class RowOrder:
    """In which order each pass takes the examples. With `chances`, it draws them instead."""

    seed: int = 0
    shuffles: bool = False
    chances: Array | None = None

    @property
    def is_plain(self) -> bool:
        return not self.shuffles and self.chances is None

    def indices(self, epoch: int, examples: int, draws: int | None = None) -> Array:
        rng = np.random.default_rng([self.seed, epoch])
        if self.chances is not None:
            return rng.choice(examples, draws or examples, p=self.chances)
        return rng.permutation(examples) if self.shuffles else np.arange(examples)


@dataclass(frozen=True)
class Source:
    """The examples of a split, as a trial reads them.

    Attributes:
        row_size: How many numbers one example holds.
        chunks: For `(epoch, size, shard)`, yields that shard of the pass, `size` rows at a time
            and then the rest, in an order that depends on the pass's number alone.
        lanes: The size that batches must have, if each row continues that of the batch before.
    """

    rows: int
    row_size: int
    chunks: Callable[[int, int, Shard], Iterator[Examples]]
    lanes: int | None = None
