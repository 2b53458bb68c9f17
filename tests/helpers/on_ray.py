"""A Ray cluster on one machine, in which no node sees another's files.

Start it only in a loopback-only network namespace, with `namespaces.ray_environment`.
"""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path
from unittest import mock

import psutil
import ray
from ray.cluster_utils import Cluster

PRIVATE = Path(os.environ["RAY_TMPDIR"], "disk")
"""Each node, and the caller, has a disk of its own here."""

_CLONE_NEWNS = 0x20000
_OPTIONS = {"num_gpus": 0, "include_dashboard": False, "object_store_memory": 2**28}


def start_cluster(*cpus):
    """Start a head that runs no trial, and a node for each number. Return each node's process."""
    assert [name for name, stats in psutil.net_if_stats().items() if stats.isup] == ["lo"]
    PRIVATE.mkdir()
    cluster, nodes = Cluster(), []
    cluster.add_node(num_cpus=0, resources={"TPU": 0}, **_OPTIONS)
    for count in cpus:
        _change_disk()
        with mock.patch.dict(os.environ, TMPDIR=str(PRIVATE)):
            node = cluster.add_node(num_cpus=count, resources={"TPU": 0}, **_OPTIONS)
        nodes.append(psutil.Process(node.all_processes["raylet"][0].process.pid))
    _change_disk()
    os.environ["RAY_ADDRESS"] = cluster.address
    ray.init(address=cluster.address, logging_level="error")
    return nodes


def kill_node(node):
    for process in [node, *node.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _change_disk():
    """From now on, this thread and what it starts see a new, empty disk."""
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0
    subprocess.run(["mount", "-t", "tmpfs", "none", PRIVATE], check=True)
