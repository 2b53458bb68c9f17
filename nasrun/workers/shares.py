"""Shares out the machine's cores and GPUs among workers."""

import os
import shutil
import subprocess

_THREADS = (
    *("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"),
)
SHARED_OUT = (*_THREADS, "CUDA_VISIBLE_DEVICES")


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, without starting TensorFlow."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(command, capture_output=True, text=True, check=False)
        listed = ",".join(answer.stdout.split()) if answer.returncode == 0 else ""
    return [name.strip() for name in (listed or "").split(",") if name.strip() not in ("", "-1")]


def environments(workers: int, cores: int, gpus: list[str]) -> list[dict[str, str]]:
    """Return each worker's environment variables.

    All get the same number of threads and of GPUs, because a result depends on both.
    """
    threads, each = str(max(1, cores // workers)), max(1, len(gpus) // workers)
    common = dict.fromkeys(_THREADS, threads)
    if not gpus:
        return [dict(common) for _ in range(workers)]
    starts = [worker * each % len(gpus) for worker in range(workers)]
    return [common | {"CUDA_VISIBLE_DEVICES": ",".join(gpus[at : at + each])} for at in starts]
