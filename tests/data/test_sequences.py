"""Stateful training over sequences of unequal length."""

import importlib.util
from pathlib import Path

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import Dense, Watched, assert_same_weights, config, curves, stack

from nasrun import DataError, Sequences, evaluate, load_model
from nasrun.data.sequences import as_sequences, read_sequences, real_steps
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, RowOrder
from nasrun.search_spaces import (
    AddByPadding,
    Concatenate,
    ConstantNode,
    RecurrentSpace,
    SearchSpace,
    operation,
)

LENGTHS = (11, 3, 20, 1, 8, 4, 13)
LSTM, GRU = operation(keras.layers.LSTM), operation(keras.layers.GRU)
TWO_CELLS = stack(LSTM(5, return_sequences=True), GRU(4, return_sequences=True), Dense(1))


def sequences(lengths=LENGTHS, chunk=4, **options):
    rng = np.random.default_rng(0)
    x = [rng.normal(size=(length, 3)) for length in lengths]
    return Sequences(x, [each[:, 0].cumsum() / 3 for each in x], chunk=chunk, **options)


def recurrent(data, **settings):
    return config((data, data), space=TWO_CELLS, hyperparameters={"batch_size": 3} | settings)


@pytest.mark.parametrize("replicas", [1, 2])
def test_chunks_give_the_outputs_of_each_whole_sequence_by_itself(replicas):
    """At a rate of nearly 0, training and validation must both equal plain Keras."""
    data, seen = sequences(weights=np.arange(1.0, 8)), []

    def note(y_true, y_pred):
        seen.append(dict(zip(map(len, y_true), y_pred, strict=True)))
        return 0

    made = recurrent(data, replicas=replicas, learning_rate=1e-12) | {
        "metrics": ["r2", "mae", note]
    }
    watched = Watched(made)
    wholes = [watched.predict(x[None])[0] for x in data.x]
    assert len(seen) == 4
    for by_length in seen:
        assert_same_weights([by_length[length] for length in LENGTHS], wholes, tolerance=1e-6)
    errors = np.concatenate(wholes)[:, 0] - np.concatenate(data.y)
    for prefix in ("", "val_"):
        history = watched.result.history
        assert history[f"{prefix}mae"] == pytest.approx([np.abs(errors).mean()] * 2, rel=1e-5)
        weighted = np.mean(errors**2 * np.repeat(data.weights, LENGTHS))
        assert history[f"{prefix}loss"] == pytest.approx([weighted] * 2, rel=1e-5)


def test_the_updates_are_those_of_a_stateful_keras_model():
    data = sequences(lengths=(12, 12, 12))
    watched = Watched(recurrent(data, optimizer="sgd", learning_rate=0.1, shuffle_data=False))
    layers = [
        cell(n, return_sequences=True, stateful=True)
        for cell, n in ((keras.layers.LSTM, 5), (keras.layers.GRU, 4))
    ]
    model = keras.Sequential([keras.Input((4, 3), 3), *layers, keras.layers.Dense(1)])
    model.set_weights(watched.initial)
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=False)
    for start in (0, 4, 8) * 2:
        for layer in layers if start == 0 else ():
            layer.reset_state()
        x, y = (np.stack(each)[:, start : start + 4] for each in (data.x, data.y))
        model.train_on_batch(x, y[..., None])
    assert_same_weights(watched.final, model.get_weights())


def test_two_replicas_reach_the_weights_of_one():
    one, two = (Watched(recurrent(sequences(), optimizer="sgd", replicas=n)).final for n in (1, 2))
    assert_same_weights(one, two)


