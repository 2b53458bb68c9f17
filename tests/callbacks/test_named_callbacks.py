import csv
import math
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import Dense, Watched, config, curves, regression, stack
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nasrun import ConfigError, evaluate
from nasrun.callbacks import StopIfUnfeasible, TimeStopping


def with_callbacks(callbacks, epochs=3, **keys):
    return config(hyperparameters={"callbacks": callbacks, "num_epochs": epochs}, **keys)


def events(folder):
    reader = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    return {
        tag: [tf.make_ndarray(event.tensor_proto) for event in reader.Tensors(tag)]
        for tag in reader.Tags()["tensors"]
    }


def test_callbacks_write_only_inside_the_trials_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    callbacks = {
        "CSVLogger": {"filename": "../elsewhere/plain.csv"},
        "CSVExtendedLogger": {},
        "ModelCheckpoint": {"filepath": "best_model.h5"},
        "LearningRateScheduler": {"schedule": lambda epoch, rate: 9.0 if epoch == 2 else rate},
    }
    started = time.time()
    result = evaluate(with_callbacks(callbacks, log_dir="{logs}"))
    folder = tmp_path / "{logs}/trials/0"
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {folder}
    for name in ("plain.csv", "training.csv"):
        rows = list(csv.DictReader((folder / name).read_text().splitlines()))
        assert [float(row["val_r2"]) for row in rows] == result.history["val_r2"]
    assert started < float(rows[0]["timestamp"]) < float(rows[2]["timestamp"]) < time.time()
    assert "timestamp" not in result.history
    x, y = regression()[1]
    error = np.square(keras.saving.load_model(folder / "best.keras")(x) - y).mean()
    assert error == pytest.approx(result.history["val_loss"][1], rel=1e-5)
    assert error < result.history["val_loss"][2]


@pytest.mark.parametrize("name", ["CSVLogger", "ModelCheckpoint", "TensorBoard"])
def test_a_callback_that_writes_needs_a_log_dir(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="log_dir"):
        evaluate(with_callbacks([name]))
    assert not list(tmp_path.iterdir())


def test_tensorboard_has_the_scalars_the_weights_and_the_gradients(tmp_path):
    settings = config(
        space=stack(Dense(1, name="only")),
        hyperparameters={"shuffle_data": False, "replicas": 2},
        log_dir=tmp_path,
    )
    plain = evaluate(settings)
    settings["hyperparameters"]["callbacks"] = {"TensorBoard": {"write_grads": True}}
    watched = Watched(settings)
    logs = watched.result.directory / "tensorboard"
    assert curves(watched.result) == curves(plain)
    assert events(logs / "validation")["epoch_r2"] == pytest.approx(plain.history["val_r2"])
    train = events(logs / "train")
    assert train["epoch_loss"] == pytest.approx(plain.history["loss"])
    (kernel, bias), (x, y) = watched.final, (each[:16] for each in regression()[0])
    gradient = 2 * x.T @ (x @ kernel + bias - y) / 16
    for buckets, values in [
        (train["only/kernel/histogram"][-1], kernel),
        (events(logs / "gradients")["only/kernel/gradient"][-1], gradient),
    ]:
        found = buckets[0, 0], buckets[-1, 1], buckets[:, 2].sum()
        assert found == pytest.approx((values.min(), values.max(), 4), rel=1e-4)


def test_tensorboard_can_log_each_batch(tmp_path):
    result = evaluate(with_callbacks({"TensorBoard": {"update_freq": "batch"}}, log_dir=tmp_path))
    assert len(events(result.directory / "tensorboard/train")["batch_loss"]) == 15


def test_the_default_schedule_holds_for_ten_epochs_and_then_decays():
    rates = evaluate(with_callbacks(["LearningRateScheduler"], 12)).history["learning_rate"]
    assert rates == pytest.approx([0.01] * 10 + [0.01 * math.exp(-0.1), 0.01 * math.exp(-0.2)])


@pytest.mark.parametrize(("seconds", "epochs"), [(1e-6, 1), (1e6, 3)])
def test_time_stopping_ends_a_trial_that_is_then_scored(seconds, epochs):
    result = evaluate(with_callbacks({"TimeStopping": {"seconds": seconds}}))
    assert (result.status, len(result.history["loss"])) == ("ok", epochs)
    assert result.objective == result.history["val_r2"][-1]


@pytest.mark.parametrize(("limit", "status"), [(1e-6, "timeout"), (1e6, "ok")])
def test_an_unfeasible_trial_is_a_timeout(limit, status):
    result = evaluate(with_callbacks({"StopIfUnfeasible": {"time_limit": limit, "patience": 3}}))
    assert (result.status, "loss" in result.history) == (status, status == "ok")


@pytest.mark.parametrize("callback", [TimeStopping(1e-6), StopIfUnfeasible(1e-6, 2)])
def test_they_also_stop_a_plain_fit(callback):
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    assert model.fit(*regression()[0], epochs=3, callbacks=[callback], verbose=0).epoch == [0]


def test_a_terminal_gets_a_bar_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    evaluate(config(verbose=1))
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("━", "100%", "0:00:00", "left", "epoch 2/2"))
