"""Runs one trial's ranks on this machine, and ends them all if one dies."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import IO, Any

import loky

from nasrun._util.machine import die_with_parent
from nasrun.distribution.cluster import LOOPBACK, Cluster, free_ports
from nasrun.distribution.devices import environments, visible_gpus
from nasrun.errors import ClusterError

_SECONDS_TO_FOLLOW = 30
_LOG_TAIL_BYTES = 2000


def launch(command: Sequence[str], processes: int) -> int:
    """Run a command as each rank. Only the chief is heard: return its code."""
    shares = environments(processes, loky.cpu_count(), visible_gpus())
    addresses = [f"{LOOPBACK}:{port}" for port in free_ports(processes)]
    start = functools.partial(
        subprocess.Popen,
        command,
        process_group=0,  # so that Ctrl-C reaches only this process
        preexec_fn=die_with_parent,
    )
    with contextlib.ExitStack() as stack:
        logs = [None, *(stack.enter_context(tempfile.TemporaryFile()) for _ in addresses[1:])]
        ranks = []
        for rank, share in enumerate(shares):
            environment = os.environ | share | Cluster(addresses, rank).environment()
            ranks.append(start(env=environment, stdout=logs[rank], stderr=logs[rank]))
            stack.callback(_kill, ranks[-1])
        return _supervise(ranks, logs)


def _supervise(ranks: Sequence[subprocess.Popen[Any]], logs: Sequence[IO[bytes] | None]) -> int:
    deadline = None
    while True:
        codes = [each.poll() for each in ranks]
        if codes[0] is not None and codes[0] >= 0:
            return codes[0]
        for rank, code in enumerate(codes):
            if code:  # after a shared error, the chief is about to end by itself
                deadline = deadline or time.monotonic() + _SECONDS_TO_FOLLOW
                if code < 0 or time.monotonic() > deadline:
                    raise ClusterError(_describe_exit(rank, code, logs[rank]))
        time.sleep(0.05)


def _describe_exit(rank: int, code: int, log: IO[bytes] | None) -> str:
    cause = signal.Signals(-code).name if code < 0 else f"the exit code {code}"
    if log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
    words = log.read().decode(errors="replace") if log else ""
    return (
        f"Rank {rank} ended with {cause}, so the others were stopped. With a log_dir and a job_id, "
        f"--resume goes on from the checkpoint.\n{words}"
    ).strip()


def _kill(process: subprocess.Popen[Any]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
