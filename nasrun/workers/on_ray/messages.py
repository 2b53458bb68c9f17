"""What travels between the caller and a node, which share no disk."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nasrun.artifacts.files import LOCK, PARTIAL, replacing
from nasrun.artifacts.result_files import RESULT
from nasrun.result import Result
from nasrun.workers.sharing import SharedPickle

Files = dict[str, bytes]


@dataclass(frozen=True)
class RemotePickle:
    """A pickle, with a name and a place in Ray's object store for each file that it maps."""

    pickled: SharedPickle
    files: dict[str, tuple[str, Any]]


@dataclass(frozen=True)
class RemoteJob:
    """One evaluation.

    Attributes:
        data: A reference to the `RemotePickle` of the loaded data, or to None for a stream.
        folder: The files of the trial's folder so far, or None if it has no folder.
    """

    config: RemotePickle
    data_key: str
    data: Any
    asks: str
    folder: Files | None = None


@dataclass(frozen=True)
class RemoteResult:
    """How one process's evaluation ended, and whether that process had to be replaced."""

    outcome: Result | BaseException
    is_replaced: bool
    folder: Files = field(default_factory=dict)


def file_name(path: str, stamp: Any) -> str:
    """Return what a file is called on every node. It changes when the file does."""
    return hashlib.sha256(repr((path, stamp)).encode()).hexdigest()


def read_files(folder: Path) -> Files:
    paths = (each for each in folder.rglob("*") if not each.name.startswith((LOCK, PARTIAL)))
    return {
        each.relative_to(folder).as_posix(): each.read_bytes() for each in paths if each.is_file()
    }


def write_files(folder: Path, files: Files) -> None:
    """Write the result last, because it says that the others are there."""
    for name in sorted(files, key=lambda name: name == RESULT):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as partial:
            partial.write_bytes(files[name])
