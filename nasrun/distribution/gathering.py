"""A source on several ranks: each reads only its own rows, and all learn every row's truth."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nasrun.data.arrays import Array
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, Source
from nasrun.distribution.ranks import Ranks
from nasrun.errors import DataError


def gathered_chunks(
    source: Source, epoch: int, size: int, batch: int, ranks: Ranks
) -> Iterator[Examples]:
    """Yield chunks of `size` rows, whose inputs hold only those of this rank, or else any one."""
    if ranks.count == 1:
        yield from source.chunks(epoch, size, Shard())
        return
    shard = ranks.shard(batch)
    own_chunks = source.chunks(epoch, max(1, shard.count(size)), shard)
    for start in range(0, source.rows, size):
        rows = min(size, source.rows - start)
        own = next(own_chunks) if shard.count(rows) else None
        lends = ranks.is_chief and min(rows, batch) < ranks.count
        lent = own.take(slice(1)).inputs if own and lends else []
        shards = ranks.exchange(own and replace(own, inputs=lent))
        by_rank = Examples.join([replace(each, inputs=[]) for each in shards if each])
        whole = by_rank.take(np.argsort(shard.by_rank(rows)))
        yield replace(whole, inputs=(own or shards[0]).inputs)
    next(own_chunks, None)  # a stream checks itself at its end
    if len(set(ranks.exchange(shard.order_hash.digest()))) > 1:
        raise DataError(
            "The ranks read a stream in different orders, so they cannot share out its rows. Sort "
            "its files, and give its shuffling a seed or leave that to shuffle_data."
        )


def gather_rows(own: list[Array], batch: int, ranks: Ranks) -> list[Array]:
    """Return some arrays with a row for each of the global batch, given this rank's rows."""
    by_rank = ranks.exchange(own)[:batch]  # any further rank has no row
    rows = np.argsort(Shard(0, len(by_rank), batch).by_rank(batch))
    return [np.concatenate(each)[rows] for each in zip(*by_rank, strict=True)]
