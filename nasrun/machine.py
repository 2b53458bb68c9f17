"""What this machine lets a process use."""

import contextlib
import functools
from pathlib import Path

import psutil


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
