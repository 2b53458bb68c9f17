"""A network is trained again on the trace that it has, unless what that holds may have changed."""

import gc
import itertools
import weakref

import keras
import numpy as np
import pytest
from keras import layers
from paths import PATHS
from problems import Calls, Dense, Watched, classifier, config, curves, regression, split, stack

from nasrun import evaluate
from nasrun._tf import garbage, loops, paths
from nasrun.search_spaces import DenseSkipCoSpace, operation

Dropout, BatchNorm = operation(layers.Dropout), operation(layers.BatchNormalization)


@pytest.fixture
def traces(monkeypatch):
    """A list that grows with each step that is traced."""
    made, advance = [], loops._advance
    monkeypatch.setattr(garbage, "_trials", itertools.count(1))  # or one might drop the traces
    monkeypatch.setattr(loops, "_advance", lambda *given: made.append(1) or advance(*given))
    paths.FAST.forget_traces()
    return made


def traced_anew(settings):
    paths.FAST.forget_traces()
    return curves(evaluate(settings))


def images():
    x = np.random.default_rng(0).normal(size=(50, 5, 5, 2))
    conv, pool = operation(layers.Conv2D)(3, 2), operation(layers.GlobalMaxPooling2D)()
    space = stack(conv, BatchNorm(), Dropout(0.2), pool, Dense(1))
    return config(split(x, x[:, 0, 0, :1], 36), space=space)


def recurrent():
    x = np.random.default_rng(0).normal(size=(50, 4, 2))
    return config(split(x, x[:, 0, :1], 32), space=stack(operation(layers.LSTM)(3), Dense(1)))


def skips(**hyperparameters):
    space = {
        "class": DenseSkipCoSpace,
        "kwargs": {"num_layers": 2, "dropout": 0.2, "regression": False},
    }
    return classifier(space=space, arch_seq=[2, 1, 9, 1, 1], hyperparameters=hyperparameters)


NETWORKS = {
    "skips": skips,
    "on replicas": lambda: skips(replicas=2),
    "a variable for each weight": lambda: skips(optimizer="lamb", callbacks="EarlyStopping"),
    "mixed precision": lambda: skips(precision="float16"),
    "images": images,
    "recurrent": recurrent,
}


@pytest.mark.parametrize("name", NETWORKS)
def test_another_seed_rate_or_data_uses_the_same_trace_and_gives_what_a_new_one_would(traces, name):
    first = NETWORKS[name]()
    train, valid = first["load_data"]["func"]()
    other_data = {"func": lambda: ((train[0] * 2, train[1]), valid)}
    others = [
        first | {"seed": 2},
        first | {"hyperparameters": first["hyperparameters"] | {"learning_rate": 0.003}},
        first | {"load_data": other_data},
        first,
    ]
    before, count = curves(evaluate(first)), len(traces)
    reused = [curves(evaluate(each)) for each in others]
    assert len(traces) == count > 0
    assert [each == before for each in reused] == [False, False, False, True]
    assert reused == [traced_anew(each) for each in others]


def test_the_plain_path_keeps_no_trace(traces):
    with PATHS["plain"]():
        counts = [evaluate(config()) and len(traces) for _ in range(2)]
    assert counts == [2, 4]


def test_a_kept_trace_holds_nothing_of_its_trial(traces):
    watched = Watched(skips())
    model, optimizer = watched.model, watched.model.optimizer
    parts = [model, optimizer, *(each.value for each in (*optimizer.variables, *model.weights))]
    references = [*map(weakref.ref, parts)]
    del watched, model, optimizer, parts
    gc.collect()
    assert len(paths.FAST._traces) == 2
    assert [each() for each in references] == [None] * len(references)


NUMBER = [0.0]


class Shift(keras.Layer):
    def call(self, x):
        return x + NUMBER[0]


def relu(x):
    return keras.ops.relu(x) + NUMBER[0]


def adapted(x):
    layer = layers.Normalization()
    layer.adapt(regression()[0][0] + NUMBER[0])
    return layer(x)


def patched(x):
    layer = layers.Identity()
    layer.call = lambda x: x + NUMBER[0]
    return layer(x)


