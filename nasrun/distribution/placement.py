"""Chooses the devices, and spreads a batch over them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from nasrun._tf import private
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.distribution.ranks import Ranks
from nasrun.errors import ConfigError

T = TypeVar("T")


class Replicas:
    """This rank's strategy, and what the training step needs from all replicas of all ranks.

    Attributes:
        count: How many replicas there are in all.
        local_count: How many of them are in this process.
        first: The number of the first of those.
    """

    def __init__(self, devices: Sequence[str], ranks: Ranks) -> None:
        self._devices, self.ranks = tuple(devices), ranks
        self.strategy = _strategy(self._devices)
        counts = ranks.exchange(len(devices))
        self.count, self.local_count = sum(counts), len(devices)
        self.first = sum(counts[: ranks.index])
        self.on_cpu = "CPU" in devices[0]
        self._global_rows: int | None = None

    def map(
        self, function: Callable[[int, float, list[Any]], T], tensors: Sequence[Any], rows: int
    ) -> list[T]:
        """Trace `function(replica, share, shards)` on each local replica that gets a row.

        The others sit the step out: some kernels give a wrong shape for an empty batch. `share` is
        the replica's part of the global batch's `rows`. A rank that has none of them must still
        join the sums, so it runs on a row that counts for nothing.
        """
        if self.count == 1 and self.on_cpu:  # there is nothing to place or to merge
            return [function(0, 1.0, list(tensors))]
        count = min(self.local_count, tensors[0].shape[0])
        size, extra = divmod(tensors[0].shape[0], count)
        sizes = [size + (replica < extra) for replica in range(count)]
        shards = [tf.split(tensor, sizes) if count > 1 else [tensor] for tensor in tensors]
        results: dict[int, T] = {}

        def on_replica() -> None:
            context = tf.distribute.get_replica_context()
            local = int(tf.get_static_value(context.replica_id_in_sync_group))
            share = sizes[local] / rows if self.ranks.index < rows else 0.0
            results[local] = function(self.first + local, share, [each[local] for each in shards])

        self._global_rows = rows
        try:
            _strategy(self._devices[:count]).run(on_replica)
        finally:
            self._global_rows = None
        return [results[replica] for replica in range(count)]

    def gather(self, by_replica: Sequence[Sequence[Any]], rows: int) -> list[Any]:
        """Return each tensor's rows of all replicas, with Keras's mask and logits."""
        if len(by_replica) == self.ranks.count == 1:
            return list(by_replica[0])
        parts = {}
        for place, shards in enumerate(zip(*by_replica, strict=True)):
            parts[place, ""] = tf.concat(shards, axis=0)
            for name in (private.MASK, private.LOGITS):
                if getattr(shards[0], name, None) is not None:
                    parts[place, name] = tf.concat([getattr(each, name) for each in shards], axis=0)
        wholes = dict(zip(parts, self.ranks.interleave([*parts.values()], rows), strict=True))
        for (place, name), whole in wholes.items():
            if name:
                setattr(wholes[place, ""], name, whole)
        return [whole for (_, name), whole in wholes.items() if not name]

    def sum(self, value: Any) -> Any:
        """Inside `map`, return the sum of every replica's `value`. Gradients flow through it."""

        def add(strategy: tf.distribute.Strategy, values: Any) -> Any:
            local = functools.reduce(tf.add, strategy.experimental_local_results(values))
            if self._global_rows is None:  # a callback is calling the model
                return local
            return self.ranks.sum([local if self.ranks.index < self._global_rows else local * 0])[0]

        return tf.distribute.get_replica_context().merge_call(add, args=(value,))


def choose_replicas(count: int | None, ranks: Ranks) -> Replicas:
    """Return `count` replicas on each rank: by default one for each GPU, or one on the CPU."""
    grow_gpu_memory()
    gpus = ranks.own_share([device.name for device in tf.config.list_logical_devices("GPU")])
    if gpus and count is not None and count > len(gpus):
        raise ConfigError(f"replicas is {count}, but this process has only {len(gpus)} GPUs.")
    # Replicas on CPU devices that do not exist are placed on the one that does.
    cpu = tf.DeviceSpec.from_string(tf.config.list_logical_devices("CPU")[0].name)
    cpus = [cpu.replace(device_index=index).to_string() for index in range(count or 1)]
    return Replicas(gpus[:count] or cpus, ranks)


@functools.cache
def _strategy(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    # The default collective ops reuse their keys, and fail in a process's second trial.
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
