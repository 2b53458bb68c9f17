"""Imports TensorFlow quickly and silently, for the processes that are nasrun's own."""

import contextlib
import gc
import importlib
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

# Keras imports these for its plots and for audio files, which takes a quarter of the time.
_SELDOM_USED = ("matplotlib", "matplotlib.pyplot", "matplotlib.patches", "scipy.signal")
_NEEDS_SKLEARN = ("keras.wrappers", "keras.src.wrappers")


def import_quietly(name: str) -> Any:
    """Import a module with standard error closed: TensorFlow prints before it reads its level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    gc.disable()  # the import makes a million objects, and no garbage
    try:
        if "keras" not in sys.modules:
            with _postponing(_SELDOM_USED):
                _import_keras_without_sklearn()
        return importlib.import_module(name)
    finally:
        gc.freeze()  # or the collector would walk them again and again, for seconds at the exit
        gc.enable()
        os.dup2(original, 2)
        os.close(original)


class _Postponed(types.ModuleType):
    """Stands in for a module, and imports it when something in it is first needed."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is not self:
            return getattr(importlib.import_module(self.__name__), name)
        if inner := sys.modules.get(f"{self.__name__}.{name}"):
            return inner
        raise AttributeError(name)


@contextlib.contextmanager
def _postponing(names: tuple[str, ...]) -> Iterator[None]:
    absent = [name for name in names if name.split(".")[0] not in sys.modules]
    sys.modules.update({name: _Postponed(name) for name in absent})
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def _import_keras_without_sklearn() -> None:
    if "sklearn" in sys.modules:
        importlib.import_module("keras")
        return
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        keras: Any = importlib.import_module("keras")
    finally:
        del sys.modules["sklearn"]
    for name in [name for name in sys.modules if name.startswith(_NEEDS_SKLEARN)]:
        del sys.modules[name]
    keras.wrappers = _Postponed("keras.wrappers")
