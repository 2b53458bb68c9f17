"""Features in combination: chosen pairs, and random configs."""

import copy

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import (
    Watched,
    assert_same_weights,
    classification,
    classifier,
    config,
    curves,
    feed_forward,
    regression,
    with_targets,
)
from sklearn import metrics

from nasrun import ConfigError, evaluate, load_model
from nasrun.preprocessing import minmaxscaler, stdscaler

WARMING = {"replicas": 2, "lsr_learning_rate": True, "warmup_lr": True, "warmup_epochs": 2}


def test_a_trial_pruned_in_its_warmup_on_replicas_resumes_to_the_unbroken_result(tmp_path):
    made = config(hyperparameters=WARMING | {"optimizer": "sgd", "momentum": 0.9, "num_epochs": 5})
    stored = made | {"log_dir": tmp_path, "job_id": 0, "resume": True}
    pruned = evaluate(stored, lambda epoch, objective: True)
    assert (pruned.status, len(pruned.history["loss"])) == ("pruned", 3)
    assert pruned.history["learning_rate"][1:] == [0.02, 0.02]
    assert curves(evaluate(stored)) == curves(evaluate(made))


def test_class_weights_mean_the_same_on_a_stream():
    keys = {"class_weights": {0: 4.0}, "hyperparameters": {"shuffle_data": False}}
    streams = [tf.data.Dataset.from_tensor_slices(pair) for pair in classification()]
    streamed, held = (curves(evaluate(classifier(data, **keys))) for data in (streams, None))
    assert streamed == held != curves(evaluate(classifier(**keys | {"class_weights": None})))


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_gives_the_same_weights_in_one_buffer_and_in_many(precision):
    """A clipnorm too high to act leaves each variable by itself."""
    one, many = (
        Watched(config(hyperparameters={"precision": precision, "optimizer": "sgd"} | options))
        for options in ({}, {"clipnorm": 1e9})
    )
    assert_same_weights(one.final, many.final, 1e-4)
    assert one.result.history["loss"][1] < one.result.history["loss"][0]


def test_a_model_of_two_scaled_outputs_is_exported_with_its_scores(tmp_path):
    data = with_targets(
        regression(), lambda y: [y * 500 + 9000, np.where(y[:, 0] > 0, "up", "down")]
    )
    result = evaluate(
        config(
            data,
            space=feed_forward(regression=[True, False]),
            preprocessing={"func": stdscaler},
            loss=["mse", "categorical_crossentropy"],
            metrics={"output_0": ["mae"], "output_1": ["acc"]},
            objective="-val_output_0_mae__min",
            log_dir=tmp_path,
        )
    )
    (x, (prices, labels)), history = data[1], result.history
    predicted = load_model(result.directory).predict(x)
    assert -metrics.mean_absolute_error(prices, predicted[0]) == pytest.approx(result.objective)
    assert (predicted[1] == labels).mean() == history["val_output_1_acc"][result.best_epoch - 1]


HYPERPARAMETERS = st.fixed_dictionaries(
    {"batch_size": st.sampled_from([1, 7, 16.0, 70, 500]), "num_epochs": st.integers(1, 3)},
    optional={
        "optimizer": st.sampled_from(["adam", "sgd", "rmsprop", "nadam", "adamw", "lamb"]),
        "momentum": st.sampled_from([0, 0.9]),
        "replicas": st.integers(1, 3),
        "lsr_batch_size": st.booleans(),
        "lsr_learning_rate": st.booleans(),
        "warmup_lr": st.booleans(),
        "warmup_steps": st.integers(0, 9),
        "lr_schedule": st.sampled_from(["cosine", {"name": "step", "every": 1}]),
        "steps_per_epoch": st.integers(1, 9),
        "num_steps": st.integers(1, 20),
        "shuffle_data": st.booleans(),
        "l2_decay": st.just(0.01),
        "flood_level": st.just(0.1),
        "resample_factor": st.just(3),
        "clipvalue": st.just(0.5),
        "callbacks": st.sampled_from(
            [{"EarlyStopping": {"restore_best_weights": True}}, ["ReduceLROnPlateau"]]
        ),
    },
)
TASKS = {
    "val_r2": (config, regression(), metrics.r2_score),
    "val_acc": (classifier, classification(), metrics.accuracy_score),
}


@settings(max_examples=40)
@given(
    st.sampled_from(list(TASKS)),
    st.sampled_from(["", "__max", "__last"]),
    st.sampled_from([None, {"func": stdscaler}, {"func": minmaxscaler}]),
    HYPERPARAMETERS,
    st.integers(0, 99),
)
def test_a_random_config_is_scored_truly_or_refused_and_is_never_changed(
    tmp_path_factory, name, pick, preprocessing, hyperparameters, seed
):
    make, data, score = TASKS[name]
    made = make(data, objective=name + pick, preprocessing=preprocessing, seed=seed)
    made["hyperparameters"] |= hyperparameters
    made["log_dir"] = tmp_path_factory.mktemp("trials")
    before = copy.deepcopy(made)
    scales = hyperparameters.get("lsr_learning_rate")
    if hyperparameters.get("warmup_steps") and not scales:
        with pytest.raises(ConfigError, match="nothing scales the rate"):
            evaluate(made)
    else:
        result, (x, y) = evaluate(made), data[1]
        assert (result.status, result.error) == ("ok", None)
        expected = max(-10, score(y, load_model(result.directory).predict(x)))
        assert result.objective == pytest.approx(expected, abs=1e-4)
    assert made == before
