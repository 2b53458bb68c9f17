"""Trials for several ranks. `main` runs those named in a row, and stores each outcome."""

import os
import pickle
import time
from pathlib import Path

import keras
import numpy as np
import problems
import tensorflow as tf
from problems import Dense, config, stack

from nasrun import Problem, Sequences, TFRecords, evaluate
from nasrun.search_spaces import operation

SGD = {"optimizer": "sgd", "momentum": 0.9, "num_epochs": 3}
SHARDS = (37, 1, 2, 9)
NUMBERED = np.arange(sum(SHARDS), dtype="float32")[:, None] / 50


def rank():
    return int(os.environ.get("PMI_RANK") or os.environ["TF_CONFIG"].split(":")[-1].strip(" }"))


def plain(folder):
    return config(hyperparameters=SGD)


def normalised(folder):
    """The last batch has one row, so some ranks have none."""
    l2 = keras.regularizers.L2(0.01)
    space = stack(
        Dense(6, use_bias=False, kernel_regularizer=l2, activity_regularizer=l2),
        operation(keras.layers.BatchNormalization)(),
        Dense(3, activation="softmax"),
    )
    data = problems.classification(rows=65, valid=2)
    return problems.classifier(data, space=space, hyperparameters=SGD, class_weights={0: 3})


def replicated(folder):
    made = normalised(folder)
    return made | {"hyperparameters": made["hyperparameters"] | {"replicas": 2}}


def across_rows(folder):
    def spread(y_true, y_pred):
        return keras.ops.square(y_true - y_pred - keras.ops.max(y_pred))

    settings = SGD | {"optimizer": {"name": "sgd", "clipnorm": 0.5}, "batch_size": 2}
    return config(problems.regression(rows=9), loss=spread, hyperparameters=settings)


def generated(folder):
    def examples(split):
        return lambda: (({"input_0": x}, y) for x, y in zip(*split, strict=True))

    train, valid = problems.regression()
    data = {"train_gen": examples(train), "valid_gen": examples(valid)}
    return config(data | {"train_size": 70, "valid_size": 25}, hyperparameters=SGD)


def restoring(folder):
    stopping = {"monitor": "val_r2", "restore_best_weights": True, "patience": 2, "min_delta": 9}
    cutting = {"monitor": "val_r2", "patience": 0, "min_delta": 9}
    callbacks = {"EarlyStopping": stopping, "ReduceLROnPlateau": cutting}
    return config(hyperparameters=SGD | {"num_epochs": 9, "callbacks": callbacks})


def recurrent(folder):
    """There are two lanes, so a third rank has none. A term sees the gathered features."""

    def sameness(inputs, features):
        return keras.ops.square(keras.ops.mean(features[0]) - keras.ops.mean(inputs))

    x = [np.random.default_rng(steps).normal(size=(steps, 2)) for steps in (9, 2, 5, 7)]
    data = Sequences(x, [each.sum(axis=1) for each in x], chunk=3)
    space = stack(operation(keras.layers.LSTM)(3, return_sequences=True, name="cell"), Dense(1))
    settings = SGD | {"batch_size": 2, "steps_per_epoch": 3, "resample_factor": 2}
    terms = {"same": {"func": sameness, "features": ["cell"]}}
    return config((data, data), space=space, hyperparameters=settings, loss_terms=terms)


def write_shards(folder):
    for shard, rows in enumerate(np.split(NUMBERED, np.cumsum(SHARDS[:-1]))):
        with tf.io.TFRecordWriter(str(folder / f"{shard}.tfrecord")) as writer:
            for row in rows:
                writer.write(row.tobytes())


def parse(record):
    row = tf.ensure_shape(tf.io.decode_raw(record, tf.float32), [1])
    return row, row


def sharded(folder):
    """With the whole set as one batch, the order in which files are read does not matter."""

    def load():
        return [TFRecords(str(folder / "*.tfrecord"), parse) for _ in range(2)]

    return config(load_data={"func": load}, hyperparameters=SGD | {"batch_size": 64})


LIKE_ONE_PROCESS = (
    plain,
    normalised,
    replicated,
    across_rows,
    generated,
    restoring,
    recurrent,
    sharded,
)


def counted(folder):
    def distinct(y_true, y_pred):
        return len(np.unique(y_true))

    def rows(y_true, y_pred):
        return len(y_true)

    return sharded(folder) | {
        "metrics": ["r2", distinct, rows],
        "hyperparameters": {"batch_size": 5},
    }


def scaled(folder):
    scaling = dict.fromkeys(("lsr_batch_size", "lsr_learning_rate", "warmup_lr"), True)
    return config(hyperparameters=SGD | scaling | {"warmup_epochs": 2, "batch_size": 8})


def unbuildable(folder):
    return config(space=problems.feed_forward(num_units=(0, 1)), arch_seq=[1])


def failing_on_the_chief(folder):
    failing = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: 1 / 0)
    return config(hyperparameters={"callbacks": [failing]})


def chosen_callback_failing(folder):
    return failing_on_the_chief(folder) | {"searched": {"it": [["hyperparameters", "callbacks"]]}}


def slow_on_one_rank(folder):
    """Only the last rank's clock passes the limit: its layer takes long to trace."""

    class Slow(keras.Layer):
        def call(self, inputs, training=False):
            time.sleep(1.5 if training and rank() == 1 else 0)
            return inputs

    return config(space=stack(operation(Slow)(), Dense(1)), limits={"seconds": 1})


def out_of_time(folder):
    return config(hyperparameters={"num_epochs": 9, "callbacks": {"TimeStopping": {"seconds": 0}}})


def unseeded(folder):
    return config(seed=None)


def other_config(folder):
    return config(hyperparameters={"learning_rate": 0.1 + rank()})


def other_data(folder):
    return config(problems.regression(rows=70 + rank()))


def other_order(folder):
    (x, y), valid = problems.regression()
    order = np.random.default_rng(rank()).permutation(70)
    return config(
        {"train": tf.data.Dataset.from_tensor_slices((x[order], y[order, 0])), "valid": valid}
    )


def other_files(folder):
    def load():
        return [TFRecords(sorted(folder.glob("*.tfrecord"), reverse=rank() == 1), parse)] * 2

    return config(load_data={"func": load})


def other_loss(folder):
    factor = tf.Variable(1.0)
    annealing = keras.callbacks.LambdaCallback(on_train_begin=lambda _: factor.assign(2))
    settings = {"callbacks": [annealing]}
    return config(loss=lambda true, made: factor * (true - made) ** 2, hyperparameters=settings)


def pruned(folder):
    return config(hyperparameters={"num_epochs": 5})


def declared(folder):
    """A problem starts TensorFlow, and so does a Keras metric, before any cluster is joined."""
    problem = Problem(seed=1)
    problem.load_data(problems.regression)
    problem.search_space("nasrun.search_spaces.OneLayerSpace")
    problem.hyperparameters(**SGD)
    problem.loss("mse")
    problem.metrics(["r2", keras.metrics.MeanAbsoluteError()])
    problem.objective("val_r2")
    return problem.to_config(problem.configuration_space().sample_configuration())


def main(place, *names):
    folder, outcomes = Path(place), {}
    for name in names:
        made = globals()[name](folder) | {"strategy": "multi_worker", "job_id": name}
        made["log_dir"] = folder / f"rank_{rank()}"
        on_epoch = (lambda epoch, _: epoch == 2 + rank()) if name == "pruned" else None
        try:
            outcomes[name] = evaluate(made, on_epoch)
        except Exception as error:
            outcomes[name] = error
    (folder / f"{rank()}.pickle").write_bytes(pickle.dumps(outcomes))
