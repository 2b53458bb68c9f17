"""What runs inside a worker. It tells its supervisor how far each trial has got."""

import contextlib
import gc
import os
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from nasrun._tf.startup import import_quietly
from nasrun._util.machine import die_with_parent
from nasrun.result import Result
from nasrun.workers.jobs import Job
from nasrun.workers.sharing import SharedPickler

_host: Any = None


def start(channel: Connection, folder: Path, parent: int) -> None:
    """Prepare a new process, and import TensorFlow before the first trial needs it."""
    global _host
    _die_with(parent)
    # In a group of its own, Ctrl-C reaches only the parent, and what a trial starts can be killed.
    os.setpgid(0, 0)
    with contextlib.suppress(OSError):  # if memory runs out, the kernel takes a worker first
        Path("/proc/self/oom_score_adj").write_text("1000")
    channel.send(("pid", os.getpid()))
    _host = import_quietly("nasrun.workers.evaluator").WorkerHost(channel, SharedPickler(folder))
    gc.unfreeze()  # each trial hides all that is older than itself, also the data


def evaluate(job: Job) -> Result:
    return _host.evaluate(job)


def _die_with(parent: int) -> None:
    die_with_parent()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
