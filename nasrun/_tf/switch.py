"""Chooses the fast path or the plain one. On untested libraries, each must first pass a check."""

import contextlib
import functools
import json
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

import keras
import platformdirs
import tensorflow as tf

import nasrun
from nasrun._tf.paths import FAST, PLAIN, PlainPath
from nasrun.errors import ConfigError, InternalError

TESTED = [("2.22.1", "3.16.0")]
"""The versions of TensorFlow and Keras on which the whole test suite has passed."""

_SWITCH = "NASRUN_FAST_PATH"
_LOCK = threading.Lock()


def choose_path(find_fault: Callable[[PlainPath], str]) -> PlainPath:
    """Return the first path that is sound. `find_fault` is asked once where that is unknown."""
    with _LOCK:
        faults = _known_faults()
        for path in _allowed_paths():
            if path.name not in faults:
                faults[path.name] = find_fault(path)
                remember(faults)
            if not faults[path.name]:
                if path is not _allowed_paths()[0]:
                    _warn_once(faults[FAST.name])
                return path
    raise InternalError(
        f"With {_versions()}, nasrun does not train as Model.fit does. {faults[PLAIN.name]} "
        f"Install tensorflow=={TESTED[-1][0]} and keras=={TESTED[-1][1]}."
    )


def known_path() -> PlainPath:
    """Return the path for work that is too short to wait for a check."""
    return _allowed_paths()[0] if _known_faults().get(FAST.name) == "" else PLAIN


def is_tested() -> bool:
    return (tf.__version__, keras.__version__) in TESTED


def remember(faults: dict[str, str]) -> None:
    """Keep each path's fault, or "", for later processes. If all fail, those check again."""
    _known_faults().update(faults)
    with contextlib.suppress(OSError):  # the next process checks again, too
        if all(faults.values()):
            _memory().unlink(missing_ok=True)
        else:
            _memory().parent.mkdir(parents=True, exist_ok=True)
            _memory().write_text(json.dumps(faults))


def _allowed_paths() -> list[PlainPath]:
    given = os.environ.get(_SWITCH) or "1"
    if given not in ("0", "1"):
        raise ConfigError(f"{_SWITCH} is 0 or 1. Received: {given!r}.")
    return [FAST, PLAIN] if given == "1" else [PLAIN]


@functools.cache
def _known_faults() -> dict[str, str]:
    faults = {FAST.name: "", PLAIN.name: ""} if is_tested() else {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        faults.update(json.loads(_memory().read_text()))
    return faults


@functools.cache
def _warn_once(fault: str) -> None:
    logging.getLogger("nasrun").warning(
        "With %s, nasrun takes its plain path, which is slower. The fast one failed its "
        "self-check: %s 'nasrun check' tries it again.",
        _versions(),
        fault,
    )


def _versions() -> str:
    return f"TensorFlow {tf.__version__} and Keras {keras.__version__}"


def _memory() -> Path:
    name = f"self-check_{nasrun.__version__}_{tf.__version__}_{keras.__version__}.json"
    return platformdirs.user_cache_path("nasrun") / name
