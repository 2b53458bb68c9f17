"""Mixed precision."""

import keras
import pytest
from problems import (
    LINEAR,
    ONE_STEP,
    Dense,
    Watched,
    assert_same_weights,
    config,
    curves,
    regression,
    stack,
)
from sklearn.metrics import r2_score

from nasrun import evaluate, load_model
from nasrun.search_spaces import operation

REPLICAS = pytest.mark.parametrize("replicas", [1, 2])


@REPLICAS
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_learns_saves_and_does_not_leak(precision, replicas, tmp_path):
    space = stack(
        Dense(16, "tanh"), operation(keras.layers.BatchNormalization)(momentum=0.5), Dense(1)
    )
    settings = {"num_epochs": 8, "replicas": replicas, "loss_scale": 1024, "learning_rate": 0.03}
    before = evaluate(config(space=space, hyperparameters=settings))
    mixed = config(
        space=space, hyperparameters=settings | {"precision": precision}, log_dir=tmp_path
    )
    result = evaluate(mixed)
    assert 0 < abs(result.objective - before.objective) < 0.03
    loaded, (x, y) = load_model(result.directory), regression()[1]
    assert [each.compute_dtype for each in loaded.model.layers[1:]] == [
        precision,
        precision,
        "float32",
    ]
    assert r2_score(y, loaded.predict(x)) == pytest.approx(result.objective, abs=1e-3)
    assert keras.config.dtype_policy().name == "float32"
    assert curves(evaluate(config(space=space, hyperparameters=settings))) == curves(before)


def test_float16_skips_a_step_that_overflows_and_halves_the_scale():
    settings = ONE_STEP | {"precision": "float16", "loss_scale": 2**22, "num_epochs": 12}
    watched = Watched(config(space=LINEAR, hyperparameters=settings))
    assert_same_weights(watched.epochs[0], watched.initial, tolerance=0)
    assert watched.result.history["loss"][-1] < watched.result.history["loss"][0] / 2


def test_a_float32_layer_can_come_first():
    space = stack(keras.layers.Dense(3), Dense(1))
    assert evaluate(config(space=space, hyperparameters={"precision": "bfloat16"})).error is None
