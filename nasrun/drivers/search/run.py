"""The built-in search: an Optuna study drives a pool of workers."""

import concurrent.futures
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna

from nasrun._tf.startup import import_tensorflow
from nasrun._util.description import as_data
from nasrun.artifacts.files import read_json
from nasrun.artifacts.folder import CHECKPOINT
from nasrun.artifacts.result_files import SEARCH, read_result, trial_folder
from nasrun.artifacts.resume import ResumeError, refuse, unreproduced
from nasrun.config import Config
from nasrun.declaration.decisions import is_decision
from nasrun.drivers.identity import identify
from nasrun.drivers.optuna_trials import reporting_to, suggest_point
from nasrun.drivers.search.algorithms import make_algorithm
from nasrun.drivers.search.budget import Budget
from nasrun.drivers.search.candidates import Candidate, Candidates
from nasrun.drivers.search.journal import Journal, claim
from nasrun.drivers.search.progress import SearchProgress
from nasrun.drivers.search.search_options import SearchOptions
from nasrun.errors import SearchError
from nasrun.problem import Problem
from nasrun.result import Result
from nasrun.workers.pool import Workers

if TYPE_CHECKING:
    import pandas as pd

    from nasrun.inference.trained_model import TrainedModel


@dataclass(frozen=True)
class SearchResult:
    """What `search` returns."""

    best: Result
    """The best trial that trained to its end."""
    results: "pd.DataFrame" = field(repr=False)
    """A row for each trial, with the columns of `results.csv`."""
    directory: Path
    """The search's folder."""

    def best_model(self, custom_objects: Mapping[str, Any] | None = None) -> "TrainedModel":
        """Load the best trial's model, as `load_model` does."""
        from nasrun.inference.stored_model import load_model

        return load_model(self.best.directory or self.directory, custom_objects)


def search(
    problem: Problem,
    trials: int | None = None,
    seconds: float | None = None,
    workers: int | None = None,
    algorithm: str | None = None,
    prune: bool | optuna.pruners.BasePruner | None = None,
    keep: int | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    resume: bool = False,
    seed: int | None = None,
    *,
    warm_start: str | os.PathLike[str] | None = None,
    progress: bool = True,
    report: bool = True,
    backend: str = "local",
    cpus: int | None = None,
    gpus: float | None = None,
    processes: int | None = None,
) -> SearchResult:
    """Search for the best architecture and hyperparameters.

    Args:
        problem: What to search.
        trials: The most candidates to train.
        seconds: The most time to take. Trials that are then running are dropped.
        workers: The number of processes. By default one for each GPU, or else for each core.
        algorithm: `random`, `grid`, `tpe`, `evolution`, `agebo`, or by default `guided`.
        prune: Whether to stop unpromising trials early, or the Optuna pruner to do it with.
            By default yes, except for a grid.
        keep: How many of the best trials keep their models. By default 5.
        log_dir: A new or empty folder. By default, one under `nasrun-runs/`.
        resume: Go on with the search in `log_dir`, until the budget is spent in total. It keeps
            its `algorithm`, `keep`, and a true or false `prune`, unless they are given.
        seed: The seed of the algorithm, and of every trial. By default the problem's.
        warm_start: An earlier `results.csv`, whose ten best candidates are trained first.
        progress: Whether to show the progress on standard error.
        report: Whether to write `report.html` after a search that has succeeded.
        backend: `local`, or `ray` for a Ray cluster that is already running.
        cpus: As for `Workers`.
        gpus: As for `Workers`.
        processes: As for `Workers`.

    Raises:
        SearchError: If trials keep failing for one reason, or none trains to its end.
    """
    budget = Budget(trials, seconds)
    with claim(log_dir, resume) as directory, SearchProgress(progress) as display:
        stored = read_json(directory / SEARCH) if (directory / SEARCH).exists() else {}
        options = SearchOptions.choose(stored, algorithm=algorithm, prune=prune, keep=keep)
        # Early, so that the workers start while the data loads.
        pool = Workers(workers, backend, cpus=cpus, gpus=gpus, processes=processes)
        try:
            import_tensorflow()
            from nasrun.drivers.search.warm_start import best_candidates  # it imports pandas

            record = identify(problem, seed, stored)
            journal = Journal(directory, problem.hyperparameter_names)
            _check_best_trial(problem, journal, record["seed"], pool)
            budget.count_earlier([trial.user_attrs for trial in journal.trials])
            fresh_seed = (record["seed"] + len(journal.trials)) % 2**32  # a resume draws anew
            candidates = Candidates(
                problem,
                make_algorithm(options.algorithm, problem.configuration_space(), fresh_seed),
                options.pruner,
                journal.trials,
                best_candidates(warm_start, problem) if warm_start else [],
                fresh_seed,
            )
            display.print(f"Searching in {directory}")
            job_ids = journal.begin(record | options.stored, options.keep)
            _Dispatcher(pool, candidates, journal, budget, job_ids).run(display)
        finally:
            pool.close(wait=False)
        journal.drop_leftovers()
        if report or journal.best is None:
            from nasrun.report.page import write_report  # it would delay the start by its imports

            write_report(directory)
        if journal.best is None:
            raise SearchError(
                f"No trial trained to its end: {dict(budget.counts)}. See {directory}."
            )
        return SearchResult(
            read_result(journal.folder_of(journal.best)), journal.table(), directory
        )


