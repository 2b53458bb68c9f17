"""One trial's folder: claimed by one process, and resumed only as the trial that it was."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nasrun._util.description import as_data, differences
from nasrun.artifacts.files import (
    PARTIAL,
    claim_next,
    lock_folder,
    read_json,
    storage_errors,
    strict,
    write_json,
)
from nasrun.artifacts.result_files import HISTORY, RESULT, TRIALS
from nasrun.config import Config
from nasrun.edits import describe_edits, digest_code, to_record
from nasrun.errors import ConfigError, DataError

CONFIG, CHECKPOINT = "config.json", "checkpoint.npz"

# These may change when a trial is resumed. The scaled values and the seed are compared instead.
_FREE_KEYS = {
    *("job_id", "log_dir", "resume", "limits", "verbose"),
    *("searched", "seed", "arch_seq", "strategy"),
}
_FREE_HYPERPARAMETERS = {
    *("num_epochs", "num_steps", "verbose", "replicas", "batch_size", "learning_rate"),
    *("lsr_batch_size", "lsr_learning_rate", "warmup_lr", "warmup_epochs"),
}


class TrialFolder:
    """A folder that this process holds. Without a `log_dir` it has no path, and records nothing.

    Attributes:
        stored: What `config.json` said, if the trial is being resumed.
    """

    def __init__(self, path: Path | None, config: Config) -> None:
        self.path = path
        self.stored = read_json(path / CONFIG) if path and (path / CONFIG).exists() else {}
        given = config.model_dump(by_alias=True, exclude_defaults=True)
        code = to_record(self.stored, digest_code(config)) if path else None
        self._record: dict[str, Any] = {"config": given, "code": code}
        self._from_best = config.resume == "best"
        self._epochs = config.hyperparameters.most_epochs

    def declare(self, **facts: Any) -> None:
        """Record facts about the trial, after checking them against an earlier attempt's."""
        if self.path is None:
            return
        self._record = strict(as_data(self._record | facts))
        if self.stored:
            self._check_resumable(self.path)
        if self._record.keys() >= self.stored.keys():
            write_json(self.path / CONFIG, self._record)

    def _check_resumable(self, path: Path) -> None:
        shared = [key for key in self._record if key in self.stored and key != "code"]
        old, new = (_essentials(each, shared) for each in (self.stored, self._record))
        for each in (old, new) if self._from_best else ():  # or it would only repeat itself
            each["scaled"] = each["hyperparameters"]["lr_schedule"] = None
        changes = list(differences(old, new)) or describe_edits(
            self.stored, self._record["code"], CONFIG
        )
        history = path / HISTORY
        trained = len(history.read_bytes().splitlines()) - 1 if history.exists() else 0
        if self._epochs < trained:
            changes.append(f"num_epochs is {self._epochs}, but {trained} epochs are trained.")
        if changes:
            raise ConfigError(f"Cannot resume {path}, because {' '.join(changes)}")


@contextlib.contextmanager
def open_folder(config: Config) -> Iterator[TrialFolder]:
    """Claim the trial's folder, if it has a `log_dir`."""
    if config.resume and (config.log_dir is None or config.job_id is None):
        raise ConfigError("To resume, the config needs the trial's log_dir and job_id.")
    if config.log_dir is None:
        yield TrialFolder(None, config)
        return
    trials = config.log_dir.expanduser().absolute() / TRIALS
    with storage_errors("create a folder in", trials):
        path, is_new = _claim(trials, config)
        lock = lock_folder(path, "trial")
    try:
        remove_partial_files(path)
        yield TrialFolder(path, config)
    except (ConfigError, DataError):
        # Nothing was trained, so the corrected config should find its job_id free.
        if is_new and not any((path / name).exists() for name in (CHECKPOINT, HISTORY, RESULT)):
            shutil.rmtree(path, ignore_errors=True)
        raise
    finally:
        lock.release()


def remove_partial_files(path: Path) -> None:
    """Delete what a killed process was writing."""
    for partial in path.glob(f"{PARTIAL}*"):
        partial.unlink(missing_ok=True)


def drop_weights(path: Path) -> None:
    """Delete a trial's models and its checkpoint. Its records stay."""
    for pattern in ("*.keras", "*.weights.h5", CHECKPOINT, f"{PARTIAL}*"):
        for file in path.glob(pattern):
            file.unlink(missing_ok=True)


def _claim(trials: Path, config: Config) -> tuple[Path, bool]:
    """Return the folder, and whether it is new."""
    name = str(config.job_id)
    if Path(name).name != name or name.startswith(".") or not name.isprintable() or not name:
        raise ConfigError(f"job_id names a folder, so it cannot be {name!r}.")
    trials.mkdir(parents=True, exist_ok=True)
    if config.job_id is None:
        return claim_next(trials, 0), True
    try:
        (trials / name).mkdir()
    except FileExistsError:
        if not config.resume:
            raise ConfigError(
                f"{trials / name} exists. Choose another job_id, or set 'resume' to go on with it."
            ) from None
        return trials / name, False
    return trials / name, True


def _essentials(record: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    config = {key: value for key, value in record["config"].items() if key not in _FREE_KEYS}
    given = config.get("hyperparameters", {})
    config["hyperparameters"] = {key: given[key] for key in given.keys() - _FREE_HYPERPARAMETERS}
    return config | {key: record[key] for key in keys if key != "config"}