def test_resuming_inside_a_pass_keeps_each_rows_state(tmp_path):
    keys, settings = (
        {"log_dir": tmp_path, "job_id": 0, "resume": True},
        {"steps_per_epoch": 4, "resample_factor": 3},
    )
    evaluate(recurrent(sequences(), num_epochs=2, **settings) | keys)
    longer = recurrent(sequences(), num_epochs=4, **settings)
    assert curves(evaluate(longer | keys)) == curves(evaluate(longer))


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=12),
    st.integers(1, 9),
    st.integers(1, 6),
    st.integers(0, 3),
)
def test_each_lane_goes_through_whole_sequences_in_order(lengths, chunk, batch, epoch):
    x = np.split(np.arange(sum(lengths), dtype=float)[:, None], np.cumsum(lengths[:-1]))
    split = read_sequences(Sequences(x, x, chunk=chunk), "train", None)
    source = split.source(RowOrder(5, shuffles=True), batch)
    rows = Examples.join(list(source.chunks(epoch, 3 * source.lanes, Shard())))
    real, values = real_steps(rows.origins, chunk), rows.inputs[0][..., 0]
    found = sorted(each.tolist() for each in as_sequences(rows.origins, values[real]))
    assert found == [each.ravel().tolist() for each in x]
    goes_on = np.flatnonzero(rows.origins["offset"] > 0)
    assert (values[goes_on, 0] == values[goes_on - source.lanes, -1] + 1).all()
    assert real.reshape(-1, source.lanes * chunk).any(axis=1).all()


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (operation(keras.layers.Conv1D)(2, 2, padding="causal", dilation_rate=6), "other outputs"),
        (LSTM(2, return_sequences=True, go_backwards=True), "other outputs"),
        (operation(keras.layers.BatchNormalization)(), "padding would count"),
    ],
)
def test_a_network_that_chunks_would_change_is_unbuildable(layer, cause):
    result = evaluate(config((sequences(), sequences()), space=stack(layer, Dense(1))))
    assert (result.status, cause in result.error) == ("unbuildable", True)


def test_bad_sequences_are_named():
    good, holed, short = sequences(), sequences(), sequences()
    holed.x[2][5, 1] = np.nan
    short.y[4] = short.y[4][:-1]
    for data, message in (
        ((good, holed), r"x_valid\[2\], column 1, row 5"),
        ((short, good), r"y_train\[4\] has 7 rows"),
        ((good, (good.x[0], good.y[0])), "all must be"),
    ):
        with pytest.raises(DataError, match=message):
            evaluate(config(data, space=TWO_CELLS))


def japanese_vowels(part):
    """Kudo, Toyama and Shimbo's recordings of nine speakers, as sktime ships them."""
    home = Path(importlib.util.find_spec("sktime").origin).parent
    text = next(home.rglob(f"JapaneseVowels_{part}.ts")).read_text().partition("@data")[2]
    lines = [line.split(":") for line in text.split()]
    x = [np.array([each.split(",") for each in line[:-1]], float).T for line in lines]
    return Sequences(x, [line[-1] for line in lines], chunk=8)


def test_real_sequences_with_one_label_each_are_learned_and_predicted(tmp_path):
    def last_acc(y_true, y_pred):
        return np.mean([t[-1] == p[-1].argmax() for t, p in zip(y_true, y_pred, strict=True)])

    train, valid = japanese_vowels("TRAIN"), japanese_vowels("TEST")
    sizes = {"regression": False, "cells": ["gru"], "widths": [32], "depths": [1], "dropouts": [0]}
    made = config(
        (train, valid),
        space={"class": RecurrentSpace, "kwargs": sizes},
        hyperparameters={"num_epochs": 8},
        preprocessing={"func": "nasrun.preprocessing.stdscaler"},
        loss="categorical_crossentropy",
        metrics=[last_acc],
        objective="val_last_acc",
    )
    result = evaluate(made | {"log_dir": tmp_path})
    predicted = load_model(result.directory).predict(valid.x)
    assert [*map(len, predicted)] == [*map(len, valid.x)]
    right = np.mean([each[-1] == label for each, label in zip(predicted, valid.y, strict=True)])
    assert right == pytest.approx(result.objective)
    assert right > 0.9


@pytest.mark.parametrize("merge", [Concatenate, AddByPadding])
def test_sequences_of_any_length_can_be_merged(merge):
    space = SearchSpace((None, 3), (None, 1))
    hidden = ConstantNode(Dense(5))
    space.connect(space.input_nodes[0], hidden)
    space.add_node(ConstantNode(merge(space, [space.input_nodes[0], hidden])))
    assert space.sample([])(np.ones((2, 7, 3))).shape == (2, 7, 8 if merge is Concatenate else 5)
