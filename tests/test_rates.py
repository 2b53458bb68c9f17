"""Scaling, warmup, and the callbacks that count patience."""

import keras
import numpy as np
import pytest
from problems import Dense, Watched, assert_same_weights, config, curves, regression, stack

from nasrun import ConfigError, evaluate

SCALED = {"lsr_batch_size": True, "lsr_learning_rate": True, "warmup_lr": True, "batch_size": 8}
NEVER_IMPROVES = {"min_delta": 1e9}


def rates_of_steps(**settings):
    rates = []

    class Note(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            rates.append(float(self.model.optimizer.learning_rate))

    settings["callbacks"] = [settings.get("callbacks"), Note]
    return rates, evaluate(config(regression(rows=64), hyperparameters=settings))


@pytest.mark.parametrize(("replicas", "steps"), [(2, 4), (4, 2)])
def test_the_rate_rises_step_by_step_to_replicas_times_the_base(replicas, steps):
    rates, result = rates_of_steps(**SCALED, replicas=replicas, warmup_epochs=2, num_epochs=3)
    peak = 0.01 * replicas
    expected = [*np.linspace(0.01, peak, 2 * steps), *[peak] * steps]
    assert rates == pytest.approx(expected)
    assert result.history["learning_rate"] == pytest.approx(expected[steps - 1 :: steps])
    assert (result.replicas, result.batch_size) == (replicas, 8 * replicas)
    assert result.learning_rate == pytest.approx(peak)


def test_where_nothing_is_scaled_there_is_no_warmup():
    stopping = {"EarlyStopping": NEVER_IMPROVES}
    rates, result = rates_of_steps(**SCALED, num_epochs=9, callbacks=stopping)
    assert rates == pytest.approx([0.01] * 16)
    assert result.batch_size == 8


def test_hooks_at_every_step_do_not_change_the_result():
    settings = SCALED | {"replicas": 2, "warmup_epochs": 2, "num_epochs": 3}
    _, hooked = rates_of_steps(**settings)
    fused = evaluate(config(regression(rows=64), hyperparameters=settings))
    for name, values in curves(fused).items():
        assert hooked.history[name] == pytest.approx(values, rel=1e-9)


@pytest.mark.parametrize(
    "optimizer", ["sgd", "rmsprop", "adagrad", "adadelta", "adam", "adamax", "nadam", "lamb"]
)
def test_every_optimizer_warms_up(optimizer):
    settings = SCALED | {"replicas": 2, "optimizer": optimizer, "warmup_epochs": 2}
    settings |= {"batch_size": 32, "num_epochs": 3}
    data = regression(rows=64)
    watched = Watched(config(data, space=stack(Dense(1)), hyperparameters=settings))
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.set_weights(watched.initial)
    model.compile(optimizer, "mse", run_eagerly=True)
    for rate in (0.01, 0.02, 0.02):
        model.optimizer.learning_rate = rate
        model.train_on_batch(*data[0])
    assert_same_weights(watched.final, model.get_weights(), tolerance=1e-6)


def test_momentum_is_corrected_as_goyal_and_others_define_it():
    data = regression(rows=32)
    settings = SCALED | {"replicas": 4, "optimizer": "sgd", "momentum": 0.9, "num_epochs": 7}
    watched = Watched(config(data, space=stack(Dense(1, use_bias=False)), hyperparameters=settings))
    (x, y), weights, velocity = data[0], watched.initial[0].astype(float), 0
    for rate in [*np.linspace(0.01, 0.04, 5), 0.04, 0.04]:
        velocity = 0.9 * velocity + 2 * x.T @ (x @ weights - y) / 32
        weights = weights - rate * velocity
    assert_same_weights(watched.final, [weights])


def test_the_warmup_callback_is_the_same_warmup():
    options = {"n_replicas": 2, "initial_lr": 0.02, "warmup_epochs": 2}
    settings = {"replicas": 2, "num_epochs": 3, "optimizer": "sgd", "momentum": 0.9}
    by_callback = settings | {"callbacks": {"LearningRateWarmupCallback": options}}
    by_setting = settings | SCALED | {"warmup_epochs": 2}
    results = [evaluate(config(hyperparameters=each)) for each in (by_callback, by_setting)]
    assert curves(results[0]) == curves(results[1])
    with pytest.raises(ConfigError, match="two warmups"):
        evaluate(config(hyperparameters=by_callback | by_setting))


def test_early_stopping_with_patience_one_runs_past_a_warmup_of_five():
    settings = SCALED | {"replicas": 2, "num_epochs": 20, "patience_EarlyStopping": 1}
    settings["callbacks"] = {"EarlyStopping": NEVER_IMPROVES | {"patience": 9}}
    assert len(evaluate(config(hyperparameters=settings)).history["loss"]) == 6


@pytest.mark.parametrize("objective", ["val_r2", "val_r2__last", "val_r2__max"])
def test_a_plateau_cut_waits_for_the_warmup_and_stays_whatever_the_suffix(objective):
    plateau = NEVER_IMPROVES | {"patience": 2, "factor": 0.5, "cooldown": 9}
    settings = SCALED | {"replicas": 2, "warmup_epochs": 3, "num_epochs": 8}
    settings["callbacks"] = {"ReduceLROnPlateau": plateau}
    rates = evaluate(config(hyperparameters=settings, objective=objective)).history["learning_rate"]
    assert rates[2:] == pytest.approx([0.02, 0.02, 0.02, 0.01, 0.01, 0.01])


def test_the_plateau_rule_waits_five_epochs_by_default():
    settings = {"num_epochs": 7, "callbacks": {"ReduceLROnPlateau": NEVER_IMPROVES}}
    rates = evaluate(config(hyperparameters=settings)).history["learning_rate"]
    assert rates == pytest.approx([0.01] * 6 + [0.001])


def test_nothing_is_pruned_during_the_warmup():
    settings = SCALED | {"replicas": 2, "warmup_epochs": 3, "num_epochs": 9}
    result = evaluate(config(hyperparameters=settings), lambda epoch, objective: True)
    assert (result.status, len(result.history["loss"])) == ("pruned", 4)


def test_trials_with_two_two_four_and_two_replicas_agree_in_one_process():
    losses = [
        evaluate(config(hyperparameters={"replicas": replicas})).history["val_loss"]
        for replicas in (1, 2, 2, 4, 2)
    ]
    assert losses[1] == losses[2] == losses[4]
    np.testing.assert_allclose(losses[1:], [losses[0]] * 4, rtol=1e-5)
