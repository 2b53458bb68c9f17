"""Imports TensorFlow without its announcements, for the processes that are nasrun's own."""

import gc
import importlib
import os
from typing import Any


def import_quietly(name: str) -> Any:
    """Import a module with standard error closed: TensorFlow prints before it reads its level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    gc.disable()  # the import makes a million objects, and no garbage
    try:
        return importlib.import_module(name)
    finally:
        gc.enable()
        os.dup2(original, 2)
        os.close(original)
