"""The processes that train one trial together. This class is the case of a single one."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nasrun.data.shards import Shard

T = TypeVar("T")


class Ranks:
    """Every rank runs the same code, and must call these methods in the same order."""

    index = 0
    count = 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def shard(self, batch: int) -> Shard:
        """Return which rows of each global batch are this rank's."""
        return Shard(self.index, self.count, batch)

    def from_chief(self, function: Callable[[], T]) -> T:
        """Call `function` on the chief alone, and return its result on every rank."""
        return self.exchange(function() if self.is_chief else None)[0]

    def exchange(self, value: Any) -> list[Any]:
        """Return every rank's value."""
        return [value]

    def together(self) -> contextlib.AbstractContextManager[None]:
        """Return a block that all ranks leave together. An error on one is raised on all."""
        return contextlib.nullcontext()

    def calling_graph(self) -> contextlib.AbstractContextManager[None]:
        """Return the block in which to run what `sum` and `interleave` have traced."""
        return contextlib.nullcontext()

    def own_share(self, gpus: list[str]) -> list[str]:
        """Return which of the GPUs that this process sees are its own."""
        return gpus

    def sum(self, tensors: Sequence[Any]) -> list[Any]:
        """Trace the sum of each tensor over the ranks."""
        return list(tensors)

    def interleave(self, tensors: Sequence[Any], rows: int) -> list[Any]:
        """Trace the first `rows` rows of all ranks, taking one from each in turn.

        A gradient reaches only this rank's own rows.
        """
        return list(tensors)
