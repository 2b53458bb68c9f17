"""Keras 3's `fit`, tuned: an epoch a call, batches gathered whole, and no XLA."""

import math
from typing import Any

import keras
import tensorflow as tf
from tasks import Request, arrays, load, loss_of, metrics_of

_OPTIMIZERS = {name.lower(): cls for name, cls in vars(keras.optimizers).items()}
_METRICS = {
    **{name: lambda name=name: name for name in ("mse", "mae", "acc")},
    "r2": keras.metrics.R2Score,
    "rmse": keras.metrics.RootMeanSquaredError,
    "auroc": keras.metrics.AUC,
    "aucpr": lambda: keras.metrics.AUC(curve="PR"),
    "precision": keras.metrics.Precision,
}


def from_arrays(request: Request) -> tuple[tf.data.Dataset, tf.data.Dataset]:
    settings, rows = request["hyperparameters"], len(load(request["data"])[0][0])
    train, valid = keras.tree.map_structure(
        tf.constant, keras.tree.lists_to_tuples(arrays(request))
    )

    def epoch(_: Any) -> tf.data.Dataset:
        order = tf.random.shuffle(tf.range(rows))
        starts = tf.data.Dataset.range(0, rows, settings["batch_size"])
        return starts.map(lambda start: order[start : start + settings["batch_size"]])

    # One endless stream: starting an iterator for each epoch costs as much as a short epoch.
    batches = tf.data.Dataset.range(settings["num_epochs"]).flat_map(epoch)
    batches = batches.map(lambda own: keras.tree.map_structure(lambda a: tf.gather(a, own), train))
    is_images = load(request["data"])[0][0].ndim > 2
    return batches.prefetch(4), tf.data.Dataset.from_tensors(valid).rebatch(
        128 if is_images else 8192
    )


def fit(
    model: keras.Model,
    request: Request,
    streams: Any = None,
    step_by_step: bool = False,
    **options: Any,
) -> keras.callbacks.History:
    """Train a model as the request says. It is spared the metrics that Keras lacks."""
    settings = request["hyperparameters"]
    steps = math.ceil(len(load(request["data"])[0][0]) / settings["batch_size"])
    train, valid = streams or from_arrays(request)
    metrics = [
        [_METRICS[name]() for name in metrics_of(request) if name in _METRICS]
        for _ in model.outputs
    ]
    model.compile(
        _OPTIMIZERS[settings.get("optimizer", "adam")](settings["learning_rate"]),
        [loss_of(request)] * len(metrics) if len(metrics) > 1 else loss_of(request),
        metrics=metrics if len(metrics) > 1 else metrics[0],
        steps_per_execution=1 if step_by_step else steps,
        jit_compile=False,
    )
    return model.fit(
        train,
        steps_per_epoch=steps,
        validation_data=valid,
        shuffle=False,
        **{"epochs": settings["num_epochs"], **options, "verbose": 0},
    )
