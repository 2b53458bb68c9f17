"""Shares out a host's cores and GPUs. It imports TensorFlow only where it must."""

import contextlib
import functools
import os
import shutil
import subprocess
from typing import TypeVar

import loky
import psutil

from nasrun.errors import ConfigError

T = TypeVar("T")

_THREADS = (
    *("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
)
_PROCESSES_PER_CORE = 16
SHARED_OUT = (*_THREADS, "CUDA_VISIBLE_DEVICES")


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, without starting TensorFlow."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        listed = ",".join(answer.stdout.split()) if answer.returncode == 0 else ""
    return [name.strip() for name in (listed or "").split(",") if name.strip() not in ("", "-1")]


def share_of(devices: list[T], index: int, sharers: int) -> list[T]:
    """Return one sharer's devices. All get as many, because a result depends on their number."""
    each = max(1, len(devices) // sharers)
    start = index * each % len(devices) if devices else 0
    return devices[start : start + each]


def environments(processes: int, cores: int, gpus: list[str]) -> list[dict[str, str]]:
    """Return the variables that give each of some new processes its share."""
    if not 1 <= processes <= (most := _PROCESSES_PER_CORE * cores):
        raise ConfigError(f"This machine can run 1 to {most} processes, not {processes}.")
    threads = dict.fromkeys(_THREADS, str(max(1, cores // processes)))
    shares = [",".join(share_of(gpus, index, processes)) for index in range(processes)]
    return [threads | ({"CUDA_VISIBLE_DEVICES": own} if own else {}) for own in shares]


@functools.cache
def grow_gpu_memory() -> None:
    """Keep TensorFlow from taking all of each GPU's memory at its start."""
    import tensorflow as tf

    # It fails where the caller has already started or configured the devices: leave them be.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


def use_threads(count: int) -> None:
    """Give TensorFlow so many threads, unless it has already started."""
    import tensorflow as tf

    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(count)
        tf.config.threading.set_inter_op_parallelism_threads(count)


def share_threads(ranks_on_host: int) -> None:
    """Take an equal share of the host's cores, unless someone has chosen a number."""
    if not _chosen_threads():
        on_host = int(os.environ.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1)
        use_threads(max(1, min(loky.cpu_count(), on_host // ranks_on_host)))


def pin_threads(cores: list[int]) -> None:
    """Keep this process on some cores."""
    for thread in psutil.Process().threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def has_one_thread() -> bool:
    """Return whether TensorFlow was given a single thread for each op, as many workers are."""
    return _chosen_threads() == "1"


def _chosen_threads() -> str:
    import tensorflow as tf

    chosen = tf.config.threading.get_intra_op_parallelism_threads()
    return str(chosen or os.environ.get("TF_NUM_INTRAOP_THREADS", ""))
