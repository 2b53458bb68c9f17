"""Files that are whole or absent, whenever the process is killed."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from nasrun._util.trees import map_leaves
from nasrun.errors import ConfigError, StorageError, describe

FORMAT = 1
PARTIAL, LOCK = ".partial.", ".lock"


@contextlib.contextmanager
def storage_errors(action: str, path: Path) -> Iterator[None]:
    """Turn the system's refusal into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action} {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. That file takes the place of `path` once it is complete."""
    partial = path.with_name(PARTIAL + path.name)
    try:
        with storage_errors("write", path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on no data
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def strict(data: Any) -> Any:
    """Return plain data with "NaN", "Infinity" and "-Infinity" for numbers that JSON lacks."""

    def convert(leaf: Any) -> Any:
        return json.dumps(leaf) if isinstance(leaf, float) and not math.isfinite(leaf) else leaf

    return map_leaves(convert, data)


def write_json(path: Path, data: dict[str, Any]) -> None:
    write_text(
        path, json.dumps({"format": FORMAT} | strict(data), indent=1, allow_nan=False) + "\n"
    )


def read_json(path: Path) -> dict[str, Any]:
    with storage_errors("read", path):
        content = path.read_bytes()
    try:
        data = json.loads(content)
    except ValueError as error:
        raise StorageError(f"{path} is damaged. {describe(error)}") from error
    return checked_format(data, path)


def checked_format(data: Any, path: Path) -> dict[str, Any]:
    """Return a record without its format number, which must be one that this version reads."""
    found = data.pop("format", None) if isinstance(data, dict) else None
    if not isinstance(found, int):
        raise StorageError(f"{path} was not written by nasrun: it has no format number.")
    if found > FORMAT:
        raise StorageError(f"{path} has format {found}, from a later nasrun. This reads {FORMAT}.")
    return data


def lock_folder(folder: Path, what: str) -> filelock.BaseFileLock:
    """Return the folder's lock, held. The system releases it if this process dies."""
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise ConfigError(f"The {what} in {folder} is running in another process.") from None
    return lock


def numbered_folders(parent: Path) -> set[int]:
    return {int(each.name) for each in parent.glob("*") if each.name.isdecimal()}


def claim_next(parent: Path, first: int) -> Path:
    """Make the folder with the next number. Of many processes, `mkdir` lets one succeed."""
    parent.mkdir(parents=True, exist_ok=True)
    number = max(numbered_folders(parent), default=first - 1)
    while True:
        number += 1
        with contextlib.suppress(FileExistsError):
            (parent / str(number)).mkdir()
            return parent / str(number)
