"""Searches with Optuna's default sampler and successive halving over `fit`, a process a core."""

import multiprocessing
import os

import optuna
from dense_skip import OPTIONS, build
from searching import METRIC, REQUEST, SIGN, add_result, start_results


def objective(trial: optuna.Trial) -> float:
    import keras
    from tuned_keras import fit

    keras.backend.clear_session()
    keras.utils.set_random_seed(REQUEST["seed"])
    decisions = enumerate(OPTIONS)
    arch_seq = [trial.suggest_categorical(str(i), range(options)) for i, options in decisions]
    model = build(REQUEST, arch_seq)
    scores = []

    def report(epoch: int, logs: dict[str, float]) -> None:
        scores.append(SIGN * logs[METRIC])
        trial.report(max(scores), epoch + 1)
        model.stop_training = trial.should_prune()

    pruning = keras.callbacks.LambdaCallback(on_epoch_end=report)
    score = add_result(fit(model, REQUEST, callbacks=[pruning]).history)
    if model.stop_training:
        raise optuna.TrialPruned
    return score


def work(worker: int) -> None:
    optuna.create_study(
        study_name="search",
        storage=optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("log")),
        sampler=optuna.samplers.TPESampler(seed=REQUEST["seed"] * 100 + worker),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=2, reduction_factor=3),
        direction="maximize",
        load_if_exists=True,
    ).optimize(objective)


if __name__ == "__main__":
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    start_results()
    with multiprocessing.Pool() as pool:
        pool.map(work, range(os.cpu_count()), chunksize=1)
