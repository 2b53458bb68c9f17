"""From the same weights and batch order, the loop reaches the weights of `Model.fit`.

Each test trains on the fast path, on the plain path, and on the branch that a GPU takes.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, regularizers
from paths import PATHS
from problems import (
    Dense,
    Watched,
    assert_same_weights,
    classification,
    classifier,
    config,
    regression,
    split,
    stack,
    with_targets,
)

from nasrun._util.trees import unwrap
from nasrun.search_spaces import (
    Concatenate,
    ConstantNode,
    DenseSkipCoSpace,
    MirrorNode,
    SearchSpace,
    operation,
)

# 70 rows in batches of 16 end in one of 6; six epochs make 30 steps.
STEADY = {"shuffle_data": False, "num_epochs": 6}
PLAIN = stack(Dense(6, "tanh"), Dense(1))
BatchNorm = operation(layers.BatchNormalization)


def in_batches(arrays, size):
    """Return a plain dataset. The one that `fit` makes of arrays is rewritten in every epoch."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    tensors = keras.tree.map_structure(np.float32, keras.tree.lists_to_tuples(arrays))
    return tf.data.Dataset.from_tensor_slices(tensors).batch(size).with_options(options)


def fit_like(trials, config, optimizer, loss=None, data=None, metrics=None, **options):
    """Train a copy of the watched model with `fit`, and compare the weights and the losses."""
    settings, watched = config["hyperparameters"], trials["fast"]
    train, valid = data or config["load_data"]["func"]()
    shapes = [
        unwrap([tuple(each.shape[1:]) for each in side])
        for side in (watched.model.inputs, watched.model.outputs)
    ]
    model = config["search_space"]["class"](*shapes).sample([])
    model.set_weights(watched.initial)
    optimizer.build(model.trainable_variables)  # built later, ScheduleFreeAdamW starts from zeros
    model.compile(
        optimizer,
        loss or config["loss"],
        loss_weights=config.get("loss_weights"),
        metrics=metrics,
        jit_compile=False,
    )
    history = model.fit(
        in_batches(train, settings["batch_size"]),
        epochs=settings["num_epochs"],
        validation_data=in_batches(valid, settings["batch_size"]),
        shuffle=False,
        verbose=0,
        **options,
    ).history
    assert_like(trials, model.get_weights(), history)
    return model.get_weights(), history


def assert_like(trials, weights, history):
    for path, watched in trials.items():
        pairs = zip(watched.final, watched.initial, strict=True)
        assert max(np.abs(a - b).max() for a, b in pairs) > 1e-4
        assert_same_weights(watched.final, weights, message=path)
        # fit gives each output's loss as a mean of batches, which overweights a short last one.
        for name, values in history.items():
            if not ("output" in name and name.endswith("_loss")):
                ours = watched.result.history[name]
                np.testing.assert_allclose(ours, values, rtol=1e-4, err_msg=f"{path}: {name}")


def watch(config):
    """Return a watched trial for each path."""
    trials = {}
    for path, taking in PATHS.items():
        with taking():
            trials[path] = Watched(config)
    return trials


def steady(**settings):
    return STEADY | {"optimizer": "sgd", "learning_rate": 0.05} | settings


def sgd():
    return keras.optimizers.SGD(0.05)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        *[
            (name, {})
            for name in (
                *("Adam", "AdamW", "SGD", "RMSprop", "Adagrad", "Adadelta", "Adamax", "Nadam"),
                *("Lion", "Ftrl", "Lamb", "Adafactor", "Muon", "ScheduleFreeAdamW"),
            )
        ],
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
        ("Adam", {"beta_1": 0.8, "beta_2": 0.9, "epsilon": 1e-3}),
        ("Adam", {"amsgrad": True, "weight_decay": 0.1}),
        ("SGD", {"clipnorm": 0.1}),
        ("SGD", {"global_clipnorm": 0.1}),
        ("SGD", {"clipvalue": 0.1, "loss_scale_factor": 8.0}),
        ("Adam", {"gradient_accumulation_steps": 3}),
        ("Adam", {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 5}),
    ],
    ids=str,
)
def test_each_optimizer_with_a_partial_last_batch(cls, options):
    settings = config(space=PLAIN, hyperparameters=STEADY | {"optimizer": {"name": cls, **options}})
    fit_like(watch(settings), settings, getattr(keras.optimizers, cls)(0.01, **options))


