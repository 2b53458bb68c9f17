"""Several ranks in step. What goes wrong on one of them ends the trial on all."""

import contextlib
import functools
import math
import os
import pickle
import socket
import threading
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from nasrun._tf import private
from nasrun.distribution.cluster import Cluster, find_cluster
from nasrun.distribution.collectives import Collectives
from nasrun.distribution.devices import pin_threads, share_of
from nasrun.distribution.ranks import Ranks
from nasrun.errors import ClusterError, describe
from nasrun.failures import CANDIDATES_ERRORS

_JOINING = threading.Lock()


class _Message(NamedTuple):
    """A value, or word that a rank is leaving its `depth`-th block, perhaps with an error."""

    value: Any
    depth: int = 0


class MultiWorker(Ranks):
    """The ranks of a cluster. An error outside the graph leaves them fit for the next trial."""

    def __init__(self, cluster: Cluster) -> None:
        self.index, self.count = cluster.rank, len(cluster.addresses)
        self._lock, self._depth, self._broken = threading.RLock(), 0, ""
        self._is_candidates_fault = False
        try:
            self._collectives = Collectives(cluster)
        except tf.errors.OpError as error:
            raise ClusterError(
                f"Rank {self.index} cannot join {', '.join(cluster.addresses)}. {_gist(error)}"
            ) from error
        self._gpu_sharers = self._sharing(os.environ.get("CUDA_VISIBLE_DEVICES"))
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        place, sharers = self._sharing(cores)
        if 1 < sharers <= len(cores):  # ranks that wander between cores lose a tenth of their speed
            pin_threads(share_of(cores, place, sharers))

    def own_share(self, gpus: list[str]) -> list[str]:
        return share_of(gpus, *self._gpu_sharers)

    def exchange(self, value: Any) -> list[Any]:
        messages = self._swap(_Message(value))
        if leaving := [each for each in messages if each.depth]:
            errors = [each.value for each in leaving if each.value is not None]
            raise errors[0] if errors else self._break("The ranks have fallen out of step.")
        return [each.value for each in messages]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        with self._lock:
            self._depth += 1
            try:
                # An error while tracing may have left a rank behind.
                self._collectives.next_key = max(self.exchange(self._collectives.next_key))
                yield
            except Exception as error:
                if not self._broken:
                    self._leave(error)
                raise
            except BaseException as error:
                self._break(f"Rank {self.index} was ended by {type(error).__name__}.")
                raise
            else:
                self._leave(None)
            finally:
                self._depth -= 1

    @contextlib.contextmanager
    def calling_graph(self) -> Iterator[None]:
        """The others wait inside their graphs, where only the end of the cluster reaches them."""
        try:
            yield
        except Exception as error:
            self._is_candidates_fault |= isinstance(error, CANDIDATES_ERRORS)
            raise self._break(f"Rank {self.index} cannot go on. {_gist(error)}") from error

    def sum(self, tensors: Sequence[Any]) -> list[Any]:
        widest = max((each.dtype for each in tensors), key=lambda dtype: dtype.size)
        flat = tf.concat([tf.reshape(tf.cast(each, widest), [-1]) for each in tensors], 0)
        parts = tf.split(self._collectives.add(flat), [math.prod(each.shape) for each in tensors])
        pairs = zip(parts, tensors, strict=True)
        return [tf.reshape(tf.cast(part, each.dtype), each.shape) for part, each in pairs]

    def interleave(self, tensors: Sequence[Any], rows: int) -> list[Any]:
        most = -(-rows // self.count)
        padded = [
            each if each.shape[0] == most else tf.concat([each, each[:1]], 0) for each in tensors
        ]
        flat = [tf.reshape(tf.cast(each, tf.float32), (most, -1)) for each in padded]
        gathered = self._collectives.gather(tf.concat(flat, 1))
        wholes = []
        for own, part in zip(
            padded, tf.split(gathered, [e.shape[1] for e in flat], 1), strict=True
        ):
            by_rank = tf.reshape(tf.cast(part, own.dtype), (self.count, *own.shape))
            by_rank = tf.concat([by_rank[: self.index], own[None], by_rank[self.index + 1 :]], 0)
            by_turn = tf.transpose(by_rank, [1, 0, *range(2, by_rank.shape.rank)])
            wholes.append(tf.reshape(by_turn, (most * self.count, *own.shape[1:]))[:rows])
        return wholes

    def _leave(self, error: Exception | None) -> None:
        """Wait until no rank is in the block, and raise the first error of any."""
        leaving = _Message(error and _portable(error, self.index), self._depth)
        messages = self._swap(leaving)
        while not all(0 < each.depth <= self._depth for each in messages):
            messages = self._swap(leaving)
        errors = [each.value for each in messages if each.value is not None]
        if errors and error is None:
            raise errors[0]

    def _swap(self, message: _Message) -> list[_Message]:
        if self._broken:
            raise self._break(self._broken)
        payload = pickle.dumps(tuple(message))
        with self.calling_graph():
            received = self._collectives.swap(payload)
        return [_Message(*pickle.loads(each)) for each in received]

    def _break(self, reason: str) -> ClusterError:
        if not self._broken:
            self._broken = reason
            private.abort_cluster(reason)
        error = ClusterError(
            f"A rank has died or failed. {self._broken} Start all ranks again; with 'resume', "
            "the trial goes on from its checkpoint."
        )
        error.is_candidates_fault = self._is_candidates_fault
        return error

    def _sharing(self, resource: Any) -> tuple[int, int]:
        """Return this rank's place among those on its host with the same resource, and how many."""
        seen = self.exchange((socket.gethostname(), resource))
        return seen[: self.index].count(seen[self.index]), seen.count(seen[self.index])


def choose_ranks(strategy: str) -> Ranks:
    """Return this process's ranks. A cluster is joined once, and never unless it is asked for."""
    with _JOINING:
        return _join() if strategy == "multi_worker" else Ranks()


@functools.cache
def _join() -> Ranks:
    cluster = find_cluster()
    return MultiWorker(cluster) if len(cluster.addresses) > 1 else Ranks()


def _portable(error: Exception, rank: int) -> Exception:
    """Return a copy of an error that other ranks can unpickle, and that says where it arose."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(describe(error))
    copy.add_note(f"On rank {rank}:\n{''.join(traceback.format_exception(error))}")
    return copy


def _gist(error: Exception) -> str:
    return " ".join(describe(error).split())[:600]
