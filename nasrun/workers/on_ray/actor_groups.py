"""The actors that train one trial together. Usually that is one."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from nasrun.errors import ClusterError, describe
from nasrun.result import EpochHook
from nasrun.workers.on_ray.actor import NodeWorker
from nasrun.workers.on_ray.messages import RemoteJob, RemoteResult

_POLL_SECONDS, _SECONDS_TO_CLOSE, _SECONDS_TO_FOLLOW = 0.2, 5, 40


class _OverdueError(Exception):
    pass


class LostError(Exception):
    """An actor or its node is gone. Unless the trial `has_begun`, it cannot be to blame."""

    def __init__(self, cause: BaseException, has_begun: bool) -> None:
        super().__init__(" ".join(describe(cause).split())[-400:])
        self.has_begun = has_begun


@dataclasses.dataclass(frozen=True)
class Request:
    """What a trial asks of the cluster."""

    cpus: int
    gpus: float
    processes: int

    def fitting(self) -> int:
        """Return how many such trials the cluster's nodes have room for."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        needs = self.bundle.items()
        room = sum(min(int(node.get(name, 0) / need) for name, need in needs) for node in nodes)
        return room // self.processes

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


class ActorGroup:
    """Ray places all its actors at once or none, so two groups never wait for each other."""

    def __init__(self, request: Request, pool: str, aborted: threading.Event) -> None:
        self._aborted = aborted
        self._placement_group = ray.util.placement_group([request.bundle] * request.processes)
        self._actors = [
            _REMOTE.options(
                num_cpus=request.cpus,
                num_gpus=request.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._placement_group, rank),
            ).remote(pool)
            for rank in range(request.processes)
        ]
        addresses = [actor.address.remote() for actor in self._actors]
        self._started = [
            actor.start.remote(request.cpus, rank, *addresses)
            for rank, actor in enumerate(self._actors)
        ]
        self._is_placed = False
        self.is_sound = True

    @property
    def is_placed(self) -> bool:
        count = len(self._started)
        self._is_placed = (
            self._is_placed or not ray.wait(self._started, num_returns=count, timeout=0)[1]
        )
        return self._is_placed

    def evaluate(self, job: RemoteJob, on_epoch: EpochHook) -> RemoteResult:
        """Return how the trial ended. Afterwards the group may no longer be sound."""
        self.is_sound, has_begun = False, False
        others = dataclasses.replace(job, asks="", folder=None)
        try:
            ray.get(self._started)
            ranks = enumerate(self._actors)
            begun = [actor.begin.remote(others if rank else job) for rank, actor in ranks]
            while begun:
                self._take_first(begun)
            has_begun = True
            replies = self._follow(on_epoch)
        except ray.exceptions.RayError as error:
            raise LostError(error, has_begun) from error
        outcomes = [replies[rank].outcome for rank in sorted(replies)]
        # Where one rank has failed, it or its supervisor knows why, and the others do not.
        told = [each for each in outcomes if not isinstance(each, ClusterError)]
        outcomes.sort(key=lambda each: not getattr(each, "is_candidates_fault", False))
        are_all = len(replies) == len(self._actors)
        if not (told or are_all):
            raise LostError(ClusterError(str(outcomes[0])), has_begun=True)
        # A process that was replaced is no longer one of the ranks.
        is_split = len(replies) > 1 and any(each.is_replaced for each in replies.values())
        self.is_sound = len(told) == len(self._actors) and not is_split
        return RemoteResult(
            (told or outcomes)[0], is_split, replies[0].folder if 0 in replies else {}
        )

    def _follow(self, on_epoch: EpochHook) -> dict[int, RemoteResult]:
        """Return each rank's reply. After an error on one, the others may be waiting for ever."""
        waiting = {actor.next_event.remote(): rank for rank, actor in enumerate(self._actors)}
        replies, deadline = {}, math.inf
        with contextlib.suppress(_OverdueError):
            while waiting:
                reference, event = self._take_first(list(waiting), deadline)
                rank = waiting.pop(reference)
                if not isinstance(event, RemoteResult):
                    waiting[self._actors[rank].next_event.remote(bool(on_epoch(*event)))] = rank
                    continue
                replies[rank] = event
                if isinstance(event.outcome, BaseException):
                    deadline = min(deadline, time.monotonic() + _SECONDS_TO_FOLLOW)
        return replies

    def _take_first(self, references: list[Any], deadline: float = math.inf) -> tuple[Any, Any]:
        while not self._aborted.is_set():
            for reference in ray.wait(references, timeout=_POLL_SECONDS)[0]:
                references.remove(reference)
                return reference, ray.get(reference)
            if time.monotonic() > deadline:
                raise _OverdueError
        raise CancelledError


def shut_down(groups: Sequence[ActorGroup]) -> None:
    """End groups, and give their resources back."""
    closing = [
        actor.close.remote() for group in groups if group.is_placed for actor in group._actors
    ]
    with contextlib.suppress(ray.exceptions.RayError):
        ray.wait(closing, num_returns=max(1, len(closing)), timeout=_SECONDS_TO_CLOSE)
    for group in groups:
        ray.util.remove_placement_group(group._placement_group)


# With a second thread, an actor can be closed while it waits for an event.
_REMOTE: Any = ray.remote(max_concurrency=2)(NodeWorker)
