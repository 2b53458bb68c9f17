"""Chooses the devices, and spreads a batch over them."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from nasrun import internals
from nasrun.errors import ConfigError

T = TypeVar("T")


class Replicas:
    """A strategy, and the two things that the training step needs from it."""

    def __init__(self, devices: Sequence[str]) -> None:
        self._devices = tuple(devices)
        self.strategy = _strategy(self._devices)
        self.count = len(devices)
        self.on_cpu = "CPU" in devices[0]

    def map(self, function: Callable[[int, list[Any]], T], tensors: Sequence[Any]) -> list[T]:
        """Trace `function(replica, shards)` on each replica that gets a row.

        The others sit the step out: some kernels give a wrong shape for an empty batch.
        """
        count = min(self.count, tensors[0].shape[0])
        size, extra = divmod(tensors[0].shape[0], count)
        sizes = [size + (replica < extra) for replica in range(count)]
        shards = [tf.split(tensor, sizes) if count > 1 else [tensor] for tensor in tensors]
        results: dict[int, T] = {}

        def on_replica() -> None:
            context = tf.distribute.get_replica_context()
            replica = int(tf.get_static_value(context.replica_id_in_sync_group))
            results[replica] = function(replica, [parts[replica] for parts in shards])

        _strategy(self._devices[:count]).run(on_replica)
        return [results[replica] for replica in range(count)]

    def gather(self, shards: Sequence[Any]) -> Any:
        """Return the rows of all replicas, with the mask and logits that Keras attached."""
        if len(shards) == 1:
            return shards[0]
        whole = tf.concat(shards, axis=0)
        for name in (internals.MASK, internals.LOGITS):
            if getattr(shards[0], name, None) is not None:
                setattr(whole, name, tf.concat([getattr(shard, name) for shard in shards], axis=0))
        return whole


def sum_over_replicas(value: Any) -> Any:
    """Return the sum of every replica's `value`. Gradients flow through it as plain ops."""

    def add(strategy: tf.distribute.Strategy, values: Any) -> Any:
        return functools.reduce(tf.add, strategy.experimental_local_results(values))

    return tf.distribute.get_replica_context().merge_call(add, args=(value,))


def choose_replicas(count: int | None) -> Replicas:
    """Return `count` replicas: by default one for each GPU, or one on the CPU."""
    gpus = _gpus()
    if gpus and count is not None and count > len(gpus):
        raise ConfigError(f"replicas is {count}, but TensorFlow sees only {len(gpus)} GPUs.")
    # Replicas on CPU devices that do not exist are placed on the one that does.
    return Replicas(gpus[:count] or [f"/device:CPU:{index}" for index in range(count or 1)])


@functools.cache
def _gpus() -> list[str]:
    # Both fail where the caller has already started or configured the devices: leave them be.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    return [device.name for device in tf.config.list_logical_devices("GPU")]


@functools.cache
def _strategy(devices: tuple[str, ...]) -> tf.distribute.Strategy:
    # The default collective ops reuse their keys, and fail in a process's second trial.
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())
