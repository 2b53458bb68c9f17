"""Private networks, in which nothing can reach this machine's other sockets or any other host."""

import shutil
import subprocess

import pytest

# With its own process ids, all that a test starts ends with it.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
LOOPBACK_ONLY = [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def _can_make_one():
    if not (shutil.which("unshare") and shutil.which("ip")):
        return False
    return subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0


needs_namespace = pytest.mark.skipif(
    not _can_make_one(), reason="a network namespace needs Linux, root, unshare and iproute2"
)


def ray_environment(home):
    """Keep Ray from probing for its address, asking cloud metadata hosts, or sending statistics."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    off = ("ENABLE_WINDOWS_OR_OSX_CLUSTER", "USAGE_STATS_ENABLED", "ENABLE_UV_RUN_RUNTIME_ENV")
    # By default its workers give way to every other process, such as the tests beside them.
    own = {"HOME": str(home), "TUNE_DISABLE_AUTO_INIT": "1", "RAY_worker_niceness": "0"}
    return own | {f"RAY_{each}": "0" for each in off}
