"""Whose fault? A candidate's is a penalty. The user's shared code, and nasrun's own, raise."""

import json
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from paths import PATHS
from problems import Calls, Dense, classification, config, feed_forward, regression, split, stack
from sklearn.metrics import r2_score

from nasrun import ConfigError, InternalError, Problem, evaluate
from nasrun.search_spaces import ConstantNode, SearchSpace, VariableNode, operation


@pytest.fixture(params=["fast", "plain"])
def each_path(request):
    with PATHS[request.param]():
        yield


def raising(error):
    def fail(y_true=None, y_pred=None):
        raise error

    return fail


def asserting(y_true, y_pred):
    """It traces, and fails only when the graph runs."""
    with tf.control_dependencies([tf.debugging.assert_less(tf.reduce_max(y_true), -99.0)]):
        return tf.identity((y_true - y_pred) ** 2)


class BrokenMetric(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        return self.typo


class BrokenOptimizer(keras.optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        return self.typo


class Every(keras.callbacks.Callback):
    def __init__(self, every=1):
        super().__init__()
        self.every = every

    def on_epoch_end(self, epoch, logs):
        logs["due"] = epoch % self.every


def hooked(hook="on_epoch_end", error=None):
    return {"LambdaCallback": {hook: raising(error or ZeroDivisionError())}}


def hyper(**settings):
    return {"hyperparameters": settings}


SHARED = {
    "objective": ({"objective": lambda history: history["loss"][9]}, IndexError),
    "objective's value": ({"objective": lambda history: None}, TypeError),
    "loss": ({"loss": raising(NameError())}, NameError),
    "loss, in the graph": ({"loss": asserting}, tf.errors.InvalidArgumentError),
    "term": ({"loss_terms": {"it": {"func": raising(KeyError())}}}, KeyError),
    "term, in the graph": (
        {"loss_terms": {"it": {"func": asserting}}},
        tf.errors.InvalidArgumentError,
    ),
    "metric": ({"metrics": ["r2", raising(ValueError())]}, ValueError),
    "metric object": ({"metrics": ["r2", BrokenMetric]}, AttributeError),
    "callback": (hyper(callbacks=hooked()), ZeroDivisionError),
    "callback on batches": (hyper(callbacks=hooked("on_train_batch_end")), ZeroDivisionError),
    "callback at the end": (hyper(callbacks=hooked("on_train_end")), ZeroDivisionError),
    "augmenter": ({"augment": {"func": raising(KeyError())}}, KeyError),
    "optimizer": (hyper(optimizer=BrokenOptimizer), AttributeError),
    "resample_by": (hyper(resample_factor=2, resample_by=raising(KeyError())), KeyError),
}


@pytest.mark.parametrize("part", SHARED)
def test_an_error_in_code_that_all_candidates_share_is_raised_with_its_cause(each_path, part):
    keys, cause = SHARED[part]
    with pytest.raises(ConfigError, match="fails") as raised:
        evaluate(config(**keys))
    assert isinstance(raised.value.__cause__, cause)


def test_such_an_error_loses_no_epoch(tmp_path):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    with pytest.raises(ConfigError, match="objective"):
        evaluate(config(objective=lambda history: history["val_r2"][9], **keys))
    assert len(json.loads((tmp_path / "trials/0/result.json").read_text())["history"]["loss"]) == 2
    epochs, mended = [], config(objective=lambda history: history["val_r2"][-1], **keys)
    assert evaluate(mended, lambda *_: epochs.append(1)).objective == evaluate(config()).objective
    assert not epochs


def searching(name, values, declare):
    """Return the status of each value of one range, or else the type of its error."""
    problem, statuses = Problem(seed=1), []
    problem.load_data(regression)
    problem.search_space(feed_forward()["class"], **feed_forward()["kwargs"])
    problem.loss("mse")
    problem.metrics(["r2"])
    problem.objective("val_r2")
    declare(problem, problem.add_hyperparameter(values, name))
    for value in values:
        try:
            statuses.append(evaluate(problem.gen_config([1], [value])).status)
        except ConfigError:
            statuses.append("raised")
    return statuses


@pytest.mark.parametrize(
    ("values", "declare", "expected"),
    [
        (["mse", raising(NameError()), asserting], Problem.loss, ["ok", "failed", "failed"]),
        (["mse", "categorical_crossentropy"], Problem.loss, ["ok", "failed"]),
        (["mse", raising(ImportError())], Problem.loss, ["ok", "raised"]),
        (
            ["adam", BrokenOptimizer],
            lambda p, it: p.hyperparameters(optimizer=it),
            ["ok", "failed"],
        ),
        (
            [Every(1), Every(None)],
            lambda p, it: p.hyperparameters(callbacks=[it]),
            ["ok", "failed"],
        ),
        (
            [Every(1), Every(2)],
            lambda p, it: p.hyperparameters(callbacks=[it, hooked()]),
            ["raised", "raised"],
        ),
        (
            [1, 0, "a slip"],
            lambda p, it: p.hyperparameters(callbacks={Every: {"every": it}}),
            ["ok", "failed", "raised"],
        ),
        (
            [0.5, 1.0],
            lambda p, it: p.hyperparameters(callbacks={"ReduceLROnPlateau": {"factor": it}}),
            ["ok", "failed"],
        ),
        (
            [0.5, 2.0],
            lambda p, it: p.hyperparameters(optimizer={"name": "sgd", "momentum": it}),
            ["ok", "failed"],
        ),
    ],
)
def test_what_is_searched_is_shared_only_by_the_candidates_that_chose_it(values, declare, expected):
    assert searching("it", values, declare) == expected


def test_a_hyperparameter_that_a_callback_takes_by_name_is_searched_too():
    assert searching("every", [1, 0], lambda p, _: p.hyperparameters(callbacks=Every)) == [
        "ok",
        "failed",
    ]


def test_an_option_of_another_optimizer_ends_no_search():
    assert (
        searching("optimizer", ["adam", "sgd"], lambda p, _: p.hyperparameters(beta_2=0.9))
        == ["ok"] * 2
    )


def test_a_searched_loss_that_does_not_fit_the_head_is_unbuildable():
    searched = {"loss": "categorical_crossentropy", "searched": {"loss": [["loss"]]}}
    settings = config(classification(), metrics=["acc"], objective="val_acc", **searched)
    assert evaluate(settings).status == "unbuildable"


class InTraining(keras.Layer):
    """It builds, and applies a function only when it is trained."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x, training=False):
        return self.function(x) if training else x


def with_layer(function):
    return config(space=stack(Dense(3), operation(InTraining)(function), Dense(1)))


@tf.custom_gradient
def without_a_gradient(x):
    return x, lambda upstream: 1 / 0


@pytest.mark.parametrize(
    "function",
    [
        raising(ValueError()),
        lambda x: x.typo,
        lambda x: x + asserting(x, x),
        lambda x: tf.cond(x[0, 0] < 99, lambda: asserting(x, x), lambda: x),
        lambda x: tf.function(asserting)(x, x),
        lambda x: x + tf.reshape(tf.py_function(raising(KeyError()), [x], tf.float32), x.shape),
        without_a_gradient,
    ],
)
def test_an_error_in_a_candidates_layer_is_its_penalty(each_path, function):
    result = evaluate(with_layer(function))
    assert (result.status, result.objective) == ("failed", -10)
    assert result.error.startswith("The network fails.")


def test_an_id_beyond_a_candidates_embedding_is_its_penalty(each_path):
    ids = np.arange(40).reshape(20, 2)
    space = stack(operation(layers.Embedding)(9, 2), operation(layers.Flatten)(), Dense(1))
    assert evaluate(config(split(ids, ids[:, :1] / 9, 16), space=space)).status == "failed"


def with_option(function):
    def space(input_shape, output_shape):
        made, node = SearchSpace(input_shape, output_shape), VariableNode()
        node.add_op(Calls(function))
        node.add_op(Dense(2))
        made.connect(made.input_nodes[0], node)
        made.connect(node, ConstantNode(Dense(1)))
        return made

    return config(space={"class": space}, arch_seq=[0])


@pytest.mark.parametrize("function", [raising(NameError()), lambda x: x.typo, tf.nn.relu])
def test_a_slip_in_one_option_costs_only_the_candidates_that_chose_it(function):
    assert evaluate(with_option(function)).status == "unbuildable"


@pytest.mark.parametrize("place", [with_option, with_layer])
@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x: __import__("a_library_that_is_missing"), ConfigError),
        (lambda x: keras.backend.sum(x), ConfigError),
        (raising(OSError("libfoo.so: cannot open shared object file")), InternalError),
        (
            raising(tf.errors.UnimplementedError(None, None, "DNN library is not found.")),
            InternalError,
        ),
        (raising(tf.errors.FailedPreconditionError(None, None, "No GPU.")), InternalError),
    ],
)
def test_a_missing_library_or_a_moved_name_is_never_a_score(place, function, kind):
    with pytest.raises(kind):
        evaluate(place(function))


@pytest.mark.parametrize(
    "name",
    [
        "nasrun._tf.direct_ops._affine",
        "nasrun._tf.direct_ops._are_plain",
        "nasrun._tf.fused_kernels._normalised",
        "nasrun._tf.loops._stacked",
        "nasrun.model.network.check_heads",
        "nasrun.search_spaces.graph.assembly._in_target_order",
        "nasrun.training.batches.Batcher._weights",
        "nasrun.training.epoch_metrics.EpochMetrics.add_losses",
        "nasrun.training.history.TrainingHistory._put",
        "nasrun.training.weights.Weights.state_for",
    ],
)
def test_a_slip_of_nasruns_own_is_raised_and_leaves_no_result(name, monkeypatch, tmp_path):
    def slip(*arguments, **options):
        raise ValueError("a slip")

    monkeypatch.setattr(name, slip)
    space = stack(
        Dense(3), operation(layers.BatchNormalization)(), operation(InTraining)(abs), Dense(1)
    )
    with pytest.raises((InternalError, ValueError), match="a slip"):
        evaluate(config(space=space, log_dir=tmp_path))
    assert not list(tmp_path.rglob("result.json"))


class Judge(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        x, y = regression()[1]
        logs["own"] = r2_score(y, self.model(x))


@pytest.mark.parametrize("callbacks", [Judge, {"TerminateOnNaN": {"raise_error": True}}])
def test_sound_code_that_fails_on_a_diverged_network_ends_no_search(callbacks):
    settings = hyper(callbacks=callbacks, optimizer="sgd", learning_rate=1e38)
    result = evaluate(config(arch_seq=[2], **settings))
    assert (result.status, result.objective) == ("diverged", -10)


def test_an_own_loss_may_refuse_the_shape_of_a_searched_head():
    def space(input_shape, output_shape):
        made, head = SearchSpace(input_shape, output_shape), VariableNode()
        for width in (2, 3):
            head.add_op(Dense(width))
        made.connect(made.input_nodes[0], head)
        return made

    def loss(y_true, y_pred):
        mean, spread = tf.unstack(y_pred, 2, axis=1)
        return (mean - y_true[:, 0]) ** 2 + spread**2

    keys = {"space": {"class": space}, "loss": loss, "metrics": [], "objective": "-loss"}
    results = [evaluate(config(arch_seq=[index], **keys)) for index in (0, 1)]
    assert [(each.status, each.objective > -math.inf) for each in results] == [
        ("ok", True),
        ("failed", False),
    ]


def test_even_a_memory_error_in_on_epoch_reaches_the_caller():
    with pytest.raises(MemoryError):
        evaluate(config(), raising(MemoryError()))


def test_through_a_worker_the_error_names_the_users_line(warm_worker):
    with pytest.raises(ConfigError, match="IndexError") as raised:
        warm_worker.submit(config(objective=lambda history: history["loss"][9])).result()
    assert 'history["loss"][9]' in str(raised.value.__cause__)
