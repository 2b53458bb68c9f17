"""One evaluation: from a config to a result."""

import contextlib
import functools
from pathlib import Path

import keras
import numpy as np

from nasrun._tf.garbage import collecting_only_new_objects
from nasrun._tf.paths import PlainPath
from nasrun._tf.self_check import find_fault
from nasrun._tf.switch import choose_path
from nasrun._util.arch_seq import to_indices
from nasrun.artifacts.folder import TrialFolder, open_folder
from nasrun.artifacts.model_files import SUMMARY, save_model, write_summary
from nasrun.artifacts.trial_record import TrialRecord, Watcher, pending_result
from nasrun.components.prepared_problem import PreparedProblem, prepare_problem
from nasrun.components.spec import TrialSpec, resolve
from nasrun.config import Config, ConfigLike, draw_seed
from nasrun.data.cache import DataCache
from nasrun.data.dataset import TEST
from nasrun.distribution.agreement import check_same_config, check_same_data
from nasrun.distribution.multi_worker import choose_ranks
from nasrun.distribution.placement import Placement, choose_placement
from nasrun.errors import describe
from nasrun.failures import candidate_failures
from nasrun.model.build import sample_model
from nasrun.model.network import Network, prepare_network
from nasrun.model.sizes import check_size
from nasrun.objective import Objective, Trained, score
from nasrun.rates import Scaling, scale
from nasrun.result import EpochHook, Result, log_trouble
from nasrun.training.listeners import Deadline, Listener, Pruning, Recording, TrialProgress
from nasrun.training.trainer import measure, train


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
        ConfigError: For a mistake that would spoil every trial, also in your own code.
        DataError: For data that cannot be trained on.
        StorageError: If the trial's folder cannot be written.
        ClusterError: If another rank of a `multi_worker` trial has died.
        InternalError: If nasrun, or a library under it, has failed.
    """
    result = run_trial(Config.parse(config), on_epoch)
    log_trouble(result)
    return result


def run_trial(
    config: Config,
    on_epoch: EpochHook | None = None,
    *,
    cache: DataCache | None = None,
    watcher: Watcher | None = None,
    directory: Path | None = None,
    path: PlainPath | None = None,
) -> Result:
    """Evaluate for a driver or a worker. `directory` stands in for a folder claimed elsewhere."""
    path = path or choose_path(functools.partial(find_fault, run_trial))
    ranks = choose_ranks(config.strategy)
    claimed = contextlib.nullcontext(TrialFolder(directory, config))
    with (
        collecting_only_new_objects(),
        ranks.together(),
        open_folder(config) if ranks.is_chief and not directory else claimed as folder,
    ):
        check_same_config(ranks, config)
        drawn = ranks.from_chief(lambda: folder.stored.get("seed", draw_seed()))
        seed = drawn if config.seed is None else config.seed
        spec = resolve(config)
        placement = choose_placement(spec.hyperparameters.replicas, ranks, path)
        return evaluate_spec(spec, placement, seed, cache or DataCache(), folder, watcher, on_epoch)


def evaluate_spec(
    spec: TrialSpec,
    placement: Placement,
    seed: int,
    cache: DataCache,
    folder: TrialFolder,
    watcher: Watcher | None,
    on_epoch: EpochHook | None,
) -> Result:
    """Scale, sample in the strategy's scope, warm up and train with callbacks, and score."""
    ranks = placement.ranks
    scaling = scale(spec.hyperparameters, placement.replicas, spec.warmup)
    folder.declare(seed=seed, scaled=scaling.summary())
    pending = pending_result(spec.config, spec.penalties, seed, placement.replicas, scaling)
    record = TrialRecord(pending, folder, watcher)

    data = cache.load(spec.loader)
    check_same_data(ranks, data.fingerprint)
    record.update("training")
    objective = spec.objective_for(data)
    listeners = _listeners(spec, objective, record, on_epoch, ranks.is_chief)

    with record.keeping_what_was_trained():
        with candidate_failures() as failures, ranks.together():
            problem = prepare_problem(spec, data, seed)
            arch_seq = _choose_arch_seq(problem, seed, record)
            admit = functools.partial(_admit, problem, scaling, placement, record)
            with placement.scope():
                model = sample_model(problem, arch_seq, seed, admit)
            network = prepare_network(model, problem)
            trained = train(network, scaling, placement, seed, listeners, folder.path)
        outcome = failures[0] if failures else trained
        scored = ranks.from_chief(lambda: score(outcome, objective, spec.penalties))

        record.note(**vars(scored))
        if scored.status == "ok":
            _save_and_test(network, trained, scaling, placement, seed, record)
        return ranks.from_chief(record.write)


def _listeners(
    spec: TrialSpec,
    objective: Objective,
    record: TrialRecord,
    on_epoch: EpochHook | None,
    is_chief: bool,
) -> list[Listener]:
    listeners = [Deadline(spec.config.limits.seconds), Recording(record)]
    if is_chief and (spec.config.verbose or spec.hyperparameters.verbose):
        listeners.append(TrialProgress())
    if is_chief and on_epoch is not None:
        listeners.append(Pruning(on_epoch, objective, spec.penalties))
    return listeners


def _choose_arch_seq(problem: PreparedProblem, seed: int, record: TrialRecord) -> list[int]:
    given, space = problem.spec.config.arch_seq, problem.space
    if isinstance(given, str) and given == "reference":
        given = space.reference_arch_seq
    arch_seq = to_indices(given, space.choices(), np.random.default_rng(seed))
    record.folder.declare(arch_seq=arch_seq, data=problem.data.fingerprint)
    record.update(arch_seq=arch_seq)
    return arch_seq


def _admit(
    problem: PreparedProblem,
    scaling: Scaling,
    placement: Placement,
    record: TrialRecord,
    model: keras.Model,
) -> None:
    count = int(model.count_params())
    record.update(n_parameters=count, history={"n_parameters": count})
    if (path := record.folder.path) and not (path / SUMMARY).exists():
        write_summary(path, model)
    check_size(model, problem, scaling.batch_size, placement)


def _save_and_test(
    network: Network,
    trained: Trained,
    scaling: Scaling,
    placement: Placement,
    seed: int,
    record: TrialRecord,
) -> None:
    """Whatever goes wrong with the test set, the status and the score stand."""
    data, directory = network.problem.data, record.folder.path
    if directory or TEST in data.splits:
        network.set_weights(trained.weights)
    if directory:
        targets = [output.target for output in network.outputs]
        record.add_error(save_model(directory, network.model, data, targets))
    if TEST in data.splits:
        record.update("testing")
        try:
            with placement.ranks.together():
                record.note(test=measure(network, TEST, scaling, placement, seed))
        except Exception as error:
            record.add_error(f"The test set could not be measured. {describe(error)}")