def _check_best_trial(problem: Problem, journal: Journal, seed: int, pool: Workers) -> None:
    """Resume a copy of the best trial so far. It has nothing to train, and must score as it did."""
    trained = [each for each in journal.trials if each.user_attrs["status"] == "ok"]
    best = max(trained, key=lambda each: each.user_attrs["objective"], default=None)
    if best is None or not ((folder := journal.folder_of(best.user_attrs)) / CHECKPOINT).exists():
        return
    config = problem.to_config(suggest_point(best, problem.configuration_space()) or {})
    config |= {"seed": seed, "job_id": folder.name, "resume": True, "limits": None}

    def scored_again() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as log_dir:
            shutil.copytree(folder, trial_folder(Path(log_dir), folder.name))
            try:
                result = pool.submit(config | {"log_dir": log_dir}).result()
            except ResumeError as error:
                raise ResumeError("the search", error.args[1]) from None
        # A user's callback may have made the final weights from state that no checkpoint holds.
        return {} if _has_users_callback(config) else {"the objective": result.objective}

    recorded = {"the objective": best.user_attrs["objective"]}
    refuse("the search", unreproduced(recorded, scored_again, is_exact=False))


def _has_users_callback(config: dict[str, Any]) -> bool:
    from nasrun.components.spec import resolve

    kinds = [type(make()) for make in resolve(Config.parse(config)).callbacks]
    is_stock = [each.__module__.startswith(("keras.", "nasrun.")) for each in kinds]
    return not all(is_stock) or "LambdaCallback" in [each.__name__ for each in kinds]


@dataclass
class _Dispatcher:
    """Keeps every worker busy with a new candidate, and records each result as it comes."""

    pool: Workers
    candidates: Candidates
    journal: Journal
    budget: Budget
    job_ids: Iterator[int]
    running: dict[Any, tuple[Candidate, int, float]] = field(default_factory=dict)

    def run(self, display: SearchProgress) -> None:
        budget = self.budget
        while self._fill():
            # Past the deadline, only the first trial to succeed is still waited for.
            timeout = budget.time_left if self.journal.best else math.inf
            done, _ = concurrent.futures.wait(
                self.running, min(timeout, 3600), concurrent.futures.FIRST_COMPLETED
            )
            for future in sorted(done, key=lambda each: each.exception() is not None):
                self._record(future.result(), *self.running.pop(future))
            share, best = budget.share_done, self.journal.best
            display.show(
                budget.counts, best["objective"] if best else None, share, budget.expected_rest
            )
            if best and not budget.time_left:
                return

    def _fill(self) -> bool:
        """Start trials while there is room and budget. Return whether any is running."""
        budget = self.budget
        room = min(self.pool.n, budget.trials - budget.counts.total())
        while len(self.running) < room and (
            budget.time_left or not (self.running or budget.counts)
        ):
            if (candidate := self.candidates.next()) is None:
                break
            job_id = next(self.job_ids)
            config = candidate.config | {
                "seed": self.journal.record["seed"],
                "log_dir": self.journal.directory,
                "job_id": job_id,
            }
            future = self.pool.submit(config, reporting_to(candidate.trial))
            self.running[future] = candidate, job_id, budget.elapsed
        return bool(self.running)

    def _record(self, result: Result, candidate: Candidate, job_id: int, submitted: float) -> None:
        facts = {
            "job_id": job_id,
            "arch_seq": candidate.config["arch_seq"],
            "values": {
                name: as_data(value)
                for name, value in candidate.point.items()
                if not is_decision(name)
            },
            "objective": result.objective,
            "timestamp_submit": round(submitted, 3),
            "timestamp_gather": round(self.budget.elapsed, 3),
            "status": result.status,
            "epochs": result.epochs,
            "n_parameters": result.n_parameters,
            "error": result.error and " ".join(result.error.split()),
        }
        self.journal.add(self.candidates.finish(candidate, result, facts))
        self.budget.count(result)
