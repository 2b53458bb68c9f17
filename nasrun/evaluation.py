"""One evaluation: from a config to a result."""

import secrets
import time
from collections.abc import Callable

import numpy as np

from nasrun.config import Config, ConfigLike
from nasrun.distribution.replicas import choose_replicas
from nasrun.garbage import collecting_only_new_objects
from nasrun.objective import Penalties
from nasrun.rates import scale
from nasrun.result import Result
from nasrun.sandbox import Sandbox
from nasrun.search_spaces.graph.arch_seq import to_indices
from nasrun.training.pace import Deadline
from nasrun.training.recipe import Recipe
from nasrun.training.task import load_task
from nasrun.training.trial import Trial

EpochHook = Callable[[int, float], object]


def run(config: ConfigLike) -> float:
    """Train one architecture and return its objective: `evaluate(config).objective`."""
    return evaluate(config).objective


def evaluate(config: ConfigLike, on_epoch: EpochHook | None = None) -> Result:
    """Train one architecture, and return its score, its status and its history.

    Args:
        config: A mapping, or an object with one in `.parameters`. It is never changed.
        on_epoch: Called as `on_epoch(epoch, objective_so_far)`, counting from 1. It prunes the
            trial by returning true, except during the warmup.

    Raises:
        ConfigError: For a mistake that would spoil every trial.
        DataError: For data that cannot be trained on.
    """
    with collecting_only_new_objects():
        return _evaluate(config, on_epoch)


def _evaluate(config: ConfigLike, on_epoch: EpochHook | None) -> Result:
    started = time.perf_counter()
    settings = Config.parse(config)
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    replicas = choose_replicas(settings.hyperparameters.replicas)
    with Sandbox(seed):
        recipe = Recipe(settings)
    task = load_task(recipe)
    scaling = scale(settings.hyperparameters, replicas.count, recipe.warmup)
    space = task.build_space(seed)
    arch_seq = to_indices(settings.arch_seq, space.choices(), np.random.default_rng(seed))
    penalties = Penalties.choose(task.objective, settings.penalty)

    deadline = Deadline(started, settings.limits.seconds)
    outcome = Trial(task, space, arch_seq, seed, replicas, scaling, deadline).run(
        on_epoch and (lambda epoch, value: bool(on_epoch(epoch, penalties.apply("ok", value))))
    )

    return Result(
        objective=penalties.apply(outcome.status, outcome.value),
        status=outcome.status,
        error=outcome.error,
        history=outcome.history,
        best_epoch=outcome.best_epoch,
        arch_seq=arch_seq,
        seed=seed,
        hyperparameters=settings.reported_hyperparameters(),
        n_parameters=outcome.history.get("n_parameters"),
        replicas=replicas.count,
        batch_size=scaling.batch_size,
        learning_rate=scaling.rates.peak,
        seconds=time.perf_counter() - started,
    )
