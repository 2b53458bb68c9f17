"""Joins TensorFlow's multi-worker runtime, and moves bytes and tensors through it."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun.distribution.cluster import Cluster
from nasrun.distribution.devices import grow_gpu_memory, share_threads

SECONDS_TO_JOIN, SECONDS_OF_SILENCE = 600, 20

# Far from the keys that the strategy gives to a user's own collectives.
_GROUP, _FIRST_KEY = 2**20, 2**24
_MESSAGE_KEYS = 64
_HEADER_WORDS = 32


class Collectives:
    """The running strategy. The ops have keys of their own: the strategy's collide between trials.

    Attributes:
        next_key: It names the next traced op, and must be the same on every rank.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._rank, self._count = cluster.rank, len(cluster.addresses)
        self.next_key = _FIRST_KEY + _MESSAGE_KEYS
        share_threads(cluster.ranks_on_this_host)
        grow_gpu_memory()
        private.prepare_for_cluster(self._rank, self._count, SECONDS_TO_JOIN, SECONDS_OF_SILENCE)
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": list(cluster.addresses)}),
            task_type="worker",
            task_id=self._rank,
        )
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)

    def swap(self, message: bytes) -> list[bytes]:
        """Return every rank's message. Short ones take one round, and long ones two."""
        room = 4 * (_HEADER_WORDS - 2)
        header = len(message).to_bytes(8, "little") + message[:room].ljust(room)
        headers = self._gather(np.frombuffer(header, np.int32)[None], _FIRST_KEY).numpy()
        lengths = [int.from_bytes(each[:2].tobytes(), "little") for each in headers]
        heads = [each[2:].tobytes()[:size] for each, size in zip(headers, lengths, strict=True)]
        ends = [0, *itertools.accumulate(max(0, length - room) for length in lengths)]
        if not ends[-1]:
            return heads
        # A key is tied to one shape, so sizes are powers of two. Each byte has one writer.
        bits = max(ends[-1].bit_length(), 12)
        tails = bytearray(2**bits)
        tails[ends[self._rank] : ends[self._rank + 1]] = message[room:]
        summed = self._add(np.frombuffer(tails, np.int32), _FIRST_KEY + bits).numpy().view(np.uint8)
        spans = zip(heads, itertools.pairwise(ends), strict=True)
        return [head + summed[start:stop].tobytes() for head, (start, stop) in spans]

    def add(self, tensor: Any) -> Any:
        """Trace the sum over ranks. Its gradient is the sum of the ranks' gradients."""
        forward, backward = self._new_key(), self._new_key()
        summed = tf.custom_gradient(
            lambda value: (
                self._add(value, forward),
                lambda gradient: self._add(gradient, backward),
            )
        )
        return summed(tensor)

    def gather(self, tensor: Any) -> Any:
        """Trace the ranks' tensors, one after another."""
        return tf.stop_gradient(self._gather(tensor, self._new_key()))

    def _add(self, tensor: Any, key: int) -> Any:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=tensor, merge_op="Add", final_op="Id", **self._options(key)
            )

    def _gather(self, tensor: Any, key: int) -> Any:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveGatherV2(input=tensor, **self._options(key))

    def _options(self, key: int) -> dict[str, Any]:
        # With a token each, ops wait only for their inputs: ranks may trace them in other orders.
        own = [] if tf.executing_eagerly() else [tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[])]
        group = {"group_size": self._count, "group_key": _GROUP, "communication_hint": "ring"}
        return group | {"instance_key": key, "ordering_token": own}

    def _new_key(self) -> int:
        self.next_key += 1
        return self.next_key
