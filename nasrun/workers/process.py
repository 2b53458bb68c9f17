"""What runs inside a worker. It sends `(kind, content)` messages, which `Supervisor` reads."""

import contextlib
import functools
import os
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nasrun._tf.startup import import_tensorflow
from nasrun._util.machine import die_with_parent
from nasrun.config import Config
from nasrun.errors import ConfigError, describe
from nasrun.result import Pruner, Result
from nasrun.workers.jobs import Job
from nasrun.workers.sharing import SharedPickler

if TYPE_CHECKING:
    from nasrun.workers.shared_data import SharedDataCache

_channel: Connection


def start(channel: Connection, parent: int) -> None:
    """Prepare a new process, and import TensorFlow before the first trial needs it."""
    global _channel
    _channel = channel
    _die_with(parent)
    # In a group of its own, Ctrl-C reaches only the parent, and what a trial starts can be killed.
    os.setpgid(0, 0)
    with contextlib.suppress(OSError):  # if memory runs out, the kernel takes a worker first
        Path("/proc/self/oom_score_adj").write_text("1000")
    channel.send(("pid", os.getpid()))
    import_tensorflow()


def evaluate(job: Job, folder: Path) -> Result:
    """Run a job. The workers share their data through `folder`."""
    try:
        # Only here, so that an error in the import reaches the caller.
        from nasrun.evaluation import run_trial

        job.enter_surroundings()
        try:
            given = job.config.open()
        except Exception as error:
            raise ConfigError(f"A worker cannot read the config. {describe(error)}") from error
        config, cache = Config.parse(given), _cache(folder)
        cache.job = job

        def watcher(stage: str, result: Result) -> None:
            _channel.send(("progress", (result, config.limits)))
            _enter(stage)

        on_epoch: Any = {"": None, "hook": _ask, "pruner": Pruner(_ask)}[job.asks]
        return run_trial(config, on_epoch, cache=cache, watcher=watcher, directory=job.folder)
    finally:
        _channel.send(("done", None))


@functools.cache
def _cache(folder: Path) -> "SharedDataCache":
    from nasrun.workers.shared_data import SharedDataCache

    return SharedDataCache(SharedPickler(folder), _enter)


def _enter(stage: str) -> None:
    _channel.send(("stage", stage))


def _ask(epoch: int, objective: float) -> bool:
    _channel.send(("epoch", (epoch, objective)))
    return bool(_channel.recv())


def _die_with(parent: int) -> None:
    die_with_parent()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
