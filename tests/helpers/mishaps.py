"""Callbacks that do real harm to their process, and a way to run a script in a new one."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}


def eat_memory():
    eaten = []
    for _ in range(300):  # bounded, in case nothing stops it
        eaten.append(np.ones(10**7, np.uint8))
        time.sleep(0.01)


HARMS = {
    "abort": os.abort,
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": lambda: sys.exit(3),
    "hang": lambda: ctypes.PyDLL(None).sleep(300),  # holding the interpreter's lock
    "eat": eat_memory,
}


class Harm(keras.callbacks.Callback):
    """Does harm before an epoch, counted from 1. With a `flag` file, only while that exists."""

    def __init__(self, kind, epoch=2, flag=None):
        super().__init__()
        self.kind, self.epoch, self.flag = kind, epoch, flag

    def on_epoch_begin(self, epoch, logs=None):
        if epoch + 1 == self.epoch and (self.flag is None or os.path.exists(self.flag)):
            HARMS[self.kind]()


class Hold(keras.callbacks.Callback):
    """Waits in the middle of the second epoch while a `flag` file exists, and lists its epochs."""

    def __init__(self, flag):
        super().__init__()
        self.flag = Path(flag)

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch
        with self.flag.with_suffix(".epochs").open("a") as file:
            print(epoch, file=file)

    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch, batch) == (1, 2):
            self.flag.with_suffix(".reached").touch()
            wait_until(lambda: not self.flag.exists(), 300)


def with_keras(script):
    """Return a script that first imports Keras as a worker does, quickly and silently."""
    return f"from nasrun._tf.startup import import_tensorflow; import_tensorflow()\n{script}"


def start(script, *arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
