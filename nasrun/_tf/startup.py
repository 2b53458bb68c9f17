"""Imports TensorFlow quickly and silently."""

import contextlib
import gc
import importlib
import os
import sys


def import_tensorflow() -> None:
    """Import it with standard error closed, because it prints before it reads its log level."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with contextlib.ExitStack() as stack:
        original = os.dup(2)
        stack.callback(os.close, original)
        stack.callback(os.dup2, original, 2)
        os.dup2(stack.enter_context(open(os.devnull, "w")).fileno(), 2)
        if gc.isenabled():  # the import makes a million objects, and no garbage
            gc.disable()
            stack.callback(gc.enable)
        importlib.import_module("tensorflow")
        importlib.import_module("keras")
        if not gc.get_freeze_count():  # this makes them old, so that the collector leaves them be
            gc.freeze()
            gc.unfreeze()
