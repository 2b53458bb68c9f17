"""Accumulation and decay."""

import pytest
from problems import (
    LINEAR,
    ONE_STEP,
    Watched,
    assert_same_weights,
    config,
    regression,
)

REPLICAS = pytest.mark.parametrize("replicas", [1, 2])


@REPLICAS
def test_accumulating_gradients_is_a_larger_batch(replicas):
    data, common = (
        regression(rows=64),
        {"shuffle_data": False, "replicas": replicas, "momentum": 0.9},
    )
    options = {"name": "sgd", "weight_decay": 0.1, "global_clipnorm": 1.0}
    large = Watched(config(data, hyperparameters=common | {"batch_size": 32, "optimizer": options}))
    small = common | {"batch_size": 8, "optimizer": options, "gradient_accumulation_steps": 4}
    assert_same_weights(Watched(config(data, hyperparameters=small)).final, large.final)


@REPLICAS
def test_l2_decay_joins_the_gradient(replicas):
    plain, decayed = (
        Watched(
            config(
                space=LINEAR, hyperparameters=ONE_STEP | {"l2_decay": each, "replicas": replicas}
            )
        )
        for each in (0, 2)
    )
    assert_same_weights(
        decayed.final, [a - 0.2 * b for a, b in zip(plain.final, plain.initial, strict=True)]
    )
    assert decayed.result.history["loss"] == plain.result.history["loss"]
