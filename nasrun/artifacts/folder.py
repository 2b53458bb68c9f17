"""One trial's folder: claimed by one process, and resumed only as the trial that it was."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nasrun._util.description import as_data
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
from nasrun.artifacts.resume import changed_facts, refuse
from nasrun.config import Config, decisive_settings
from nasrun.errors import ConfigError

CONFIG, CHECKPOINT = "config.json", "checkpoint.npz"

# The budget may grow. For the others, the scaled values, the seed and the indices are compared.
_MAY_CHANGE = (
    *("num_epochs", "num_steps", "seed", "arch_seq", "replicas", "batch_size", "learning_rate"),
    *("lsr_batch_size", "lsr_learning_rate", "warmup_lr", "warmup_epochs"),
)


class TrialFolder:
    """A folder that this process holds. Without a `log_dir` it has no path, and records nothing.

    Attributes:
        stored: What `config.json` said, if the trial is being resumed.
    """

    def __init__(self, path: Path | None, config: Config) -> None:
        self.path, self._config = path, config
        self.stored = read_json(path / CONFIG) if path and (path / CONFIG).exists() else {}
        self._record: dict[str, Any] = {}

    def declare(self, **facts: Any) -> None:
        """Record facts about the trial. A resumed one's are checked, and wait for `write`."""
        if self.path is None:
            return
        given = self._config.model_dump(by_alias=True, exclude_defaults=True)
        self._record = strict(as_data({"config": given} | self._record | facts))
        if not self.stored:
            self.write()
            return
        changes = changed_facts(self._decisive(self.stored), self._decisive(self._record))
        history, epochs = self.path / HISTORY, self._config.hyperparameters.most_epochs
        trained = len(history.read_bytes().splitlines()) - 1 if history.exists() else 0
        if epochs < trained:
            changes.append(f"num_epochs is {epochs}, but {trained} epochs are trained.")
        refuse(str(self.path), changes)

    def write(self) -> None:
        if self.path:
            write_json(self.path / CONFIG, self._record)

    def _decisive(self, record: dict[str, Any]) -> dict[str, Any]:
        # From its best epoch, a trial with the same rates would only repeat itself.
        rates = ("lr_schedule", "scaled") if self._config.resume == "best" else ()
        facts = {key: value for key, value in record.items() if key not in rates}
        return facts | {"config": decisive_settings(record["config"], *_MAY_CHANGE, *rates)}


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
    except Exception:
        if is_new:
            remove_if_untrained(path)
        raise
    finally:
        lock.release()


def remove_if_untrained(path: Path) -> None:
    """Free a job_id for the next attempt, unless something would be lost."""
    if not any((path / name).exists() for name in (CHECKPOINT, HISTORY, RESULT)):
        shutil.rmtree(path, ignore_errors=True)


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
