"""Where and how a trial's steps run: its devices, replicas and ranks, and the path it takes."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.paths import PlainPath
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.distribution.ranks import Ranks
from nasrun.errors import ConfigError

T = TypeVar("T")


class Placement:
    """This rank's strategy, and what a step needs from all replicas of all ranks.

    Attributes:
        devices: That of each replica in this process.
        replicas: How many there are on all ranks.
        first_replica: The number of the first one in this process.
    """

    def __init__(self, devices: Sequence[str], ranks: Ranks, path: PlainPath) -> None:
        self.devices, self.ranks, self.path = tuple(devices), ranks, path
        counts = ranks.exchange(len(devices))
        self.replicas, self.first_replica = sum(counts), sum(counts[: ranks.index])
        self.on_cpu = _is_cpu(devices[0])
        self._global_rows = 0

    def scope(self) -> contextlib.AbstractContextManager[None]:
        """Return the strategy's scope, in which a model is made."""
        return _strategy(self.devices).scope()

    def map(
        self, function: Callable[[int, float, list[Any]], T], tensors: Sequence[Any], rows: int
    ) -> list[T]:
        """Trace `function(replica, share, shards)` on each local replica that gets a row.

        The others sit the step out: some kernels give a wrong shape for an empty batch. `share` is
        the replica's part of the global batch's `rows`. A rank that has none of them must still
        join the sums, so it runs on a row that counts for nothing.
        """
        if self.replicas == 1 and self.on_cpu:  # there is nothing to place or to merge
            return [function(0, 1.0, list(tensors))]
        count = min(len(self.devices), tensors[0].shape[0])
        size, extra = divmod(tensors[0].shape[0], count)
        sizes = [size + (replica < extra) for replica in range(count)]
        shards = [tf.split(tensor, sizes) if count > 1 else [tensor] for tensor in tensors]
        results: dict[int, T] = {}

        def on_replica() -> None:
            context = tf.distribute.get_replica_context()
            local = int(tf.get_static_value(context.replica_id_in_sync_group))
            share = sizes[local] / rows if self.ranks.index < rows else 0.0
            results[local] = function(
                self.first_replica + local, share, [each[local] for each in shards]
            )

        self._global_rows = rows
        _strategy(self.devices[:count]).run(on_replica)
        return [results[replica] for replica in range(count)]

    def gather(self, by_replica: Sequence[Sequence[Any]], rows: int) -> list[Any]:
        """Return each tensor's rows of all replicas, with Keras's mask and logits."""
        if len(by_replica) == self.ranks.count == 1:
            return list(by_replica[0])
        parts = {}
        for place, shards in enumerate(zip(*by_replica, strict=True)):
            parts[place, ""] = tf.concat(shards, axis=0)
            for name in private.mask_and_logits_names():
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
            return self.ranks.sum([local if self.ranks.index < self._global_rows else local * 0])[0]

        return tf.distribute.get_replica_context().merge_call(add, args=(value,))

    def add_up_losses(self, of_replicas: list[Any], of_weights: list[Any]) -> list[Any]:
        """Return terms whose sum is that of all replicas' losses, and the weights' once."""
        if self.ranks.count == 1 or not (of_replicas or of_weights):
            return of_replicas + of_weights
        terms = [*of_replicas, *(each / self.ranks.count for each in of_weights)]
        own = functools.reduce(tf.add, [tf.cast(each, tf.float32) for each in terms])
        # It has the value of all ranks' terms, and the gradient of this one's.
        return [tf.stop_gradient(self.ranks.sum([own])[0]) + (own - tf.stop_gradient(own))]


def choose_placement(count: int | None, ranks: Ranks, path: PlainPath) -> Placement:
    """Return `count` replicas on each rank: by default one for each GPU, or one on the CPU."""
    grow_gpu_memory()
    gpus = ranks.own_share([device.name for device in tf.config.list_logical_devices("GPU")])
    if gpus and count is not None and count > len(gpus):
        raise ConfigError(f"replicas is {count}, but this process has only {len(gpus)} GPUs.")
    # Replicas on CPU devices that do not exist are placed on the one that does.
    cpu = tf.DeviceSpec.from_string(tf.config.list_logical_devices("CPU")[0].name)
    cpus = [cpu.replace(device_index=index).to_string() for index in range(count or 1)]
    return Placement(gpus[:count] or cpus, ranks, path)


def _is_cpu(device: str) -> bool:
    return tf.DeviceSpec.from_string(device).device_type == "CPU"


@functools.cache
def _strategy(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    # The default collective ops reuse their keys, and fail in a process's second trial.
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
