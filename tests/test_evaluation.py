"""What `run` and `evaluate` promise, whatever is trained."""

import copy
import dataclasses
import gc
import itertools
import json
import math
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import Dense, classifier, config, curves, regression, split, stack, with_targets

from nasrun import ConfigError, DataError, evaluate, run
from nasrun._tf import garbage
from nasrun.search_spaces import Operation, operation

AS_JSON = {
    "load_data": {"func": "problems.regression", "kwargs": {"rows": 600}},
    "search_space": {
        "class": "nasrun.search_spaces.DenseSkipCoSpace",
        "kwargs": {"num_layers": 4, "dropout": 0.1},
    },
    "preprocessing": {"func": "nasrun.preprocessing.stdscaler"},
    "hyperparameters": {"num_epochs": 3, "batch_size": 16, "replicas": 2, "lsr_batch_size": True},
    "arch_seq": [17, 1, 19, 1, 1, 16, 1, 1, 1, 20, 1, 1, 1],
    "loss": "mse",
    "metrics": ["r2"],
    "objective": "val_r2",
    "seed": 5,
}


def test_the_same_config_three_times_is_untouched_and_gives_equal_results():
    settings = copy.deepcopy(AS_JSON)
    first, *others = (evaluate(settings) for _ in range(3))
    assert settings == AS_JSON
    assert all(curves(other) == curves(first) and other.batch_size == 32 for other in others)
    assert run(SimpleNamespace(parameters=settings)) == first.objective
    assert run(settings | {"seed": 6}) != first.objective


