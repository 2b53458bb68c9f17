"""Users' callbacks, and which epoch's weights earn the objective."""

import math
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import (
    Watched,
    assert_same_weights,
    classification,
    classifier,
    config,
    curves,
    regression,
)
from sklearn.metrics import r2_score

from nasrun import ConfigError, evaluate, load_model

X_VALID, Y_VALID = regression()[1]


def spoil(before_epoch, value=0.0):
    """Return a callback that ruins the weights before an epoch, counted from 1."""

    class Spoil(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch + 1 == before_epoch:
                self.model.set_weights([each * 0 + value for each in self.model.get_weights()])

    return Spoil


def with_callbacks(*callbacks, epochs=5, **keys):
    return config(hyperparameters={"callbacks": list(callbacks), "num_epochs": epochs}, **keys)


@pytest.mark.parametrize("monitor", ["val_r2", "val_r2_score"])
def test_early_stopping_on_r2_maximises_without_a_mode(monitor):
    result = evaluate(with_callbacks({"EarlyStopping": {"monitor": monitor}}, spoil(4), epochs=9))
    assert len(result.history["val_r2"]) == 4


def test_weights_are_restored_when_the_epoch_limit_comes_first():
    stopping = keras.callbacks.EarlyStopping("val_r2", patience=50, restore_best_weights=True)
    watched = Watched(with_callbacks(spoil(4), stopping))
    result = watched.result
    assert (result.best_epoch, len(result.history["val_r2"])) == (3, 5)
    assert_same_weights(watched.final, watched.epochs[2], tolerance=0)
    assert result.objective == pytest.approx(r2_score(Y_VALID, watched.predict(X_VALID)), abs=1e-6)
    assert stopping.best is None


@pytest.mark.parametrize(
    ("objective", "epoch"), [("val_r2__max", 3), ("-val_loss__min", 3), ("val_r2", 5)]
)
def test_the_objective_picks_the_epoch(objective, epoch):
    result = evaluate(with_callbacks(spoil(4), objective=objective))
    values = result.history[objective.strip("-").split("__")[0]]
    assert result.best_epoch == epoch
    assert abs(result.objective) == abs(values[epoch - 1])


def test_a_callable_sees_the_predictions_of_the_restored_epoch():
    def r2_with_pred(history):
        assert history["n_parameters"] > 0
        assert history["training_time"] > 0
        return r2_score(history["y_true"], history["y_pred"])

    stopping = {"EarlyStopping": {"restore_best_weights": True}}
    result = evaluate(with_callbacks(spoil(4), stopping, objective=r2_with_pred))
    assert result.objective == pytest.approx(result.history["val_r2"][2])
    assert result.best_epoch == 3
    assert "y_pred" not in result.history


def test_weights_that_no_epoch_had_are_scored_themselves():
    class Halve(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            self.model.set_weights([each / 2 for each in self.model.get_weights()])

    watched = Watched(with_callbacks(Halve))
    expected = r2_score(Y_VALID, watched.predict(X_VALID))
    assert watched.result.objective == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("objective", "restores", "status"),
    [("val_r2", False, "diverged"), ("val_r2__max", False, "ok"), ("val_r2", True, "ok")],
)
def test_training_stops_at_a_nan_and_an_earlier_epoch_may_count(objective, restores, status):
    stopping = {"EarlyStopping": {"restore_best_weights": restores, "patience": 9}}
    result = evaluate(with_callbacks(spoil(3, math.nan), stopping, objective=objective))
    assert (result.status, len(result.history["loss"])) == (status, 3)
    assert "not finite in epoch 3" in result.error
    assert result.objective == (result.history["val_r2"][1] if status == "ok" else -10)


def test_hooks_are_called_in_the_order_and_with_the_logs_of_fit():
    calls = []

    class Trace(keras.callbacks.Callback):
        pass

    def recorder(name):
        def hook(self, *args, logs=None):
            args = [*args, logs] if logs is not None else args
            keys = [key for each in args if isinstance(each, dict) for key in each]
            numbers = [each for each in args if isinstance(each, int)]
            calls.append((name, numbers, sorted(set(keys) - {"time", "learning_rate"})))

        return hook

    for stage in ("train", "epoch", "train_batch", "test", "test_batch"):
        for name in (f"on_{stage}_begin", f"on_{stage}_end"):
            setattr(Trace, name, recorder(name))
    evaluate(with_callbacks(Trace, epochs=2, metrics=["mae"], objective="-val_mae"))
    ours = calls.copy()
    calls.clear()
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    train, valid = regression()
    model.fit(
        *train, batch_size=16, epochs=2, validation_data=valid, callbacks=[Trace()], verbose=0
    )
    assert ours == calls


def test_a_callback_can_predict_evaluate_log_set_the_rate_and_stop():
    class Steer(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            logs["own_r2"] = r2_score(Y_VALID, self.model.predict(X_VALID, verbose=0))
            logs["own_loss"] = self.model.evaluate(X_VALID, Y_VALID, verbose=0)
            logs["note"] = "text"
            self.model.optimizer.learning_rate = 0.003
            self.model.stop_training = epoch == 2

    history = evaluate(with_callbacks(Steer)).history
    assert history["learning_rate"] == pytest.approx([0.01, 0.003, 0.003])
    assert history["own_r2"] == pytest.approx(history["val_r2"], abs=1e-5)
    assert history["own_loss"] == pytest.approx(history["val_loss"], rel=1e-5)


def test_a_callback_is_fresh_for_each_trial():
    class StopAfter(keras.callbacks.Callback):
        def __init__(self, epochs):
            super().__init__()
            self.left = [None] * epochs

        def on_epoch_end(self, epoch, logs=None):
            self.left.pop()
            self.model.stop_training = not self.left

    for declared in (StopAfter(2), {StopAfter: {"epochs": 2}}, {"stop": StopAfter(2)}):
        settings = with_callbacks(declared)
        assert [len(evaluate(settings).history["loss"]) for _ in range(2)] == [2, 2]


def test_one_trials_callback_option_does_not_reach_the_next():
    usual = with_callbacks({"EarlyStopping": {}})
    before = evaluate(usual)
    strict = evaluate(with_callbacks({"EarlyStopping": {"min_delta": 1e9}}))
    assert (len(before.history["loss"]), len(strict.history["loss"])) == (5, 2)
    assert curves(evaluate(usual)) == curves(before)


def test_a_callback_that_cannot_be_copied_is_refused():
    callback = keras.callbacks.Callback()
    callback.lock = threading.Lock()
    with pytest.raises(ConfigError, match="Give its class"):
        evaluate(with_callbacks(callback))


def test_a_monitor_of_a_users_metric_takes_its_mode_from_the_objective():
    def gap(y_true, y_pred):
        return abs(y_true - y_pred)

    settings = with_callbacks({"EarlyStopping": {"monitor": "val_gap"}}, spoil(3), metrics=[gap])
    assert len(evaluate(settings | {"objective": "-val_gap"}).history["gap"]) == 3
    with pytest.raises(ConfigError, match="which way is better"):
        evaluate(settings | {"objective": "-val_loss"})


def test_verbose_prints_a_line_for_each_epoch(capsys):
    evaluate(config())
    assert capsys.readouterr() == ("", "")
    result = evaluate(config(verbose=1))
    assert f"val_r2 {np.float64(result.objective):.4g}" in capsys.readouterr().err.splitlines()[1]


def test_a_callables_history_ends_at_the_restored_epoch():
    stopping = {"EarlyStopping": {"restore_best_weights": True}}
    result = evaluate(with_callbacks(spoil(4), stopping, objective=lambda h: h["val_r2"][-1]))
    assert (result.objective, len(result.history["loss"])) == (result.history["val_r2"][2], 4)


@pytest.mark.parametrize("objective", ["val_r2", "val_r2__max"])
@pytest.mark.parametrize("others", [{}, {"EarlyStopping": {"restore_best_weights": True}}])
def test_the_saved_model_is_the_average_that_was_scored(tmp_path, objective, others):
    settings = {"use_ema": True, "ema_momentum": 0.8, "callbacks": {"SwapEMAWeights": {}} | others}
    result = evaluate(config(hyperparameters=settings, objective=objective, log_dir=tmp_path))
    x, y = regression()[1]
    score = r2_score(y, load_model(result.directory).predict(x))
    assert score == pytest.approx(result.objective, abs=1e-5)


def test_an_average_that_would_never_count_is_refused():
    with pytest.raises(ConfigError, match="Add the callback SwapEMAWeights"):
        evaluate(config(hyperparameters={"use_ema": True}, objective="val_r2__max"))


def test_a_callback_can_evaluate_the_model_on_labels():
    class Evaluate(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["own"] = self.model.evaluate(*classification()[1], verbose=0)

    loss, settings = "sparse_categorical_crossentropy", {"callbacks": [Evaluate]}
    history = evaluate(classifier(loss=loss, hyperparameters=settings)).history
    assert history["own"] == pytest.approx(history["val_loss"], rel=1e-5)


def test_keras_own_checkpoint_saves_the_best_network_alone(tmp_path):
    callback = keras.callbacks.ModelCheckpoint("x.keras", save_best_only=True)
    result = evaluate(config(hyperparameters={"callbacks": [callback]}, log_dir=tmp_path))
    model, (x, y) = keras.saving.load_model(result.directory / "best.keras"), regression()[1]
    assert not model.compiled
    assert np.mean((model(x) - y) ** 2) == pytest.approx(min(result.history["val_loss"]), rel=1e-5)
    settings = {"callbacks": {"ModelCheckpoint": {"save_freq": 2}}}
    with pytest.raises(ConfigError, match="steps_per_epoch"):
        evaluate(config(hyperparameters=settings, log_dir=tmp_path))


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_callback_that_first_uses_the_model_late_and_in_a_graph_sees_its_weights(replicas):
    class Late(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            if epoch:
                logs["own"] = r2_score(Y_VALID, self.model.predict(X_VALID, verbose=0))
                logs["slope"] = tf.function(self.slope)(tf.ones((3, 4)))

        def slope(self, x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = self.model(x)
            return tf.norm(tape.gradient(y, x))

    settings = {"callbacks": [Late], "replicas": replicas, "num_epochs": 3}
    history = evaluate(config(hyperparameters=settings)).history
    assert history["own"][1:] == pytest.approx(history["val_r2"][1:], abs=1e-5)
    assert history["slope"][1] > 0
