"""One evaluation: from a config to a result."""

import contextlib
import time

import numpy as np

from nasrun._tf.garbage import collecting_only_new_objects
from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.arch_seq import to_indices
from nasrun.artifacts.folder import TrialFolder, open_folder
from nasrun.components.file_callbacks import point_into
from nasrun.components.prepared_problem import make_task
from nasrun.components.spec import Recipe
from nasrun.config import Config, ConfigLike, draw_seed
from nasrun.data.dataset import TEST, Dataset
from nasrun.data.loading import Loader
from nasrun.distribution.agreement import check_same_config, check_same_data
from nasrun.distribution.multi_worker import choose_ranks
from nasrun.distribution.placement import choose_replicas
from nasrun.distribution.ranks import Ranks
from nasrun.rates import scale
from nasrun.result import EpochHook, Result, log_trouble
from nasrun.training.ledger import Ledger
from nasrun.training.pace import Deadline
from nasrun.training.trial import Trial


class Host:
    """The process that an evaluation runs in. A worker keeps the data, and tells its parent."""

    def open_folder(self, settings: Config) -> contextlib.AbstractContextManager[TrialFolder]:
        return open_folder(settings)

    def load(self, loader: Loader) -> Dataset:
        return loader()

    def report(self, ledger: Ledger) -> None:
        """Take note that the evaluation has got further."""

    def begin_test(self, ledger: Ledger) -> None:
        """Take note that the score stands, and only the test set is left."""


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
        StorageError: If the trial's folder cannot be written.
        ClusterError: If another rank of a `multi_worker` trial has died.
    """
    result = evaluate_on(Host(), config, on_epoch)
    log_trouble(result)
    return result


def evaluate_on(host: Host, config: ConfigLike, on_epoch: EpochHook | None) -> Result:
    """Evaluate with the data that `host` provides."""
    with collecting_only_new_objects():
        settings = Config.parse(config)
        ranks = choose_ranks(settings.strategy)
        nowhere = contextlib.nullcontext(TrialFolder(None, settings))
        with ranks.together(), host.open_folder(settings) if ranks.is_chief else nowhere as folder:
            return _pipeline(host, settings, ranks, folder, on_epoch)


def _pipeline(
    host: Host, settings: Config, ranks: Ranks, folder: TrialFolder, on_epoch: EpochHook | None
) -> Result:
    started = time.perf_counter()
    check_same_config(ranks, settings)
    drawn = folder.stored.get("seed", draw_seed())
    seed = ranks.from_chief(lambda: drawn if settings.seed is None else settings.seed)
    replicas = choose_replicas(settings.hyperparameters.replicas, ranks)
    with IsolatedRandomState(seed):
        recipe = Recipe(settings)
    if ranks.is_chief:
        point_into(folder.path, recipe.callbacks)
    scaling = scale(settings.hyperparameters, replicas.count, recipe.warmup)
    folder.declare(seed=seed, scaled=scaling.summary())
    ledger = Ledger(recipe, seed, replicas.count, scaling, folder.path, started)
    host.report(ledger)

    task = make_task(recipe, host.load(recipe.loader))
    check_same_data(ranks, task.data.fingerprint)
    deadline = Deadline(settings.limits.seconds)
    space = task.build_space(seed)
    is_reference = isinstance(settings.arch_seq, str) and settings.arch_seq == "reference"
    arch_seq = space.reference_arch_seq if is_reference else settings.arch_seq
    ledger.arch_seq = to_indices(arch_seq, space.choices(), np.random.default_rng(seed))
    folder.declare(arch_seq=ledger.arch_seq, data=task.data.fingerprint)
    host.report(ledger)

    trial = Trial(task, space, replicas, deadline, ledger, on_epoch, lambda: host.report(ledger))
    with ledger.keeping_what_was_trained():
        trial.run()
        trial.save()
        if TEST in task.data.splits and ledger.outcome.status == "ok":
            host.begin_test(ledger)
            trial.test()
        result = ranks.from_chief(ledger.record)
    host.report(ledger)
    return result
