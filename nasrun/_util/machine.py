"""What this machine lets a process use."""

import contextlib
import ctypes
import functools
import signal
import sys
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG = 1


@functools.cache
def total_memory() -> int:
    """Return the machine's memory in bytes, or the smaller share of a container or a Slurm job."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        limits += cgroup_limits(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
    return min(limits)


def cgroup_limits(membership: str, root: Path) -> list[int]:
    """Return the memory limit of a process's control group, and of each one above it."""
    files = []
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            if not controllers:
                files.append(root / folder.relative_to("/") / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(root / "memory" / folder.relative_to("/") / "memory.limit_in_bytes")
    texts = [file.read_text().strip() for file in files if file.is_file()]
    return [int(text) for text in texts if text.isdigit()]


def private_memory(process: psutil.Process) -> int:
    """Return a process's resident bytes, without the libraries and data that it maps from files."""
    usage = process.memory_info()
    return usage.rss - getattr(usage, "shared", 0)


def die_with_parent() -> None:
    """On Linux, end with the thread that started this process, even inside native code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