def rewired(x):
    first = layers.Dense(4)(x)
    return layers.Add()([layers.Dense(4)(first), first if NUMBER[0] else x])


def frozen_bias(x):
    layer = layers.Dense(4)
    made = layer(x)
    layer.bias.trainable = not NUMBER[0]
    return made


class ChangeRate(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.model.layers[1].rate = NUMBER[0]


def through(op, **keys):
    return {"space": stack(op, Dense(1)), **keys}


def hyper(**settings):
    return {"hyperparameters": settings}


CHANGES = {
    "an activation": lambda n: through(Dense(4, "relu" if n else "tanh")),
    "a dropout's rate": lambda n: through(Dropout(0.1 + n)),
    "a momentum": lambda n: through(BatchNorm(momentum=0.4 + n)),
    "a regulariser": lambda n: through(Dense(4, kernel_regularizer=keras.regularizers.L2(n))),
    "a constraint": lambda n: through(
        Dense(4, kernel_constraint=keras.constraints.MaxNorm(0.1 + n))
    ),
    "a frozen layer": lambda n: through(BatchNorm(trainable=not n)),
    "a frozen variable": lambda n: through(Calls(frozen_bias)),
    "the wiring": lambda n: through(Calls(rewired)),
    "a call's keyword": lambda n: through(
        Calls(lambda x: layers.BatchNormalization()(x, training=bool(n)))
    ),
    "a constant in an op": lambda n: through(Calls(lambda x: x + n)),
    "an own layer's number": lambda n: through(operation(Shift)()),
    "a lambda's number": lambda n: through(layers.Lambda(lambda x: x + NUMBER[0])),
    "an own activation named like Keras's": lambda n: through(Dense(4, relu)),
    "an own regulariser": lambda n: through(
        Dense(4, bias_regularizer=lambda b: NUMBER[0] * keras.ops.sum(b))
    ),
    "adapted statistics": lambda n: through(Calls(adapted)),
    "a patched layer": lambda n: through(Calls(patched)),
    "what a callback sets": lambda n: through(Dropout(0.1), **hyper(callbacks=[ChangeRate])),
    "a loss": lambda n: {"loss": "mae" if n else "mse"},
    "a loss's option": lambda n: {"loss": keras.losses.Huber(0.1 + n)},
    "a loss's reduction": lambda n: {"loss": keras.losses.Huber(reduction="sum" if n else "mean")},
    "an own loss's number": lambda n: {"loss": lambda a, b: (a - b + NUMBER[0]) ** 2},
    "a loss's weight": lambda n: {"loss_weights": [1 + n]},
    "a term's number": lambda n: {
        "loss_terms": {"it": {"func": lambda y_pred: y_pred * NUMBER[0]}}
    },
    "the flood level": lambda n: hyper(flood_level=20 * n),
    "the decay": lambda n: hyper(l2_decay=n),
    "an optimizer": lambda n: hyper(optimizer="adamax" if n else "adam"),
    "an optimizer's option": lambda n: hyper(beta_1=0.2 + n),
    "clipping": lambda n: hyper(optimizer={"name": "sgd", "clipvalue": 0.01 + n}),
    "a warmup": lambda n: hyper(optimizer="sgd", momentum=0.9, warmup_from_zero=bool(n)),
    "the precision": lambda n: through(Dense(4), **hyper(precision="bfloat16" if n else "float32")),
    "the replicas": lambda n: through(Dropout(0.5), **hyper(replicas=2 if n else 1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_a_trace_holds_is_never_missed(traces, change):
    histories = []
    for NUMBER[0] in (0.0, 0.5):
        settings = config(**CHANGES[change](NUMBER[0]))
        histories.append(curves(evaluate(settings)))
    assert histories[0] != histories[1] == traced_anew(settings)


def test_a_trace_that_is_dropped_is_freed_without_the_collector(traces):
    evaluate(config())
    graphs = [weakref.ref(each.traced.graph) for each in paths.FAST._traces.values()]
    paths.FAST.forget_traces()
    assert [each() for each in graphs] == [None, None]