def test_the_same_seed_gives_the_same_history_in_another_process(tmp_path):
    script = (
        "import json, sys, nasrun, problems;"
        "print(json.dumps(problems.curves(nasrun.evaluate(json.loads(sys.argv[1])))))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent / "helpers")}
    command = [sys.executable, "-c", script, json.dumps(AS_JSON)]
    output = subprocess.check_output(command, env=environment, cwd=tmp_path)
    assert json.loads(output) == curves(evaluate(AS_JSON))
    assert list(tmp_path.iterdir()) == []


def test_four_threads_give_the_results_of_four_calls_in_a_row():
    configs = [AS_JSON | {"seed": seed, "arch_seq": None} for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(evaluate, configs))
    assert [curves(each) for each in together] == [curves(evaluate(each)) for each in configs]


def test_a_fresh_seed_is_reported_and_repeats_the_trial():
    first, second = (evaluate(config(seed=None)) for _ in range(2))
    again = evaluate(config(seed=first.seed))
    assert first.seed != second.seed
    assert (again.arch_seq, curves(again)) == (first.arch_seq, curves(first))


def test_tensorflows_own_initializers_follow_the_seed():
    space = stack(Dense(1, kernel_initializer=tf.random_normal_initializer()))
    assert run(config(space=space)) == run(config(space=space)) != run(config(space=space, seed=2))


def test_the_callers_random_and_keras_state_are_left_as_they_were():
    def draws(between):
        keras.utils.set_random_seed(3)
        numbers = [int(keras.layers.Dense(1, name=None).name.partition("_")[2] or 0)]
        tf.random.uniform([])
        between()
        numbers.append(int(keras.layers.Dense(1).name.partition("_")[2]))
        values = random.random(), np.random.rand(), tf.random.uniform([]), keras.random.normal([])
        return [numbers[1] - numbers[0], *map(float, values)]

    expected = run(config())
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        scores = []
        assert draws(lambda: scores.append(run(config()))) == draws(lambda: None)
        assert keras.config.dtype_policy().name == "mixed_bfloat16"
        assert scores == [expected]
    finally:
        keras.config.set_dtype_policy("float32")
        tf.random.set_seed(None)


def test_a_result_is_complete_frozen_and_picklable():
    settings = {"batch_size": np.float64(16), "optimizer": np.str_("sgd"), "num_epochs": np.int8(2)}
    result = evaluate(config(hyperparameters=settings, arch_seq=np.array([1]), job_id=3))
    assert pickle.loads(pickle.dumps(result)) == result
    assert (result.status, result.error, result.arch_seq) == ("ok", None, [1])
    assert (result.n_parameters, result.best_epoch, result.seed) == (4 * 8 + 8 + 9, 2, 1)
    assert json.dumps(result.hyperparameters["batch_size"]) == "16"
    per_epoch = {"loss", "r2", "val_loss", "val_r2", "learning_rate", "time"}
    assert set(result.history) == per_epoch | {"n_parameters", "training_time"}
    assert all([type(value) for value in result.history[key]] == [float] * 2 for key in per_epoch)
    assert sum(result.history["time"]) <= result.history["training_time"] < result.seconds
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.objective = 1


class AppliesTensorFlow(Operation):
    def __call__(self, inputs, **kwargs):
        return tf.nn.relu(inputs[0])


def hyper(**settings):
    return {"hyperparameters": settings}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"objective": "val_R2"}, "Did you mean 'val_r2'"),
        ({"objective": "val_r2__best"}, "does not record"),
        ({"objective": "val_mse", "metrics": ["mse"]}, "Write '-val_mse'"),
        ({"objective": None}, "has no 'objective'"),
        ({"objectiv": "val_r2", "objective": None}, "Did you mean 'objective'"),
        ({"batch_size": 8}, "belongs under 'hyperparameters'"),
        ({"metrics": ["rr2"]}, "Did you mean 'r2'"),
        ({"metrics": ["r2", "r2"]}, "Two things"),
        ({"metrics": ["tfp_r2"]}, "left out"),
        ({"loss": "mean_square_error"}, "There is no loss"),
        ({"loss": {"name": "huber", "detla": 1}}, "Did you mean 'delta'"),
        ({"limits": {"second": 1}}, "Did you mean 'seconds'"),
        ({"penalty": {"failed": math.nan}}, "penalty.failed"),
        ({"seed": -1}, "seed"),
        ({"preprocessing": {"func": "nasrun.preprocessing.std"}}, "Cannot import"),
        (
            {
                "search_space": {
                    "class": "nasrun.search_spaces.FeedForwardSpace",
                    "kwargs": {"num_layer": 1},
                }
            },
            "Did you mean 'num_layers'",
        ),
        (hyper(learning_rte=0.1), "Did you mean 'learning_rate'"),
        (hyper(learning_rate=0), "learning_rate.*greater than 0"),
        (hyper(batch_size=2.5), "batch_size"),
        (hyper(batch_size=[8, 16]), "add_hyperparameter"),
        (hyper(ranks_per_node=2), "replicas"),
        (hyper(replicas=10**6), "replicas"),
        (hyper(optimizer="adma"), "Did you mean 'adam"),
        (hyper(optimizer={"name": "adam", "beta2": 0.9}), "Did you mean 'beta_2'"),
        (hyper(optimizer=keras.optimizers.Adam()), "its own optimizer"),
        (hyper(callbacks={"EarlyStoping": {}}), "Did you mean 'EarlyStopping'"),
        (hyper(callbacks={"ReduceLROnPlateau": {"patiense": 1}}), "Did you mean 'patience'"),
        (hyper(callbacks={"EarlyStopping": {"monitor": "val_R2"}}), "Did you mean 'val_r2'"),
        (hyper(callbacks={"EarlyStopping": {"monitor": "r2", "mode": "min"}}), "worst epoch"),
        (hyper(patience_EarlyStopping=3), "no such callback"),
    ],
)
def test_a_mistake_is_refused_before_the_data_is_loaded(keys, message):
    loads = []
    settings = config(**keys) | {"load_data": {"func": lambda: loads.append(1) or regression()}}
    with pytest.raises(ConfigError, match=message):
        evaluate(settings)
    assert not loads


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (config(arch_seq=[]), "0 values"),
        (config(space=stack(Dense(1, activaton="relu"))), "activaton"),
        (config(space=stack(Dense(1), AppliesTensorFlow())), "keras.ops"),
        (config(metrics=["r2", lambda y_pred: 0]), "too many positional"),
        (config(objective=lambda history: history["val_R2"]), "Did you mean 'val_r2'"),
        (config(arch_seq=[5]), "options 0 to 4"),
        (config(loss={"output_1": "mse"}), "no output"),
        (config(loss_weights=[1, 2]), "2 loss_weights"),
        (config(class_weights={0: 2}), "one class for each example"),
        (classifier(class_weights={3: 2}), "no class"),
        (config(with_targets(regression(), lambda y: [y, y])), "Did you mean 'val_output_._r2'"),
    ],
)
def test_a_mistake_that_shows_with_the_data_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(settings)


