"""The errors that nasrun raises, and the wording they share."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

# TensorFlow puts a whole traceback in its messages, and Keras puts terminal colours.
_NOISE = re.compile(r'defined at \(most recent call last\):\n|^  File ".*\n+|\x1b\[\d+m', re.M)


class NasrunError(Exception):
    """The root of every error that nasrun raises."""


class ConfigError(NasrunError):
    """A mistake in a problem, a config or a search space, which would spoil every trial."""


class DataError(NasrunError):
    """Data that cannot be trained on. The message names the array, column and row."""


class InternalError(NasrunError):
    """nasrun, or a library under it, has failed. `nasrun check` tests the installation."""


class CandidateError(NasrunError):
    """A fault of one candidate, which `evaluate` reports as a result with this `status`."""

    status: Any = "failed"

    def __init__(self, message: str = "", status: str | None = None) -> None:
        super().__init__(message)
        self.status = status or self.status


class ArchitectureError(CandidateError):
    """One candidate cannot be built. `evaluate` reports it as the status `unbuildable`."""

    status = "unbuildable"


class StorageError(NasrunError):
    """A trial's folder cannot be written or read. Earlier records are left whole.

    Attributes:
        result: The trial's result, if it had finished training.
    """

    result: Any = None


class SearchError(NasrunError):
    """A search's trials keep failing for one reason, or none of them has trained to its end."""


class ClusterError(NasrunError):
    """A rank has died or cannot be reached, or a Ray cluster has no worker left."""

    is_candidates_fault = False


def suggest(name: object, known: Iterable[object], label: str = "Known") -> str:
    """Return the end of a message about an unknown name: the nearest valid one, then all."""
    names = sorted({str(option) for option in known})
    by_lowercase = {option.lower(): option for option in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5)
    hint = f"Did you mean {by_lowercase[nearest[0]]!r}? " if nearest else ""
    return f"{hint}{label}: {', '.join(names) or 'none'}."


class MissingExtraError(NasrunError, ModuleNotFoundError):
    """An optional dependency is not installed."""


def missing_extra(name: str) -> MissingExtraError:
    """Return the error for an optional dependency that is not installed."""
    advice = f'In a clone of nasrun, run: pip install ".[{name}]"'
    return MissingExtraError(f"This needs the package {name}. {advice}")


def describe(error: BaseException) -> str:
    """Return an exception as one message. Others' errors keep their type's name."""
    if isinstance(error, NasrunError):
        return str(error)
    return f"{type(error).__name__}: {_NOISE.sub('', str(error)).strip()}"