NETWORKS = {
    "every activation that is traced directly": stack(
        *(Dense(5, name) for name in ("relu", "swish", None, "sigmoid", "gelu")),
        operation(layers.Activation)("tanh"),
        Dense(3, use_bias=False),
        Dense(1),
    ),
    "batch normalisation": stack(Dense(6), BatchNorm(momentum=0.8), Dense(5, "tanh"), Dense(1)),
    "regularisers": stack(
        Dense(6, "swish", kernel_regularizer=regularizers.L1L2(0.01, 0.05)),
        Dense(1, bias_regularizer="l2"),
    ),
    "activity regulariser before batch normalisation": stack(
        Dense(6, activity_regularizer=regularizers.L2(0.02)), BatchNorm(), Dense(1)
    ),
    "frozen layers": stack(Dense(6, "tanh", trainable=False), BatchNorm(trainable=False), Dense(1)),
    "constraints": stack(Dense(6, "tanh", kernel_constraint="unit_norm"), Dense(1)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_each_kind_of_layer_on_one_two_and_four_replicas(name):
    made = [config(space=NETWORKS[name], hyperparameters=steady(replicas=n)) for n in (1, 2, 4)]
    fitted = fit_like(watch(made[0]), made[0], sgd())
    for settings in made[1:]:
        assert_like(watch(settings), *fitted)


@pytest.mark.parametrize(("replicas", "smoothing"), [(1, 0), (2, 0), (4, 0.1)])
def test_adam_with_class_weights_and_smoothing(replicas, smoothing):
    settings = classifier(
        space=stack(Dense(6, "tanh"), Dense(3, "softmax")),
        hyperparameters=STEADY | {"replicas": replicas, "label_smoothing": smoothing},
        class_weights={0: 3.0, 2: 0.5},
    )
    fit_like(
        watch(settings),
        settings,
        keras.optimizers.Adam(0.01),
        keras.losses.CategoricalCrossentropy(label_smoothing=smoothing),
        with_targets(classification(), lambda y: np.eye(3)[y]),
        metrics=["acc"],
        class_weight={0: 3.0, 1: 1.0, 2: 0.5},
    )


@pytest.mark.parametrize("layer", [operation(layers.Identity), BatchNorm])
def test_nine_rows_in_batches_of_eight_on_four_replicas(layer):
    settings = config(
        regression(rows=9, valid=3),
        space=stack(Dense(3), layer(), Dense(1)),
        hyperparameters=steady(replicas=4, batch_size=8),
    )
    fit_like(watch(settings), settings, sgd())


@pytest.mark.parametrize("inline", [False, True])
def test_a_network_with_skips_in_either_kind_of_loop(monkeypatch, inline):
    def space(input_shape, output_shape):
        made = DenseSkipCoSpace(input_shape, output_shape, num_layers=3).build()
        sample = made.sample
        made.sample = lambda _: sample([2, 1, 9, 1, 1, 5, 1, 0, 1])
        return made

    monkeypatch.setattr("nasrun.model.network.Network.suits_one_thread", lambda *_: inline)
    settings = config(space={"class": space}, hyperparameters=steady())
    fit_like(watch(settings), settings, sgd())


def test_a_batch_larger_than_the_data_set():
    settings = config(space=PLAIN, hyperparameters=steady(batch_size=10**9))
    watched = watch(settings)
    settings["hyperparameters"]["batch_size"] = 70
    fit_like(watched, settings, sgd())


@pytest.mark.filterwarnings("ignore:Layer 'lstm")
@pytest.mark.parametrize("replicas", [1, 4])
@pytest.mark.parametrize("layer", [Dense(4), operation(layers.LSTM)(4, return_sequences=True)])
def test_masked_embeddings(layer, replicas):
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 9, (50, 5)) * (np.arange(5) < rng.integers(2, 6, (50, 1)))
    space = stack(
        operation(layers.Embedding)(9, 3, mask_zero=True),
        BatchNorm(),
        layer,
        Dense(1),
    )
    data = split(ids, ids[..., None] / 9, 35)
    settings = config(data, space=space, hyperparameters=steady(replicas=replicas, num_epochs=3))
    fit_like(watch(settings), settings, sgd())


@pytest.mark.parametrize("replicas", [1, 2])
def test_shared_weights_and_two_weighted_outputs(replicas):
    def space(input_shape, output_shape):
        made = SearchSpace(input_shape, output_shape)
        left = ConstantNode(Dense(5, "tanh"))
        right = MirrorNode(left)
        made.connect(made.input_nodes[0], left)
        made.connect(made.input_nodes[1], right)
        both = ConstantNode(Concatenate(made, [left, right]))
        made.connect(both, ConstantNode(Dense(2, name="output_0")))
        made.connect(both, ConstantNode(Dense(1, "sigmoid", name="output_1")))
        return made

    a, b = np.random.default_rng(0).normal(size=(2, 90, 3))
    settings = config(
        split([a, b], [(a - b)[:, :2], (a[:, :1] > 0) * 1.0], 70),
        space={"class": space},
        hyperparameters=steady(replicas=replicas),
        loss={"output_0": "huber", "output_1": "binary_crossentropy"},
        loss_weights=[0.3, 2.0],
        metrics={"output_0": ["mae"], "output_1": ["acc"]},
        objective="val_output_1_acc",
    )
    losses = ["huber", "binary_crossentropy"]
    watched = watch(settings)
    fit_like(watched, settings, sgd(), losses, metrics=[["mae"], ["acc"]])
    history = watched["fast"].result.history
    parts = np.array([history["val_output_0_loss"], history["val_output_1_loss"]])
    np.testing.assert_allclose(np.dot([0.3, 2.0], parts), history["val_loss"], rtol=1e-6)


def root_of_batch_mean(y_true, y_pred):
    return tf.sqrt(tf.reduce_mean(tf.square(y_true - y_pred)))


@pytest.mark.parametrize("replicas", [1, 4])
@pytest.mark.parametrize("loss", [root_of_batch_mean, keras.losses.Huber(reduction="sum")])
def test_a_loss_across_rows(loss, replicas):
    settings = config(space=PLAIN, loss=loss, hyperparameters=steady(replicas=replicas))
    fit_like(watch(settings), settings, sgd())


def test_sample_weights():
    rng = np.random.default_rng(1)
    train, valid = ((x, y, rng.uniform(0, 2, len(x))) for x, y in regression())
    settings = config({"train": train, "valid": valid}, space=PLAIN, hyperparameters=steady())
    fit_like(watch(settings), settings, sgd(), data=(train, valid))


@pytest.mark.filterwarnings("ignore:Gradients do not exist")
def test_weights_that_the_loss_does_not_reach_are_not_decayed():
    space = stack(Dense(6), layers.Lambda(tf.stop_gradient), Dense(1))
    optimizer = {"name": "adamw", "weight_decay": 0.5}
    settings = config(space=space, hyperparameters=STEADY | {"optimizer": optimizer})
    fit_like(watch(settings), settings, keras.optimizers.AdamW(0.01, weight_decay=0.5))


def test_dropout_with_a_seed_draws_the_masks_of_fit():
    space = stack(Dense(8), operation(layers.Dropout)(0.5, seed=7), Dense(1))
    settings = config(regression(rows=64), space=space, hyperparameters=steady())
    fit_like(watch(settings), settings, sgd())


def test_a_convolution_with_batch_normalisation_on_replicas():
    x = np.random.default_rng(0).normal(size=(30, 6, 6, 2))
    space = stack(
        operation(layers.Conv2D)(3, 3),
        BatchNorm(),
        operation(layers.SeparableConv2D)(3, 2, activation="tanh"),
        operation(layers.MaxPooling2D)(2),
        operation(layers.Flatten)(),
        Dense(1),
    )
    data = split(x, x[:, 2, 2, :1], 18)
    settings = config(data, space=space, hyperparameters=steady(replicas=4))
    fit_like(watch(settings), settings, sgd())


def test_ema_weights_are_validated_when_swapped_in():
    options = {"use_ema": True, "ema_momentum": 0.9}
    optimizer = {"name": "sgd", **options}
    settings = config(
        space=PLAIN, hyperparameters=steady(optimizer=optimizer, callbacks="SwapEMAWeights")
    )
    callbacks = [keras.callbacks.SwapEMAWeights()]
    fit_like(watch(settings), settings, keras.optimizers.SGD(0.05, **options), callbacks=callbacks)


def test_a_rate_scheduler_and_the_plateau_rule_act_as_in_fit():
    def schedule(epoch, rate):
        return rate * 0.9

    plateau = {"patience": 2, "factor": 0.5, "min_delta": 10}
    declared = {"LearningRateScheduler": {"schedule": schedule}, "ReduceLROnPlateau": plateau}
    settings = config(space=PLAIN, hyperparameters=steady(callbacks=declared))
    callbacks = [
        keras.callbacks.LearningRateScheduler(schedule),
        keras.callbacks.ReduceLROnPlateau(**plateau),
    ]
    fit_like(watch(settings), settings, sgd(), callbacks=callbacks)


@pytest.mark.parametrize("sides", [(3, 2), (3, 2, 2)])
def test_fused_batch_normalisation_matches(sides):
    x = np.random.default_rng(0).normal(size=(60, *sides, 2))
    data = split(x, x.reshape(60, -1)[:, :1], 48)
    space = stack(
        BatchNorm(momentum=0.99),
        Dense(3, "tanh"),
        BatchNorm(momentum=0.5),
        operation(layers.Flatten)(),
        Dense(1),
    )
    made = config(data, space=space, hyperparameters=STEADY | {"optimizer": "sgd", "num_epochs": 2})
    fit_like(watch(made), made, keras.optimizers.SGD(0.01))


def test_fused_batch_normalisation_finds_the_variance_far_from_zero():
    x = np.random.default_rng(0).normal(1e4, 1, (16, 9, 9, 2)).astype("float32")
    space = stack(BatchNorm(momentum=0.0), operation(layers.Flatten)(), Dense(1))
    watched = Watched(config({"train": (x, x[:, 0, 0, 0])}, space=space, objective="r2"))
    np.testing.assert_allclose(watched.final[3], x.var(axis=(0, 1, 2), dtype=float), rtol=1e-3)


def test_fused_lstms_match():
    x = np.random.default_rng(0).normal(size=(60, 5, 2))
    cells = [operation(layers.LSTM)(4, return_sequences=each) for each in (True, False)]
    settings = STEADY | {"optimizer": "sgd", "learning_rate": 0.2}
    made = config(
        split(x, x[:, :, :1].sum(axis=1), 48),
        space=stack(*cells, Dense(1)),
        hyperparameters=settings,
    )
    fit_like(watch(made), made, keras.optimizers.SGD(0.2))