def test_a_loaders_error_is_raised():
    with pytest.raises(DataError, match="FileNotFoundError"):
        evaluate(config(load_data={"func": lambda: open("/no/such/file")}))


SHRINKS = stack(operation(keras.layers.Conv1D)(1, 9), operation(keras.layers.Flatten)(), Dense(1))


def test_an_unbuildable_network_never_outranks_one_trained_on_prices():
    x = np.random.default_rng(0).normal(size=(60, 4, 1))
    settings = config(split(x, 4000 + 900 * x[:, 0], 40), metrics=["mse"], objective="-val_mse")
    trainable = stack(operation(keras.layers.Flatten)(), Dense(1))
    scores = [run(settings | {"search_space": trainable, "seed": seed}) for seed in (1, 2)]
    broken = evaluate(settings | {"search_space": SHRINKS})
    assert (broken.status, broken.objective) == ("unbuildable", -math.inf)
    assert -1e8 < min(scores) < max(scores) < -1e6
    assert run(settings | {"search_space": SHRINKS, "penalty": {"unbuildable": -1e9}}) == -1e9


def test_r2_has_a_floor():
    settings = config(with_targets(regression(), lambda y: y + 1000))
    result = evaluate(settings)
    assert (result.status, result.objective) == ("ok", -10)
    assert result.history["val_r2"][-1] == run(settings | {"penalty": {"floor": -math.inf}}) < -1e4


@pytest.mark.parametrize("value", [math.inf, math.nan])
def test_an_objective_of_infinity_or_nan_has_diverged(value):
    result = evaluate(config(objective=lambda history: value))
    assert (result.status, result.objective, result.best_epoch) == ("diverged", -math.inf, None)


def test_a_diverged_classifier_gets_no_plausible_accuracy():
    settings = {"learning_rate": 1e38, "optimizer": "sgd", "num_epochs": 9}
    result = evaluate(classifier(hyperparameters=settings, arch_seq=[2], objective="val_acc__max"))
    assert (result.status, result.objective) == ("diverged", -10)
    assert len(result.history["loss"]) == 1


def test_a_layer_of_a_trillion_weights_is_too_large_and_the_next_trial_runs():
    result = evaluate(config(space=stack(Dense(10**6), Dense(10**6), Dense(1))))
    assert (result.status, result.objective) == ("too_large", -10)
    assert result.n_parameters == 10**12 + 7 * 10**6 + 1
    assert evaluate(config()).status == "ok"


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ({"parameters": 48}, "too_large"),
        ({"parameters": 49, "memory": 1e10, "seconds": 1e4}, "ok"),
        ({"memory": 100}, "too_large"),
        ({"seconds": 1e-6}, "timeout"),
    ],
)
def test_limits(limits, status):
    assert evaluate(config(arch_seq=[1], limits=limits)).status == status


def test_on_epoch_sees_the_objective_so_far_and_prunes():
    seen = []

    def on_epoch(epoch, objective):
        seen.append((epoch, objective))
        return epoch == 3

    result = evaluate(config(hyperparameters={"num_epochs": 9}, objective="-loss__min"), on_epoch)
    losses = result.history["loss"]
    assert seen == [(epoch, -min(losses[:epoch])) for epoch in (1, 2, 3)]
    assert (result.status, result.objective) == ("pruned", seen[-1][1])


def test_an_error_in_on_epoch_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        evaluate(config(), lambda epoch, objective: 1 / 0)


def test_ctrl_c_is_not_swallowed():
    def interrupt_soon(epoch, objective):
        if epoch == 1:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    with pytest.raises(KeyboardInterrupt):
        evaluate(config(hyperparameters={"num_epochs": 10**6}), interrupt_soon)


def test_trials_of_varying_widths_leave_no_model_or_graph_behind(monkeypatch):
    monkeypatch.setattr(garbage, "_trials", itertools.count(1))  # so that none drops the traces

    def census():
        gc.collect()
        kinds = keras.Layer | keras.Variable | tf.Graph | tf.Variable
        return sum(issubclass(type(each), kinds) for each in gc.get_objects())

    def train(widths):
        for width in widths:
            assert evaluate(config(space=stack(Dense(width, "swish"), Dense(1)))).status == "ok"

    train(range(1, 7))  # enough to fill the cache of traces
    before = census()
    train(range(7, 13))
    assert census() <= before
