"""Which examples of an epoch fall to one rank."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nasrun.data.arrays import Array


@dataclass(frozen=True)
class Shard:
    """The ranks take the rows of each global batch in turn.

    Attributes:
        order_hash: A hash of the rows that every rank must have read in the same order.
    """

    rank: int = 0
    ranks: int = 1
    batch: int = 1
    order_hash: Any = field(default_factory=lambda: hashlib.sha1(usedforsecurity=False))

    def count(self, rows: int) -> int:
        """Return how many of an epoch's first `rows` rows are this rank's."""
        full, rest = divmod(rows, self.batch)
        in_batch, in_rest = (len(range(self.rank, size, self.ranks)) for size in (self.batch, rest))
        return full * in_batch + in_rest

    def owners(self, start: int, stop: int) -> Array:
        """Return the rank of each row."""
        return np.arange(start, stop) % self.batch % self.ranks

    def own_rows(self, whole: Array) -> Array:
        """Return this rank's rows of one global batch. If it has none, it runs on the first."""
        return whole[self.rank :: self.ranks] if self.rank < len(whole) else whole[:1]

    def by_rank(self, rows: int) -> Array:
        """Return the first rows' positions: those of rank 0, then those of rank 1, and so on."""
        return np.argsort(self.owners(0, rows), kind="stable")

    def span(self, rows: int) -> range:
        """Return as many adjacent rows as this rank's shard has. The spans tile the epoch."""
        start = sum(replace(self, rank=lower).count(rows) for lower in range(self.rank))
        return range(start, start + self.count(rows))
