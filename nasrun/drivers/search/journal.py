"""A search's folder: the finished trials as an Optuna journal and as a table, and the best."""

import contextlib
import itertools
import json
import shutil
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from nasrun.artifacts.files import (
    LOCK,
    claim_next,
    lock_folder,
    numbered_folders,
    storage_errors,
    write_json,
    write_text,
)
from nasrun.artifacts.folder import drop_weights
from nasrun.artifacts.result_files import RESULT, SEARCH, TABLE, TRIALS, csv_text, trial_folder
from nasrun.drivers.search.candidates import STUDY, quiet_optuna
from nasrun.errors import ConfigError

JOURNAL = "study.log"
_RUNS = Path("nasrun-runs")
_METADATA = ("timestamp_submit", "timestamp_gather", "status", "epochs", "n_parameters", "error")


# The folder has one writer. Optuna's own lock would outlive a process that is killed.
_NO_LOCK: Any = types.SimpleNamespace(acquire=lambda: True, release=lambda: None)


class Journal:
    """What a search has finished. Each trial is one line of the journal: whole, or absent."""

    def __init__(self, directory: Path, searched: list[str]) -> None:
        self.directory, self._searched = directory, searched
        self.record: dict[str, Any] = {}
        path = directory / JOURNAL
        with storage_errors("open", path), quiet_optuna():
            if path.exists():
                with path.open("rb+") as file:  # a kill may have torn the last line
                    file.truncate(file.read().rfind(b"\n") + 1)
            storage = JournalStorage(JournalFileBackend(str(path), _NO_LOCK))
            if storage.get_all_studies():
                self._study = optuna.load_study(study_name=STUDY, storage=storage)
            else:
                self._study = optuna.create_study(
                    study_name=STUDY, storage=storage, direction="maximize"
                )
        self.trials = self._study.get_trials(deepcopy=False)
        self._kept: list[dict[str, Any]] = []

    @property
    def best(self) -> dict[str, Any] | None:
        """The facts of the best trial that trained to its end."""
        return self._kept[0] if self._kept else None

    def begin(self, record: dict[str, Any], keep: int) -> Iterator[int]:
        """Bring the folder in line with the journal, and return the job ids that are free."""
        self.record, self._keep = record, keep
        facts = [trial.user_attrs for trial in self.trials]
        self._kept = self._best_of(facts)
        self._write_record()
        write_text(
            self.directory / TABLE,
            csv_text([self._row({}).keys(), *(self._row(each).values() for each in facts)]),
        )
        self.drop_leftovers()
        return itertools.count(max(self._started_jobs(), default=-1) + 1)

    def drop_leftovers(self) -> None:
        """Delete all weights but the best, also those of trials that were dropped or killed."""
        for job_id in self._started_jobs() - {each["job_id"] for each in self._kept}:
            drop_weights(self.folder_of({"job_id": job_id}))

    def add(self, trial: optuna.trial.FrozenTrial) -> None:
        """Record a trial, and delete the weights that are no longer among the best."""
        facts, before = trial.user_attrs, self._kept
        with storage_errors("write", self.directory / JOURNAL):
            self._study.add_trial(trial)
        self.trials.append(trial)
        with (
            storage_errors("write", self.directory / TABLE),
            (self.directory / TABLE).open("a", encoding="utf-8", newline="") as file,
        ):
            file.write(csv_text([self._row(facts).values()]))
        self._kept = self._best_of([*before, facts])
        if self.best is facts:
            self._write_record()
        for each in [*before, facts]:
            if each not in self._kept:
                drop_weights(self.folder_of(each))

    def folder_of(self, facts: dict[str, Any]) -> Path:
        return trial_folder(self.directory, facts["job_id"])

    def table(self) -> Any:
        """Return a DataFrame with the columns of `results.csv`."""
        import pandas as pd

        rows = [self._row(trial.user_attrs) for trial in self.trials]
        return pd.DataFrame(rows, columns=list(self._row({})))

    def _started_jobs(self) -> set[int]:
        return numbered_folders(self.directory / TRIALS)

    def _best_of(self, facts: list[dict[str, Any]]) -> list[dict[str, Any]]:
        trained = [each for each in facts if each["status"] == "ok"]
        return sorted(trained, key=lambda each: -each["objective"])[: self._keep]

    def _write_record(self) -> None:
        write_json(
            self.directory / SEARCH, self.record | {"best": self.best and self.best["job_id"]}
        )

    def _row(self, facts: dict[str, Any]) -> dict[str, Any]:
        return {
            "p:arch_seq": json.dumps(facts.get("arch_seq")),
            **{f"p:{name}": facts.get("values", {}).get(name) for name in self._searched},
            "objective": facts.get("objective"),
            "job_id": facts.get("job_id"),
            **{f"m:{name}": facts.get(name) for name in _METADATA},
        }


@contextlib.contextmanager
def claim(log_dir: Any, resume: bool) -> Iterator[Path]:
    """Hold the search's folder. One in which no trial was started is removed again on an error."""
    if log_dir is None and resume:
        raise ConfigError("To resume a search, give its log_dir.")
    with storage_errors("create", Path(log_dir or _RUNS)):
        directory = claim_next(_RUNS, 1) if log_dir is None else Path(log_dir)
        directory = directory.expanduser().absolute()
        directory.mkdir(parents=True, exist_ok=True)
        is_new = all(each.name == LOCK for each in directory.iterdir())
        if not is_new and not (resume and (directory / JOURNAL).exists()):
            advice = "It holds no search to resume" if resume else "To go on with it, ask to resume"
            raise ConfigError(f"{directory} exists, and is never overwritten. {advice}.")
        lock = lock_folder(directory, "search")
    try:
        yield directory
    except Exception:
        if is_new and not any(directory.glob(f"{TRIALS}/*/{RESULT}")):
            shutil.rmtree(directory, ignore_errors=True)
        raise
    finally:
        lock.release()
