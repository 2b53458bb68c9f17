"""Whose fault an error is. Only one that is known to be a candidate's becomes a penalty."""

import contextlib
import errno
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from nasrun.errors import (
    CandidateError,
    ConfigError,
    DataError,
    InternalError,
    NasrunError,
    StorageError,
    describe,
)
from nasrun.objective import Failure

FROM_THE_CALLER = "It was raised in on_epoch."
"""The note on an error that must reach the caller, whatever its type."""

CANDIDATES_ERRORS = (CandidateError, MemoryError, tf.errors.ResourceExhaustedError)
_OF_THE_RUNTIME = (
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.NotFoundError,
)
_MISSING_LIBRARY = re.compile(r"DNN library|cuDNN|BLAS|libdevice|JIT compilation|shared object")
_LIBRARIES = {"nasrun", "keras", "tensorflow", "numpy", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Blame:
    """Sorts the errors of one part of a config. Those of the kinds `forgiven` cost one candidate.

    Any other would spoil every trial, and becomes a `ConfigError`.
    """

    forgiven: tuple[type[Exception], ...] = ()

    @contextlib.contextmanager
    def __call__(self, words: str, kind: type[CandidateError] = CandidateError) -> Iterator[None]:
        """Return a block of that part's code. `words` begin the message."""
        try:
            yield
        except (*CANDIDATES_ERRORS, InternalError, StorageError):
            raise
        except Exception as error:
            message = f"{words} {describe(error)}".strip()
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StorageError(message) from error
            if _is_the_installations(error):
                raise InternalError(message) from error
            if isinstance(error, self.forgiven) and not _misses_a_module(error):
                raise kind(message) from error
            if isinstance(error, NasrunError):
                raise
            raise ConfigError(message) from error


SHARED = Blame()
"""For code that every candidate runs alike."""

WITH_SEARCHED_OPTIONS = Blame(
    (ValueError, ArithmeticError, tf.errors.InvalidArgumentError, ConfigError, DataError)
)
"""For shared code with a searched option. It may refuse a value, but a slip is still a slip."""

CHOSEN = Blame((Exception,))
"""For code that a candidate chose: its layers, or a searched loss or callback."""


@contextlib.contextmanager
def own_code() -> Iterator[None]:
    """Mark code of nasrun's that runs within a candidate's, which is not to blame for it."""
    try:
        yield
    except (*CANDIDATES_ERRORS, NasrunError):
        raise
    except Exception as error:
        raise InternalError(
            "nasrun has failed, perhaps on a TensorFlow or Keras that it does not know. "
            f"Run 'nasrun check'. {describe(error)}"
        ) from error


@contextlib.contextmanager
def candidate_failures() -> Iterator[list[Failure]]:
    """End the block at a candidate's error, and yield it in a list. Any other error is raised."""
    failures: list[Failure] = []
    try:
        yield failures
    except CANDIDATES_ERRORS as error:
        if FROM_THE_CALLER in getattr(error, "__notes__", ()):
            raise
        status: Any = error.status if isinstance(error, CandidateError) else "too_large"
        failures.append(Failure(status, describe(error), traceback.format_exc()))


def is_a_slip(error: Exception) -> bool:
    """Return whether an error is about a name in the code, and not about the tensors it got."""
    if isinstance(error, AttributeError):
        return not re.search(r"'(list|tuple|dict|NoneType)' object has no", str(error))
    return isinstance(error, NameError) and not isinstance(error, UnboundLocalError)


def _misses_a_module(error: Exception) -> bool:
    is_moved = isinstance(error, AttributeError) and re.search(r"module '.*' has no", str(error))
    return bool(is_moved) or isinstance(error, ImportError)


def _is_the_installations(error: Exception) -> bool:
    if isinstance(error, tf.errors.UnimplementedError | tf.errors.UnknownError | OSError):
        return bool(_MISSING_LIBRARY.search(getattr(error, "message", str(error))))
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames}
    return isinstance(error, _OF_THE_RUNTIME) or (is_a_slip(error) and packages <= _LIBRARIES)
